"""One job, from its claim to its commit."""

import contextlib
import errno
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import structlog

from mlproctor_controller import limits
from mlproctor_controller.errors import Code
from mlproctor_controller.schemas.worker import Assignment, DiskRoom, JobCode
from mlproctor_sandbox.host.room import Room
from mlproctor_sandbox.interface import Command, Ending, Gpu, Limits, RuntimeMissing, Sandbox
from mlproctor_workers.client import GatewayRefused, Lease, LeaseLost
from mlproctor_workers.jobs.artifact_autosave import saving_drafts
from mlproctor_workers.jobs.heartbeat import Heartbeater
from mlproctor_workers.jobs.slots import Slot, Slots
from mlproctor_workers.workspace.checkout import Checkout
from mlproctor_workers.workspace.data_cache import DataCache
from mlproctor_workers.workspace.staging import Interrupted, NoRoom

logger = structlog.get_logger()

# With less than this free, a job is lost to our disk: one that exits 0 may have failed to write too.
DISK_FULL_BYTES = limits.MIB

ENDING_CODES = {
    Ending.PROGRAM_NOT_FOUND: JobCode.PROGRAM_NOT_FOUND,
    Ending.OUT_OF_MEMORY: JobCode.MEMORY_LIMIT,
    Ending.DISK_QUOTA: JobCode.DISK_LIMIT,
}


@dataclass(frozen=True)
class JobResources:
    """What every job on a node is run with."""

    sandbox: Sandbox
    data: DataCache
    slots: Slots
    scratch: Path
    empty_caches: Callable[[], None]
    """Of what no job is using."""


class Execution:
    def __init__(self, resources: JobResources, lease: Lease, checkout: Checkout) -> None:
        self._resources = resources
        self._lease = lease
        self._job = lease.assignment
        self._checkout = checkout
        self._heartbeater = Heartbeater(lease)
        self._report: dict[str, Any] = {"code": None}
        self._command: Command | None = None

    def run(self) -> None:
        log = logger.bind(run=self._job.run, job=self._job.job)
        # The checkout's lock also keeps this job out until a lost one before it has been killed.
        with (
            self._heartbeater,
            self._resources.slots.take(self._heartbeater.stop) as slot,
            self._checkout.lock,
        ):
            try:
                try:
                    self._execute(slot)
                except LeaseLost:
                    raise
                except Interrupted:
                    self._report["code"] = self._why_stopped()
                    self._checkout.discard()
                except RuntimeMissing as fault:
                    log.warning("could not run a job", cause=str(fault))
                    self._report["code"] = JobCode.RUNTIME_MISSING
                except Exception as fault:  # whatever it was, the job must end saying so
                    log.exception("could not run a job")
                    self._report["code"] = _code_of(fault)
                    self._checkout.discard()
                self._lease.commit(
                    output=self._heartbeater.output(), concurrent_jobs=slot.most_jobs, **self._report
                )
                if self._command and not self._heartbeater.stop.is_set():
                    self._resources.sandbox.expect(self._command)
            except (LeaseLost, GatewayRefused) as refusal:
                log.warning("could not commit a job", cause=str(refusal))
                self._checkout.discard()

    def _execute(self, slot: Slot) -> None:
        stop = self._heartbeater.stop
        with (
            self._data(stop) as data,
            self._resources.slots.gpu(self._job.gpu_uuid, stop) as gpu,
        ):
            room = self._room(slot)
            try:
                self._checkout.stage(self._lease, stop, room)
            except NoRoom as shortage:
                advice = "/work cannot be fetched, so write empty files over its largest ones"
                self._heartbeater.stderr.write(f"mlproctor: {shortage}. {advice}\n".encode())
                self._report_shortage(room, own=room.exceeded)
                self._checkout.discard()
                return
            to_deadline = self._lease.deadline - time.monotonic()
            if stop.is_set() or to_deadline <= 0:
                self._report["code"] = self._why_stopped() if stop.is_set() else JobCode.DEADLINE
                return
            command = command_for(self._job, self._checkout, data, min(self._job.seconds, to_deadline), gpu)
            room = self._room(slot)
            command = replace(command, check_room=room.check)
            with saving_drafts(self._lease, self._checkout, self._resources.scratch):
                outcome = self._resources.sandbox.run(
                    command, self._heartbeater.stdout, self._heartbeater.stderr, stop
                )
        if self._heartbeater.lease_lost:
            raise LeaseLost("the lease ended while the job ran")
        code = ENDING_CODES.get(outcome.ending)
        if outcome.ending is Ending.STOPPED:
            code = self._why_stopped()
        elif outcome.ending is Ending.TIMED_OUT:
            code = JobCode.DEADLINE if to_deadline <= self._job.seconds else JobCode.TIME_LIMIT
        agents_own = code in (JobCode.MEMORY_LIMIT, JobCode.DISK_LIMIT, JobCode.PROGRAM_NOT_FOUND)
        was_full = not agents_own and shutil.disk_usage(self._checkout.root).free < DISK_FULL_BYTES
        self._report |= {
            "exit_code": outcome.exit_code,
            "wall_seconds": outcome.wall_seconds,
            "cpu_seconds": outcome.cpu_seconds,
            "peak_memory_bytes": outcome.peak_memory_bytes,
            "runtime": outcome.runtime and asdict(outcome.runtime),
        }
        collected = self._checkout.collect_changes(self._lease, room)
        code = code or (JobCode.DISK_LIMIT if collected.over_quota else None)
        self._report |= {"code": code, "changes": collected.changes, "skipped": collected.skipped}
        # A job that has filled the disk is to blame for whatever the store then says.
        ours = was_full or room.crowded_out or Code.STORAGE_FULL in collected.refusals
        if room.exceeded or ours or collected.refusals:
            self._report_shortage(room, own=room.exceeded or not ours)
        self._command = command

    @contextlib.contextmanager
    def _data(self, stop: threading.Event) -> Iterator[Path]:
        asked = time.monotonic()
        with contextlib.ExitStack() as stack:
            try:
                data = stack.enter_context(self._resources.data.using(self._lease, stop))
            finally:
                self._report["data_seconds"] = time.monotonic() - asked
            yield data

    def _room(self, slot: Slot) -> Room:
        resources = self._resources
        return Room(
            resources.scratch, self._checkout.before(), lambda: slot.most_jobs, resources.empty_caches
        )

    def _report_shortage(self, room: Room, *, own: bool) -> None:
        if self._report["code"] is not JobCode.WORKER_LOST:
            self._report["code"] = JobCode.DISK_LIMIT if own else JobCode.NODE_DISK_FULL
            self._report["disk_room"] = DiskRoom(bytes=room.bytes, least_bytes=room.least_bytes)

    def _why_stopped(self) -> JobCode:
        return JobCode.WORKER_LOST if self._resources.slots.closed else JobCode.CANCELLED


def command_for(job: Assignment, checkout: Checkout, data: Path, seconds: float, gpu: Gpu | None) -> Command:
    budget, hardware = job.budget, job.hardware
    return Command(
        argv=job.argv,
        env={"PROCTOR_SEED": str(job.seed)},
        work=checkout.root,
        data=data,
        gpu=gpu,
        label=job.job,
        runtime=job.runtime,
        read_only=sorted(checkout.read_only),
        disk_usage=checkout,
        limits=Limits(
            seconds=seconds,
            cores=hardware.cores,
            memory_bytes=hardware.memory_bytes,
            processes=budget.processes,
            disk_bytes=budget.disk_mib * limits.MIB,
            files=budget.files,
            shm_bytes=min(budget.shm_mib * limits.MIB, hardware.memory_bytes),
        ),
    )


def _code_of(fault: Exception) -> JobCode:
    if isinstance(fault, GatewayRefused):
        full = fault.code == Code.STORAGE_FULL
    else:
        full = isinstance(fault, OSError) and fault.errno in (errno.ENOSPC, errno.EDQUOT)
    return JobCode.NODE_DISK_FULL if full else JobCode.NODE_FAULT
