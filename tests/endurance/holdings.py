"""What a resting service holds, and whether a series of such samples shows a leak."""

import contextlib
from pathlib import Path

from benchmarks.processes import family

MIB = 2**20
# Pools of threads and connections, and bounded caches, reach their high-water marks late.
ALLOWED_GROWTH = {
    "memory_mib": 8,
    "descriptors": 4,
    "threads": 2,
    "processes": 0,
    "cgroups": 0,
    "loose_files": 0,
    "loose_mib": 4,
}
# The record, which grows with every run.
_RETAINED = ("controller/state.db", "controller/blobs/??/*", "grader/submissions/*")


def sample(service):
    """Over the whole tree of processes. Loose files are those in its home and its TMPDIR that are no record."""
    held = dict.fromkeys(ALLOWED_GROWTH, 0)
    for pid in family(service.process.pid):
        with contextlib.suppress(OSError):
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            held["processes"] += 1
            held["threads"] += int(status["Threads"])
            held["memory_mib"] += int(status.get("RssAnon", "0").split()[0]) / 1024
            held["descriptors"] += len(list(Path(f"/proc/{pid}/fd").iterdir()))
    held["cgroups"] = len(service.inner_groups())
    for path in loose(service):
        with contextlib.suppress(FileNotFoundError):
            held["loose_mib"] += path.lstat().st_size / MIB
            held["loose_files"] += 1
    return held


def loose(service):
    retained = {path for pattern in _RETAINED for path in service.home.glob(pattern)}
    retained |= set(service.home.glob("controller/blobs/??"))
    found = [path for root in (service.home, service.scratch) for path in root.rglob("*")]
    cache = service.home / "worker/data"
    return [path for path in found if path not in retained and not path.is_relative_to(cache)]


def leaks(samples):
    """How far each holding's floor in the last third is above its floor in the second. The first third warms up."""
    third = len(samples) // 3
    early, late = samples[-2 * third : -third], samples[-third:]
    growth = {
        name: min(each[name] for each in late) - min(each[name] for each in early) for name in ALLOWED_GROWTH
    }
    return {name: grown for name, grown in growth.items() if grown > ALLOWED_GROWTH[name]}
