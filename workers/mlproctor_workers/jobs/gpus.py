"""A node's GPUs. Each is offered only while its latest test has passed, and serves one run or one test at a time.

Only that test decides whether a failure was the device's, and never what an agent's job printed.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import structlog

from mlproctor._admin import pools
from mlproctor_sandbox.host.driver import GpuFault
from mlproctor_sandbox.interface import Gpu, Sandbox, SandboxError
from mlproctor_sandbox.process.gpu_test import prove_gpu
from mlproctor_workers.workspace.staging import Interrupted

logger = structlog.get_logger()

# A job that finds no working device may go on without one, and succeed. So an older pass is not relied on.
PASS_SECONDS = 60
RETEST_SECONDS = 15


class _NoVerdict(Exception):
    """A test did not finish, which need not be the device's doing."""


@dataclass
class _Device:
    gpu: Gpu
    fault: str | None = None
    tested_at: float = -math.inf
    users: list[str] = field(default_factory=list)
    """The run of each job that has it."""
    is_in_test: bool = False


@dataclass(eq=False)
class Neighbour:
    """A running job, which others of its run could pass an open device to."""

    run: str
    stop: threading.Event
    met: set[str]
    """The devices that its run has used since it last had no job. The run's jobs share this set."""
    stopped_for: _Device | None = None


class Gpus:
    def __init__(
        self,
        sandbox: Sandbox,
        found: Sequence[Gpu],
        scratch: Path,
        running_jobs: Callable[[], int],
        unlisted: str | None = None,
        tested: Literal["from now", "when used", "never"] = "from now",
    ) -> None:
        """`unlisted` says why the machine's devices could not even be listed."""
        self._sandbox = sandbox
        self._scratch = scratch
        self._running_jobs = running_jobs
        self._changed = threading.Condition()
        self._devices = {gpu.uuid: _Device(gpu) for gpu in found}
        self._neighbours: list[Neighbour] = []
        self._unlisted = [_failed(None, unlisted)] if unlisted else []
        self._has_test = tested != "never"
        if tested == "from now":
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda device: self._test(device, threading.Event()), self._devices.values()))

    def news(self) -> dict[str, object]:
        """For the node's report."""
        faults = [(device.gpu, device.fault) for device in self._devices.values()]
        return {
            "gpus": [_described(gpu) for gpu, fault in faults if not fault],
            "failed_gpus": [*self._unlisted, *(_failed(gpu, fault) for gpu, fault in faults if fault)],
        }

    def keep_retesting(self, gone: threading.Event) -> None:
        """A device that was busy, or has been repaired, comes back by itself."""
        while self._devices and not gone.wait(RETEST_SECONDS):
            for device in self._devices.values():
                if device.fault:
                    self._test(device, gone)

    @contextlib.contextmanager
    def held(self, uuid: str, run: str, stop: threading.Event) -> Iterator[Gpu]:
        """A run's jobs share the device. Raises GpuFault if it does not work."""
        device = self._devices[uuid]
        if device.fault or time.monotonic() > device.tested_at + PASS_SECONDS:
            self._test(device, stop)
        with self._changed:
            # The controller chose the device, but a job that has just lost its lease may still be dying on it.
            while not self._changed.wait_for(
                lambda: set(device.users) <= {run} and not device.is_in_test, 0.1
            ):
                if stop.is_set():
                    raise Interrupted
            if device.fault:
                raise GpuFault(device.fault)
            device.users.append(run)
        try:
            yield device.gpu
        finally:
            with self._changed:
                device.users.remove(run)
                self._changed.notify_all()

    @contextlib.contextmanager
    def watching(self, run: str, gpu: Gpu | None, stop: threading.Event) -> Iterator[Neighbour]:
        """Around any job's command. If it is stopped for a device's test, the block ends with that test."""
        with self._changed:
            job = Neighbour(
                run, stop, next((each.met for each in self._neighbours if each.run == run), set())
            )
            job.met.update([gpu.uuid] if gpu else [])
            self._neighbours.append(job)
            self._changed.notify_all()
        try:
            yield job
        finally:
            with self._changed:
                self._neighbours.remove(job)
                self._changed.notify_all()
                self._changed.wait_for(lambda: not (job.stopped_for and job.stopped_for.is_in_test))

    def fault_of(self, gpu: Gpu, stop: threading.Event) -> str | None:
        """Once a job has failed on it and let it go. A job's own CUDA errors end with its processes."""
        device = self._devices[gpu.uuid]
        device.tested_at = -math.inf
        self._test(device, stop)
        with self._changed:
            self._changed.wait_for(lambda: not device.is_in_test)
        return device.fault

    def _test(self, device: _Device, stop: threading.Event) -> None:
        """Not while a job has the device, since that job could make the test fail."""
        with self._changed:
            if device.users or device.is_in_test or not self._has_test:
                return
            device.is_in_test = True
            had_neighbours = bool(self._neighbours_of(device))
        try:
            with contextlib.suppress(_NoVerdict):
                fault = self._prove(device, stop)
                if fault and had_neighbours:
                    self._stop_neighbours(device)
                    fault = self._prove(device, threading.Event())
                _record(device, fault)
        finally:
            with self._changed:
                device.is_in_test = False
                self._changed.notify_all()

    def _prove(self, device: _Device, stop: threading.Event) -> str | None:
        jobs_before = self._running_jobs()
        try:
            prove_gpu(self._sandbox, device.gpu, self._scratch, stop)
        except SandboxError as error:
            # Another job can starve a test of CPU or memory, and its agent must not earn a rerun by that.
            was_crowded = max(jobs_before, self._running_jobs()) > 1
            if not isinstance(error, GpuFault) and (was_crowded or stop.is_set()):
                raise _NoVerdict from error
            return str(error)
        return None

    def _neighbours_of(self, device: _Device) -> list[Neighbour]:
        return [job for job in self._neighbours if device.gpu.uuid in job.met]

    def _stop_neighbours(self, device: _Device) -> None:
        """One may be holding the device's memory, and have hidden that from the sandbox."""
        with self._changed:
            while living := self._neighbours_of(device):
                for job in living:
                    if not job.stop.is_set():
                        job.stopped_for = device
                        job.stop.set()
                self._changed.wait()


def _record(device: _Device, fault: str | None) -> None:
    log = logger.bind(gpu=device.gpu.uuid, model=device.gpu.model)
    if fault and not device.fault:
        log.warning("a GPU failed its test, and is not offered", cause=fault)
    elif device.fault and not fault:
        log.warning("a GPU has now passed its test, and is offered")
    device.fault, device.tested_at = fault, time.monotonic()


def _described(gpu: Gpu) -> pools.Gpu:
    return pools.Gpu(uuid=gpu.uuid, model=gpu.model, memory_mib=gpu.memory_mib)


def _failed(gpu: Gpu | None, cause: str) -> pools.FailedGpu:
    text = cause.replace("\0", "")[: pools.CAUSE_LENGTH]
    return pools.FailedGpu(gpu=_described(gpu) if gpu else None, cause=text)
