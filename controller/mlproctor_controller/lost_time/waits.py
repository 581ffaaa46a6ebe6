"""Which part of a job's wait was our fault."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from mlproctor.operations import JobState
from mlproctor.results import LossCause
from mlproctor_controller.lost_time import record, spans
from mlproctor_controller.lost_time.spans import Span
from mlproctor_controller.runs import hosted, quotas
from mlproctor_controller.schemas.worker import NodeReport
from mlproctor_controller.storage.tables import Job, Node, Run, Team
from mlproctor_controller.storage.transaction import Transaction

USUAL = timedelta(seconds=2)
"""A shorter wait is the ordinary cost of a job. If it counted, a stream of trivial jobs would earn a rerun."""
_IS_HOSTED = sa.exists().where(Run.id == Job.run_id, Run.hosted)
_SAME_QUEUE = (
    sa.select(Job.started_at, Job.gpu_uuid, Node.report["pools"], Node.report["gpus"])
    .join(Node, Node.name == Job.node)
    .where(Job.team == sa.bindparam("team"), Job.queue == sa.bindparam("queue"))
    .where(~sa.and_(Job.run_id == sa.bindparam("run"), Job.agent), Job.started_at < sa.bindparam("before"))
    .limit(1)
)
_STILL_RUNNING = _SAME_QUEUE.where(Job.state == JobState.RUNNING)
_ENDED = _SAME_QUEUE.where(Job.ended_at >= sa.bindparam("since"), Job.ended_at > Job.started_at).order_by(
    Job.ended_at
)


def for_a_worker(tx: Transaction, run: Run, job: Job, since: datetime) -> bool:
    """Record the wait that ends now, of a job that has been next in its run `since`. True if any of it was ours."""
    ours = our_part(tx, run, job, since)
    for span in ours:
        record.add(tx, run.id, LossCause.WAITED_FOR_WORKER, *span)
    return bool(ours)


def our_part(tx: Transaction, run: Run, job: Job, since: datetime) -> list[Span]:
    wait = (since, min(tx.now, run.closed_at or run.deadline))
    if wait[1] - since <= USUAL or _is_plainly_its_own(tx, run, job, wait):
        return []
    rest = spans.without([wait], _behind_its_team(tx, run, job, wait))
    return [(start, end) for start, end in rest if end - start > USUAL]


def for_its_data(tx: Transaction, run: Run, job: Job, seconds: float) -> None:
    """Only what the agent cannot make longer counts: not the wait for `/work`, nor a fetch that it cancelled."""
    waited = timedelta(seconds=min(seconds, (run.deadline - run.begun_at).total_seconds()))
    if waited > USUAL and job.started_at and not job.cancel_requested:
        record.add(
            tx, run.id, LossCause.WAITED_FOR_DATA, job.started_at, min(tx.now, job.started_at + waited)
        )


def _is_plainly_its_own(tx: Transaction, run: Run, job: Job, wait: Span) -> bool:
    """A quick look that settles most waits of a busy team, for which `_behind_its_team` would read thousands of jobs.

    It goes back from the wait's end along the team's jobs of the same queue, and stops at a gap that could count.
    """
    if job.agent:
        return False

    def start_of_one(query: sa.Select[*tuple[Any, ...]], **times: datetime) -> datetime | None:
        same = {"team": job.team, "queue": job.queue, "run": run.id}
        if (found := tx.session.connection().execute(query, same | times).first()) is None:
            return None
        started_at: datetime
        started_at, gpu_uuid, pools, gpus = found
        was_in_the_way = run.pool in pools and (not job.gpu or gpu_uuid in _fitting(job, gpus))
        return started_at if was_in_the_way else None

    since, reached = wait
    if start_of_one(_STILL_RUNNING, before=since + USUAL):
        return True
    while reached - since > USUAL:
        if (earlier := start_of_one(_ENDED, before=reached, since=reached - USUAL)) is None:
            return False
        reached = earlier
    return True


def _behind_its_team(tx: Transaction, run: Run, job: Job, wait: Span) -> list[Span]:
    """While another job of the run ran, the team was at its quota, or its jobs held room that this one needed."""
    # To its run's jobs, a hosted agent is whoever waits for them, and not another job.
    own = _ran_during(tx, wait, Job.team == job.team, ~sa.and_(Job.run_id == run.id, Job.agent))
    if not own:
        return []
    most = quotas.quota(tx, job.team).running_jobs
    at_quota = _when_as_many(most, own) if most else []
    nodes = sa.select(Node.name, Node.report)
    if not job.gpu:
        nodes = nodes.where(Node.name.in_({each.node for each in own}))
    fitting = {
        name: _fitting(job, report["gpus"])
        for name, report in tx.session.execute(nodes)
        if run.pool in report["pools"]
        and (not job.agent or hosted.suits(tx, run, NodeReport.model_validate(report)))
    }
    # No launch takes an agent's slot, so one that waits behind other hosted runs has lost its own through us.
    rivals = _ran_during(tx, wait, Job.team == job.team, ~_IS_HOSTED) if job.agent else own
    in_the_way = [
        each.span for each in rivals if each.node in fitting and (fitting[each.node] or not job.gpu)
    ]
    if job.gpu and in_the_way:
        # While other teams held every device that fits, the team's own jobs made no difference.
        devices = set().union(*fitting.values())
        others = _ran_during(
            tx,
            wait,
            Job.team.in_(sa.select(Team.name).where(Team.name != job.team)),
            Job.gpu_uuid.in_(devices),
        )
        all_held = _when_as_many(len(devices), others)
        in_the_way = spans.without(in_the_way, all_held)
    return [*(each.span for each in own if each.run == run.id), *at_quota, *in_the_way]


def _fitting(job: Job, gpus: list[dict[str, Any]]) -> set[str]:
    return {gpu["uuid"] for gpu in gpus if gpu["memory_mib"] >= job.gpu_memory_mib}


def _when_as_many(runs: int, jobs: list["_Ran"]) -> list[Span]:
    """When at least so many runs had a job running. A run's jobs share one slot and one device."""
    by_run = defaultdict(list)
    for job in jobs:
        by_run[job.run].append(job.span)
    return spans.covered((span for each in by_run.values() for span in spans.covered(each)), runs)


class _Ran(NamedTuple):
    run: str
    node: str | None
    span: Span


def _ran_during(tx: Transaction, wait: Span, *which: sa.ColumnElement[bool]) -> list[_Ran]:
    """Two queries, so that each has an index and neither reads older history."""
    jobs = sa.select(Job.run_id, Job.node, Job.started_at, Job.ended_at).where(
        *which, Job.started_at < wait[1]
    )
    ended = jobs.where(Job.ended_at > wait[0])
    rows = tx.session.execute(sa.union_all(jobs.where(Job.state == JobState.RUNNING), ended))
    return [_Ran(run, node, (since or wait[1], until or wait[1])) for run, node, since, until in rows]
