"""Starting the job that `placement` chose for a worker.

Claims share no lock. Each locks its worker's row, so that slots are exact, and its run's, so that the run is in one
place. It locks its team's row only if the team has a quota, and a GPU only if it takes one.
"""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from mlproctor._admin.pools import Gpu
from mlproctor.operations import Hardware, JobState
from mlproctor_controller import limits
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

_LOCK_NODE = sa.select(Node.report, Node.draining).where(Node.name == sa.bindparam("node")).with_for_update()
_UNDER_LEASE = sa.select(Job.id).where(Job.lease == sa.bindparam("lease"))
_USED = sa.select(Job.lease).where(among(Job.lease, "leases"))
_RUNNING_ON = sa.select(Job.node).where(_RUNNING, Job.run_id == sa.bindparam("run"))
_ON_NODE = _WORKSTATIONS.where(Job.node == sa.bindparam("node"))
_OF_TEAM = _WORKSTATIONS.where(Job.team == sa.bindparam("team"))
_QUOTA = sa.select(Team.running_jobs).where(_IS_TEAM)
_LOCK_TEAM = _QUOTA.with_for_update()
# If its row is locked, another claim is moving the team to the back already.
_TO_THE_BACK = (
    sa.update(Team)
    .where(
        Team.name.in_(sa.select(Team.name).where(_IS_TEAM).with_for_update(skip_locked=True).correlate(None))
    )
    .values(turn=sa.select(sa.func.max(aliased(Team).turn) + 1).scalar_subquery())
)


def claim(tx: Transaction, caller: Caller, request: Claim, job_id: str | None) -> Assignment | None:
    """None means that the worker cannot have that job now. A lease that has a job already is given that one again."""
    connection = tx.session.connection()
    node = connection.execute(_LOCK_NODE, {"node": request.node}).first()
    if node is None:
        raise Refusal(
            Code.NOT_FOUND, f"the worker {quoted(request.node)} has not registered with the service"
        )
    report = NodeReport.model_validate(node.report)
    if report.boot != request.boot:
        raise known_workers.name_taken(report.name)
    if not all(map(caller.covers, report.pools)):
        raise Refusal(Code.FORBIDDEN, f"this token cannot serve the pools of {quoted(request.node)}")
    if earlier := connection.scalar(_UNDER_LEASE, {"lease": request.lease}):
        # This refuses a lease whose job has ended. Whoever asks with one is a poll that its worker has given up.
        leases.heartbeat(tx, caller, earlier, Heartbeat(lease=request.lease))
        return leases.assignment(tx, *leases.found(tx, caller, earlier))
    # The worker's other jobs are behind this one, so it does not wait for a run.
    locked = leases.lock(tx, job_id, wait=False) if job_id and report.takes_jobs else None
    if locked is None:
        return None
    run, job = locked
    is_waiting = job.state is JobState.QUEUED and job.due_at is not None
    if not is_waiting or not run_state.is_open(run, tx.now) or not caller.covers(run.pool):
        return None
    if job.agent and not hosted.suits(tx, run, report):
        return None
    bound_to = connection.scalar(_RUNNING_ON, {"run": run.id})
    if not (bound_to == report.name if bound_to else not node.draining and _can_open(tx, run, job, report)):
        return None
    device = _lock_device(tx, job, report) if job.gpu else None
    if job.gpu and device is None:
        return None
    if not bound_to:
        connection.execute(_TO_THE_BACK, {"team": job.team})
    return _start(tx, run, job, report, request.lease, device)


def used(tx: Transaction, asked_with: Collection[str]) -> set[str | None]:
    """Those of the leases that have been given a job."""
    return set(tx.session.connection().scalars(_USED, {"leases": list(asked_with)})) if asked_with else set()


def _can_open(tx: Transaction, run: Run, job: Job, node: NodeReport) -> bool:
    """Whether an idle run's workstation may take a slot of this worker, and a place in its team's quota."""
    connection, team = tx.session.connection(), {"team": job.team}
    if not node.takes_runs or run.pool not in node.pools:
        return False
    if not node.runtime_called(job.runtime) and placement.has_runtime(
        job, run.pool, known_workers.serving(tx)
    ):
        return False
    if connection.scalars(_ON_NODE, {"node": node.name}).one() >= node.slots:
        return False
    if not (tx.settings.team_running_jobs or connection.scalar(_QUOTA, team)):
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
    tx: Transaction, run: Run, job: Job, node: NodeReport, lease: str, device: Gpu | None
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
    job_state.start(tx, run, job, lease=lease, node=node.name, gpu_uuid=gpu_uuid, conditions=conditions)
    return leases.assignment(tx, run, job)
