"""A run's workspace as files on this node. Only what differs from the manifest is moved, either way.

Files are compared by their change time, which a job cannot forge. One that was written in the clock tick in which the
job started is hashed again. A job's files are gone through once, and that also tells its sandbox whether the quota
was kept. A checkout shares no blocks with the blob store: through a hard link a job could change a stored blob, and
for a reflink the gateway would have to open a file that a job made.
"""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mlproctor.operations import Area, EntryType
from mlproctor_controller import limits
from mlproctor_controller.schemas import read_only
from mlproctor_controller.schemas.worker import DIRECTORY, Assignment, Changes, FileEntry
from mlproctor_sandbox.host.room import Room
from mlproctor_sandbox.interface import Content, Workstation
from mlproctor_workers.workspace import saving, staging
from mlproctor_workers.workspace.change_limits import within_list
from mlproctor_workers.workspace.overlap import CopyRoom, GpuClock, Overlap
from mlproctor_workers.workspace.scan import (
    Stamp,
    Survey,
    artifact_and_folders,
    beyond_artifact,
    beyond_quota,
    size_of,
    stamp,
    survey,
)
from mlproctor_workers.workspace.staging import Source

_FEW_FILES = 64
_SMALL_BLOCKS = 128


@dataclass(frozen=True)
class CollectedChanges:
    changes: Changes
    skipped: list[str]
    over_quota: bool
    refusals: set[str] = field(default_factory=set)
    """The codes with which the store refused files."""


class Checkout:
    def __init__(self, root: Path, workstation: Workstation) -> None:
        self.root = root
        self.workstation = workstation
        self.lock = threading.Condition(threading.Lock())
        """Held to stage, to look and to commit, but not while a job runs."""
        self.overlap: Overlap | None = None
        """While jobs are running in it."""
        self.announced: set[str] = set()
        """Jobs that were running, by the controller's account, when another came here."""
        self.gpu_clock = GpuClock()
        self.copies, self.draft_copies = CopyRoom(), CopyRoom()
        """Apart, so that the artifact waits for no other file."""
        self.inputs: set[str] = set()
        """The data cache's keys of its run's `/data` and `/models`."""
        self._reset()

    def _reset(self) -> None:
        self.size = 0
        self.read_only: set[str] = set()
        self._version = 0
        self._wanted: dict[str, FileEntry] = {}
        self._present: dict[str, FileEntry] = {}
        self._stamps: dict[str, Stamp] = {}
        self.staged_at_ns = 0
        self._settled = True
        """Whether `_present` is known to equal `_wanted`."""
        self._left: Survey | None = None
        self._module_seconds: dict[str, int] = {}

    def discard(self) -> None:
        """For when what is on disk may no longer be what we think. The next job starts afresh."""
        self._reset()
        staging.remove(self.root)

    def entry(self, path: str) -> FileEntry | None:
        return self._present.get(path)

    @property
    def entries(self) -> Mapping[str, FileEntry]:
        """What was on disk when each path was last staged or saved."""
        return self._present

    def is_as_staged(self, path: str, facts: os.stat_result) -> bool:
        return self._stamps.get(path) == stamp(facts) and facts.st_ctime_ns < self.staged_at_ns

    def record_saved(self, changes: Changes) -> list[str]:
        """For changes that the manifest took, or gave, while jobs ran. Gives the paths that went."""
        replaced = tuple(
            f"{path}/" for path, entry in changes.put.items() if self._present.get(path) == DIRECTORY != entry
        )
        gone = [*changes.deleted, *(path for path in self._present if replaced and path.startswith(replaced))]
        for path in (*gone, *changes.put):
            self._forget(path)
        self._present |= changes.put
        for path in changes.put:
            if path.endswith(".py"):
                self._module_seconds[path] = max(int(time.time()), self._module_seconds.get(path, 0))
        self._settled, self._left = False, None
        self._weigh()
        return gone

    def join(self, overlap: Overlap, job: Assignment) -> None:
        """With the lock held, as is `leave`."""
        self.overlap, self._left = overlap, None
        overlap.jobs[job.job] = job

    def leave(self, job: Assignment) -> bool:
        """Whether no job is left."""
        self.announced.discard(job.job)
        if self.overlap:
            self.overlap.jobs.pop(job.job, None)
            self.overlap = self.overlap if self.overlap.jobs else None
            self.lock.notify_all()
        return self.overlap is None

    def stage(self, source: Source, stop: threading.Event, room: Room | None = None) -> None:
        """Make the folder equal to the version that the job starts from."""
        self.root.mkdir(exist_ok=True)
        if self._version != source.assignment.workspace_version:
            changes = source.manifest(Area.WORK, self._version)
            for path in changes.deleted:
                del self._wanted[path]
            self._wanted |= changes.put
            self.read_only.difference_update(changes.deleted, changes.put)
            self.read_only.update(path for path, entry in changes.put.items() if entry.read_only)
            self._version = source.assignment.workspace_version
            self._settled = False
        if not self._settled:
            self._settle(source, stop, room)
        self._left = None
        # Read the file system's own clock, which may be coarse.
        os.utime(self.root)
        self.staged_at_ns = self.root.stat().st_ctime_ns

    def before(self) -> Content:
        return Content(self.size, len(self._present))

    def after(self) -> Content | None:
        """What a job left, for its sandbox. The survey is kept for `collect_changes`."""
        with self.lock:
            return None if self.overlap and len(self.overlap.jobs) > 1 else self._content_left()

    def _content_left(self) -> Content | None:
        left = self._left = survey(self.root, self._stamps, self.staged_at_ns)
        if left.skipped:  # The survey does not look inside these.
            return None
        size = self.size + sum(map(size_of, left.touched.values()))
        size -= sum(
            self._present[path].size for path in (*left.touched, *self._gone(left)) if path in self._present
        )
        return Content(size, len(left.untouched) + len(left.touched))

    def collect_changes(self, source: Source, room: Room | None = None) -> CollectedChanges:
        """Find what the job changed, and upload it."""
        left = self._left or survey(self.root, self._stamps, self.staged_at_ns)
        self._left = None
        touched, deleted = left.touched, self._gone(left)
        if not (touched or deleted or left.skipped):
            return CollectedChanges(Changes(), [], over_quota=False)
        self._settled = False
        shed = self._shed(touched, source.assignment, room) if room else []
        for path in deleted:
            self._forget(path)
        # A file that was only touched costs nothing, so those that could be are read before the quota is counted.
        read = {
            path: self._read(path, facts)
            for path, facts in touched.items()
            if path in self._present and self._present[path].size == size_of(facts)
        }
        changed = {
            path: facts
            for path, facts in touched.items()
            if path not in read or read[path] != self._present[path]
        }
        dropped, history_is_full = beyond_quota(changed, self._present, source.assignment)
        if history_is_full and deleted:  # Half of a move would leave files under neither name.
            dropped, deleted = beyond_artifact(changed, self._wanted, source.assignment), []
        put = {}
        for path in touched.keys() - dropped:
            if path in changed:
                put[path] = self._present[path] = read.get(path) or self._read(path, touched[path])
            self._stamps[path] = stamp(touched[path])
            if path.endswith(".py"):
                written = int(touched[path].st_ctime)  # a job can forge the other time
                self._module_seconds[path] = max(written, self._module_seconds.get(path, 0))
        # What stays on disk in place of a read-only file differs from the manifest, so the next staging mends it.
        changes, undone = read_only.sparing(self.read_only, Changes(put=put, deleted=deleted))
        changes, unlisted = within_list(changes, source.assignment)
        refused = self._upload(source, changes.put)
        if refused:
            saved = {path: entry for path, entry in changes.put.items() if path not in refused}
            # As with half of a move: a rotated checkpoint must not go while its successor cannot be kept.
            replaced = tuple(f"{path}/" for path, entry in saved.items() if entry != DIRECTORY)
            changes = Changes(
                put=saved, deleted=[path for path in changes.deleted if path.startswith(replaced)]
            )
        reasons = left.skipped | dict.fromkeys(sorted(dropped), "does not fit the workspace's limit")
        # Not a deleted path: a folder above it may be a symlink by now.
        for path in (*reasons, *(path for path in unlisted if path in put)):
            self._remove(path)
        self._weigh()
        reasons |= dict.fromkeys(
            unlisted, "is over the limit on how much one job may change, so it stays as it was"
        )
        reasons |= dict.fromkeys((*shed, *refused), "does not fit on the service's disk")
        return CollectedChanges(
            changes, _listed(undone | reasons), bool(dropped or unlisted), set(refused.values())
        )

    def _shed(self, touched: dict[str, os.stat_result], job: Assignment, room: Room) -> list[str]:
        """Take a job that has used up its room back within it, from the largest file down. Gives what was removed."""
        blocks = {facts.st_ino: facts.st_blocks for facts in touched.values()}
        if not room.check(Content(sum(blocks.values()) * 512, len(touched))):
            return []
        # Among small entries the deepest go first, so a folder goes after its content. An old one may hold more.
        order = sorted(
            (max(_SMALL_BLOCKS, 0 if stat.S_ISDIR(facts.st_mode) else facts.st_blocks), path.count("/"), path)
            for path, facts in touched.items()
            if not (stat.S_ISDIR(facts.st_mode) and self._present.get(path) == DIRECTORY)
        )
        precious, shed = artifact_and_folders(job), []
        # If something else keeps the disk short, removing the last few small files would not help.
        while order and room.is_used_up() and (len(order) > _FEW_FILES or order[-1][0] > _SMALL_BLOCKS):
            if (path := order.pop()[2]) not in precious:
                self._remove(path)
                del touched[path]
                shed.append(path)
        return shed

    def _settle(self, source: Source, stop: threading.Event, room: Room | None) -> None:
        stale = [path for path, entry in self._present.items() if _differs(entry, self._wanted.get(path))]
        for path in sorted(stale, reverse=True):
            self._remove(path)
        missing = {path: entry for path, entry in self._wanted.items() if path not in self._present}
        staging.materialise(source, Area.WORK, self.root, missing, stop, room)
        for path in missing:
            if missing[path].sha256:
                self.outdate_bytecode(path, self.root / path)
        self._stamps |= {path: stamp((self.root / path).lstat()) for path in missing}
        self._present = dict(self._wanted)
        self._settled = True
        self._weigh()

    def _gone(self, left: Survey) -> list[str]:
        if len(left.untouched) + sum(path in self._present for path in left.touched) == len(self._present):
            return []
        found = {*left.untouched, *left.touched}
        return [path for path in self._present if path not in found]

    def _weigh(self) -> None:
        self.size = sum(entry.size for entry in self._present.values())

    def outdate_bytecode(self, path: str, file: Path) -> None:
        """Python trusts a cache whose source has the same size and whole second, so no second is used twice."""
        if not path.endswith(".py"):
            return
        second = int(file.stat().st_mtime)
        if second <= self._module_seconds.get(path, 0):
            second = self._module_seconds[path] + 1
            os.utime(file, (second, second))
        self._module_seconds[path] = second

    def _read(self, path: str, facts: os.stat_result) -> FileEntry:
        if stat.S_ISDIR(facts.st_mode):
            return DIRECTORY
        if stat.S_ISLNK(facts.st_mode):
            target = os.readlink(self.root / path)
            return FileEntry(type=EntryType.SYMLINK, target=target, size=facts.st_size, mode=0o777)
        with (self.root / path).open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        mode = stat.S_IMODE(facts.st_mode)
        protected = self._wanted[path] if path in self.read_only else None
        if protected and (protected.sha256, protected.permissions) == (sha256, mode):
            return protected
        return FileEntry(type=EntryType.FILE, sha256=sha256, size=facts.st_size, mode=mode)

    def _upload(self, source: Source, put: dict[str, FileEntry]) -> dict[str, str]:
        if not any(entry.sha256 for entry in put.values()):
            return {}
        stored = {None, *(entry.sha256 for entry in self._wanted.values())}
        fresh = {path: entry for path, entry in put.items() if entry.sha256 not in stored}
        return saving.upload(source, self.root, fresh, self._remove)

    def _remove(self, path: str) -> None:
        staging.remove(self.root / path)
        self._forget(path)

    def _forget(self, path: str) -> None:
        self._present.pop(path, None)
        self._stamps.pop(path, None)


def _differs(entry: FileEntry, other: FileEntry | None) -> bool:
    # Most entries are the very same object, and comparing models is slow.
    return entry is not other and entry != other


def _listed(reasons: dict[str, str]) -> list[str]:
    lines = [f"{path[:200]!r} {reason}" for path, reason in list(reasons.items())[: limits.REPORTED_SKIPS]]
    if len(reasons) > len(lines):
        lines.append(f"and {len(reasons) - len(lines)} more")
    return lines
