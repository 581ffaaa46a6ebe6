"""Which job a free worker gets.

A job's message is a ticket: whoever draws it is given the job of that queue whose turn it is, which need not be
the one named. So the order of a queue's messages decides nothing, and one team's backlog holds up nobody else.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa

from mlproctor._admin.pools import Gpu
from mlproctor.operations import Hardware, JobState
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import leases
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.jobs import workers as known_workers
from mlproctor_controller.runs import quotas
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import Assignment, Claim, JobCode, NodeReport
from mlproctor_controller.storage.tables import Counter as Lock
from mlproctor_controller.storage.tables import Job, Node, Run, Team
from mlproctor_controller.storage.transaction import Transaction

_WAITING = (Job.state == JobState.QUEUED, Job.due_at.is_not(None))
_RUNNING = Job.state == JobState.RUNNING
# A ticket that brings no job is gone, so a sweep replaces only a few: they may bring none again.
_MOST_TICKETS = 8

_NOW = sa.bindparam("now", type_=Run.deadline.type)
_TICKET = sa.select(Job.queue, Job.gpu, Run.pool).join(Run).where(Job.id == sa.bindparam("job"))
_TAKE_TURN = sa.update(Lock).where(Lock.name == "claim").values(value=Lock.value + 1).returning(Lock.value)
_UNDER_LEASE = sa.select(Job.id).where(_RUNNING, Job.lease == sa.bindparam("lease"))
_NODE = sa.select(Node.report, Node.draining).where(Node.name == sa.bindparam("node"))
_SERVE = sa.update(Team).where(Team.name == sa.bindparam("team"))
_OVERDUE_QUEUES = sa.select(Job.queue).where(*_WAITING, Job.due_at <= _NOW).distinct()


def _contenders(*conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
    """Each team that waits on a queue, with the oldest of its jobs that fit. No backlog is read through."""
    waiting = (*_WAITING, Job.team == Team.name, Job.queue == sa.bindparam("queue"))
    deadline = sa.select(Run.deadline).where(Run.id == Job.run_id).correlate(Job).scalar_subquery()
    fitting = (Job.gpu_memory_mib <= sa.bindparam("gpu_memory_mib"), deadline > _NOW, *conditions)
    return sa.select(
        Team.name,
        Team.turn,
        Team.running_jobs.label("quota"),
        sa.select(sa.func.count()).where(_RUNNING, Job.team == Team.name).label("running"),
        sa.select(Job.id).where(*waiting, *fitting).order_by(Job.due_at).limit(1).label("job"),
    ).where(sa.exists().where(*waiting))


_CONTENDERS = _contenders()


def claim(tx: Transaction, caller: Caller, ticket: str, request: Claim) -> Assignment | None:
    """None means that the queue has nothing that this worker may run now."""
    connection = tx.session.connection()
    named = connection.execute(_TICKET, {"job": ticket}).first()
    if named is None or not caller.covers(named.pool):
        raise leases.no_such_job(ticket)
    # This locks the counter: one claim at a time, so that quotas are exact and no device is given twice.
    turn = connection.scalars(_TAKE_TURN).one()
    if mine := connection.scalar(_UNDER_LEASE, {"lease": request.lease}):
        return leases.assignment(tx, *leases.found(tx, caller, mine))
    node = connection.execute(_NODE, {"node": request.node}).first()
    if node is None:
        raise Refusal(Code.NOT_FOUND, f"the worker {quoted(request.node)} has not reported itself")
    if node.draining:
        return None
    report = NodeReport.model_validate(node.report)
    devices = _free_gpus(tx, report) if named.gpu else []
    if named.gpu and not devices:
        return None
    gpu_memory_mib = max((device.memory_mib for device in devices), default=0)
    chosen = _whose_turn(tx, named.queue, gpu_memory_mib)
    if chosen and not report.runtime_called(chosen[1].runtime):
        chosen = _instead_of(tx, chosen[1], report, named.pool, gpu_memory_mib)
    if chosen is None:
        return None
    run, job = chosen
    if job.state is not JobState.QUEUED or not run_state.is_open(run, tx.now):
        return None
    if assignment := _start(tx, run, job, report, request.lease, devices):
        connection.execute(_SERVE, {"team": job.team, "turn": turn})
    return assignment


def missing_tickets(tx: Transaction) -> Iterator[tuple[str, str]]:
    """A queue and a job's id for each ticket that was lost, or drawn by a worker which could not use it."""
    for queue in tx.session.connection().scalars(_OVERDUE_QUEUES, {"now": tx.now}).all():
        waiting = sa.select(Job).where(*_WAITING, Job.queue == queue, Job.team.not_in(_at_their_quota(tx)))
        count = tx.session.scalars(sa.select(sa.func.count()).select_from(waiting.subquery())).one()
        wanted = min(count - tx.backlog(queue), _MOST_TICKETS)
        oldest = tx.session.scalars(waiting.order_by(Job.due_at).limit(max(wanted, 0))).all()
        if oldest and oldest[0].gpu:
            oldest = oldest[: len(_free_gpus(tx, *known_workers.serving(tx)))]
        yield from ((queue, job.id) for job in oldest)
        if choosy := next((job for job in oldest if job.runtime), None):
            # Each worker that lacks the runtime may draw a ticket before one that has it does.
            peers = _peers(tx, choosy, tx.session.get_one(Run, choosy.run_id).pool)
            lacking = sum(not node.runtime_called(choosy.runtime) for node in peers)
            yield from [(queue, choosy.id)] * min(lacking, _MOST_TICKETS)


def _instead_of(
    tx: Transaction, job: Job, node: NodeReport, pool: str, gpu_memory_mib: int
) -> tuple[Run, Job] | None:
    """For a worker that lacks the job's runtime. It still gets a job whose runtime nobody has, to end it."""
    peers = _peers(tx, job, pool)
    own = {each.name for each in node.runtimes}
    elsewhere = {each.name for peer in peers for each in peer.runtimes} - own
    other = _whose_turn(tx, job.queue, gpu_memory_mib, passing_over=elsewhere)
    # The ticket is handed on only while the job is new, or it could go round for as long as the job waited.
    if other is None and job.due_at and job.due_at > tx.now:
        busy = known_workers.running_jobs(tx)
        if any(peer.runtime_called(job.runtime) and busy[peer.name] < peer.slots for peer in peers):
            tx.publish(job.queue, job.id)
    return other


def _peers(tx: Transaction, job: Job, pool: str) -> list[NodeReport]:
    """The workers that draw from the job's queue."""
    return [node for node in known_workers.serving(tx) if pool in node.pools and (node.gpus or not job.gpu)]


def _whose_turn(
    tx: Transaction, queue: str, gpu_memory_mib: int, passing_over: Collection[str] = ()
) -> tuple[Run, Job] | None:
    """Of the team with the fewest running jobs, and then the one served longest ago, its longest waiting job."""
    query = _CONTENDERS
    if passing_over:
        query = _contenders(sa.or_(Job.runtime.is_(None), Job.runtime.not_in(passing_over)))
    wanted = {"queue": queue, "gpu_memory_mib": gpu_memory_mib, "now": tx.now}
    allowed = [
        team
        for team in tx.session.connection().execute(query, wanted)
        if team.job and team.running < (team.quota or tx.settings.team_running_jobs or math.inf)
    ]
    first = min(allowed, key=lambda team: (team.running, team.turn, team.name), default=None)
    # Every other claim waits for this one, so it does not wait for a run. The sweeper replaces the ticket.
    return leases.lock(tx, first.job, wait=False) if first else None


def _running_by_team(tx: Transaction) -> Counter[str]:
    return Counter(tx.session.scalars(sa.select(Job.team).where(_RUNNING)))


def _at_their_quota(tx: Transaction) -> set[str]:
    return {
        team
        for team, running in _running_by_team(tx).items()
        if (most := quotas.quota(tx, team).running_jobs) is not None and running >= most
    }


def _free_gpus(tx: Transaction, *workers: NodeReport) -> list[Gpu]:
    """The smallest first."""
    taken = set(tx.session.scalars(sa.select(Job.gpu_uuid).where(_RUNNING, Job.gpu)))
    free = (gpu for node in workers for gpu in node.gpus if gpu.uuid not in taken)
    return sorted(free, key=lambda gpu: gpu.memory_mib)


def _start(
    tx: Transaction, run: Run, job: Job, node: NodeReport, lease: str, devices: list[Gpu]
) -> Assignment | None:
    runtime = node.runtime_called(job.runtime)
    if runtime is None:
        job_state.end(tx, run, job, JobCode.RUNTIME_MISSING)
        return None
    if job.gpu:
        job.seconds = min(job.seconds, run_state.gpu_seconds_left(tx, run))
        if job.seconds <= 0:
            job_state.end(tx, run, job, JobCode.GPU_UNAVAILABLE)
            return None
    device = next((each for each in devices if each.memory_mib >= job.gpu_memory_mib), None)
    budget = tx.task(run).budget
    granted = Hardware(
        cpu_model=node.hardware.cpu_model,
        cores=min(node.hardware.cores, budget.cores),
        memory_bytes=min(node.hardware.memory_bytes, budget.memory_mib * limits.MIB),
        gpu=device.model if device else None,
    )
    conditions = {
        "hardware": granted.model_dump(),
        "runtime": runtime.model_dump(),
        **node.model_dump(include={"sandbox", "unenforced"}),
    }
    gpu_uuid = device.uuid if device else None
    job_state.start(tx, run, job, lease=lease, node=node.name, gpu_uuid=gpu_uuid, conditions=conditions)
    return leases.assignment(tx, run, job)
