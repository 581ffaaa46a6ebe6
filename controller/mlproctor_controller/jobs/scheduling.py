"""Starting a job on a worker: the one that `placement` chose, or one that goes straight back to its workstation.

Claims share no lock. Each locks its worker's row, so that slots are exact, and its run's, so that the run is in one
place. It locks its team's row only if the team has a quota, and a GPU only if it takes one.
"""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from mlproctor._admin.pools import Gpu
from mlproctor.operations import Hardware, JobState
from mlproctor_controller import limits
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.jobs import leases, placement
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.jobs import workers as known_workers
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import Assignment, Claim, Heartbeat, JobCode, NodeReport
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, Node, Run, Team
from mlproctor_controller.storage.transaction import Transaction

_RUNNING = Job.state == JobState.RUNNING
_IS_TEAM = Team.name == sa.bindparam("team")
_WORKSTATIONS = sa.select(sa.func.count(Job.run_id.distinct())).where(_RUNNING)

_NODE = sa.select(sa.cast(Node.report, sa.Text), Node.draining).where(Node.name == sa.bindparam("node"))
_LOCK_NODE = _NODE.with_for_update()
_LOCK_NODE_IF_FREE = _NODE.with_for_update(skip_locked=True)
_USED = sa.select(Job.lease).where(among(Job.lease, "leases"))
_OF_TEAM = _WORKSTATIONS.where(Job.team == sa.bindparam("team"))
_LOCK_TEAM = sa.select(Team.running_jobs).where(_IS_TEAM).with_for_update()
_ITS_TEAM = sa.select(Team).join(Job, Job.team == Team.name).where(Job.id == sa.bindparam("job"))
_RIVAL = aliased(Team)
_LAST_RIVAL = sa.select(sa.func.coalesce(sa.func.max(_RIVAL.turn), 0)).where(_RIVAL.name != Team.name)
_CIRCUMSTANCES = sa.select(
    sa.select(Job.id).where(Job.lease == sa.bindparam("lease")).limit(1).scalar_subquery(),
    _WORKSTATIONS.where(Job.node == sa.bindparam("node")).scalar_subquery(),
    _ITS_TEAM.with_only_columns(Team.running_jobs).scalar_subquery(),
    _ITS_TEAM.where(Team.turn <= _LAST_RIVAL.scalar_subquery()).exists(),
    sa.exists().where(Job.state == JobState.QUEUED, Job.due_at.is_not(None), Job.id != sa.bindparam("job")),
)
# If its row is locked, another claim is moving the team to the back already.
_TO_THE_BACK = (
    sa.update(Team)
    .where(
        Team.name.in_(sa.select(Team.name).where(_IS_TEAM).with_for_update(skip_locked=True).correlate(None))
    )
    .values(turn=sa.select(sa.func.max(aliased(Team).turn) + 1).scalar_subquery())
)


class _Worker(NamedTuple):
    """One whose row is locked, and what bears on its taking a certain job."""

    report: NodeReport
    is_draining: bool
    job_under_lease: str | None
    busy_slots: int
    team_quota: int | None
    team_can_move_back: bool
    other_jobs_wait: bool


def claim(tx: Transaction, caller: Caller, request: Claim, job_id: str | None) -> Assignment | None:
    """None means that the worker cannot have that job now. A lease that has a job already is given that one again."""
    worker = _lock_worker(tx, request, job_id, wait=True)
    if worker is None:
        raise Refusal(
            Code.NOT_FOUND, f"the worker {quoted(request.node)} has not registered with the service"
        )
    if worker.report.boot != request.boot:
        raise known_workers.name_taken(request.node)
    if not all(map(caller.covers, worker.report.pools)):
        raise Refusal(Code.FORBIDDEN, f"this token cannot serve the pools of {quoted(request.node)}")
    if earlier := worker.job_under_lease:
        # This refuses a lease whose job has ended. Whoever asks with one is a poll that its worker has given up.
        leases.heartbeat(tx, caller, earlier, Heartbeat(lease=request.lease))
        return leases.assignment(tx, *leases.found(tx, caller, earlier))
    # The worker's other jobs are behind this one, so it does not wait for a run.
    locked = leases.lock(tx, job_id, wait=False) if job_id else None
    return _take(tx, caller, request.lease, worker, *locked) if locked else None


def hand_over(tx: Transaction, caller: Caller, request: Claim, run: Run, job: Job) -> Assignment | None:
    """A claim in the transaction that queues the job, if there is no choice to make: no other job waits.

    That transaction is the agent's. So whatever is wrong with the worker, the job just stays queued. The run is locked
    already, which is why the worker's row is not waited for.
    """
    worker = _lock_worker(tx, request, job.id, wait=False)
    if worker is None or worker.other_jobs_wait or worker.job_under_lease:
        return None
    is_entitled = worker.report.boot == request.boot and all(map(caller.covers, worker.report.pools))
    if not is_entitled or tokens.lapsed(tx, [caller.token_id]):
        return None
    return _take(tx, caller, request.lease, worker, run, job)


def _lock_worker(tx: Transaction, request: Claim, job_id: str | None, *, wait: bool) -> _Worker | None:
    connection = tx.session.connection()
    node = connection.execute(_LOCK_NODE if wait else _LOCK_NODE_IF_FREE, {"node": request.node}).first()
    if node is None:
        return None
    # A statement of its own, so that it sees all that the lock's last holder did.
    rest = connection.execute(_CIRCUMSTANCES, {"node": request.node, "lease": request.lease, "job": job_id})
    return _Worker(placement.parsed_report(node[0]), node[1], *rest.one())


def _take(
    tx: Transaction, caller: Caller, lease: str, worker: _Worker, run: Run, job: Job
) -> Assignment | None:
    node, is_waiting = worker.report, job.state is JobState.QUEUED and job.due_at is not None
    if not (node.takes_jobs and is_waiting and run_state.is_open(run, tx.now) and caller.covers(run.pool)):
        return None
    if job.agent and not hosted.suits(tx, run, node):
        return None
    others = job_state.running(tx, run) if run.job_count > 1 else []
    if not (others[0].node == node.name if others else _can_open(tx, run, job, worker)):
        return None
    device = _lock_device(tx, job, node) if job.gpu else None
    if job.gpu and device is None:
        return None
    if not others and worker.team_can_move_back:
        tx.session.connection().execute(_TO_THE_BACK, {"team": job.team})
    return _start(tx, run, job, node, lease, device, others)


def used(tx: Transaction, asked_with: Collection[str]) -> set[str | None]:
    """Those of the leases that have been given a job."""
    return set(tx.session.connection().scalars(_USED, {"leases": list(asked_with)})) if asked_with else set()


def _can_open(tx: Transaction, run: Run, job: Job, worker: _Worker) -> bool:
    """Whether an idle run's workstation may take a slot of this worker, and a place in its team's quota."""
    connection, node, team = tx.session.connection(), worker.report, {"team": job.team}
    if worker.is_draining or not node.takes_runs or run.pool not in node.pools:
        return False
    if not node.runtime_called(job.runtime) and placement.has_runtime(
        job, run.pool, known_workers.serving(tx)
    ):
        return False
    if worker.busy_slots >= node.slots:
        return False
    if not (tx.settings.team_running_jobs or worker.team_quota):
        return True
    quota = connection.scalar(_LOCK_TEAM, team) or tx.settings.team_running_jobs
    return quota is None or connection.scalars(_OF_TEAM, team).one() < quota


def _lock_device(tx: Transaction, job: Job, node: NodeReport) -> Gpu | None:
    """Another worker on the same machine may be taking it, so it is looked for again once it is locked."""

    def find() -> Gpu | None:
        return placement.device_for(job.run_id, job.gpu_memory_mib, node, placement.devices_in_use(tx))

    device = find()
    return device if device and tx.try_lock(f"gpu {device.uuid}") and find() == device else None


def _start(
    tx: Transaction, run: Run, job: Job, node: NodeReport, lease: str, device: Gpu | None, others: list[Job]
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
    if run.node != node.name:
        run.node, run.workstation = node.name, run.workstation + 1
    job_state.start(
        tx, run, job, lease=lease, node=node.name, gpu_uuid=gpu_uuid, conditions=conditions, others=others
    )
    return leases.assignment(tx, run, job)
