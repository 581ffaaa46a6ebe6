"""Several closed experiments side by side: performance profiles, Elo, and paired verdicts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from mlproctor_controller.audit import visibility
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.experiments import statistics
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Experiment, ExperimentState, Run
from mlproctor_controller.storage.tables.evaluations import Attempt
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.views import leaderboard
from mlproctor_scoring.audit.comparison import Comparison, compare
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

    experiments: dict[str, str]
    """By the name that each system has here."""
    verdicts: dict[str, Comparison | str]
    """Of the first experiment against each other one, by the other's id."""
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


def side_by_side(controller: Controller, caller: Caller | None, ids: Sequence[str]) -> SideBySide:
    if len(ids) > MOST:
        raise Refusal(
            Code.BAD_REQUEST, f"a chart holds {MOST} systems; `proctor experiment stats` takes more"
        )
    with controller.read() as tx:
        found = [visibility.experiment(tx, caller, each) for each in ids]
        scored = sa.select(sa.func.count(Attempt.raw_score)).join(Run).where(Run.experiment_id.in_(ids))
        scored_attempts = tx.session.scalars(scored).one()
    for each in found:
        if each.state is not ExperimentState.CLOSED:
            raise Refusal(Code.CONFLICT, f"{each.id} is {each.state}; only closed experiments are compared")
    return _computed(controller, tuple((each.id, each.totals_position) for each in found), scored_attempts)


@functools.lru_cache(maxsize=64)
def _computed(
    controller: Controller, versions: tuple[tuple[str, int | None], ...], scored_attempts: int
) -> SideBySide:
    """New totals change it, and so do attempts that are scored later, which can widen the profiles' range."""
    with controller.read() as tx:
        found = [tx.session.get_one(Experiment, name) for name, _ in versions]
        first, *others = (leaderboard.report_of(tx, each) for each in found)
        seen = [statistics.of(tx, each, with_actions=False) for each in found]
    verdicts = {other.experiment: _verdict(first, other) for other in others}
    try:
        pooled = pool(seen)
    except ScoringError as error:
        return SideBySide({}, verdicts, str(error), False, str(error))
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
    return SideBySide(names, verdicts, profiles, bool(floored), elo)


def _verdict(first: ExperimentReport, other: ExperimentReport) -> Comparison | str:
    try:
        return compare(first, other)
    except ScoringError as error:
        return str(error)


def _statistic(kind: Kind, pooled: Pool, rows: list[Row]) -> Statistics | str:
    constants = {name: task.constants for name, task in pooled.tasks.items()}
    try:
        return one_benchmark(kind, rows, constants, settings=Settings(partial=True))
    except ScoringError as error:
        return str(error).removeprefix(f"{kind}: ")
