"""The workspaces that this node holds, within a bound. One that is dropped is fetched again by its run's next job."""

import contextlib
import secrets
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from operator import attrgetter
from pathlib import Path

from mlproctor._disk import measure
from mlproctor_sandbox.interface import Content, Sandbox
from mlproctor_workers.workspace import staging
from mlproctor_workers.workspace.checkout import Checkout

# Of the disk's room, what all workstations' /tmp may keep between jobs.
_TMP_PART = 4


class CheckoutCache:
    def __init__(self, folder: Path, most_bytes: int, sandbox: Sandbox) -> None:
        self._sandbox, self._scratch = sandbox, folder.with_name("scratch")
        staging.remove(self._scratch)
        staging.remove(folder)
        folder.mkdir()
        self._folder = folder
        self._most_bytes = most_bytes
        self._lock = threading.Lock()
        self._by_last_use: dict[tuple[str, int], Checkout] = {}
        self._users: Counter[tuple[str, int]] = Counter()

    @property
    def runs(self) -> list[str]:
        with self._lock:
            return list(dict(self._by_last_use.keys()))

    @property
    def has_unused(self) -> bool:
        with self._lock:
            return len(self._by_last_use) > len(self._users)

    @property
    def size(self) -> int:
        with self._lock:
            return sum(map(_size, self._by_last_use.values()))

    @contextlib.contextmanager
    def using(self, run: str, workstation: int = 0) -> Iterator[Checkout]:
        """A run that comes back from another worker has a new `workstation`, and finds nothing of its old one."""
        key = run, workstation
        with self._lock:
            checkout = self._by_last_use.pop(key, None) or self._new()
            self._by_last_use[key] = checkout
            self._users[key] += 1
        try:
            yield checkout
        finally:
            with self._lock:
                self._users -= Counter([key])
            if checkout.workstation.held != Content(0, 0):
                self._bound_tmp()

    @property
    def data_needed(self) -> set[str]:
        """The keys of the data and the weights that these runs will ask for again."""
        with self._lock:
            return {key for checkout in self._by_last_use.values() for key in checkout.inputs}

    def empty(self) -> None:
        """Remove the files of each checkout that no job is using, and those of its /tmp."""
        with self._lock:
            checkouts = list(self._by_last_use.values())
        for checkout in checkouts:
            checkout.workstation.empty()
            if checkout.size and checkout.lock.acquire(blocking=False):
                try:
                    if not checkout.overlap:
                        checkout.discard()
                finally:
                    checkout.lock.release()

    def trim(self, gone: Collection[str] = ()) -> None:
        """Drop those that no run will use again, and then those used longest ago, but none that a job is using."""
        with self._lock:
            excess = sum(map(_size, self._by_last_use.values())) - self._most_bytes
            latest = dict(sorted(self._by_last_use))
            useless = {key for key in self._by_last_use if key[0] in gone or key[1] < latest[key[0]]}
            doomed = []
            for key in sorted(self._by_last_use, key=lambda key: key not in useless):
                if not self._users[key] and (excess > 0 or key in useless):
                    doomed.append(self._by_last_use.pop(key))
                    excess -= _size(doomed[-1])
        for checkout in doomed:
            checkout.workstation.close()
            checkout.discard()

    def _bound_tmp(self) -> None:
        """The controller is not told what /tmp holds, so a shortage that it had caused would pass for our fault."""
        with self._lock:
            workstations = [checkout.workstation for checkout in self._by_last_use.values()]
        for space, amount in zip(
            measure(self._folder), map(attrgetter, ("disk_bytes", "files")), strict=True
        ):
            held = {each: amount(each.held) for each in workstations}
            total = sum(held.values())
            most = (space.room + total) // _TMP_PART
            for workstation in sorted(held, key=held.__getitem__, reverse=True):
                if total > most:
                    workstation.empty()
                    total -= held[workstation] - amount(workstation.held)

    def _new(self) -> Checkout:
        name = secrets.token_hex(8)  # A job can read its mount table, so this says nothing.
        return Checkout(self._folder / name, self._sandbox.workstation(self._scratch / name))


def _size(checkout: Checkout) -> int:
    return checkout.size + checkout.workstation.held.disk_bytes
