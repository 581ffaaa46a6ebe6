"""The installed tasks, and what would stop a run of each from beginning now."""

from collections.abc import Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from mlproctor_catalog.format.task import SubmissionKind, Task
from mlproctor_catalog.official import OfficialTask, official_tasks
from mlproctor_catalog.official.obstacles import Block, Served, known_blocks
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.experiments import plans
from mlproctor_controller.jobs import workers as known_workers
from mlproctor_controller.schemas.worker import NodeReport
from mlproctor_controller.storage.tables import Role, TaskVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry, retired
from mlproctor_controller.views import paging
from mlproctor_controller.views.paging import Page
from mlproctor_scoring.spec import Track

COMPETITION_STATES = ("ready", "blocked", "not_installed", "cannot_run")


@dataclass(frozen=True)
class Installed:
    version: TaskVersion
    task: Task
    state: str
    """Ready, blocked, or else withdrawn, suspended or retired."""
    blockers: list[str]
    """Each with its remedy."""
    teams: list[str] | None
    """Those with the grant. None for an offline task, which needs none. A team is not to be shown these."""

    def served(self) -> Served:
        return Served(task=self.task.id, kind=self.task.kind, blockers=self.blockers)


@dataclass(frozen=True)
class Competition:
    task: OfficialTask
    kind: SubmissionKind
    installed: Installed | None
    blocks: list[Block]

    @property
    def state(self) -> str:
        if self.installed:
            return "blocked" if self.blocks else "ready"
        return "cannot_run" if self.blocks else "not_installed"


def installed(tx: Transaction, caller: Caller, start: int | None) -> Page[Installed]:
    """A team sees what it may begin. The others see suspended and withdrawn tasks too."""
    versions = registry.listing(tx, caller) if caller.role is Role.TEAM else _latest_versions(tx)
    workers = known_workers.serving(tx)
    return paging.sliced(versions, start, 2 * paging.SIZE).map(lambda each: _described(tx, each, workers))


def find(tx: Transaction, task_id: str) -> Installed:
    """For an operator or an auditor."""
    for version in _latest_versions(tx, TaskVersion.task_id == task_id):
        return _described(tx, version, known_workers.serving(tx))
    raise Refusal(Code.NOT_FOUND, f"no task {quoted(task_id)} was ever installed")


def by_competition(tx: Transaction) -> dict[str, Installed]:
    """For an operator or an auditor, since it names each task's source.

    A task derived from a competition's data is not that competition. Of several that are, the least blocked counts.
    """
    workers = known_workers.serving(tx)
    official = [
        _described(tx, version, workers)
        for version in _latest_versions(tx)
        if tx.definition(version).track is Track.OFFICIAL
    ]
    official.sort(key=lambda each: (each.state in ("ready", "blocked"), -len(each.blockers)))
    return {each.task.source.competition.lower(): each for each in official if each.task.source.competition}


def competitions(tx: Transaction) -> Iterator[Competition]:
    """The official catalog, for an operator or an auditor."""
    here = by_competition(tx)
    for task in official_tasks():
        found = here.get(task.id.lower())
        kind, served = (found.task.kind, found.served()) if found else (task.kind, None)
        yield Competition(task, kind, found, list(known_blocks(task, kind, served)))


def _latest_versions(tx: Transaction, *where: sa.ColumnElement[bool]) -> list[TaskVersion]:
    """Each task's current version, or its last."""
    order = (TaskVersion.task_id, TaskVersion.current, TaskVersion.added_at)
    versions = tx.session.scalars(sa.select(TaskVersion).where(*where).order_by(*order))
    return list({version.task_id: version for version in versions}.values())


def _described(tx: Transaction, version: TaskVersion, workers: list[NodeReport]) -> Installed:
    task = tx.definition(version)
    state, blockers = _state(tx, version, task, workers)
    teams = registry.granted_teams(tx, task.id) if task.track is Track.OFFICIAL else None
    return Installed(version, task, state, blockers, teams)


def _state(
    tx: Transaction, version: TaskVersion, task: Task, workers: list[NodeReport]
) -> tuple[str, list[str]]:
    if version.withdrawn:
        return "withdrawn", ["it was withdrawn; add a corrected version with `proctor task add`"]
    own = {}
    if version.suspended:
        own["suspended"] = (
            "an admission check found a way to cheat on it; fix it, and admit it again with `proctor task add`"
        )
    if fault := retired.why_unranked(tx, version):
        own["retired"] = fault
    others = [each.removeprefix(f"{quoted(task.id)}: ") for each in plans.blockers_of(tx, [task], workers)]
    return next(iter(own), "blocked" if others else "ready"), [*own.values(), *others]
