"""Sandboxes are set up before their jobs come, and taken down after the answer has gone.

One at most waits for each workstation, and each serves one job.

It is set up as far as a shell that waits to read the job's script. This work, and the removal of the last job's
cgroups, waits a moment for that job's answer to go out. If jobs come back to back, nothing waits, and the next
sandbox is set up while a job runs.
"""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

MOST = 16
KEPT_SECONDS = 120
_DELAY_SECONDS = 0.01
_BRIEF_SECONDS = 0.02


class Pace:
    """How closely a workstation's jobs follow each other."""

    def __init__(self) -> None:
        self._started = self._ended = 0.0
        self.is_hurried = False
        """The last job came as soon as the one before it had ended, so the next one may too."""
        self.delay = 0.0
        """For work that can wait until the last job's answer has gone."""

    def note_start(self) -> None:
        self._started = time.monotonic()
        self.is_hurried = self._started < self._ended + _BRIEF_SECONDS
        self.delay = 0 if self.is_hurried or not self._ended else _DELAY_SECONDS

    def note_end(self) -> bool:
        """Whether the job was brief."""
        self._ended = time.monotonic()
        return self._ended < self._started + _BRIEF_SECONDS


@dataclass
class _Order(Generic[T]):
    folder: Path
    build: Callable[[ExitStack], T]
    placed: float = field(default_factory=time.monotonic)
    held: ExitStack = field(default_factory=ExitStack)
    built: T | None = None
    building: threading.Lock = field(default_factory=threading.Lock)
    withdrawn: bool = False

    def fill(self) -> None:
        with self.building:
            if not self.withdrawn:
                self.built = self.build(self.held)

    def withdraw(self) -> None:
        """From here on, whatever was built is the caller's."""
        with self.building:
            self.withdrawn = True


class Prewarmed(Generic[T]):
    def __init__(self) -> None:
        self._lock, self._clearing = threading.Lock(), threading.Lock()
        self._orders: dict[Path, _Order[T]] = {}
        self._spent: dict[Path, ExitStack] = {}
        self._chores: SimpleQueue[tuple[float, Callable[[], None]]] = SimpleQueue()
        self._builder: threading.Thread | None = None

    def order(self, folder: Path, build: Callable[[ExitStack], T], delay: float = 0) -> None:
        """When there is no room it is the newcomer that goes without, or a crowd would displace each before its use."""
        with self._lock:
            if folder not in self._orders and len(self._orders) < MOST and self._has_builder():
                self._orders[folder] = order = _Order(folder, build)
                self._chores.put((time.monotonic() + delay, order.fill))

    def retire(self, folder: Path, held: ExitStack, delay: float = 0) -> None:
        """Close this soon, and before the folder's next sandbox is set up. In a crowd, close it now."""
        with held, self._lock:
            if folder not in self._spent and len(self._spent) < MOST and self._has_builder():
                self._spent[folder] = held.pop_all()
                self._chores.put((time.monotonic() + delay, partial(self._clear, folder)))

    def take(self, folder: Path, held: ExitStack) -> T | None:
        """What was built for this folder, if anything was. It lasts until `held` closes."""
        with self._lock:
            order = self._orders.pop(folder, None)
        self._clear(folder)
        if order is None:
            return None
        order.withdraw()
        held.enter_context(order.held)
        return order.built

    def cancel(self, folder: Path) -> None:
        with ExitStack() as held:
            self.take(folder, held)

    def dismiss(self, *, everything: bool) -> None:
        """Take down those that have waited long."""
        with self._lock:
            due = time.monotonic() - KEPT_SECONDS
            folders = [order.folder for order in self._orders.values() if everything or order.placed < due]
            folders += self._spent if everything else ()
        for folder in folders:
            self.cancel(folder)

    def _clear(self, folder: Path) -> None:
        """Returns once it is closed, whichever thread closes it."""
        if folder in self._spent:
            with self._clearing:
                if held := self._spent.get(folder):
                    try:
                        held.close()
                    finally:
                        del self._spent[folder]

    def _has_builder(self) -> bool:
        if self._builder is None:
            # It never ends, since a sandbox dies with the thread that started it.
            builder = threading.Thread(target=self._work, name="prewarm", daemon=True)
            with suppress(RuntimeError):  # no thread can start now
                builder.start()
                self._builder = builder
        return self._builder is not None

    def _work(self) -> None:
        while True:
            due, chore = self._chores.get()
            if (pause := due - time.monotonic()) > 0:
                time.sleep(pause)
            # The job will meet the same fault, and report it. This thread's end would kill other jobs.
            with suppress(Exception):
                chore()
