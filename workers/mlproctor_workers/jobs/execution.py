"""One job, from its claim to its commit."""

import contextlib
import errno
import math
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import structlog

from mlproctor.operations import TaskReply
from mlproctor_controller import limits
from mlproctor_controller.errors import Code
from mlproctor_controller.schemas.worker import Changes, DiskRoom, JobCode
from mlproctor_sandbox.host.driver import GpuFault
from mlproctor_sandbox.host.room import Room
from mlproctor_sandbox.interface import Command, Ending, Gpu, RuntimeMissing
from mlproctor_workers.agents import hosted
from mlproctor_workers.agents.prepare import prepared
from mlproctor_workers.client import GatewayRefused, Lease, LeaseLost
from mlproctor_workers.jobs.artifact_autosave import saving_drafts
from mlproctor_workers.jobs.command import command_for
from mlproctor_workers.jobs.heartbeat import Heartbeater
from mlproctor_workers.jobs.resources import JobResources
from mlproctor_workers.jobs.slots import Slot
from mlproctor_workers.jobs.syncer import Syncer
from mlproctor_workers.workspace.checkout import Checkout
from mlproctor_workers.workspace.live import LiveCheckout
from mlproctor_workers.workspace.overlap import Overlap
from mlproctor_workers.workspace.staging import Interrupted, NoRoom

logger = structlog.get_logger()

# With less than this free, a job is lost to our disk: one that exits 0 may have failed to write too.
DISK_FULL_BYTES = limits.MIB

ENDING_CODES = {
    Ending.PROGRAM_NOT_FOUND: JobCode.PROGRAM_NOT_FOUND,
    Ending.OUT_OF_MEMORY: JobCode.MEMORY_LIMIT,
    Ending.DISK_QUOTA: JobCode.DISK_LIMIT,
}


class _NoRoomForAgent(Exception):
    def __init__(self, shortage: NoRoom, room: Room) -> None:
        super().__init__(str(shortage))
        self.room = room
        """It knows how much of the disk the agent took."""


class Execution:
    def __init__(self, resources: JobResources, lease: Lease, checkout: Checkout) -> None:
        self._resources = resources
        self._lease = lease
        self._job = lease.assignment
        self._checkout = checkout
        self._syncer = Syncer(lease, checkout, resources.scratch)
        self._heartbeater = Heartbeater(lease, self._syncer)
        self._report: dict[str, Any] = {"code": None, "collected": False, "data_seconds": 0.0}
        self._command: Command | None = None
        self._tmp_before, self._tmp_lacked_room = checkout.workstation.held, False
        self._gpu_spent_at_claim = checkout.gpu_clock.seconds()
        self._call_broke_at = -math.inf
        self._is_alone = False
        """No other job is in the checkout, and this one holds its lock until the commit."""

    def run(self) -> None:
        log = logger.bind(run=self._job.run, job=self._job.job)
        with (
            contextlib.closing(self._syncer),
            self._heartbeater,
            self._resources.slots.take(self._job.run, self._heartbeater.stop) as slot,
        ):
            try:
                try:
                    self._execute(slot)
                except LeaseLost:
                    raise
                except Interrupted:
                    self._report["code"] = self._why_stopped()
                    self._abandon()
                except _NoRoomForAgent as shortage:
                    advice = "The agent cannot be unpacked, so give it fewer or smaller files and packages"
                    self._heartbeater.stderr.write(f"mlproctor: {shortage}. {advice}\n".encode())
                    self._report_shortage(shortage.room)
                except NoRoom as shortage:
                    self._heartbeater.stderr.write(
                        f"mlproctor: {shortage}. /data cannot be fetched\n".encode()
                    )
                    self._report_shortage(self._room(slot), lacked_data=True)
                except RuntimeMissing as fault:
                    log.warning("could not run a job", cause=str(fault))
                    if self._job.agent:
                        self._heartbeater.stderr.write(f"mlproctor: {fault}\n".encode())
                    self._report["code"] = JobCode.RUNTIME_MISSING
                    self._abandon()
                except GpuFault as fault:
                    self._blame_gpu(str(fault))
                    self._abandon()
                except Exception as fault:  # whatever it was, the job must end saying so
                    log.exception("could not run a job")
                    self._report |= {"code": _code_of(fault), "cause": self._resources.after_fault(fault)}
                    if self._report["code"] is JobCode.NODE_DISK_FULL:
                        (room := self._room(slot)).settle()
                        self._report_shortage(room, store_was_full=isinstance(fault, GatewayRefused))
                    self._abandon()
                if self._report["code"] is JobCode.WORKER_LOST:
                    self._report["cause"] = self._resources.slots.cause
                if self._command and not self._heartbeater.stop.is_set():
                    self._checkout.workstation.expect(self._command)
                self._resources.slots.release(slot)
                self._lease.commit(
                    output=self._heartbeater.output(), concurrent_jobs=slot.most_runs, **self._report
                )
            except (LeaseLost, GatewayRefused) as refusal:
                log.warning("could not commit a job", cause=str(refusal))
                self._abandon()
            finally:
                if self._is_alone:
                    self._checkout.lock.release()

    def _execute(self, slot: Slot) -> None:
        stop = self._heartbeater.stop
        with (
            self._data(stop, self._room(slot)) as (data, models),
            self._agent(stop, slot) as agent,
            self._gpu(uuid, stop) if (uuid := self._job.gpu_uuid) else contextlib.nullcontext() as gpu,
        ):
            if self._job.beside:
                self._resources.await_files(self._lease, stop, self._heartbeater.stderr)
            overlap = self._enter(slot)
            if overlap is None:
                return
            began, began_ns = time.monotonic(), time.time_ns()
            with self._resources.gpus.watching(self._job.run, gpu, stop) as neighbour:
                self._run_command(overlap, data, models, gpu, agent)
        was_cut_off = time.monotonic() - self._call_broke_at < limits.LAST_RETRY_SECONDS
        was_cut_off = was_cut_off and not self._resources.misuse(began)
        if neighbour.stopped_for and self._report["code"] is JobCode.CANCELLED:
            self._end_as_neighbour(neighbour.stopped_for.fault)
        elif gpu and self._has_failed() and (fault := self._fault_of(gpu, stop)):
            self._blame_gpu(fault)
        if self._heartbeater.lease_lost:
            raise LeaseLost("the lease ended while the job ran")
        self._keep_files(overlap, began_ns)
        if not self._resources.slots.closed:
            self._report["changes"] = self._resources.give_files(
                self._lease, self._report.get("changes", Changes()), self._report.get("writes_version")
            )
        if was_cut_off and self._report["code"] is None and self._report["exit_code"]:
            self._report["code"] = JobCode.CUT_OFF

    def _note_broken_call(self) -> None:
        self._call_broke_at = time.monotonic()

    def _enter(self, slot: Slot) -> Overlap | None:
        """Join the jobs that are running in the checkout, or else stage it. None if there is no room for that."""
        checkout, stop = self._checkout, self._heartbeater.stop
        with checkout.lock:
            checkout.announced.update(self._job.beside)
            while checkout.overlap and checkout.overlap.awaits_a_lost_job(self._job):
                checkout.lock.wait(0.1)
                if stop.is_set():
                    raise Interrupted
            room = checkout.overlap.room if checkout.overlap else self._room(slot)
            try:
                overlap = checkout.overlap or self._stage(slot, room)
                live = LiveCheckout(checkout, overlap, self._lease, self._resources.scratch)
                if overlap.jobs:
                    live.bring_writes(stop)
            except NoRoom as shortage:
                advice = "/work cannot be fetched; to make room, overwrite its largest files with empty ones"
                self._heartbeater.stderr.write(f"mlproctor: {shortage}. {advice}\n".encode())
                self._report_shortage(room)
                if not checkout.overlap:
                    checkout.discard()
                return None
            checkout.join(overlap, self._job)
            self._syncer.live = live
            return overlap

    def _stage(self, slot: Slot, room: Room) -> Overlap:
        if self._job.background or self._job.beside or self._job.job in self._checkout.announced:
            self._lease.catch_up(self._job.workspace_version)
        self._checkout.stage(self._lease, self._heartbeater.stop, room)
        return Overlap(self._room(slot), self._lease.assignment.workspace_version)

    def _run_command(
        self, overlap: Overlap, data: Path, models: Path | None, gpu: Gpu | None, agent: hosted.Hosted | None
    ) -> None:
        stop, clock = self._heartbeater.stop, self._checkout.gpu_clock
        time_limits = {
            JobCode.DEADLINE: self._lease.deadline - time.monotonic(),
            JobCode.TIME_LIMIT: self._job.seconds,
        }
        if gpu:  # Another job may have been spending the same time since the claim.
            gpu_left = self._job.gpu_seconds_left - (clock.seconds() - self._gpu_spent_at_claim)
            time_limits[JobCode.TIME_LIMIT] = min(self._job.seconds, gpu_left)
        timeout_code, seconds = min(time_limits.items(), key=lambda limit: limit[1])
        if stop.is_set() or seconds <= 0:
            self._report["code"] = self._why_stopped() if stop.is_set() else timeout_code
            return
        command = command_for(self._job, self._checkout, data, seconds, gpu)
        command = replace(
            command, models=models, check_room=overlap.room.watch, reclaim=self._resources.empty_caches
        )
        with (
            agent.command(
                command, self._resources.scratch, self._heartbeater.note_cpu, self._note_broken_call
            )
            if agent
            else contextlib.nullcontext(command) as command,
            saving_drafts(self._lease, self._checkout, self._resources.scratch),
            clock.using() if gpu else contextlib.nullcontext() as gpu_use,
        ):
            outcome = self._checkout.workstation.run(
                command, self._heartbeater.stdout, self._heartbeater.stderr, stop
            )
        codes = {**ENDING_CODES, Ending.STOPPED: self._why_stopped(), Ending.TIMED_OUT: timeout_code}
        self._report |= {
            "code": codes.get(hosted.ending(command, outcome)),
            "exit_code": outcome.exit_code,
            "wall_seconds": outcome.wall_seconds,
            "shared_gpu_seconds": gpu_use.shared_seconds if gpu_use else 0,
            "cpu_seconds": outcome.cpu_seconds,
            "peak_memory_bytes": outcome.peak_memory_bytes,
            "runtime": outcome.runtime and asdict(outcome.runtime),
        }
        self._command, self._tmp_lacked_room = command, outcome.short_of_disk

    def _keep_files(self, overlap: Overlap, began_ns: int) -> None:
        """The last job to end commits all that is unsaved. Until then, files move underfoot."""
        room, refusals = overlap.room, set[str]()
        agents_own = self._report["code"] in (
            JobCode.MEMORY_LIMIT,
            JobCode.DISK_LIMIT,
            JobCode.PROGRAM_NOT_FOUND,
        )
        was_full = not agents_own and shutil.disk_usage(self._checkout.root).free < DISK_FULL_BYTES
        if self._leave():
            room.settle()
            # The artifact must not wait for large files, whose saving may outlast the run.
            with saving_drafts(self._lease, self._checkout, self._resources.scratch):
                collected = self._checkout.collect_changes(self._lease, room)
            refusals = collected.refusals
            self._report |= {
                "code": self._report["code"] or (JobCode.DISK_LIMIT if collected.over_quota else None),
                "changes": collected.changes,
                "collected": True,
                "skipped": collected.skipped,
                "writes_version": overlap.writes_version if self._job.background else None,
            }
        else:
            self._syncer.save_at_end(0 if self._job.background else began_ns)
        if room.ran_short or self._tmp_lacked_room or was_full or refusals:
            self._report_shortage(room, store_was_full=Code.STORAGE_FULL in refusals)

    def _leave(self) -> bool:
        """Whether no other job is in the checkout."""
        if not self._is_alone:
            self._checkout.lock.acquire()
            self._is_alone = self._checkout.leave(self._job)
            if not self._is_alone:
                self._checkout.lock.release()
        return self._is_alone

    def _abandon(self) -> None:
        """What is on disk may no longer be what we think. Jobs that are still running keep it, and will save it."""
        self._command = None
        if self._leave():
            self._checkout.discard()

    @contextlib.contextmanager
    def _data(self, stop: threading.Event, room: Room) -> Iterator[tuple[Path, Path | None]]:
        asked = time.monotonic()
        with contextlib.ExitStack() as stack:
            try:
                data = stack.enter_context(self._resources.data.using(self._lease, stop, room))
            finally:
                self._report["data_seconds"] += time.monotonic() - asked
            yield data

    @contextlib.contextmanager
    def _agent(self, stop: threading.Event, slot: Slot) -> Iterator[hosted.Hosted | None]:
        """The wait for it is lost time, unless it is broken or too large: a rerun would only fail in the same way."""
        if (agent := self._job.agent) is None:
            yield None
            return
        resources, task, room = self._resources, self._task(agent.token), self._room(slot)
        asked, is_at_fault = time.monotonic(), False
        with contextlib.ExitStack() as held:
            try:
                files = held.enter_context(prepared(resources.data, self._lease, agent.spec, stop, room))
                is_at_fault = files.is_broken
            except NoRoom as shortage:
                is_at_fault = True
                raise _NoRoomForAgent(shortage, room) from None
            finally:
                if not is_at_fault:
                    self._report["data_seconds"] += time.monotonic() - asked
            is_isolated = "isolation" not in resources.sandbox.unenforced
            yield hosted.Hosted(
                self._job.run, agent, task, files, resources.relay, is_isolated, resources.is_in_pod
            )

    @contextlib.contextmanager
    def _gpu(self, uuid: str, stop: threading.Event) -> Iterator[Gpu]:
        with contextlib.ExitStack() as held:
            with self._testing_gpu():
                gpu = held.enter_context(self._resources.gpus.held(uuid, self._job.run, stop))
            yield gpu

    def _fault_of(self, gpu: Gpu, stop: threading.Event) -> str | None:
        with self._testing_gpu():
            return self._resources.gpus.fault_of(gpu, stop)

    @contextlib.contextmanager
    def _testing_gpu(self) -> Iterator[None]:
        """A pod has its device meanwhile, and the run must not be charged for that."""
        began = time.monotonic()
        try:
            yield
        finally:
            before = self._report.get("gpu_test_seconds", 0)
            self._report["gpu_test_seconds"] = before + time.monotonic() - began

    def _task(self, token: str) -> TaskReply:
        try:
            return self._lease.task(token)
        except GatewayRefused:
            # A run that is ended from outside just now has not met a fault of ours.
            if self._lease.persistently(self._lease.heartbeat).stop:
                raise Interrupted from None
            raise

    def _room(self, slot: Slot) -> Room:
        resources = self._resources
        return Room(
            resources.scratch, self._checkout.before(), lambda: slot.most_runs, resources.empty_caches
        )

    def _report_shortage(
        self, room: Room, *, store_was_full: bool = False, lacked_data: bool = False
    ) -> None:
        """The controller decides whose fault it was."""
        if self._report["code"] is not JobCode.WORKER_LOST:
            self._report["code"] = JobCode.NODE_DISK_FULL
            self._report["disk_room"] = DiskRoom(
                bytes=room.taken.disk_bytes + self._tmp_before.disk_bytes,
                least_bytes=room.least_bytes,
                files=room.taken.files + self._tmp_before.files,
                least_files=room.least_files,
                stayed_full=room.stayed_full,
                store_was_full=store_was_full,
                lacked_data=lacked_data,
            )

    def _has_failed(self) -> bool:
        """In a way that a broken device could explain: with an error, or by hanging."""
        code = self._report["code"]
        return code in (JobCode.TIME_LIMIT, JobCode.DEADLINE) if code else self._report["exit_code"] != 0

    def _end_as_neighbour(self, fault: str | None) -> None:
        """It was stopped so that a device could be tested without it."""
        if fault:
            self._blame_gpu(fault)
        else:
            self._heartbeater.stderr.write(
                b"mlproctor: the job was killed, since another job's GPU failed its test only while this one lived\n"
            )
            self._report |= {"code": None, "exit_code": 137}

    def _blame_gpu(self, fault: str) -> None:
        self._heartbeater.stderr.write(
            f"mlproctor: the GPU failed the service's own test: {fault}\n".encode()
        )
        self._report["code"] = JobCode.NODE_FAULT

    def _why_stopped(self) -> JobCode:
        return JobCode.WORKER_LOST if self._resources.slots.closed else JobCode.CANCELLED


def _code_of(fault: Exception) -> JobCode:
    if isinstance(fault, GatewayRefused):
        full = fault.code == Code.STORAGE_FULL
    else:
        full = isinstance(fault, OSError) and fault.errno in (errno.ENOSPC, errno.EDQUOT)
    return JobCode.NODE_DISK_FULL if full else JobCode.NODE_FAULT
