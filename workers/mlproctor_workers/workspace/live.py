"""Keeps the manifest up with a checkout in which jobs are running, and brings the agent's writes into it.

Nothing of a job's is removed or refused here. What cannot be saved now stays on disk, for the last job's commit.
"""

import contextlib
import os
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from mlproctor._disk import measure
from mlproctor.operations import Area, Entry, EntryType, ListReply
from mlproctor_controller import limits
from mlproctor_controller.schemas import paths, read_only
from mlproctor_controller.schemas.live import Writes
from mlproctor_controller.schemas.worker import DIRECTORY, Changes, FileEntry
from mlproctor_workers.client import Lease
from mlproctor_workers.workspace import live_files, saving, staging
from mlproctor_workers.workspace.change_limits import within_list
from mlproctor_workers.workspace.checkout import Checkout
from mlproctor_workers.workspace.overlap import Overlap
from mlproctor_workers.workspace.scan import Stamp, beyond_quota, size_of, stamp

# A file system's clock is coarse, so a file that changed this recently could change again and keep its stamp.
TICK_NS = 20_000_000
# A file that is appended to, and closed each time, is taken for finished after this long.
_QUIET_NS = 1_000_000_000
# A save must leave the disk room for this many more like it, or it could cost a job its last one.
_ROOM_FACTOR, _AUTOSAVE_ROOM_FACTOR = 3, 10

Files = dict[str, os.stat_result]


@dataclass(frozen=True)
class _Look:
    number: int
    at_ns: int
    changed: Files
    gone: list[str]


class LiveCheckout:
    """One job's access to the checkout that it shares. The checkout is locked only to look and to record."""

    def __init__(self, checkout: Checkout, overlap: Overlap, lease: Lease, scratch: Path) -> None:
        self._checkout, self._overlap, self._lease, self._scratch = checkout, overlap, lease, scratch
        self._root = checkout.root
        self._artifact_path = lease.assignment.artifact_path

    @property
    def is_running(self) -> bool:
        """False once the last job has ended. The manifest has everything then, as soon as the lock is free."""
        return bool(self._overlap.jobs)

    def bring_writes(self, stop: threading.Event) -> None:
        """With the checkout locked."""
        writes = self._lease.catch_up(self._overlap.writes_version)
        if writes.put or writes.deleted:
            folders = {folder: DIRECTORY for path in writes.put for folder in paths.ancestors(path)}
            with tempfile.TemporaryDirectory(dir=self._scratch) as name:
                staging.materialise(
                    self._lease, Area.WORK, Path(name), folders | writes.put, stop, self._overlap.room
                )
                self._record(self._apply(writes, Path(name)), next(self._overlap.looks))
        self._overlap.writes_version = writes.version

    def _apply(self, writes: Writes, fetched: Path) -> Changes:
        """What a job has put in the way stands, as its changes would at its end."""
        known, put = self._checkout.entries, dict[str, FileEntry]()
        deleted = [path for path in writes.deleted if path in known]
        replaced = [
            path
            for path, entry in writes.put.items()
            if path in known and (known[path] == DIRECTORY) != (entry == DIRECTORY)
        ]
        for path in sorted((*deleted, *replaced), reverse=True):
            with contextlib.suppress(OSError):
                live_files.remove(self._root, path)
        for path, entry in writes.put.items():
            if entry.sha256:
                self._checkout.outdate_bytecode(path, fetched / path)
            with contextlib.suppress(OSError):
                live_files.place(self._root, path, None if entry == DIRECTORY else fetched / path)
                put |= dict.fromkeys(paths.ancestors(path), DIRECTORY) | {path: entry}
        return Changes(put=put, deleted=deleted)

    def listing(self, path: str, after: str) -> ListReply | None:
        """None if nothing is at the path. A file has its hash if that is known, or cheap to find."""
        found = live_files.along(self._root, path)
        if path and path not in found:
            return None
        if path and not stat.S_ISDIR(found[path].st_mode):
            found = {path: found[path]}
        else:
            found = {}
            # A job may have put a file in the folder's place by now.
            with live_files.opened(self._root, path) as folder, contextlib.suppress(NotADirectoryError):
                if folder is not None:
                    found = live_files.children(folder, path)
            found = {each: facts for each, facts in found.items() if each.rpartition("/")[2] > after}
        entries, spare_bytes = [], limits.LARGE_FILE_BYTES
        for each in sorted(found)[: limits.LIST_ENTRIES]:
            facts, name = found[each], each.rpartition("/")[2]
            entry = self._checkout.entry(each) if self._is_saved(each, facts) else None
            if entry is None and (facts.st_size <= spare_bytes or not stat.S_ISREG(facts.st_mode)):
                spare_bytes -= size_of(facts)
                entry = self._read(each, facts, None)[0]
            if entry:
                entries.append(Entry(name=name, **entry.model_dump(exclude={"mode"})))
            elif stat.S_ISREG(facts.st_mode):
                entries.append(Entry(name=name, type=EntryType.FILE, size=facts.st_size))
        return ListReply(entries=entries, more=len(found) > limits.LIST_ENTRIES)

    def is_in_the_way(self, path: str) -> bool:
        """Whether a write to the path would have to remove something other than a file there."""
        found = live_files.along(self._root, path)
        return any(stat.S_ISDIR(facts.st_mode) == (each == path) for each, facts in found.items())

    def is_large_and_unsaved(self, path: str) -> bool:
        facts = live_files.along(self._root, path).get(path)
        return bool(facts and facts.st_size > limits.LARGE_FILE_BYTES and not self._is_saved(path, facts))

    def is_being_written(self, path: str) -> bool:
        with live_files.opened(self._root, path) as file:
            if file is None or not stat.S_ISREG((facts := os.fstat(file)).st_mode):
                return False
            if live_files.is_open_for_writing(file):
                return True
        time.sleep(min(_QUIET_NS, max(0, facts.st_ctime_ns + _QUIET_NS - time.time_ns())) / 1e9)
        now = live_files.along(self._root, path).get(path)
        return now is None or stamp(now) != stamp(facts)

    def save_path(self, path: str, *, finished: bool) -> bool:
        """Whether the manifest now has what is at the path: as it is, or only if it is `finished`."""
        look = self._look(lambda: live_files.along(self._root, path), [*paths.ancestors(path), path])
        # The manifest would keep a folder for the sake of what it held.
        look.gone[:] = [each for each in look.gone if self._checkout.entry(each) != DIRECTORY]
        return self._save(look, as_it_is=not finished)

    def save_since(self, moment_ns: int) -> None:
        """For a job that ends before the others. What was written before it began is left to them."""
        look = self._look(lambda: live_files.walk(self._root))
        older = [
            path
            for path, facts in look.changed.items()
            if facts.st_ctime_ns < moment_ns - TICK_NS and not stat.S_ISDIR(facts.st_mode)
        ]
        self._save(look, whole=True, leaving=older)

    def save_all(self) -> bool:
        """For a job in another pod. Whether nothing was left for later."""
        return self._save(self._look(lambda: live_files.walk(self._root)), whole=True)

    def autosave(self) -> None:
        """An ordinary job's artifact is left to its drafts, so that `evaluate` takes none while it runs."""
        look = self._look(lambda: live_files.walk(self._root))
        if not any(job.background for job in list(self._overlap.jobs.values())):
            look.changed.pop(self._artifact_path, None)
            look.gone[:] = [path for path in look.gone if path != self._artifact_path]
        self._save(look, whole=True, autosave=True)

    def _look(self, find: Callable[[], Files], among: Collection[str] | None = None) -> _Look:
        with self._checkout.lock:
            number, at_ns = next(self._overlap.looks), time.time_ns()
            if not self.is_running:
                return _Look(number, at_ns, {}, [])
            found, known = find(), self._checkout.entries
            changed = {path: facts for path, facts in found.items() if not self._is_saved(path, facts)}
            gone = [
                path for path in (known if among is None else among) if path in known and path not in found
            ]
            return _Look(number, at_ns, changed, gone)

    def _is_saved(self, path: str, facts: os.stat_result) -> bool:
        if stat.S_ISDIR(facts.st_mode):
            return self._checkout.entry(path) == DIRECTORY
        return self._overlap.stamps.get(path) == stamp(facts) or self._checkout.is_as_staged(path, facts)

    def _save(
        self,
        look: _Look,
        *,
        whole: bool = False,
        autosave: bool = False,
        as_it_is: bool = False,
        leaving: Collection[str] = (),
    ) -> bool:
        """Whether nothing was left for later."""
        if not (look.changed or look.gone or autosave):
            return True
        wanted = self._fitting(look, set(leaving), autosave=autosave)
        put: dict[str, FileEntry] = {}
        stamps: dict[str, Stamp] = {}
        size = sum(min(facts.st_size, facts.st_blocks * 512) for facts in wanted.values())
        with (
            self._checkout.copies.taking(size, self._lease.assignment.budget.disk_mib * limits.MIB),
            tempfile.TemporaryDirectory(dir=self._scratch) as name,
        ):
            for path, facts in wanted.items():
                # Half a log is of use. Half a checkpoint would replace a whole one.
                may_be_partial = as_it_is or (
                    path != self._artifact_path and facts.st_size <= limits.LARGE_FILE_BYTES
                )
                entry, is_finished = self._read(path, facts, Path(name), may_be_partial=may_be_partial)
                if entry:
                    put[path] = entry
                    if is_finished and facts.st_ctime_ns < look.at_ns - TICK_NS:
                        stamps[path] = stamp(facts)
            fresh = {
                path: entry
                for path, entry in put.items()
                if entry.sha256 and entry != self._checkout.entry(path)
            }
            for path in saving.upload(self._lease, Path(name), fresh, lambda path: Path(name, path).unlink()):
                del put[path]
        unsaved = look.changed.keys() - put.keys()
        with self._checkout.lock:
            if not self.is_running:
                return True
            changes = self._changes(look, put, unsaved)
            is_all = not unsaved
            if changes.put or changes.deleted or autosave:
                taken = self._lease.save(
                    changes, self._overlap.writes_version, autosave=autosave, complete=whole and is_all
                )
                self._record(taken, look.number)
            for path, each in stamps.items():
                if put.get(path) == self._checkout.entry(path):
                    self._overlap.stamps[path] = each
        return is_all

    def _fitting(self, look: _Look, leaving: set[str], *, autosave: bool) -> Files:
        """The changes that the run's limits and this disk have room for, the smallest first."""
        wanted = {path: facts for path, facts in look.changed.items() if path not in leaving}
        if not wanted:
            return {}
        storable = self._lease.storable(autosave=autosave)
        job = self._lease.assignment.model_copy(
            update={"storable_bytes": storable.bytes, "storable_files": storable.files}
        )
        with self._checkout.lock:
            kept = dict(self._checkout.entries)
        for path in look.gone:
            kept.pop(path, None)
        dropped, _ = beyond_quota(wanted, kept, job)
        disk, needed = measure(self._scratch), 0
        fitting: Files = {}
        factor = _AUTOSAVE_ROOM_FACTOR if autosave else _ROOM_FACTOR
        for path in sorted(wanted.keys() - dropped, key=lambda path: size_of(wanted[path])):
            needed += factor * wanted[path].st_blocks * 512
            if disk.bytes.is_short_of(needed, essential=not autosave) or disk.inodes.is_short_of(
                factor * len(fitting), essential=not autosave
            ):
                break
            fitting[path] = wanted[path]
        return fitting

    def _read(
        self, path: str, facts: os.stat_result, copies: Path | None, *, may_be_partial: bool = True
    ) -> tuple[FileEntry | None, bool]:
        """The entry, if there can be one, and whether nobody was writing the file. It is copied below `copies`."""
        if stat.S_ISDIR(facts.st_mode):
            return DIRECTORY, True
        if stat.S_ISLNK(facts.st_mode):
            if (target := live_files.link_target(self._root, path)) is None:
                return None, False
            return FileEntry(
                type=EntryType.SYMLINK, target=target, size=len(target.encode()), mode=0o777
            ), True
        with live_files.opened(self._root, path) as file, contextlib.ExitStack() as held:
            if file is None or not stat.S_ISREG((now := os.fstat(file)).st_mode):
                return None, False
            is_finished = not live_files.is_open_for_writing(file) and stamp(now) == stamp(facts)
            if not (is_finished or may_be_partial):
                return None, False
            copy = None
            if copies:
                (copies / path).parent.mkdir(parents=True, exist_ok=True)
                copy = held.enter_context((copies / path).open("xb"))
            # It may have been replaced since the look, and is then read to its end unless it is far larger.
            sha256, size = live_files.digest(
                file, min(now.st_size, facts.st_size + limits.LARGE_FILE_BYTES), copy
            )
            is_finished = is_finished and stamp(os.fstat(file)) == stamp(facts)
        if not (is_finished or may_be_partial):
            return None, False
        mode = now.st_mode & 0o777 | stat.S_IRUSR
        return FileEntry(type=EntryType.FILE, sha256=sha256, size=size, mode=mode), is_finished

    def _changes(self, look: _Look, put: dict[str, FileEntry], unsaved: set[str]) -> Changes:
        """What still differs from the manifest. What is held back joins `unsaved`."""
        known = self._checkout.entries

        def is_latest(path: str) -> bool:
            return self._overlap.last_look.get(path, -1) < look.number

        fresh: dict[str, FileEntry] = {}
        for path in sorted(put):  # a folder sorts before its content
            above = paths.parent(path)
            if above and fresh.get(above, known.get(above)) != DIRECTORY:
                unsaved.add(path)
            elif is_latest(path) and put[path] != known.get(path):
                fresh[path] = put[path]
        deleted = [path for path in look.gone if is_latest(path)]
        if not unsaved <= known.keys():  # Half of a move would leave a file under neither name.
            deleted = []
        changes, _ = read_only.sparing(self._checkout.read_only, Changes(put=fresh, deleted=deleted))
        changes, unlisted = within_list(changes, self._lease.assignment)
        unsaved.update(unlisted)
        return changes

    def _record(self, changes: Changes, look: int) -> None:
        for path in (*changes.put, *self._checkout.record_saved(changes)):
            self._overlap.stamps.pop(path, None)
            self._overlap.last_look[path] = look
