"""What a node's running jobs share: its GPUs, and the knowledge of how crowded it was."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlproctor_sandbox.interface import Gpu
from mlproctor_workers.workspace.staging import Interrupted


@dataclass(eq=False)
class Slot:
    stop: threading.Event
    most_jobs: int = 1
    """The most jobs that ran on the node at once during this one, itself included."""


class Slots:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self.closed = False
        self._changed = threading.Condition()
        self._taken: set[Slot] = set()
        self._busy = 0
        self._gpus = {gpu.uuid: (gpu, threading.Lock()) for gpu in gpus}

    @property
    def running(self) -> int:
        return len(self._taken)

    @contextlib.contextmanager
    def claiming(self) -> Iterator[None]:
        """From before a claim until its commit, so that a job which is being claimed is waited for too."""
        with self._changed:
            self._busy += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def take(self, stop: threading.Event) -> Iterator[Slot]:
        slot = Slot(stop)
        with self._changed:
            self._taken.add(slot)
            for each in self._taken:
                each.most_jobs = max(each.most_jobs, len(self._taken))
            if self.closed:
                stop.set()
        try:
            yield slot
        finally:
            with self._changed:
                self._taken.remove(slot)

    @contextlib.contextmanager
    def gpu(self, uuid: str | None, stop: threading.Event) -> Iterator[Gpu | None]:
        """The controller chose the device, but a job that has just lost its lease may still be dying on it."""
        if uuid is None:
            yield None
            return
        gpu, lock = self._gpus[uuid]
        while not lock.acquire(timeout=0.1):
            if stop.is_set():
                raise Interrupted
        try:
            yield gpu
        finally:
            lock.release()

    def wait_until_idle(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy, seconds)

    def close(self) -> None:
        """Stop every job, and any that starts."""
        with self._changed:
            self.closed = True
            for slot in self._taken:
                slot.stop.set()
