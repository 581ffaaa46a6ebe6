"""Suites: tasks split into reward, promotion and final, and the rules that keep each split out of the one below.

A team's suite binds that team. An operator's binds everyone.
"""

from collections.abc import Iterator

import sqlalchemy as sa

from mlproctor._admin.training import RewardTasks, SuiteDeclaration
from mlproctor.operations import Purpose
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import OPERATORS, Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role, Run, TaskVersion
from mlproctor_controller.storage.tables.training import Suite, SuiteTask
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry, retired
from mlproctor_scoring.audit.promotion import Rule, Split, SuiteDeclared
from mlproctor_scoring.spec import Track

_SPLIT_OF = {
    Purpose.REWARD: Split.REWARD,
    Purpose.PROMOTION: Split.PROMOTION,
    Purpose.EXAMINATION: Split.FINAL,
}
_ORDER = list(Split)
_Mark = tuple[str, str]
_labels: dict[str, str | None] = {}
"""By the hash of a task's definition, so it is never stale. A suite can outnumber the cached definitions."""


def declare(tx: Transaction, caller: Caller, declaration: SuiteDeclaration) -> Suite:
    """It stands for good. Repeating it is safe."""
    run_lookup.hold_beginnings(tx)
    asked = {"team": caller.team, "rule": _rule(declaration)}
    asked |= declaration.model_dump(include={"seeds", *_ORDER})
    if earlier := tx.session.get(Suite, declaration.id):
        entry = declared(tx, earlier)
        if any(getattr(entry, name) != value for name, value in asked.items()):
            raise Refusal(Code.CONFLICT, f"the id {earlier.id} is taken by another suite; choose another")
        return earlier
    roster, faults = _roster(tx, caller, declaration)
    faults += [*_overlaps(tx, caller.team, roster), *_rule_faults(declaration)]
    if faults:
        raise Refusal(Code.BAD_REQUEST, "the suite cannot be declared: " + "; ".join(faults[:10]))
    versions = {version.task_id: version.sha256 for version in roster}
    entry = SuiteDeclared.model_validate(
        asked | {"at": log_entries.timestamp(tx.now), "suite": declaration.id, "task_sha256s": versions}
    )
    tx.add(suite := Suite(id=entry.suite, team=entry.team, position=log_entries.record(tx, entry)))
    tx.session.add_all(
        SuiteTask(suite_id=suite.id, task_id=task, split=split) for task, split in entry.splits().items()
    )
    return suite


def declared(tx: Transaction, suite: Suite) -> SuiteDeclared:
    return log_entries.read(tx, SuiteDeclared, suite.position)


def find(tx: Transaction, caller: Caller, suite_id: str) -> Suite:
    suite = tx.session.get(Suite, suite_id)
    if suite is None or not sees(tx, caller, suite):
        raise _unknown(suite_id)
    return suite


def listing(tx: Transaction, caller: Caller) -> list[Suite]:
    every = tx.session.scalars(sa.select(Suite).order_by(Suite.position.desc())).all()
    return [suite for suite in every if sees(tx, caller, suite)]


def sees(tx: Transaction, caller: Caller, suite: Suite) -> bool:
    """A token for some tasks must cover all that the suite learns from."""
    if caller.role is Role.TEAM and suite.team not in (caller.team, OPERATORS):
        return False
    if caller.scope is None:
        return True
    entry = declared(tx, suite)
    return all(map(caller.covers, entry.reward + entry.promotion))


def require_allowed(
    tx: Transaction, team: str, version: TaskVersion, purpose: Purpose, suite_id: str | None
) -> None:
    """To begin a run, the caller holds beginnings, so that no suite can be declared in between."""
    split = _SPLIT_OF[purpose]
    if purpose is not Purpose.EXAMINATION:
        if tx.definition(version).track is not Track.OFFLINE:
            raise Refusal(
                Code.FORBIDDEN,
                f"an official task is for examination only, and its score is never a {purpose} signal; "
                "train on offline tasks",
            )
        if version.snapshot_sha256 is None:
            raise Refusal(Code.FORBIDDEN, _no_board(version.task_id, purpose))
        if fault := _held_back(tx, _guarded(tx, team), version, split):
            raise Refusal(Code.FORBIDDEN, f"{fault}, so it is kept out of {purpose} runs")
    if suite_id is not None:
        suite = tx.session.get(Suite, suite_id)
        if suite is None or suite.team not in (team, OPERATORS):
            raise _unknown(suite_id)
        member = tx.session.get(SuiteTask, (suite_id, version.task_id))
        if member is None or member.split is not split:
            raise Refusal(
                Code.FORBIDDEN,
                f"runs for {purpose} can use only the {split} tasks of the suite {suite_id}, and "
                f"{quoted(version.task_id)} is not one; see `proctor training-suite show {suite_id}`",
            )


def require_rewarding(tx: Transaction, caller: Caller, wanted: RewardTasks) -> None:
    """What `begin` would say of each, so that a rollout is refused before any of it is played."""
    for task_id in dict.fromkeys(wanted.tasks):
        registry.require_scope(caller, task_id)
        version = registry.current(tx, task_id)
        registry.require_access(tx, caller, tx.definition(version))
        require_allowed(tx, caller.team, version, Purpose.REWARD, wanted.suite)


def _no_board(task_id: str, use: str) -> str:
    return (
        f"{quoted(task_id)} has no reference board, so it gives no task score to be a {use} signal; "
        "give it private/reference.csv, or use it for examination"
    )


def _unknown(suite_id: str) -> Refusal:
    return Refusal(
        Code.NOT_FOUND,
        f"there is no suite {quoted(suite_id)} that this token can use; see `proctor training-suite list`",
    )


def _marks(tx: Transaction, version: TaskVersion) -> list[_Mark]:
    """Two tasks that share any of these are one test. The data gives away labels that were merely saved anew."""
    if version.document_sha256 not in _labels:
        _labels[version.document_sha256] = tx.definition(version).answers_sha256
    labels = _labels[version.document_sha256]
    return [("id", version.task_id), *([("labels", labels)] if labels else []), ("data", version.data_sha256)]


def _guarded(tx: Transaction, team: str) -> dict[_Mark, SuiteTask]:
    """Every version of the promotion and final tasks of the suites that bind the team, by its strictest split."""
    rows = tx.session.execute(
        sa.select(SuiteTask, TaskVersion)
        .join(Suite)
        .join(TaskVersion, TaskVersion.task_id == SuiteTask.task_id)
        .where(Suite.team.in_((team, OPERATORS)), SuiteTask.split != Split.REWARD)
    ).all()
    ordered = sorted(rows, key=lambda row: _ORDER.index(row[0].split))
    return {mark: member for member, version in ordered for mark in _marks(tx, version)}


def _held_back(
    tx: Transaction, guarded: dict[_Mark, SuiteTask], version: TaskVersion, split: Split
) -> str | None:
    for mark in _marks(tx, version):
        if (member := guarded.get(mark)) and _ORDER.index(member.split) > _ORDER.index(split):
            relation = "is" if mark[0] == "id" else f"has the {mark[0]} of"
            return (
                f"{quoted(version.task_id)} {relation} a {member.split} task of the suite {member.suite_id}"
            )
    return None


def _roster(
    tx: Transaction, caller: Caller, declaration: SuiteDeclaration
) -> tuple[dict[TaskVersion, Split], list[str]]:
    roster: dict[TaskVersion, Split] = {}
    faults = []
    for split in Split:
        for task_id in getattr(declaration, split):
            try:
                version = registry.current(tx, task_id)
                registry.require_access(tx, caller, task := tx.definition(version))
            except Refusal as refusal:
                faults.append(f"{quoted(task_id)}: {refusal}")
                continue
            if version in roster:
                faults.append(f"the task {quoted(task_id)} is given twice")
            if task.track is not Track.OFFLINE and split is not Split.FINAL:
                faults.append(f"{quoted(task_id)} is an official task, which can only be final")
            if version.snapshot_sha256 is None and split is not Split.FINAL:
                faults.append(_no_board(task_id, split))
            if split is not Split.REWARD and (fault := retired.why_unranked(tx, version)):
                faults.append(fault)
            roster[version] = split
    return roster, faults if roster or faults else ["it has no tasks"]


def _overlaps(tx: Transaction, team: str, roster: dict[TaskVersion, Split]) -> Iterator[str]:
    guarded, learned = _guarded(tx, team), _learned(tx, team)
    own: dict[_Mark, TaskVersion] = {}
    for version, split in roster.items():
        name, marks = quoted(version.task_id), _marks(tx, version)
        if fault := _held_back(tx, guarded, version, split):
            yield f"{fault}, so it cannot be a {split} task"
        if shared := next(
            (mark for mark in marks if roster[own.setdefault(mark, version)] is not split), None
        ):
            other = own[shared]
            yield f"{name} has the {shared[0]} of the {roster[other]} task {quoted(other.task_id)}"
        below = _ORDER[: _ORDER.index(split)]
        if run := next(
            (learned[mark, low] for mark in marks for low in below if (mark, low) in learned), None
        ):
            twin = "" if run.task_id == version.task_id else f" as {quoted(run.task_id)}"
            yield f"{name} was used{twin} for {run.purpose} by {run.team} ({run.id}), so it cannot be a {split} task"


def _learned(tx: Transaction, team: str) -> dict[tuple[_Mark, Split], Run]:
    """A learning run of each task, by those whom the team's suite would bind."""
    firsts = sa.select(sa.func.min(Run.position)).where(Run.purpose != Purpose.EXAMINATION)
    if team != OPERATORS:
        firsts = firsts.where(Run.team == team)
    found = tx.session.scalars(
        sa.select(Run).where(Run.position.in_(firsts.group_by(Run.task_sha256, Run.purpose)))
    )
    return {
        (mark, _SPLIT_OF[run.purpose]): run
        for run in found.all()
        for mark in _marks(tx, tx.task_version(run))
    }


def _rule_faults(declaration: SuiteDeclaration) -> Iterator[str]:
    pairs = len(declaration.promotion) * len(declaration.seeds)
    if len(set(declaration.seeds)) < len(declaration.seeds):
        yield "a seed is given twice"
    if 2 * pairs > limits.EXPERIMENT_RUNS:
        yield f"a promotion may have at most {limits.EXPERIMENT_RUNS} runs, and this one would have {2 * pairs}"
    if declaration.max_p_value is not None and 0.5**pairs > declaration.max_p_value:
        yield (
            f"with {pairs} pairs of promotion task and seed, p is at least {0.5**pairs:.4g}, so no challenger could "
            "pass max_p_value; add tasks or seeds"
        )


def _rule(declaration: SuiteDeclaration) -> Rule:
    figures = {name: getattr(declaration, name) for name in Rule.model_fields}
    return Rule(**{name: None if value is None else repr(value) for name, value in figures.items()})
