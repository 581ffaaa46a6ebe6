"""From a job's assignment to the command that a sandbox runs."""

from pathlib import Path

from mlproctor_controller import limits
from mlproctor_controller.schemas.worker import Assignment
from mlproctor_sandbox.interface import Command, Gpu, Limits
from mlproctor_workers.jobs import shell
from mlproctor_workers.workspace.checkout import Checkout


def command_for(job: Assignment, checkout: Checkout, data: Path, seconds: float, gpu: Gpu | None) -> Command:
    command = Command(
        argv=job.argv,
        env={"PROCTOR_SEED": str(job.seed)},
        work=checkout.root,
        data=data,
        gpu=gpu,
        label=job.job,
        runtime=job.runtime,
        read_only=sorted(checkout.read_only),
        disk_usage=checkout,
        limits=limits_of(job, seconds),
    )
    return shell.prepared(command, job.shell_state)


def limits_of(job: Assignment, seconds: float) -> Limits:
    budget, hardware = job.budget, job.hardware
    return Limits(
        seconds=seconds,
        cores=hardware.cores,
        memory_bytes=hardware.memory_bytes,
        processes=budget.processes,
        disk_bytes=budget.disk_mib * limits.MIB,
        files=budget.files,
        shm_bytes=min(budget.shm_mib * limits.MIB, hardware.memory_bytes),
    )
