"""Every change of a run's state, and what follows from its clock. A run is made `active`, by `lifecycle/begin`.

active ──close──▶ finalizing ──finish──▶ finished
                      ▲                     │
                      └────reopen_result────┘
"""

from datetime import datetime, timedelta

import sqlalchemy as sa

from mlproctor.operations import JobState, RunState, StopReason
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.schemas.worker import KUBERNETES
from mlproctor_controller.storage.lookups import Lookup, among
from mlproctor_controller.storage.tables import Job, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.aggregate import RunStatus

_ON_GPU_SINCE = (
    sa.select(Job.run_id, sa.func.min(Job.started_at))
    .where(among(Job.run_id, "runs"), Job.gpu, Job.state == JobState.RUNNING)
    # A job that still waits for its pod has no device.
    .where(Job.pod.is_not(None) | Job.conditions["sandbox"].as_string().is_distinct_from(KUBERNETES))
    .group_by(Job.run_id)
)
ON_GPU_SINCE = Lookup(lambda session, runs: dict(session.execute(_ON_GPU_SINCE, {"runs": runs}).all()))


def close(tx: Transaction, run: Run, reason: StopReason) -> None:
    """Past the deadline, that is the reason and the time, whoever comes to close the run."""
    run.stop_reason = phase(run, tx.now)[1] or reason
    run.state = RunState.FINALIZING
    run.closed_at = min(max(tx.now, run.begun_at), run.deadline)  # the clock may have stepped back
    tx.notify(run)


def finish(tx: Transaction, run: Run, result_position: int, status: RunStatus) -> None:
    run.state = RunState.FINISHED
    run.result_position, run.status = result_position, status
    tx.notify(run)


def reopen_result(tx: Transaction, run: Run) -> None:
    """The run stays closed to its agent, and is finished again once its evaluations are final."""
    if run.state is RunState.FINISHED:
        run.state = RunState.FINALIZING
        run.result_position = run.status = None
    tx.notify(run)


def phase(run: Run, now: datetime) -> tuple[RunState, StopReason | None]:
    """A run is closed from the instant of its deadline, whether or not the sweeper has come by."""
    if run.state is RunState.ACTIVE and now >= run.deadline:
        return RunState.FINALIZING, StopReason.DEADLINE
    return run.state, run.stop_reason


def is_open(run: Run, now: datetime) -> bool:
    return phase(run, now)[0] is RunState.ACTIVE


def require_open(tx: Transaction, run: Run) -> None:
    """Checked now, and again at the commit, so that a slow transaction cannot slip past the deadline."""

    def check(now: datetime) -> None:
        if not is_open(run, now):
            raise Refusal(
                Code.RUN_CLOSED,
                f"the run has closed ({phase(run, now)[1]}); its files and results can be read, but not changed",
            )

    check(tx.now)
    tx.commit_checks.append(check)


def seconds_left(tx: Transaction, run: Run) -> float:
    return (run.deadline - tx.now).total_seconds() if is_open(run, tx.now) else 0.0


def gpu_seconds_left(tx: Transaction, run: Run) -> float:
    """Jobs that overlap share one device. Each moment is charged to the oldest of them, when that one ends."""
    left = tx.task(run).budget.gpu_seconds - run.gpu_seconds
    if left > 0 and run.job_count and (since := ON_GPU_SINCE(tx.session, run.id)):
        # By an older job's own time, and not by its commit, which comes only when its files are saved.
        older = sa.select(Job.started_at, Job.wall_seconds).where(
            Job.run_id == run.id, Job.gpu, Job.started_at < since, Job.ended_at > since
        )
        charged_until = [
            start + timedelta(seconds=wall) for start, wall in tx.session.execute(older) if start
        ]
        left -= max(0.0, (tx.now - max([since, *charged_until])).total_seconds())
    return max(0.0, left)
