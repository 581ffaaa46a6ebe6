"""Brings an agent's folder and packages onto this node, once for each hash."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlproctor._admin.agents import AgentSpec
from mlproctor.operations import Area
from mlproctor_controller.schemas.agents import FOLDER, NPM, WHEELS, part
from mlproctor_controller.schemas.worker import FileEntry
from mlproctor_sandbox.host.room import Room
from mlproctor_sandbox.interface import Content
from mlproctor_workers.agents import packages, start
from mlproctor_workers.client import Lease
from mlproctor_workers.workspace import staging
from mlproctor_workers.workspace.data_cache import Cache

_BLOCK_BYTES = 4096
_LOOK_SECONDS = 0.01  # between looks at the disk's room


@dataclass(frozen=True)
class Prepared:
    folders: dict[str, Path]
    """Read-only, by their places in the sandbox."""
    argv: list[str]
    """It sets the agent's own `[env]` itself, inside the sandbox."""
    is_broken: bool = False


@contextlib.contextmanager
def prepared(
    cache: Cache, lease: Lease, spec: AgentSpec, stop: threading.Event, room: Room | None = None
) -> Iterator[Prepared]:
    """The folders last until it is left. Raises `Interrupted` and `NoRoom`, as fetching /data does.

    A package that cannot be unpacked is the agent's own fault, so its `argv` then says why and fails.
    """
    entries = lease.agent_manifest().put
    own = {path: entry for path, entry in entries.items() if part(path) == FOLDER}
    archives = {path: entry for path, entry in entries.items() if part(path) != FOLDER}
    files = _AgentFiles(lease, stop, room)
    with contextlib.ExitStack() as held:

        def cached(kind: str, wanted: Mapping[str, FileEntry], make: Callable[..., None]) -> Path:
            key = f"{kind}-{packages.key(wanted)}"
            return held.enter_context(cache.holding(key, functools.partial(make, wanted), stop))

        folders = {start.FOLDER_PLACE: cached("agent", own, files.materialise) / FOLDER} if own else {}
        try:
            root = cached("packages", archives, files.install) if archives else None
        except packages.BadPackage as fault:
            ready = Prepared(folders, start.failing(str(fault)), is_broken=True)
        else:
            if root:
                folders[start.PACKAGES_PLACE] = root / packages.PACKAGES
                folders |= {start.NPM_PLACE: root / NPM} if (root / NPM).is_dir() else {}
            programs = os.listdir(root / packages.PACKAGES / "bin") if root else []
            ready = Prepared(folders, start.argv(spec, programs, has_wheels=WHEELS in archives))
        yield ready


class _AgentFiles:
    """A `staging.Supplier` of the agent's files, which are in no area of the run."""

    def __init__(self, lease: Lease, stop: threading.Event, room: Room | None) -> None:
        self._lease, self._stop, self._room = lease, stop, room
        self._looked_at = 0.0

    def fetch(self, area: Area, paths: Sequence[str]) -> Iterator[tuple[memoryview, int]]:
        return self._lease.fetch_agent(paths)

    def persistently(self, call: Callable[[], None]) -> None:
        self._lease.persistently(call)

    def materialise(self, entries: Mapping[str, FileEntry], root: Path) -> None:
        staging.materialise(self, Area.DATA, root, entries, self._stop, self._room)

    def install(self, archives: Mapping[str, FileEntry], root: Path) -> None:
        (fetched := root / "archives").mkdir()
        self.materialise(archives, fetched)
        size = sum(entry.size for entry in archives.values())
        packages.unpack(archives, fetched, root, lambda more, files: self._watch(size + more, files))
        staging.remove(fetched)

    def _watch(self, size: int, files: int) -> None:
        if self._stop.is_set():
            raise staging.Interrupted
        if self._room and (now := time.monotonic()) > self._looked_at + _LOOK_SECONDS:
            self._looked_at = now
            if reason := self._room.check(Content(size + files * _BLOCK_BYTES, files)):
                raise staging.NoRoom(reason)
