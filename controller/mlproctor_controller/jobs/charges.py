"""What a job that has ended takes from its run's budget."""

from mlproctor.operations import JobState
from mlproctor_controller import limits
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.tables import Job, Run
from mlproctor_controller.storage.transaction import Transaction

# How long killing a job may take before it counts as having run past a limit.
KILL_GRACE_SECONDS = 10


def charge(tx: Transaction, run: Run, job: Job) -> None:
    """Count GPU time, and note any excess that the worker did not prevent."""
    if job.state is JobState.LOST:
        charge_lost(tx, run, job, was_saved=job.code is JobCode.WORKER_LOST)
        return
    budget = tx.task(run).budget
    if job.gpu:
        run.gpu_seconds += job.wall_seconds - job.shared_gpu_seconds
        if run.gpu_seconds > budget.gpu_seconds + KILL_GRACE_SECONDS:
            run.overrun = "gpu"
    is_unenforced = "memory" in (job.conditions or {}).get("unenforced", ())
    is_over = job.peak_memory_bytes > budget.memory_mib * limits.MIB
    if is_unenforced and is_over and job.code is not JobCode.MEMORY_LIMIT:
        run.overrun = "memory"


def charge_lost(tx: Transaction, run: Run, job: Job, *, was_saved: bool) -> None:
    """A lost job costs nothing, unless it is an agent that holds a GPU.

    That starts again on its saved files, so it pays for the time that went into them.
    """
    if job.agent and job.gpu:
        seconds = job.wall_seconds if was_saved else _seconds_saved(job)
        run.gpu_seconds += max(0.0, min(seconds, tx.task(run).budget.gpu_seconds - run.gpu_seconds))


def _seconds_saved(job: Job) -> float:
    return (job.saved_at - job.started_at).total_seconds() if job.saved_at and job.started_at else 0.0
