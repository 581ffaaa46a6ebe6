"""Several closed experiments side by side: paired verdicts, performance profiles and Elo."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from mlproctor_controller.audit import visibility
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.experiments import statistics
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Experiment, ExperimentState, Run
from mlproctor_controller.storage.tables.evaluations import Attempt
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.views import leaderboard
from mlproctor_scoring.audit.comparison import Comparison, are_alike, compare
from mlproctor_scoring.audit.report import ExperimentReport
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.aup import Aup
from mlproctor_scoring.stats.elo import Elo
from mlproctor_scoring.stats.experiments import Pool, pool
from mlproctor_scoring.stats.inputs import BASELINE, Kind, Row, Settings
from mlproctor_scoring.stats.report import Statistics, one_benchmark

MOST = 8


@dataclass(frozen=True)
class SideBySide:
    """A text in place of a figure says why there is none."""

    verdicts: dict[str, Comparison | str]
    """Of the first experiment against each other one, by the other's id."""
    experiments: dict[str, str]
    """Those in the charts, by the name that each system has there. They ran under the first one's conditions."""
    profiles: Aup | str
    has_baseline: bool
    elo: Elo | str


def peers(tx: Transaction, caller: Caller | None, experiment: Experiment, most: int) -> list[Experiment]:
    """The best others that ran the same tasks."""
    if experiment.division is None:
        return []
    same = (Experiment.division == experiment.division, Experiment.id != experiment.id)
    return list(
        tx.session.scalars(leaderboard.best_first(*same, *leaderboard.visible_to(caller)).limit(most))
    )


def chosen(
    tx: Transaction, caller: Caller | None, first: Experiment, asked: Iterable[str]
) -> tuple[list[Experiment], dict[str, Refusal]]:
    """The others that these ids or systems' names stand for, and why each of the rest stands for none."""
    found: dict[str, Experiment] = {}
    refusals = {}
    for name in filter(None, dict.fromkeys(asked)):
        try:
            if len(found) == MOST - 1:
                raise Refusal(
                    Code.BAD_REQUEST,
                    f"{quoted(name)} is left out: a page holds {MOST} systems, and "
                    "`proctor experiment stats` takes more",
                )
            other = _named(tx, caller, first, name)
            found[other.id] = other
        except Refusal as refusal:
            refusals[name] = refusal
        if len(refusals) == MOST:
            break
    return list(found.values()), refusals


def _named(tx: Transaction, caller: Caller | None, first: Experiment, name: str) -> Experiment:
    readable = sa.select(Experiment).where(visibility.experiments(caller))
    of_system = readable.where(Experiment.system_id == name, Experiment.id != first.id)
    found = tx.session.scalars(readable.where(Experiment.id == name)).all() or (
        tx.session.scalars(of_system.where(Experiment.state == ExperimentState.CLOSED).limit(2)).all()
    )
    if not found:
        raise Refusal(Code.NOT_FOUND, f"no experiment that you may read has the id or system {quoted(name)}")
    if len(found) > 1:
        raise Refusal(
            Code.CONFLICT, f"several experiments are of the system {quoted(name)}; give the id of one"
        )
    if found[0].id == first.id:
        raise Refusal(Code.BAD_REQUEST, f"{quoted(name)} is this experiment; name another")
    if (state := found[0].state) is not ExperimentState.CLOSED:
        raise Refusal(Code.CONFLICT, f"{quoted(name)} is {state}; only closed experiments are compared")
    return found[0]


def side_by_side(controller: Controller, closed: Sequence[Experiment]) -> SideBySide:
    with controller.read() as tx:
        theirs = Run.experiment_id.in_([each.id for each in closed])
        scored = sa.select(sa.func.count(Attempt.raw_score)).join(Run).where(theirs)
        scored_attempts = tx.session.scalars(scored).one()
    return _computed(controller, tuple((each.id, each.totals_position) for each in closed), scored_attempts)


@functools.lru_cache(maxsize=64)
def _computed(
    controller: Controller, versions: tuple[tuple[str, int | None], ...], scored_attempts: int
) -> SideBySide:
    """New totals change it, and so do attempts that are scored later, which can widen the profiles' range."""
    with controller.read() as tx:
        found = [tx.session.get_one(Experiment, name) for name, _ in versions]
        first, *others = reports = [leaderboard.report_of(tx, each) for each in found]
        seen = [
            statistics.of(tx, each, with_actions=False)
            for each, report in zip(found, reports, strict=True)
            if are_alike(first, report) and report.coverage.never_started < report.coverage.expected
        ]
    verdicts = {other.experiment: _verdict(first, other) for other in others}
    try:
        if len(seen) < 2:
            raise ScoringError("it takes two experiments that ran the same tasks under the same conditions")
        pooled = pool(seen)
    except ScoringError as error:
        return SideBySide(verdicts, {}, str(error), False, str(error))
    rows = pooled.rows + pooled.fixed_baselines()
    floored = {row.task for row in rows if row.system == BASELINE}
    # Under a baseline that has failed, every score is feasible: the plain profile of Dolan and Moré.
    rows += [
        Row(BASELINE, name, task.direction, 0, None, None)
        for name, task in pooled.tasks.items()
        if name not in floored
    ]
    profiles, elo = _statistic(Kind.AUP, pooled, rows), _statistic(Kind.ELO, pooled, pooled.rows)
    assert isinstance(profiles, Aup | str)
    assert isinstance(elo, Elo | str)
    names = {name: each.experiment for name, each in pooled.experiments.items()}
    return SideBySide(verdicts, names, profiles, bool(floored), elo)


def _verdict(first: ExperimentReport, other: ExperimentReport) -> Comparison | str:
    try:
        return compare(first, other)
    except ScoringError as error:
        return str(error).partition("cannot be compared: ")[2] or str(error)


def _statistic(kind: Kind, pooled: Pool, rows: list[Row]) -> Statistics | str:
    constants = {name: task.constants for name, task in pooled.tasks.items()}
    try:
        return one_benchmark(kind, rows, constants, settings=Settings(partial=True))
    except ScoringError as error:
        return str(error).removeprefix(f"{kind}: ")
