"""Each task's `/data`, fetched once per node and kept under its manifest's hash, within a bound."""

import contextlib
import os
import threading
import uuid
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from mlproctor.operations import Area
from mlproctor_workers.client import Lease
from mlproctor_workers.workspace import staging


class DataCache:
    """The data used longest ago goes first. What jobs are using stays, even beyond the bound."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder = folder
        self._most_bytes = most_bytes
        self._lock = threading.Lock()
        self._fetching: dict[str, threading.Lock] = {}
        self._users: Counter[str] = Counter()
        folder.mkdir(exist_ok=True)
        for partial in folder.glob("*.partial"):
            staging.remove(partial)
        by_last_use = sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)
        self._sizes = {path.name: _size(path) for path in by_last_use}

    @property
    def size(self) -> int:
        with self._lock:
            return sum(self._sizes.values())

    @contextlib.contextmanager
    def using(self, lease: Lease, stop: threading.Event) -> Iterator[Path]:
        sha256 = lease.assignment.data_sha256
        with self._lock:
            self._users[sha256] += 1
            fetching = self._fetching.setdefault(sha256, threading.Lock())
        try:
            while not fetching.acquire(timeout=0.1):
                if stop.is_set():
                    raise staging.Interrupted
            try:
                if not (self._folder / sha256).is_dir():
                    self._fetch(lease, sha256, stop)
            finally:
                fetching.release()
            os.utime(self._folder / sha256)
            yield self._folder / sha256
        finally:
            with self._lock:
                self._users[sha256] -= 1
                if sha256 in self._sizes:
                    self._sizes[sha256] = self._sizes.pop(sha256)

    def trim(self) -> None:
        while doomed := self._take_oldest(self._most_bytes):
            staging.remove(doomed)

    def empty(self, spared: Collection[str]) -> None:
        while doomed := self._take_oldest(0, spared):
            staging.remove(doomed)

    def _take_oldest(self, most_bytes: int, spared: Collection[str] = ()) -> Path | None:
        with self._lock:
            idle = next((each for each in self._sizes if not self._users[each] and each not in spared), None)
            if idle is None or sum(self._sizes.values()) <= most_bytes:
                return None
            del self._sizes[idle]
            doomed = self._partial()
            with contextlib.suppress(FileNotFoundError):
                (self._folder / idle).rename(doomed)
            return doomed

    def _fetch(self, lease: Lease, sha256: str, stop: threading.Event) -> None:
        entries = lease.manifest(Area.DATA).put
        with self._lock:
            self._sizes[sha256] = sum(entry.size for entry in entries.values())
        partial = self._partial()
        try:
            self.trim()
            partial.mkdir()
            partial.chmod(0o755)
            staging.materialise(lease, Area.DATA, partial, entries, stop)
            # The name is the only sign that the copy is whole, so a power cut must not leave it on less.
            for path in (*entries, ""):
                descriptor = os.open(partial / path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            partial.rename(self._folder / sha256)
        except BaseException:
            with self._lock:
                del self._sizes[sha256]
            staging.remove(partial)
            raise

    def _partial(self) -> Path:
        return self._folder / f"{uuid.uuid4().hex}.partial"


def _size(folder: Path) -> int:
    return sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)
