"""Long-polls. A waiter holds no thread and no connection.

A change made in this process wakes its run's waiters at once. One shared poll finds the changes
that other processes made, and the tokens that have been revoked or have expired.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

import structlog
from starlette.concurrency import run_in_threadpool

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.context import Change, Controller
from mlproctor_gateway.http.batched_reads import SharedReads

logger = structlog.get_logger()

POLL_SECONDS = 0.25
_BATCH = 500


@dataclass(eq=False)
class Waiter:
    token_id: str
    revision: int | None = None
    """The run's revision when it was last looked at."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Waiters:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._by_run: dict[str, set[Waiter]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self.closing = False
        self.polls = SharedReads(controller, run_lookup.by_id)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self._controller.watchers.append(self._notice)
        poll = asyncio.create_task(self._poll())
        try:
            yield
        finally:
            self._controller.watchers.remove(self._notice)
            self._loop = None
            poll.cancel()

    @contextlib.contextmanager
    def on(self, run_id: str, caller: Caller) -> Iterator[Waiter]:
        waiter = Waiter(caller.token_id)
        self._by_run.setdefault(run_id, set()).add(waiter)
        try:
            yield waiter
        finally:
            self._by_run[run_id].discard(waiter)
            if not self._by_run[run_id]:
                del self._by_run[run_id]

    def close(self) -> None:
        """Answer every long-poll now, so that the server can stop. Any thread may call this."""
        self.closing = True
        for run_id in list(self._by_run):
            self._wake_soon(run_id, -1)

    def _notice(self, run: Change) -> None:
        if run.id in self._by_run:
            self._wake_soon(run.id, run.revision)

    def _wake_soon(self, run_id: str, revision: int) -> None:
        if loop := self._loop:
            loop.call_soon_threadsafe(self._wake, run_id, revision)

    def _wake(self, run_id: str, revision: int) -> None:
        for waiter in self._by_run.get(run_id, ()):
            if waiter.revision != revision:
                waiter.changed.set()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if seen := self._oldest_seen():
                waiters = [waiter for waiters in self._by_run.values() for waiter in waiters]
                try:
                    revisions, lapsed = await run_in_threadpool(
                        self._look, seen, {waiter.token_id for waiter in waiters}
                    )
                except Exception:  # the database may be away for a while
                    logger.exception("could not poll for changes")
                    continue
                for run_id, revision in revisions.items():
                    self._wake(run_id, revision)
                for waiter in waiters:
                    if waiter.token_id in lapsed:
                        waiter.changed.set()

    def _oldest_seen(self) -> list[tuple[str, int]]:
        """A waiter that has not looked yet has nothing to miss."""
        seen = (
            (run_id, waiter.revision)
            for run_id, waiters in self._by_run.items()
            for waiter in waiters
            if waiter.revision is not None
        )
        oldest: dict[str, int] = {}
        for run_id, revision in seen:
            oldest[run_id] = min(revision, oldest.get(run_id, revision))
        return list(oldest.items())

    def _look(self, seen: list[tuple[str, int]], token_ids: set[str]) -> tuple[dict[str, int], set[str]]:
        revisions: dict[str, int] = {}
        with self._controller.read() as tx:
            for start in range(0, len(seen), _BATCH):
                revisions |= run_lookup.revised(tx, dict(seen[start : start + _BATCH]))
            return revisions, tokens.lapsed(tx, token_ids)
