"""Closed experiments, ranked against those that ran the same tasks.

The figures are read from the log. An experiment's row keeps only its division and a score to sort by, and `audit
check` compares both with the log.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa

from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.experiments import declarations, totals
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Experiment, Role, Run
from mlproctor_controller.storage.tables.exchanges import Recording
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.views.paging import Page, skipping
from mlproctor_scoring.audit import report as reporting
from mlproctor_scoring.audit.entries import Resulted
from mlproctor_scoring.audit.intervals import TIE
from mlproctor_scoring.audit.leaderboard import Division, Line, SettledLine

_DIVISIONS_AT_ONCE, _LINES_AT_ONCE = 50, 100


def divisions(
    controller: Controller, caller: Caller | None, start: int | None, size: int, top: int
) -> Page[Division]:
    """With the best `top` lines of each. Those of a track and protocol follow each other."""
    query = sa.select(Experiment.division).where(*visible_to(caller)).distinct()
    with controller.read() as tx:
        names = skipping(tx, query.order_by(Experiment.division.desc()), start, size)
    found = (division(controller, caller, name, None, top) for (name,) in names.items)
    return Page([each for each in found if each], names.next)


def division(
    controller: Controller, caller: Caller | None, name: str, start: int | None, size: int
) -> Division | None:
    where = (Experiment.division == name, *visible_to(caller))
    with controller.read() as tx:
        count = tx.session.scalars(sa.select(sa.func.count()).where(*where)).one()
        shown = [row[0] for row in skipping(tx, best_first(*where), start, size).items]
        if not shown:
            return None
        ahead = sa.select(sa.func.count()).where(*where, Experiment.overall > (shown[0].overall or 0) + TIE)
        ranks = _ranks(shown, 1 + (start or 0), 1 + (tx.session.scalars(ahead).one() if start else 0))
    lines = lines_of(controller, shown, ranks)
    common = {
        part: getattr(lines[0], part) for part in ("track", "protocol_sha256", "tasks", "seeds", "agent_mode")
    }
    return Division(id=name, experiments=count, lines=lines, **common)


def lines_of(controller: Controller, closed: Sequence[Experiment], ranks: Iterable[int | None]) -> list[Line]:
    with controller.read() as tx:
        costs = _costs(tx, [each.id for each in closed])
    return [
        Line.model_construct(
            **dict(_settled(controller, each.id, each.totals_position)),
            rank=rank,
            self_reported_cost_usd=costs.get(each.id) or None,
            released=each.released,
            closed_at=each.ended_at,
        )
        for each, rank in zip(closed, ranks, strict=True)
    ]


def whole(controller: Controller, caller: Caller | None) -> Iterator[Division]:
    """Every line, read in many short transactions."""
    start: int | None = 0
    while start is not None:
        page = divisions(controller, caller, start, _DIVISIONS_AT_ONCE, _LINES_AT_ONCE)
        for each in page.items:
            for more in range(_LINES_AT_ONCE, each.experiments, _LINES_AT_ONCE):
                rest = division(controller, caller, each.id, more, _LINES_AT_ONCE)
                each.lines += rest.lines if rest else []
            yield each
        start = page.next


def best_first(*where: sa.ColumnElement[bool]) -> sa.Select[Experiment]:
    """A division's scores are all null or none is, so the databases' different places for null do not matter."""
    return sa.select(Experiment).where(*where).order_by(Experiment.overall.desc(), Experiment.position.desc())


def visible_to(caller: Caller | None) -> list[sa.ColumnElement[bool]]:
    closed = Experiment.division.is_not(None)
    if caller is None:
        return [closed, Experiment.released.is_(True)]
    if caller.role is not Role.TEAM:
        return [closed]
    return [closed, sa.or_(Experiment.released.is_(True), sa.and_(*declarations.visible_to(caller)))]


def report_of(
    tx: Transaction, experiment: Experiment, results: Iterable[Resulted | None] | None = None
) -> reporting.ExperimentReport:
    history = list(totals.history(tx, experiment).values())
    return reporting.report(totals.experiment_log(tx, experiment, results), experiment.state.value, history)


def _ranks(shown: list[Experiment], first_place: int, rank: int) -> Iterator[int | None]:
    """From the first one's place and rank. Means that are equal may differ in a float's last digit."""
    above = shown[0].overall or 0
    for place, each in enumerate(shown, first_place):
        if each.overall is not None and above - each.overall > TIE:
            rank, above = place, each.overall
        yield None if each.overall is None else rank


@functools.lru_cache(maxsize=4096)
def _settled(controller: Controller, experiment_id: str, totals_position: int) -> SettledLine:
    with controller.read() as tx:
        report = report_of(tx, tx.session.get_one(Experiment, experiment_id))
    derived = {
        "tasks": [task.id for task in report.tasks],
        "hardware": report.conditions.hardware,
        "amended": bool(report.amendments),
    }
    return SettledLine.model_validate(dict(report) | derived)


def _costs(tx: Transaction, experiment_ids: list[str]) -> dict[str | None, float]:
    """Read each time, since an agent may report after its experiment has closed."""
    query = (
        sa.select(Run.experiment_id, sa.func.sum(Recording.cost_usd))
        .join(Recording, Recording.run_id == Run.id)
        .where(Run.experiment_id.in_(experiment_ids))
    )
    return dict(tx.session.execute(query.group_by(Run.experiment_id)).all())
