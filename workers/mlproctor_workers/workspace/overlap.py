"""What the jobs that are running in one checkout share. It lasts from the first one's start to the last one's end."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mlproctor_controller.schemas.worker import Assignment
from mlproctor_sandbox.host.room import Room
from mlproctor_workers.workspace.scan import Stamp


@dataclass
class Overlap:
    room: Room
    writes_version: int
    """The version up to which the agent's writes have reached the checkout."""
    jobs: dict[str, Assignment] = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)
    """Of the files that were saved while jobs ran."""
    looks: Iterator[int] = field(default_factory=itertools.count)
    last_look: dict[str, int] = field(default_factory=dict)
    """For each path, the look at the files that it was last saved from. An earlier one must not undo that."""

    def awaits_a_lost_job(self, job: Assignment) -> bool:
        """A job that the controller has given up may still be dying here, and the next must not see its files."""
        return any(
            other not in job.beside and job.job not in each.beside for other, each in self.jobs.items()
        )


class CopyRoom:
    """Bounds the copies from which running jobs' files are saved. Each job makes its own, of the same files.

    A pod's share of its node's disk does not show as free space, and one that passes it is evicted as if by our fault.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._bytes = 0

    @contextmanager
    def taking(self, size: int, most_bytes: int) -> Iterator[None]:
        """Waits until the copies fit together, or there is no other."""
        with self._changed:
            self._changed.wait_for(lambda: not self._bytes or self._bytes + size <= most_bytes)
            self._bytes += size
        try:
            yield
        finally:
            with self._changed:
                self._bytes -= size
                self._changed.notify_all()


@dataclass(eq=False)
class GpuUse:
    since: float
    shared_seconds: float = 0


class GpuClock:
    """How long a run has held its device. Each moment is charged to the oldest job that is on it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._uses: list[GpuUse] = []
        self._held_since = self._held_before = 0.0

    def seconds(self) -> float:
        with self._lock:
            return self._held_before + (time.monotonic() - self._held_since if self._uses else 0)

    @contextmanager
    def using(self) -> Iterator[GpuUse]:
        with self._lock:
            use = GpuUse(time.monotonic())
            if not self._uses:
                self._held_since = use.since
            self._uses.append(use)
        try:
            yield use
        finally:
            with self._lock:
                now, place = time.monotonic(), self._uses.index(use)
                for younger in self._uses[max(place, 1) :]:
                    younger.shared_seconds = now - younger.since
                self._uses.remove(use)
                if not self._uses:
                    self._held_before += now - self._held_since
