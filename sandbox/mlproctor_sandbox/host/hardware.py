"""What this process can really use of the machine."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlproctor_sandbox.host.cgroup_mounts import UNIFIED, own_cgroups
from mlproctor_sandbox.host.nvidia import gpus

__all__ = ["Hardware", "describe", "gpus"]


@dataclass(frozen=True)
class Hardware:
    cpu_model: str
    cores: int
    memory_bytes: int


def describe() -> Hardware:
    """The machine, cut down by this process's CPU affinity and by the limits of its cgroups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    groups = own_cgroups()
    for name in groups.keys() & {UNIFIED, "cpu", "memory"}:
        for folder in groups[name].lineage():
            memory = min([memory, *_numbers(folder, "memory.max", "memory.limit_in_bytes")])
            match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
                case [quota, period]:
                    cores = min(cores, max(1, quota // period))
    return Hardware(_cpu_model(), cores, memory)


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist. `max` and `-1`, which mean no limit, are left out."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]


def _cpu_model() -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "darwin":
            query = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(query, text=True).strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            key, _, value = line.partition(":")
            if key.strip() == "model name":
                return " ".join(value.split())
    return platform.machine()
