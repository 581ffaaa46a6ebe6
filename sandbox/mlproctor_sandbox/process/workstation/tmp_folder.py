"""A workstation's /tmp, with HOME in it: a folder on disk that lasts from one command to the next.

A tmpfs would keep an idle run's memory. So it is held to its limit by scanning, as /work is. Between jobs it keeps
only a part of the disk's room, since the controller does not know what it holds and would take the shortage for our
fault.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlproctor._disk import Space, measure
from mlproctor_sandbox.host.disk import MAX_DEPTH, Usage, allow, open_up, remove_folder
from mlproctor_sandbox.interface import Command, Content
from mlproctor_sandbox.process.mounts import tmp_bytes

_HOME = "home"
_NOTHING = Content(0, 0)


class TmpFolder:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.path = scratch / "tmp"
        self.home = self.path / _HOME
        self.held = _NOTHING
        """At the last count."""
        self.excess: str | None = None
        """How it has passed its limit. That ends every command, and stands until it is emptied."""
        self.lacked_room = False
        """Whether that limit was the disk's, and less than the quota."""
        self._quota = self._limit = _NOTHING
        self._reclaim: Callable[[], None] = lambda: None

    def make(self) -> None:
        self.scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)

    def mend(self, owner: tuple[int, int] | None) -> None:
        """Undo what earlier commands did to /tmp and HOME themselves. Others may be running."""
        self.make()
        open_up(self.path)
        if owner:
            os.chown(self.path, *owner)
        # What fails here has been undone again by a neighbour, and the command starts all the same.
        with suppress(OSError):
            folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                _mend_home(folder, owner)
            finally:
                os.close(folder)

    def set_limit(self, command: Command) -> None:
        """For the commands from now until none is running."""
        disk = measure(self.scratch)
        self._quota = Content(tmp_bytes(command.limits), command.limits.files)
        self._reclaim = command.reclaim
        self._limit = Content(
            min(self._quota.disk_bytes, _room(disk.bytes, self.held.disk_bytes)),
            min(self._quota.files, _room(disk.inodes, self.held.files)),
        )

    def count(self, usage: Usage, unlinked_bytes: int = 0, *, whole: bool = True) -> None:
        """Take in what a scan has found, or has found so far."""
        found = Content(usage.stored_bytes, max(0, usage.files - 1))  # HOME is not the commands' doing
        if whole:
            self.held = found
        used = Content(found.disk_bytes + unlinked_bytes, found.files)
        if not self.excess and self._lacks_room(used):
            self._reclaim()
            self._raise_limit(used)
        if used.disk_bytes > self._limit.disk_bytes:
            self._passed(self._limit.disk_bytes, self._quota.disk_bytes, "bytes")
        elif used.files > self._limit.files:
            self._passed(self._limit.files, self._quota.files, "files and folders")
        elif usage.too_deep:
            self.excess = f"/tmp held folders nested more than {MAX_DEPTH} deep, and was emptied"

    def is_in_the_way(self) -> bool:
        """Whether it holds something that its disk cannot spare."""
        return self.held != _NOTHING and any(_spare(space) < 0 for space in measure(self.scratch))

    def empty(self) -> None:
        """With no command running."""
        try:
            self._clear()
        finally:
            self.held, self.excess, self.lacked_room = _NOTHING, None, False

    def remove(self) -> None:
        self.empty()
        remove_folder(self.scratch)

    def _clear(self) -> None:
        remove_folder(self.path)

    def _lacks_room(self, used: Content) -> bool:
        """Whether it is over a limit that is the disk's, even by what the disk has now."""
        if _is_within(used, self._limit):
            return False
        self._raise_limit(used)
        return _is_within(used, self._quota) and not _is_within(used, self._limit)

    def _raise_limit(self, used: Content) -> None:
        """Room may have come back since the limit was set."""
        disk, quota, limit = measure(self.scratch), self._quota, self._limit
        self._limit = Content(
            min(quota.disk_bytes, max(limit.disk_bytes, used.disk_bytes + _spare(disk.bytes))),
            min(quota.files, max(limit.files, used.files + _spare(disk.inodes))),
        )

    def _passed(self, limit: int, quota: int, unit: str) -> None:
        self.lacked_room = limit < quota
        why = ", which is what this machine's disk had room for" if self.lacked_room else ""
        self.excess = f"/tmp grew past its limit of {limit} {unit}{why}, and was emptied"


def _is_within(used: Content, limit: Content) -> bool:
    return used.disk_bytes <= limit.disk_bytes and used.files <= limit.files


def _spare(space: Space) -> int:
    """/tmp leaves a second reserve, so that it is never the reason why /work cannot be saved."""
    return space.free - 2 * space.reserve


def _room(space: Space, held: int) -> int:
    """Programs need a little, however short the disk is."""
    return max(held + _spare(space), held, space.reserve // 8)


def _mend_home(tmp: int, owner: tuple[int, int] | None) -> None:
    with suppress(FileNotFoundError):
        status = os.stat(_HOME, dir_fd=tmp, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            allow(tmp, _HOME, status, stat.S_IRWXU)
            return
        os.unlink(_HOME, dir_fd=tmp)
    os.mkdir(_HOME, mode=0o755, dir_fd=tmp)
    if owner:
        os.chown(_HOME, *owner, dir_fd=tmp, follow_symlinks=False)
