"""What becomes of a hosted agent: when its job has ended, while it cannot start, and when its model budget is spent.

It is started again only after a fault that the service itself has recorded, so it can earn no restart.
"""

from datetime import timedelta

import sqlalchemy as sa

from mlproctor.operations import JobState, StopReason
from mlproctor.results import LossCause
from mlproctor_controller import limits
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.jobs import agent_jobs
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lost_time import heartbeat, spans, waits
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.models import budgets, outages
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.tables import HostedRun, Job, Run
from mlproctor_controller.storage.tables.models import Meter
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.lost_time import FAILS

DUE = sa.select(HostedRun.run_id).where(HostedRun.due_at <= sa.bindparam("now", type_=HostedRun.due_at.type))

_LOOK_SECONDS = 5
_WAITING_LOOK_SECONDS = 1
_PATIENCE = timedelta(minutes=10)


def advance(tx: Transaction, run_id: str) -> None:
    run = run_lookup.lock(tx, run_id)
    row = tx.session.get_one(HostedRun, run_id)
    if not run_state.is_open(run, tx.now):
        row.due_at = None
        return
    jobs = agent_jobs.of_run(tx, run_id)
    row.due_at = tx.after(_LOOK_SECONDS if jobs[-1].state is JobState.RUNNING else _WAITING_LOOK_SECONDS)
    if jobs[-1].state is JobState.RUNNING:
        _stop_if_spent(tx, run, row)
    elif jobs[-1].state is JobState.QUEUED:
        _wait(tx, run, row, jobs[-1])
    elif not (heartbeat.is_missing(tx, run) or outages.awaits_trial(tx, run)):  # Neither is on record yet.
        _follow(tx, run, row, jobs)


def _follow(tx: Transaction, run: Run, row: HostedRun, jobs: list[Job]) -> None:
    if jobs[-1].code == JobCode.DEADLINE:
        return  # It exited when it was warned, and the deadline is about to close the run.
    losses = sum(job.state is JobState.LOST for job in jobs)
    if jobs[-1].state is JobState.LOST:
        if losses > limits.RESTARTS_AFTER_LOSS:
            _give_up(tx, run, row, LossCause.JOB_LOST)
            return
    elif len(jobs) - losses > limits.RESTARTS_AFTER_OUTAGE or not _was_cut_off(tx, run, jobs[-1]):
        finish.close(tx, run, StopReason.FINISHED)
        return
    row.restarts += 1
    agent_jobs.enqueue(tx, run, hosted.agent(row), at_once=not outages.is_failing(tx, run))
    tx.log_after_commit("agent restarted", run=run.id, restarts=row.restarts)


def _was_cut_off(tx: Transaction, run: Run, job: Job) -> bool:
    """It exited by itself while its model's endpoint was failing, or with an error while the service was away."""
    if job.code is not None or job.started_at is None:
        return job.code is JobCode.CUT_OFF
    if outages.is_failing(tx, run):
        return True
    since = max(
        job.started_at, job.started_at + timedelta(seconds=job.wall_seconds - limits.LAST_RETRY_SECONDS)
    )
    causes = [LossCause.MODEL_OUTAGE, LossCause.OUTAGE]
    return job.exit_code != 0 and lost_time.had_since(tx, run, causes, since)


def _wait(tx: Transaction, run: Run, row: HostedRun, job: Job) -> None:
    """Once the wait alone has made the run an `infra_failure`, its rerun need not wait for the deadline."""
    if job.due_at is None and not outages.is_failing(tx, run):
        job_state.offer(tx, job)
    elif _has_waited_too_long(tx, run, job) and not (
        job_state.running(tx, run) or outages.is_undecided(tx, run.id)
    ):
        _give_up(tx, run, row, LossCause.WAITED_FOR_WORKER if job.due_at else LossCause.MODEL_OUTAGE)


def _has_waited_too_long(tx: Transaction, run: Run, job: Job) -> bool:
    most = max(_PATIENCE, (run.deadline - run.begun_at) * float(FAILS))
    if tx.now - (job.due_at or job.created_at) < most:
        return False
    return not job.due_at or spans.seconds(waits.our_part(tx, run, job, job.due_at)) >= most.total_seconds()


def _give_up(tx: Transaction, run: Run, row: HostedRun, cause: LossCause) -> None:
    row.given_up = True
    lost_time.add(tx, run.id, cause, tx.now, run.deadline)
    finish.close(tx, run, StopReason.FINISHED)


def _stop_if_spent(tx: Transaction, run: Run, row: HostedRun) -> None:
    """A heartbeat that finds the agent's own processes busy starts the grace again too."""
    if not budgets.is_spent(tx, run) or _has_work(tx, run):
        row.idle_since = None
    elif row.idle_since is None or not heartbeat.has_been_steady(tx, limits.SPENT_GRACE_SECONDS):
        row.idle_since = tx.now
    elif row.idle_since <= tx.after(-limits.SPENT_GRACE_SECONDS):
        finish.close(tx, run, StopReason.FINISHED)


def _has_work(tx: Transaction, run: Run) -> bool:
    return (
        len(job_state.unended(tx, run, 2)) > 1
        or tx.session.get_one(Meter, run.id).held_calls > 0
        or not all(each.state.final for each in submissions.of_run(tx, run))
    )
