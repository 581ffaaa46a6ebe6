"""Which container a workstation's job gets, how its containers share its cores, and the keeping of idle ones.

A `gpu` job has a container of its own, since a device cannot be added to a running container or taken from it. The
engine cannot limit two containers together, so the worker shares the limits between them.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mlproctor_sandbox.backends.docker.container import Plan
from mlproctor_sandbox.backends.docker.running import Container
from mlproctor_sandbox.interface import SandboxError

MOST_IDLE = 32
KEPT_SECONDS = 120
_SHARING_SECONDS = 1
# Of the cores, what each container is taken to want beyond what it used. That lets one which was quiet speed up.
_HEADROOM = 1 / 16


class IdleContainers:
    """Those of a whole sandbox, one at most for each workstation."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[Containers, tuple[Container, float]] = {}

    def keep(self, owner: "Containers", container: Container) -> None:
        """When there is no room it is the newcomer that goes, or a crowd would displace each before its use."""
        with self._lock:
            if owner not in self._kept and len(self._kept) < MOST_IDLE:
                self._kept[owner] = container, time.monotonic()
                return
        container.remove()

    def take(self, owner: "Containers") -> Container | None:
        with self._lock:
            return self._kept.pop(owner)[0] if owner in self._kept else None

    def dismiss(self, *, everything: bool) -> None:
        """Remove those that have waited long, and those that have died."""
        with self._lock:
            doomed = [
                self._kept.pop(owner)[0]
                for owner, (container, since) in list(self._kept.items())
                if everything or time.monotonic() > since + KEPT_SECONDS or not container.is_usable
            ]
        for container in doomed:
            container.remove()


class Containers:
    """Those in which one workstation's jobs are running. There is one, unless a job has a GPU or another image."""

    def __init__(self, idle: IdleContainers) -> None:
        self._idle = idle
        self._lock, self._sharing = threading.Lock(), threading.Lock()
        self._busy: list[Container] = []
        self._cpu_seconds: dict[Container, float] = {}
        self._shared_at = 0.0

    @property
    def are_several(self) -> bool:
        """Then the kernel holds each to the limits, but not all together."""
        return len(self._busy) > 1

    @contextmanager
    def place(self, plan: Plan, start: Callable[[], Container | None]) -> Iterator[Container | None]:
        """A container for one job, which `start` makes if none will do. One thread at a time may enter."""
        container = self._join(plan) or self._add(self._reuse(plan) or start())
        if container is None:
            yield None
            return
        try:
            self.share_cores()
            yield container
        finally:
            self._leave(container)

    def share_cores(self) -> None:
        """Divide them by what each container has lately used. It is cheap to call this often."""
        with self._sharing:
            busy, now = self._busy.copy(), time.monotonic()
            is_same = self._cpu_seconds.keys() == set(busy)
            if not busy or (is_same and now < self._shared_at + _SHARING_SECONDS):
                return
            cores, before = busy[0].plan.limits.cores, self._cpu_seconds
            self._cpu_seconds = {each: each.link.cpu_seconds for each in busy}
            wants = dict.fromkeys(busy, cores * _HEADROOM)
            for each in busy if is_same else ():
                wants[each] += (self._cpu_seconds[each] - before[each]) / (now - self._shared_at)
            self._shared_at = now
            shares = {each: cores * (want / sum(wants.values())) for each, want in wants.items()}
            for each in sorted(busy, key=lambda each: shares[each] - each.cores):
                # Its own jobs find out if a container or the engine has gone.
                with suppress(SandboxError):
                    if shares[each] != each.cores:
                        each.allow(shares[each])

    def misuse(self, since: float) -> str | None:
        """They share nothing with the worker."""
        return None

    def release(self) -> None:
        if container := self._idle.take(self):
            container.remove()

    def _join(self, plan: Plan) -> Container | None:
        with self._lock:
            return next((container for container in self._busy if container.join(plan)), None)

    def _reuse(self, plan: Plan) -> Container | None:
        container = self._idle.take(self) if plan.lasts else None
        if container and not (container.is_usable and container.plan == plan):
            container.remove()
            return None
        return container

    def _add(self, container: Container | None) -> Container | None:
        if container:
            with self._lock:
                container.jobs += 1
                self._busy.append(container)
        return container

    def _leave(self, container: Container) -> None:
        with self._lock:
            container.jobs -= 1
            if container.jobs:
                return
            self._busy.remove(container)
            if container.plan.lasts and container.is_usable:
                self._idle.keep(self, container)
                return
        container.remove()
