"""Watches a launched job until it ends or passes a limit, and says how it ended."""

import signal
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.host.cgroups import JobGroup
from mlproctor_sandbox.host.open_files import NO_HANDLE
from mlproctor_sandbox.host.process_tree import ProcessTree, Reading, Unlinked
from mlproctor_sandbox.interface import Ending, Limits, Outcome
from mlproctor_sandbox.process.launch import Launch
from mlproctor_sandbox.process.workstation.disk_watch import DiskWatch
from mlproctor_sandbox.process.workstation.local import Member

_TICK_SECONDS = 0.025
# After a costly look at the processes, wait this many times as long before the next.
_REST_FACTOR = 10
_DYING_SECONDS = 0.25


@dataclass(frozen=True)
class Termination:
    """Why the sandbox ends a job."""

    ending: Ending
    note: str | None = None

    def explain(self, stderr: Capture) -> None:
        if self.note:
            stderr.write(f"\nmlproctor: {self.note}\n".encode())


@dataclass(frozen=True)
class Job:
    member: Member
    launch: Launch
    tree: ProcessTree
    end: Callable[[], int]
    """Kills whatever is left, waits until it is dead, and returns the exit code."""
    group: JobGroup = field(default_factory=lambda: JobGroup({}))
    check: Callable[[Reading], Termination | None] | None = None
    """Looks after limits that the kernel is not holding."""
    gpu_handles: Callable[[], int] = lambda: NO_HANDLE
    """Not for a job that can open every device anyway."""


def out_of_memory(limits: Limits) -> Termination:
    return Termination(
        Ending.OUT_OF_MEMORY, f"the job ran out of memory; its limit is {limits.memory_bytes} bytes"
    )


def spares_the_agent(member: Member, verdict: Termination) -> bool:
    """A hosted agent loses its largest process for memory, as it would to the kernel. That is seldom its own."""
    return member.command.agent is not None and verdict.ending is Ending.OUT_OF_MEMORY


def shared_excess(member: Member, *, memory: bool, processes: bool) -> Termination | None:
    """Holds a workstation's commands together to the chosen limits, by their last samples."""
    limits = member.command.limits
    if memory and member.must_give_way(lambda reading: reading.memory_bytes, limits.memory_bytes):
        return out_of_memory(limits)
    # The start script is not counted.
    if processes and member.must_give_way(lambda reading: max(0, reading.tasks - 1), limits.processes):
        return Termination(Ending.EXITED, f"the job was killed for exceeding {limits.processes} processes")
    return None


def supervise(job: Job) -> Outcome:
    """Release a job that is ready, and return when all its processes are dead."""
    member, meter = job.member, _Meter(job)
    limits = member.command.limits
    with closing(DiskWatch(member.command, member.tmp)) as disk:
        started = time.monotonic()
        try:
            job.launch.release(member.stdout, member.stderr)
            verdict = _watch(job, meter, disk, deadline=started + limits.seconds)
            if verdict:
                # The time of killed processes is passed on to no parent, so read it while they live.
                meter.sample()
        finally:
            code = job.end()
            member.forget_usage()
        wall_seconds = time.monotonic() - started
    job.launch.drain()
    # The kernel ends a job that fails for lack of memory, so such a job has an exit code of its own.
    exit_code = code if verdict is None or verdict.ending is Ending.EXITED else None
    verdict = verdict or judge_exit(
        limits,
        disk,
        code,
        could_not_run=job.launch.could_not_run,
        lacked_memory=meter.has_killed or job.group.ran_out_of_memory(),
    )
    verdict.explain(member.stderr)
    return Outcome(verdict.ending, exit_code, wall_seconds, meter.cpu_seconds(), meter.peak_memory_bytes())


def _watch(job: Job, meter: "_Meter", disk: DiskWatch, deadline: float) -> Termination | None:
    """Returns None if the job ended by itself."""
    device = job.member.command.work.stat().st_dev
    look_due = time.monotonic() + _TICK_SECONDS
    while job.launch.pump(max(0, min(look_due, deadline) - time.monotonic())):
        now = time.monotonic()
        if job.member.stop.is_set():
            return Termination(Ending.STOPPED)
        if now >= deadline:
            return Termination(Ending.TIMED_OUT)
        if now >= look_due:
            if excess := disk.look(lambda: meter.unlinked(device)):
                return Termination(Ending.DISK_QUOTA, excess)
            if reason := job.member.gpu_watch.look(job.gpu_handles):
                return Termination(Ending.EXITED, reason)
            if verdict := meter.look():
                return verdict
            look_due = time.monotonic() + _TICK_SECONDS
    return None


def judge_exit(
    limits: Limits, disk: DiskWatch, code: int, *, could_not_run: bool, lacked_memory: bool
) -> Termination:
    """The verdict on a job that ended by itself."""
    if could_not_run:
        return Termination(Ending.PROGRAM_NOT_FOUND)
    if excess := disk.final_look():
        return Termination(Ending.DISK_QUOTA, excess)
    if code != 0 and lacked_memory:
        return out_of_memory(limits)
    if code == 128 + signal.SIGXFSZ:
        quota = limits.disk_bytes
        return Termination(
            Ending.DISK_QUOTA, f"a file would have been larger than the quota of {quota} bytes"
        )
    return Termination(Ending.EXITED)


class _Meter:
    """Takes CPU time and peak memory from the job's cgroup, or failing that from samples of its processes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        counted = job.group.cpu_seconds() is not None and job.group.peak_memory_bytes() is not None
        self._needed = job.check is not None or not counted
        self._cpu_seconds = 0.0
        self._peak_bytes = 0
        self._sample_due = self._unlinked_due = 0.0
        self.has_killed = False
        self.sample()

    def sample(self) -> Reading:
        reading = self._job.tree.read() if self._needed else Reading()
        self._cpu_seconds = max(self._cpu_seconds, reading.cpu_seconds)
        self._peak_bytes = max(self._peak_bytes, reading.memory_bytes)
        return reading

    def look(self) -> Termination | None:
        began = time.monotonic()
        if began < self._sample_due:
            return None
        cost = time.thread_time()
        reading = self.sample()
        self._sample_due = began + (time.thread_time() - cost) * _REST_FACTOR
        if agent := self._job.member.command.agent:
            agent.on_cpu(self.cpu_seconds())
        verdict = self._job.check(reading) if self._job.check else None
        if verdict and spares_the_agent(self._job.member, verdict) and self._job.tree.kill_largest():
            self.has_killed, self._sample_due = True, max(self._sample_due, began + _DYING_SECONDS)
            return None
        return verdict

    def unlinked(self, device: int) -> Unlinked:
        """Its neighbours' too."""
        began = time.monotonic()
        if began < self._unlinked_due:
            return Unlinked()
        cost = time.thread_time()
        self._job.member.unlinked = self._job.tree.unlinked(device)
        self._unlinked_due = began + (time.thread_time() - cost) * _REST_FACTOR
        return self._job.member.all_unlinked()

    def cpu_seconds(self) -> float:
        return self._job.group.cpu_seconds() or max(self._cpu_seconds, self._job.launch.cpu_seconds)

    def peak_memory_bytes(self) -> int:
        return self._job.group.peak_memory_bytes() or max(
            self._peak_bytes, self._job.launch.largest_process_bytes
        )
