"""A running job's call for its orders, which renews its lease.

A worker whose call is waiting is not silent, so the lease then lasts for a whole term beyond that wait.

A cancel or the run's closing answers the call. Otherwise it ends after half a term.
"""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from mlproctor.operations import JobState, RunState
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.jobs import leases, syncs
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.schemas.worker import Orders
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, Run, Sync
from mlproctor_controller.storage.transaction import Transaction

_NAMED = among(Job.id, "jobs")
_UNANSWERED = sa.select(sa.func.max(Sync.number)).where(Sync.job_id == Job.id, Sync.answer.is_(None))
# PostgreSQL gives a row that it locks as it is by then, but the syncs as they were when the statement began.
# The revision must be as old as they are, or a sync that came in between would wake nobody.
_UNLOCKED = aliased(Run)
_REVISION = sa.select(_UNLOCKED.revision).where(_UNLOCKED.id == Job.run_id)
# One that is locked is passed over, so that many runs are held at once in no order, and none waits for another.
_GOING_ON = (
    sa.select(
        Job.id,
        Job.lease,
        Job.due_at,
        Job.run_id,
        Run.pool,
        _REVISION.scalar_subquery().label("revision"),
        Run.deadline,
        _UNANSWERED.scalar_subquery().label("last_sync"),
        # Not conditions, or SQLite would go through every running job by their index.
        ((Job.state == JobState.RUNNING) & ~Job.cancel_requested & (Run.state == RunState.ACTIVE)).label(
            "goes_on"
        ),
    )
    .join(Run)
    .where(_NAMED)
    .with_for_update(key_share=True, skip_locked=True)
)
_RENEW = sa.update(Job).where(_NAMED).values(due_at=sa.bindparam("due"))


class Ask(NamedTuple):
    caller: Caller
    run_id: str
    job_id: str
    lease: str
    after_sync: int


class Seen(NamedTuple):
    """A job's orders, as of a revision of its run."""

    revision: int
    orders: Orders


def renew(tx: Transaction, ask: Ask) -> Seen:
    run, job = leases.held_to_change(tx, ask.caller, ask.job_id, ask.lease)
    if run.id != ask.run_id:
        raise leases.no_such_job(ask.job_id)
    leases.extend(tx, run, job, leases.longest_term(tx))
    return _seen(tx, run, job, ask)


def renew_quiet(tx: Transaction, asks: Collection[Ask]) -> dict[Ask, Seen]:
    """What `renew` does, for all those at once that have no orders and nothing wrong. The rest are left to it."""
    connection, term = tx.session.connection(), leases.longest_term(tx)
    jobs = {job.id: job for job in connection.execute(_GOING_ON, {"jobs": [ask.job_id for ask in asks]})}
    lapsed = tokens.lapsed(tx, {ask.caller.token_id for ask in asks})
    due, go_on = tx.after(term), Orders(stop=False, lease_seconds=term)
    quiet = {
        ask: Seen(job.revision, go_on)
        for ask in asks
        if (job := jobs.get(ask.job_id))
        and job.goes_on
        and (job.run_id, job.lease) == (ask.run_id, ask.lease)
        and ask.caller.covers(job.pool)
        and ask.caller.token_id not in lapsed
        and tx.now < min(job.due_at, job.deadline)
        and due < job.deadline + leases.COMMIT_GRACE
        and (job.last_sync or 0) <= ask.after_sync
    }
    if quiet:
        connection.execute(_RENEW, {"jobs": [ask.job_id for ask in quiet], "due": due})
    return quiet


def look(tx: Transaction, run: Run | None, ask: Ask) -> Seen:
    """Given the run that was named. It renews nothing."""
    tokens.require_good(ask.caller, tx, tx.now)
    job = job_requests.JOBS(tx.session, ask.job_id)
    if not (run and job and job.run_id == run.id and ask.caller.covers(run.pool)):
        raise leases.no_such_job(ask.job_id)
    leases.require_lease(tx, job, ask.lease)
    return _seen(tx, run, job, ask)


def _seen(tx: Transaction, run: Run, job: Job, ask: Ask) -> Seen:
    stop, wanted = leases.must_stop(tx, run, job), syncs.pending(tx, job, ask.after_sync)
    return Seen(run.revision, Orders(stop=stop, lease_seconds=leases.seconds_left(tx, job), syncs=wanted))
