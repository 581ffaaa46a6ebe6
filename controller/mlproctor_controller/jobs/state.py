"""Every change of a job's state.

    enqueue ──▶ queued ──start──▶ running ──end──▶ succeeded, failed, cancelled, lost...
                   └──────────────end─────────────────▲

A run's ordinary jobs go one at a time, in order, so only the first that is unended is ever on a queue. A background
job is put on one at once, unless it is a hosted agent that waits for its model to recover.
"""

from collections import Counter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm.attributes import set_committed_value

from mlproctor.operations import JobState, RunState
from mlproctor_controller.lost_time import waits
from mlproctor_controller.runs import hosted
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, Run, Sync
from mlproctor_controller.storage.tables.jobs import IS_UNENDED
from mlproctor_controller.storage.transaction import Transaction

# Building a statement costs several times what running it does, so those that every job needs are built once.
_UNENDED_OF_RUN = (Job.run_id == sa.bindparam("run"), IS_UNENDED)
# "+ 0" keeps SQLite off the index by number, along which it would walk through every ended job.
_UNENDED = sa.select(Job).where(*_UNENDED_OF_RUN).order_by(Job.number + 0)
_FIRST_UNENDED = _UNENDED.limit(sa.bindparam("most"))
_NEXT_IN_ORDER = _UNENDED.where(~Job.background).limit(1)
_UNENDED_COUNTS = (
    sa.select(Job.background, Job.state, sa.func.count())
    .where(*_UNENDED_OF_RUN, ~Job.agent)
    .group_by(Job.background, Job.state)
)
_RUNNING = sa.select(Job).where(among(Job.run_id, "runs"), Job.state == JobState.RUNNING).order_by(Job.number)
_START = sa.update(Job).where(Job.id == sa.bindparam("job"), Job.state == JobState.QUEUED).returning(Job.id)


def job_queue(pool: str, *, gpu: bool) -> str:
    """The name under which metrics and pages count a pool's jobs."""
    return f"pool.{pool}.gpu" if gpu else f"pool.{pool}"


def enqueue(tx: Transaction, job: Job, *, is_next: bool) -> None:
    if is_next:
        offer(tx, job)
    tx.session.add(job)  # not inserted yet, since this transaction may start it too


def start(
    tx: Transaction,
    run: Run,
    job: Job,
    *,
    lease: str,
    node: str,
    gpu_uuid: str | None,
    conditions: dict[str, Any],
    others: list[Job],
) -> None:
    """By a conditional update, so that a job starts at most once. `others` are the run's running jobs."""
    _end_wait(tx, run, job)
    for other in others:
        other.overlapped = True
    started = {
        "overlapped": bool(others),
        "state": JobState.RUNNING,
        "lease": lease,
        "node": node,
        "gpu_uuid": gpu_uuid,
        "started_at": tx.now,
        "due_at": tx.after(tx.settings.lease_seconds),
        "base_version": run.workspace_version,
        "conditions": conditions,
    }
    is_stored = job not in tx.session.new
    if is_stored:
        tx.session.connection().execute(_START, {"job": job.id, **started}).one()
    for name, value in started.items():
        (set_committed_value if is_stored else setattr)(job, name, value)
    tx.log_after_commit("job started", run=run.id, job=job.id, node=node)


def start_in_pod(tx: Transaction, job: Job, pod: str) -> None:
    """For a job that a dispatcher has started. The wait for its pod is not its own time."""
    job.pod, job.started_at = pod, max(tx.now, job.started_at or tx.now)


def end(tx: Transaction, run: Run, job: Job, code: JobCode | None) -> None:
    """With no code, the job's exit code decides. The run's next job then has its turn."""
    if (
        job.state is JobState.QUEUED
        and _end_wait(tx, run, job)
        and run.closed_at
        and code is JobCode.CANCELLED
    ):
        code = JobCode.NO_WORKER
    exited = JobState.SUCCEEDED if job.exit_code == 0 else JobState.FAILED
    job.state = code.state if code else exited
    job.code = code
    job.ended_at = max(tx.now, job.started_at or job.created_at)  # the clock may have stepped back
    job.due_at = None
    why = {"code": code and code.value} | ({"cause": job.cause} if job.cause else {})
    tx.log_after_commit("job ended", run=run.id, job=job.id, state=job.state.value, **why)
    tx.notify(run)
    if job.agent:
        hosted.agent_ended(tx, run)
    if job.background or job.pod:
        tx.session.execute(sa.delete(Sync).where(Sync.job_id == job.id))
    if not job.background and run.state is RunState.ACTIVE and job.number < run.job_count:
        for following in tx.session.scalars(_NEXT_IN_ORDER, {"run": run.id}).all():
            if following.state is JobState.QUEUED and following.due_at is None:
                offer(tx, following)


def unended(tx: Transaction, run: Run, most: int | None = None) -> list[Job]:
    query = _UNENDED if most is None else _FIRST_UNENDED
    return list(tx.session.scalars(query, {"run": run.id, "most": most}))


def running(tx: Transaction, run: Run) -> list[Job]:
    return running_in(tx, [run.id])


def running_in(tx: Transaction, run_ids: list[str]) -> list[Job]:
    return list(tx.session.scalars(_RUNNING, {"runs": run_ids}))


def count_unended(tx: Transaction, run: Run) -> tuple[Counter[JobState], int]:
    """The ordinary jobs by their state, and the background ones. A hosted agent's own job is in neither."""
    rows = tx.session.execute(_UNENDED_COUNTS, {"run": run.id}).all()
    ordinary = Counter({state: count for background, state, count in rows if not background})
    return ordinary, sum(count for background, _, count in rows if background)


def _end_wait(tx: Transaction, run: Run, job: Job) -> bool:
    """Whether we kept it waiting. Until it was offered, it was only behind its run's own jobs."""
    return job.due_at is not None and waits.for_a_worker(tx, run, job, job.due_at)


def offer(tx: Transaction, job: Job) -> None:
    job.due_at = tx.now
    tx.offered.append(job)
    tx.notify(tx.session.get_one(Run, job.run_id))  # gateways then look for a worker
