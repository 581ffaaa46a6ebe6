"""How full the service is at this moment, for the operations page and for metrics."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import EvaluationState, JobState, RunState
from mlproctor_controller.jobs import workers
from mlproctor_controller.storage.tables import Evaluation, Job, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.spec import Tier

LIVE = Run.state.in_((RunState.ACTIVE, RunState.FINALIZING))


@dataclass(frozen=True)
class Capacity:
    """Of the workers that serve a pool and are not draining."""

    workers: int
    slots: int
    gpus: int


def live_runs(tx: Transaction) -> Counter[tuple[Tier, RunState]]:
    return _tally(tx, counted(Run.pool, Run.state).where(LIVE))


def unended_jobs(tx: Transaction) -> Counter[tuple[str, JobState]]:
    """By queue and state."""
    return _tally(tx, counted(Job.queue, Job.state).where(Job.state.in_((JobState.QUEUED, JobState.RUNNING))))


def unsettled_evaluations(tx: Transaction) -> Counter[tuple[str, EvaluationState]]:
    """By platform and state."""
    unsettled = Evaluation.state.in_((EvaluationState.PENDING, EvaluationState.BLOCKED))
    return _tally(tx, counted(Evaluation.platform, Evaluation.state).where(unsettled))


def longest_waits(tx: Transaction) -> dict[str, float]:
    """In seconds, for each queue in which a job is next in its run."""
    oldest = sa.select(Job.queue, sa.func.min(Job.due_at)).where(Job.state == JobState.QUEUED)
    return {
        queue: max(0.0, (tx.now - since).total_seconds())
        for queue, since in tx.session.execute(oldest.group_by(Job.queue))
        if since
    }


def capacities(tx: Transaction) -> dict[Tier, Capacity]:
    serving = workers.serving(tx)
    pools = {tier: [node for node in serving if tier in node.pools] for tier in Tier}
    return {
        tier: Capacity(len(own), sum(node.slots for node in own), sum(len(node.gpus) for node in own))
        for tier, own in pools.items()
    }


def counted(*columns: object) -> sa.Select[*tuple[Any, ...]]:
    """Each combination of the columns' values, and how many rows have it."""
    grouped: list[Any] = list(columns)
    return sa.select(*grouped, sa.func.count()).group_by(*grouped)


def _tally(tx: Transaction, query: sa.Select[*tuple[Any, ...]]) -> Counter[Any]:
    return Counter({tuple(key): count for *key, count in tx.session.execute(query)})
