"""Holds a command to the room that its disk really has, which may be less than its quota.

A scan of the work folder can be dodged, as by a deleted file that is still mapped. So if a disk fills all the same, its
commands are stopped one at a time, and the room that comes back as each one dies shows what it held.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mlproctor._disk import Disk, Space, measure
from mlproctor_sandbox.interface import Content

_FULL_SECONDS = 1.0  # in which a command that the scan does see is stopped first
_TURN_SECONDS = 2.0
_SHEDDING_SECONDS = 10.0
_QUIET_SECONDS = 0.5
_LOOK_SECONDS = 0.05


@dataclass
class _Turns:
    """What the commands on one disk know of each other. Each time is by the monotonic clock."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    stopping_until: float = -math.inf
    shedding_until: float = -math.inf
    """A command has been found to have filled the disk, and its files are being dropped."""
    waited_at: float = -math.inf
    """When a command last found the disk full."""


_TURNS: defaultdict[int, _Turns] = defaultdict(_Turns)


def stays_full(folder: Path) -> bool:
    """Whether the disk is still full once every command that could have filled it has been stopped."""
    turns, asked = _TURNS[folder.stat().st_dev], time.monotonic()
    while measure(folder).is_full and (now := time.monotonic()) > turns.shedding_until:
        is_quiet = now > max(asked, turns.waited_at) + _QUIET_SECONDS and now > turns.stopping_until
        if is_quiet or now > asked + _SHEDDING_SECONDS:
            return True
        time.sleep(_LOOK_SECONDS)
    return False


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
        self._turns = _TURNS[folder.stat().st_dev]
        self._start = measure(folder)
        self._given = (
            _given(self._start.bytes, held.disk_bytes),
            _given(self._start.inodes, held.files),
        )
        self._taken, self._within = [0, 0], [0, 0]
        self._watched_at, self._full_seconds = time.monotonic(), 0.0
        self._at_stop: Disk | None = None
        self._stayed_full = False
        self.least_bytes = self._start.bytes.least
        self.least_files: int | None = None
        """Given if the disk was short of inodes."""
        self.exceeded = False
        """The command's own writing used the room up."""
        self.crowded_out = False
        """The room was used up, not visibly by the command, and it could not go on."""

    @property
    def ran_short(self) -> bool:
        return self.exceeded or self.crowded_out

    @property
    def taken(self) -> Content:
        """The most that the command has had of the disk."""
        return Content(*self._taken)

    @property
    def stayed_full(self) -> bool:
        """Known after `settle`: the disk was full, and no command was the cause."""
        return self._stayed_full and not self.exceeded

    def check(self, written: Content) -> str | None:
        """Why a command that has made this many bytes of blocks, and files, must stop. None if it need not."""
        amounts = (written.disk_bytes, written.files)
        self._taken = [max(pair) for pair in zip(self._taken, amounts, strict=True)]
        now = measure(self._folder)
        # The blob store will need as much again, and may be on this disk.
        if now.inodes.room < written.files + now.inodes.reserve:
            self.least_files = now.inodes.least
        if now.bytes.room < written.disk_bytes or self.is_used_up():
            self._reclaim()
        if not self.is_used_up():
            self._within = list(self._taken)
            return self._reason()
        for at, space in enumerate(measure(self._folder)):
            limit, amount = _limit(self._start[at], self._given[at]), amounts[at]
            # Of the commands that use the room up together, or then the reserve, at least one has taken this share.
            took_room = space.free < limit and amount > self._given[at] // (2 * self._sharers())
            took_reserve = space.is_full and amount - self._within[at] > space.reserve // (
                4 * self._sharers()
            )
            if took_room or took_reserve:
                self._exceed()
            elif space.free < limit // 2 and amount > space.reserve // 4:
                self.crowded_out = True
        return self._reason()

    def watch(self, written: Content) -> str | None:
        """`check`, for a command that is running. Call `settle` once it is dead."""
        self.check(written)
        disk = measure(self._folder)
        if not self.ran_short and self._has_its_turn(disk):
            self.crowded_out = True
        if self.ran_short and not self._at_stop:
            self._at_stop = disk
        return self._reason()

    def settle(self) -> None:
        if self._at_stop:
            if not self.exceeded:
                time.sleep(_LOOK_SECONDS)  # the kernel frees files that were in a socket a moment later
            # While another command's files are dropped, the room that comes back may be those.
            if self.exceeded or time.monotonic() > self._turns.shedding_until:
                for at, (then, now) in enumerate(zip(self._at_stop, measure(self._folder), strict=True)):
                    if now.free - then.free > now.reserve // 4:
                        self._taken[at] += now.free - then.free
                        self._exceed()
            self._turns.stopping_until = -math.inf
        self._stayed_full = stays_full(self._folder)

    def is_used_up(self) -> bool:
        spaces = zip(self._start, self._given, measure(self._folder), strict=True)
        return any(now.free < _limit(start, given) for start, given, now in spaces)

    def _exceed(self) -> None:
        self.exceeded = True
        if measure(self._folder).is_full:
            self._turns.shedding_until = time.monotonic() + _SHEDDING_SECONDS

    def _has_its_turn(self, disk: Disk) -> bool:
        """The times that it saw the disk full are added up, or it could fill it again and again for a moment."""
        now, turns = time.monotonic(), self._turns
        since, self._watched_at = self._watched_at, now
        if self._start.is_full or not disk.is_full:
            return False
        with turns.lock:
            turns.waited_at = now
            if now < turns.shedding_until:
                self._full_seconds = 0
                return False
            self._full_seconds += now - since
            if self._full_seconds < _FULL_SECONDS or now < turns.stopping_until:
                return False
            turns.stopping_until = now + _TURN_SECONDS
            return True

    def _reason(self) -> str | None:
        if not self.ran_short:
            return None
        return (
            "this machine's disk has less room than the quota, and that room is used up; /work could grow "
            f"by only {self._given[0]} bytes and {self._given[1]} files"
        )


def _given(space: Space, held: int) -> int:
    """Near the reserve there is still a little, with which to write a submission, but never enough to fill the disk."""
    little = space.reserve // 4
    near = max(min(little, space.free - space.reserve // 2), little - held, space.sliver)
    return max(space.room, min(near, space.free - little))


def _limit(start: Space, given: int) -> int:
    """What must stay free. On a disk that was full to begin with, nothing is a command's fault."""
    return 0 if start.is_full else start.free - given
