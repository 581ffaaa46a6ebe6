"""What a job left in its folder. Every process of the job is dead by now, so nothing moves underfoot."""

import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mlproctor_controller import limits
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import DIRECTORY, Assignment, FileEntry

Stamp = tuple[int, int, int, int]


def stamp(facts: os.stat_result) -> Stamp:
    """A job can forge a file's modification time, but not its change time."""
    return facts.st_ctime_ns, facts.st_mtime_ns, facts.st_size, facts.st_ino


@dataclass
class Survey:
    untouched: list[str] = field(default_factory=list)
    touched: dict[str, os.stat_result] = field(default_factory=dict)
    """What is new, or may have changed."""
    skipped: dict[str, str] = field(default_factory=dict)
    """What a manifest cannot hold, and why."""


def survey(root: Path, stamps: Mapping[str, Stamp], started_ns: int) -> Survey:
    """Compare with the stamps from before the job. Also gives the owner back any permission needed to read."""
    result = Survey()
    root.chmod(DIRECTORY.mode)
    folders = [""]
    while folders:
        prefix = folders.pop()
        location = f"{root}/{prefix}"
        for name, facts in _listing(location):
            path = prefix + name
            earlier = stamps.get(path)
            # A file written in the very tick in which the job started could change again and keep its stamp.
            if earlier == stamp(facts) and facts.st_ctime_ns < started_ns:
                result.untouched.append(path)
            elif fault := (not earlier and paths.fault_in(path)) or _unstorable(location + name, facts):
                result.skipped[path] = fault
                continue
            else:
                result.touched[path] = _with_plain_mode(location + name, facts)
            if stat.S_ISDIR(facts.st_mode):
                folders.append(path + "/")
    return result


def _listing(folder: str) -> list[tuple[str, os.stat_result]]:
    """By descriptor, so that the kernel does not walk the whole path again for each entry."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return [(name, os.lstat(name, dir_fd=descriptor)) for name in os.listdir(descriptor)]
    finally:
        os.close(descriptor)


def size_of(facts: os.stat_result) -> int:
    """Apparent bytes, so that a sparse file costs what it would cost to store."""
    return 0 if stat.S_ISDIR(facts.st_mode) else facts.st_size


def artifact_and_folders(job: Assignment) -> set[str]:
    return {job.artifact_path, *paths.ancestors(job.artifact_path)}


def beyond_quota(
    changed: Mapping[str, os.stat_result], kept: Mapping[str, FileEntry], job: Assignment
) -> tuple[set[str], bool]:
    """Which changes to drop so that the workspace fits. The artifact is taken first, then the smallest.

    `kept` is what the workspace holds if every one of `changed` is dropped. The flag says that a change had room in
    the workspace, but not in the run's history.
    """
    if not changed:
        return set(), False
    budget, artifact_path, storable = job.budget, job.artifact_path, job.storable_bytes
    spare_bytes = budget.disk_mib * limits.MIB - sum(entry.size for entry in kept.values())
    spare_files, spare_versions = budget.files - len(kept), job.storable_files
    precious = artifact_and_folders(job)
    costs = {
        path: (size_of(facts) - (kept[path].size if path in kept else 0), int(path not in kept))
        for path, facts in changed.items()
    }
    dropped: set[str] = set()
    history_is_full = False
    for path in sorted(
        costs, key=lambda path: (max(costs[path]) > 0, path not in precious, costs[path][0], path)
    ):
        more_bytes, more_files = costs[path]
        size, reserve = size_of(changed[path]), budget.disk_mib * limits.MIB * (path == artifact_path)
        if (
            paths.parent(path) in dropped
            or more_bytes > max(0, spare_bytes)
            or more_files > max(0, spare_files)
        ):
            dropped.add(path)
        elif (spare_versions <= 0 and path not in precious) or size > max(0, storable + reserve):
            dropped.add(path)
            history_is_full = True
        else:
            spare_bytes -= more_bytes
            spare_files -= more_files
            spare_versions -= 1
            storable -= size
    return dropped, history_is_full


def beyond_artifact(
    changed: Mapping[str, os.stat_result], kept: Mapping[str, FileEntry], job: Assignment
) -> set[str]:
    """Every change but the artifact and its folders, and those too if they do not fit."""
    precious = artifact_and_folders(job) & changed.keys()
    dropped, _ = beyond_quota({path: changed[path] for path in precious}, kept, job)
    return dropped | (changed.keys() - precious)


def _unstorable(location: str, facts: os.stat_result) -> str | None:
    if stat.S_ISLNK(facts.st_mode):
        try:
            if paths.is_too_long(os.readlink(os.fsencode(location)).decode()):
                return f"is a symlink whose target is longer than {limits.PATH_BYTES} bytes"
        except UnicodeDecodeError:
            return "is a symlink whose target is not UTF-8"
    elif not (stat.S_ISREG(facts.st_mode) or stat.S_ISDIR(facts.st_mode)):
        return "is a special file"
    return None


def _with_plain_mode(location: str, facts: os.stat_result) -> os.stat_result:
    if stat.S_ISLNK(facts.st_mode):
        return facts
    plain = DIRECTORY.mode if stat.S_ISDIR(facts.st_mode) else facts.st_mode & 0o777 | stat.S_IRUSR
    if stat.S_IMODE(facts.st_mode) == plain:
        return facts
    os.chmod(location, plain)
    return os.lstat(location)
