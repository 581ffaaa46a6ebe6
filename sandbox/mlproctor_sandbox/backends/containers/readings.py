"""What a keeper reads of its container's processes and cgroup. It is sent with the keeper, and runs on Python 3.8."""

from __future__ import annotations

import os
import resource

from mlproctor_sandbox.host.open_files import names_in


class Process:
    def __init__(self, fields: list[bytes]) -> None:
        """From /proc/PID/stat, after the program's name."""
        self.parent, self.tasks = int(fields[1]), int(fields[17])
        self.cpu_seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
        self.resident_bytes = int(fields[21]) * resource.getpagesize()
        exiting, kill_is_pending = int(fields[6]) & 0x404, int(fields[28]) & 0x100
        self.is_dying = bool(exiting or kill_is_pending)
        self.is_dead = fields[0] == b"Z" and self.tasks <= 1


def processes() -> dict[int, Process]:
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if fields := _content(f"/proc/{pid}/stat").rpartition(b")")[2].split():
            found[int(pid)] = Process(fields)
    return found


def families(among: dict[int, Process]) -> dict[int, list[int]]:
    """For each child of the keeper, itself and all that are under it."""
    children: dict[int, list[int]] = {}
    for pid, process in among.items():
        children.setdefault(process.parent, []).append(pid)
    found = {top: [top] for top in children.pop(1, ())}
    for family in found.values():
        for pid in family:
            family += children.pop(pid, ())
    return found


def holds_shared_memory() -> bool:
    """Such memory outlives its processes, and would stay in an idle container."""
    segments = (_content(f"/proc/sysvipc/{kind}").count(b"\n") > 1 for kind in ("shm", "msg", "sem"))
    return bool(names_in("/dev/shm") or names_in("/dev/mqueue") or any(segments))


def own_bytes() -> int:
    """A child starts with this as its own high-water mark."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def cpu_seconds() -> float:
    return _number("usage_usec", "cpu.stat") / 1e6 or _number(None, "cpuacct/cpuacct.usage") / 1e9


def memory_bytes() -> int:
    """Without the page cache, which the kernel would drop before it killed anything."""
    return sum(_number(key, "memory.stat", "memory/memory.stat") for key in ("anon", "rss", "shmem"))


def peak_memory_bytes() -> int:
    return _number(None, "memory.peak", "memory/memory.max_usage_in_bytes")


def kills_for_memory() -> int:
    return _number("oom_kill", "memory.events", "memory/memory.oom_control")


def tasks() -> int:
    return _number(None, "pids.current", "pids/pids.current")


def _number(key: str | None, *names: str) -> int:
    """From the first of the container's cgroup files that has it (v2 and v1 differ), or else 0."""
    for name in names:
        words = _content(f"/sys/fs/cgroup/{name}").split()
        try:
            return int(words[words.index(key.encode()) + 1 if key else 0])
        except (IndexError, ValueError):
            continue
    return 0


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(64 * 1024)
    except OSError:
        return b""
