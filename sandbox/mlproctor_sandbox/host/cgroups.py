"""Cgroups, v1 or v2, below the process's own. A job's counts what it used, and a workstation's holds them all."""

import errno
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mlproctor_sandbox.host.cgroup_delegation import delegate
from mlproctor_sandbox.host.cgroup_mounts import UNIFIED, own_cgroups
from mlproctor_sandbox.host.owned_folders import abandoned, claim
from mlproctor_sandbox.interface import Limits

_PERIOD_MICROSECONDS = 100_000
_REMOVAL_SECONDS = 5


@dataclass(frozen=True)
class _Group:
    folder: Path
    unified: bool

    def write(self, name: str, value: int | str) -> None:
        # No O_CREAT: with it, a file that this kernel lacks looks like a matter of permission.
        descriptor = os.open(f"{self.folder}/{name}", os.O_WRONLY)
        try:
            os.write(descriptor, str(value).encode())
        finally:
            os.close(descriptor)

    def number(self, name: str) -> int:
        return int(self._read(name))

    def counter(self, name: str, key: str) -> int:
        words = self._read(name).split()
        return int(words[words.index(key) + 1]) if key in words else 0

    def _read(self, name: str) -> str:
        descriptor = os.open(f"{self.folder}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 4096).decode()
        finally:
            os.close(descriptor)


class JobGroup:
    """A job's groups, by controller. Any controller may be missing."""

    def __init__(self, groups: Mapping[str, _Group]) -> None:
        self._groups = groups

    @property
    def entrances(self) -> list[Path]:
        """A single-threaded process joins by writing 0 to each of these."""
        # v1's `tasks` moves one thread, which spares the kernel-wide lock that cgroup.procs waits for.
        return [
            group.folder / ("cgroup.procs" if group.unified else "tasks")
            for group in set(self._groups.values())
        ]

    def take_in(self, pid: int) -> None:
        """Unlike a fork, this succeeds in a group that is full."""
        for group in set(self._groups.values()):
            group.write("cgroup.procs", pid)

    def subdivide(self) -> "Cgroups":
        """Instead of processes it is to hold groups, which share its limits."""
        for name, group in self._groups.items():
            if group.unified:
                group.write("cgroup.subtree_control", f"+{name}")
            elif name == "memory":
                group.write("memory.use_hierarchy", 1)  # Linux 5.11 made it the only way.
        return Cgroups(self._groups)

    def limit_tasks(self, tasks: int) -> None:
        if pids := self._groups.get("pids"):
            pids.write("pids.max", tasks)

    def limit(self, limits: Limits, *, tasks: int) -> None:
        if memory := self._groups.get("memory"):
            memory.write("memory.max" if memory.unified else "memory.limit_in_bytes", limits.memory_bytes)
            no_swap = {"memory.swappiness": 0, "memory.memsw.limit_in_bytes": limits.memory_bytes}
            for name, value in ({"memory.swap.max": 0} if memory.unified else no_swap).items():
                with suppress(FileNotFoundError):  # A kernel may be built without swap accounting.
                    memory.write(name, value)
        self.limit_tasks(tasks)
        if cpu := self._groups.get("cpu"):
            quota = limits.cores * _PERIOD_MICROSECONDS
            try:
                cpu.write("cpu.max" if cpu.unified else "cpu.cfs_quota_us", quota)
            except OSError as error:
                # v1 refuses a quota above an ancestor's, and then that tighter one holds.
                if error.errno != errno.EINVAL or cpu.unified:
                    raise

    def cpu_seconds(self) -> float | None:
        if accounting := self._groups.get("cpuacct"):
            return accounting.number("cpuacct.usage") / 1e9
        for group in self._groups.values():
            if group.unified:
                return group.counter("cpu.stat", "usage_usec") / 1e6
        return None

    def peak_memory_bytes(self) -> int | None:
        """With the page cache that the job filled. The samples that stand in for it can miss a brief peak."""
        if memory := self._groups.get("memory"):
            with suppress(FileNotFoundError):  # memory.peak came with Linux 5.19.
                return memory.number("memory.peak" if memory.unified else "memory.max_usage_in_bytes")
        return None

    def ran_out_of_memory(self) -> bool:
        if memory := self._groups.get("memory"):
            return memory.counter("memory.events" if memory.unified else "memory.oom_control", "oom_kill") > 0
        return False


class Cgroups:
    """The controllers that this process may use for its jobs. With none, jobs get empty groups."""

    def __init__(self, parents: Mapping[str, _Group]) -> None:
        self._parents = parents

    @classmethod
    def discover(cls) -> "Cgroups":
        """Find the controllers that work when tried, and remove the groups of services that were killed."""
        own = own_cgroups()
        parents = {
            name: _Group(own[name].folder, unified=False)
            for name in own.keys() & {"memory", "pids", "cpu", "cpuacct"}
        }
        if UNIFIED in own:
            folder, enabled = delegate(own[UNIFIED], {"memory", "pids", "cpu"})
            parents.update(dict.fromkeys(enabled, _Group(folder, unified=True)))
        usable = {name: parent for name, parent in parents.items() if cls({name: parent})._works()}
        for parent in set(usable.values()):
            for leftover in abandoned(parent.folder):
                _remove(leftover)
        return cls(usable)

    def has(self, controller: str) -> bool:
        return controller in self._parents

    @contextmanager
    def job(self) -> Iterator[JobGroup]:
        with ExitStack() as held:
            made = {}
            for parent in set(self._parents.values()):
                made[parent] = _Group(claim(parent.folder, held), parent.unified)
                held.callback(_remove, made[parent].folder)
            yield JobGroup({name: made[parent] for name, parent in self._parents.items()})

    def _works(self) -> bool:
        trial = Limits(
            seconds=1, cores=1, memory_bytes=2**26, processes=1, disk_bytes=0, files=0, shm_bytes=0
        )
        try:
            with self.job() as group:
                group.limit(trial, tasks=1)
                group.cpu_seconds()
                group.ran_out_of_memory()
        except OSError:
            return False
        return True


class SharedGroup:
    """The group above those of a workstation's jobs. It exists only while they do."""

    def __init__(self, cgroups: Cgroups, *, own_tasks: int) -> None:
        """Each job has `own_tasks` processes of the sandbox's, which do not count."""
        self._cgroups, self._own_tasks = cgroups, own_tasks
        self._lock = threading.Lock()
        self._held = ExitStack()
        self._group, self._inside = JobGroup({}), Cgroups({})
        self._jobs = 0

    @contextmanager
    def job(self, limits: Limits) -> Iterator[JobGroup]:
        try:
            self._count(1, limits)
            with self._inside.job() as group:
                yield group
        finally:
            self._count(-1, limits)

    def _count(self, more: int, limits: Limits) -> None:
        with self._lock:
            self._jobs += more
            tasks = limits.processes + self._own_tasks * self._jobs
            if not self._jobs:
                self._held.close()
            elif self._jobs == more:
                self._group = self._held.enter_context(self._cgroups.job())
                self._inside = self._group.subdivide()
                self._group.limit(limits, tasks=tasks)
            else:
                self._group.limit_tasks(tasks)


def _remove(folder: Path) -> None:
    """Remove a group, killing what is still in it. One that will not go is left for the next start."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while time.monotonic() < deadline:
        try:
            folder.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                return
        else:
            return
        with suppress(OSError):
            for inner in filter(Path.is_dir, folder.iterdir()):
                _remove(inner)
            # A member in another PID namespace is listed as 0, which to kill() means our own group.
            for pid in filter(None, map(int, (folder / "cgroup.procs").read_text().split())):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)
