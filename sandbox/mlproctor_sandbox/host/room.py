"""Holds a command to the room that its disk really has, which may be less than its quota."""

from collections.abc import Callable
from pathlib import Path

from mlproctor._disk import Space, measure
from mlproctor_sandbox.interface import Content


class Room:
    """What was free above the disk's reserve when this was made."""

    def __init__(
        self,
        folder: Path,
        held: Content,
        sharers: Callable[[], int] = lambda: 1,
        reclaim: Callable[[], None] = lambda: None,
    ) -> None:
        """`held` is in the folder already. `sharers` counts the commands on the disk, and `reclaim` empties caches."""
        self._folder, self._sharers, self._reclaim = folder, sharers, reclaim
        self._start = measure(folder)
        self._given = (
            _given(self._start.bytes, held.disk_bytes),
            _given(self._start.inodes, held.files),
        )
        self.bytes, self.least_bytes = self._given[0], self._start.bytes.least
        self.exceeded = False
        """The command's own writing used the room up."""
        self.crowded_out = False
        """Something else did, and the command was writing too much to go on."""

    def check(self, written: Content) -> str | None:
        """Why a command that has made this many bytes of blocks, and files, must stop. None if it need not."""
        if self.is_used_up():
            self._reclaim()
            amounts = (written.disk_bytes, written.files)
            now = measure(self._folder)
            for start, given, space, amount in zip(self._start, self._given, now, amounts, strict=True):
                limit = _limit(start, given)
                # Of the commands that fill a disk together, at least one has taken this share.
                if space.free < limit and amount > given // (2 * self._sharers()):
                    self.exceeded = True
                elif space.free < limit // 2 and amount > space.reserve // 4:
                    self.crowded_out = True
        if not (self.exceeded or self.crowded_out):
            return None
        return (
            "this machine's disk has less room than the quota, and it is used up; "
            f"/work could grow by {self._given[0]} bytes and {self._given[1]} files"
        )

    def is_used_up(self) -> bool:
        spaces = zip(self._start, self._given, measure(self._folder), strict=True)
        return any(now.free < _limit(start, given) for start, given, now in spaces)


def _given(space: Space, held: int) -> int:
    """Near the reserve there is still a little, with which to write a submission."""
    little = space.reserve // 4
    return max(space.free - space.reserve, min(little, space.free - space.reserve // 2), little - held, 0)


def _limit(start: Space, given: int) -> int:
    """What must stay free. On a disk that was full to begin with, nothing is a command's fault."""
    return 0 if start.is_full else start.free - given
