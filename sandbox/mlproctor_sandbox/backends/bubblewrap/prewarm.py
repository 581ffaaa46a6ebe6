"""Sandboxes are set up before their jobs come, and taken down after the answer has gone.

One at most waits for each workstation, and each serves one job.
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
# The answer to the job that has just ended goes first, unless that job came hard on the heels of the one before.
_DELAY_SECONDS = 0.01
_HURRIED_SECONDS = 0.03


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
        self._unhurried: set[Path] = set()
        self._chores: SimpleQueue[tuple[float, Callable[[], None]]] = SimpleQueue()
        self._builder: threading.Thread | None = None

    def order(self, folder: Path, build: Callable[[ExitStack], T]) -> None:
        """When there is no room it is the newcomer that goes without, or a crowd would displace each before its use."""
        with self._lock:
            if folder not in self._orders and len(self._orders) < MOST and self._has_builder():
                self._orders[folder] = order = _Order(folder, build)
                self._later(folder, order.fill)

    def retire(self, folder: Path, held: ExitStack) -> None:
        """Close this soon, and before the folder's next sandbox is set up. In a crowd, close it now."""
        with held, self._lock:
            if folder not in self._spent and len(self._spent) < MOST and self._has_builder():
                self._spent[folder] = held.pop_all()
                self._later(folder, partial(self._clear, folder))

    def take(self, folder: Path, held: ExitStack) -> T | None:
        """What was built for this folder, if anything was. It lasts until `held` closes."""
        with self._lock:
            order = self._orders.pop(folder, None)
            if order and time.monotonic() > order.placed + _HURRIED_SECONDS:
                self._unhurried.add(folder)
            else:
                self._unhurried.discard(folder)
        self._clear(folder)
        if order is None:
            return None
        order.withdraw()
        held.enter_context(order.held)
        return order.built

    def cancel(self, folder: Path) -> None:
        with ExitStack() as held:
            self.take(folder, held)
        self._unhurried.discard(folder)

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
            builder = threading.Thread(target=self._work, name="standby", daemon=True)
            with suppress(RuntimeError):  # no thread can start now
                builder.start()
                self._builder = builder
        return self._builder is not None

    def _later(self, folder: Path, chore: Callable[[], None]) -> None:
        self._chores.put((time.monotonic() + _DELAY_SECONDS * (folder in self._unhurried), chore))

    def _work(self) -> None:
        while True:
            due, chore = self._chores.get()
            if (pause := due - time.monotonic()) > 0:
                time.sleep(pause)
            # The job will meet the same fault, and report it. This thread's end would kill other jobs.
            with suppress(Exception):
                chore()
