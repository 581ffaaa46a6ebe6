"""The data cache on a volume that many pods use at once.

A pod mounts an entry's `files` before they are fetched, so that folder is filled and emptied in place, and never
removed. Everything is agreed through `flock`, which a pod that dies lets go of.

So the cache needs no process of its own. An entry is marked when it is whole, where a worker's own cache renames it.
"""

import contextlib
import errno
import fcntl
import functools
import json
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from mlproctor.operations import Area
from mlproctor_controller.schemas.worker import FileEntry
from mlproctor_sandbox.host.disk import empty_folder, usage_of
from mlproctor_sandbox.host.room import Room
from mlproctor_sandbox.interface import SandboxError
from mlproctor_workers.client import Lease
from mlproctor_workers.workspace import data_cache, staging

_FILES = "files"
_USE, _FILL = "use.lock", "fill.lock"
_SIZE = "size"
"""It is there while `files` may hold anything, and was last touched by the entry's last use."""
_WHOLE = "whole"
_PATHS = "paths.json"
"""Of a set of weights, by hash."""
_LOOK_SECONDS = 0.1


def place_of(key: str) -> str:
    """Within the volume."""
    return f"{key}/{_FILES}"


class SharedCache:
    """The entry used longest ago goes first. What jobs are using stays, even beyond the bound."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes

    @contextlib.contextmanager
    def using(
        self, lease: Lease, stop: threading.Event, room: Room | None = None
    ) -> Iterator[tuple[Path, Path | None]]:
        """A job's /data, and its /models if it has weights. `room` is of another disk."""
        wanted = data_cache.keys_of(lease.assignment)
        with contextlib.ExitStack() as held:
            for key in wanted:  # Both at once, or fetching one could push out the other.
                held.enter_context(_waited_for(self._folder / key / _USE, fcntl.LOCK_SH, stop))
            data, *weights = (
                self._require(key, functools.partial(self._fetch, lease, area, stop), stop)
                for key, area in wanted.items()
            )
            yield data, weights[0] if weights else None

    @contextlib.contextmanager
    def holding(self, key: str, fill: Callable[[Path], None], stop: threading.Event) -> Iterator[Path]:
        """A folder that is filled only if it has not been yet, by `fill`, from empty."""
        with _waited_for(self._folder / key / _USE, fcntl.LOCK_SH, stop):
            yield self._require(key, fill, stop)

    def _require(self, key: str, fill: Callable[[Path], None], stop: threading.Event) -> Path:
        entry = self._folder / key
        if not (entry / _WHOLE).exists():
            with _waited_for(entry / _FILL, fcntl.LOCK_EX, stop):
                if not (entry / _WHOLE).exists():
                    self._fill(entry, fill)
        (entry / _SIZE).touch()
        return entry / _FILES

    def _fill(self, entry: Path, fill: Callable[[Path], None]) -> None:
        files = entry / _FILES
        files.mkdir(exist_ok=True)
        try:
            _clear(entry)
            (entry / _SIZE).write_text("0")
            fill(files)
            (entry / _SIZE).write_text(str(usage_of(files).stored_bytes))
            data_cache.flush(files)  # A power cut must not leave the mark on less.
            (entry / _WHOLE).touch()
        except BaseException as fault:
            _clear(entry)
            if isinstance(fault, OSError) and fault.errno in (errno.ENOSPC, errno.EDQUOT):
                raise SandboxError("the cache's volume is full of files that other jobs are using") from fault
            raise
        self._make_room(0)

    def _fetch(self, lease: Lease, area: Area, stop: threading.Event, root: Path) -> None:
        entries = lease.manifest(area).put
        if area is Area.MODELS:
            files = {path: entry for path, entry in entries.items() if entry.sha256}
            staging.materialise(
                lease, area, root, {path: entries[path] for path in entries.keys() - files}, stop
            )
            root.with_name(_PATHS).write_text(json.dumps({each.sha256: path for path, each in files.items()}))
            entries = self._share_weights(root, files)
        size = sum(entry.size for entry in entries.values())
        root.with_name(_SIZE).write_text(str(size))
        self._make_room(size)
        staging.materialise(lease, area, root, entries, stop)

    def _share_weights(self, root: Path, files: dict[str, FileEntry]) -> dict[str, FileEntry]:
        """Link the files that another set has. Gives those that remain."""
        for other in (listed.parent for listed in self._folder.glob(f"*/{_PATHS}")):
            with _locked(other / _USE, fcntl.LOCK_SH) as is_held:
                if is_held and (other / _WHOLE).exists():
                    held = json.loads((other / _PATHS).read_text())
                    for path in [path for path, entry in files.items() if entry.sha256 in held]:
                        (root / path).hardlink_to(other / _FILES / held[files.pop(path).sha256])
        return files

    def _make_room(self, coming: int) -> None:
        """What a pod that died left half fetched always goes."""
        found = []
        for record in self._folder.glob(f"*/{_SIZE}"):
            with contextlib.suppress(FileNotFoundError):
                is_whole = record.with_name(_WHOLE).exists()
                found.append(
                    (is_whole, record.stat().st_mtime_ns, int(record.read_text() or 0), record.parent)
                )
        total = sum(size for _, _, size, _ in found)
        for is_whole, _, size, entry in sorted(found):
            if is_whole and total <= self._most_bytes and shutil.disk_usage(self._folder).free > coming:
                return
            with _locked(entry / _USE, fcntl.LOCK_EX) as is_unused:
                if is_unused and is_whole == (entry / _WHOLE).exists():
                    _clear(entry)
                    total -= size


def _clear(entry: Path) -> None:
    (entry / _WHOLE).unlink(missing_ok=True)
    empty_folder(entry / _FILES)
    for name in (_PATHS, _SIZE):
        (entry / name).unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(file: Path, kind: int) -> Iterator[bool]:
    """False if someone else is in the way."""
    file.parent.mkdir(exist_ok=True)
    with file.open("a+") as lock:  # NFS gives a shared lock only to a reader, and the other only to a writer
        try:
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            is_held = False
        else:
            is_held = True
        yield is_held


@contextlib.contextmanager
def _waited_for(file: Path, kind: int, stop: threading.Event) -> Iterator[None]:
    while True:
        with _locked(file, kind) as is_held:
            if is_held:
                yield
                return
        if stop.wait(_LOOK_SECONDS):
            raise staging.Interrupted
