"""Jobs on Kubernetes. A dispatcher claims one, and exactly one pod takes it.

A run has a second pod while a GPU job overlaps another job. The two share `/work` through the manifest.
"""

from datetime import timedelta

import sqlalchemy as sa

from mlproctor.operations import JobState
from mlproctor.results import LossCause
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.lost_time import waits
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import KUBERNETES, Changes, RunningJob, Take, Taken
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import Job, Run, WorkspaceVersion
from mlproctor_controller.storage.transaction import Transaction

USUAL_START = timedelta(seconds=20)
"""A shorter wait is the ordinary cost of a pod. If it counted, a stream of trivial GPU jobs would earn a rerun."""
FREE_TRANSFER_SHARE = 0.1
"""Of a run's GPU time. So an ordinary run is charged the same here as on any other worker."""
# The least speed at which `/work` is taken to move. If we are slower, the run does not pay for that.
TRANSFER_BYTES_PER_SECOND, TRANSFER_FILES_PER_SECOND = 100 * limits.MIB, 1000


def take(tx: Transaction, run: Run, job: Job, request: Take) -> Taken:
    """The job's own time begins here."""
    if job.pod != request.pod:
        _start(tx, run, job, request)
    return Taken(gpu_seconds_left=run_state.gpu_seconds_left(tx, run) if job.gpu else 0)


def _start(tx: Transaction, run: Run, job: Job, request: Take) -> None:
    pod, cpu_model, preparation = request.pod, request.cpu_model, request.preparation
    if not awaits_pod(job):
        raise Refusal(Code.CONFLICT, "this job has been taken already")
    waits.for_its_data(tx, run, job, preparation.data_seconds)
    # Not from its claim, since the agent decides how much there is to save, and could cancel each fetch.
    asked = (job.started_at or tx.now) + timedelta(
        seconds=preparation.data_seconds + preparation.work_seconds
    )
    was_alone = all(other is job or other.agent for other in job_state.running(tx, run))
    if was_alone and tx.now - asked > USUAL_START:
        lost_time.add(tx, run.id, LossCause.WAITED_FOR_WORKER, asked, tx.now)
    job_state.start_in_pod(tx, job, pod)
    if cpu_model and job.conditions:
        job.conditions = job.conditions | {"hardware": job.conditions["hardware"] | {"cpu_model": cpu_model}}


def charge_transfer(tx: Transaction, run: Run, job: Job, free_seconds: float) -> None:
    """For a GPU job that has ended and been charged. Its pod had the device while it fetched and saved `/work`.

    `free_seconds` went on its data and on testing the device.
    """
    if not (job.pod and job.started_at) or any(other.gpu for other in job_state.running(tx, run)):
        return
    held = (tx.now - job.started_at).total_seconds() - job.wall_seconds - free_seconds
    one_way = (
        run.workspace_bytes / TRANSFER_BYTES_PER_SECOND + run.workspace_files / TRANSFER_FILES_PER_SECOND
    )
    seconds, budget = max(0.0, min(held, 2 * one_way)), tx.task(run).budget.gpu_seconds
    run.gpu_transfer_seconds += seconds
    # Never more than is left, since a run that passes its budget scores nothing.
    due = min(seconds, run.gpu_transfer_seconds - FREE_TRANSFER_SHARE * budget, budget - run.gpu_seconds)
    job.gpu_transfer_seconds = max(0.0, due)
    run.gpu_seconds += job.gpu_transfer_seconds


def awaits_pod(job: Job) -> bool:
    return job.pod is None and (job.conditions or {}).get("sandbox") == KUBERNETES


def running_on(tx: Transaction, caller: Caller, node: str) -> list[RunningJob]:
    running = (
        sa.select(Job.id, Job.run_id, Job.lease, Job.pod, Run.pool)
        .join(Run)
        .where(Job.state == JobState.RUNNING, Job.node == node)
    )
    return [
        RunningJob(job=job, run=run, lease=lease, pod=pod)
        for job, run, lease, pod, pool in tx.session.execute(running)
        if lease and caller.covers(pool)
    ]


def others(tx: Transaction, run: Run, job: Job) -> list[str]:
    """The run's other pods in which jobs are running. A GPU job that has no pod yet would join another's."""
    if not (job.overlapped and (job.pod or awaits_pod(job))):
        return []
    running = (each for each in job_state.running(tx, run) if job.pod or not each.gpu)
    return sorted({each.pod for each in running if each.pod and each.pod != job.pod})


def changed_elsewhere(tx: Transaction, run: Run, job: Job, since: int) -> Changes:
    """What jobs in other pods have changed since a version, as it stands now."""
    if not job.pod or since >= run.workspace_version:
        return Changes()
    theirs = (
        sa.select(WorkspaceVersion.version)
        .join(Job)
        .where(WorkspaceVersion.run_id == run.id, WorkspaceVersion.version > since, Job.pod != job.pod)
    )
    touched = manifests.changed_in(tx, run.id, theirs)
    put = manifests.lookup(tx, run.id, touched, run.workspace_version)
    return Changes(put=put, deleted=sorted(touched - put.keys()))
