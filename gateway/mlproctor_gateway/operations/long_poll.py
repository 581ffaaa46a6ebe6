"""Long-polls. A waiter holds no thread and no connection.

A change wakes its run's waiters at once, through the controller's watchers. One shared poll finds the tokens that
have been revoked or have expired, and the changes of which no news came. It costs no more for more waiters.

In a cluster, the news of a commit reaches the other processes over a Redis channel. That is only a hint to read the
database.
"""

import asyncio
import contextlib
import itertools
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import structlog
from starlette.concurrency import run_in_threadpool

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.context import Change, Controller
from mlproctor_gateway.http.batched_reads import SharedReads

logger = structlog.get_logger()

POLL_SECONDS = 0.25
RUNS_AT_A_TIME = 500
"""The shared poll takes the runs in turn, this many at each look."""
_LONG_WAIT_SECONDS = 5
# A revocation bears the time of its transaction, which may commit after a later look. Any slower is found in its turn.
_COMMIT_LAG = timedelta(seconds=5)


def end_of_wait(seconds: float) -> float:
    """By the loop's clock. Long waits are cut short to end together, so that what follows shares transactions."""
    end = asyncio.get_running_loop().time() + seconds
    return end - end % POLL_SECONDS if seconds >= _LONG_WAIT_SECONDS else end


@dataclass(eq=False)
class Waiter:
    revision: int | None = None
    """The run's revision when it was last looked at."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self, end: float) -> bool:
        """Whether a change came before that moment of the loop's clock."""
        try:
            async with asyncio.timeout_at(end):
                await self.changed.wait()
        except TimeoutError:
            return False
        self.changed.clear()
        return True


class Waiters:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._by_run: OrderedDict[str, dict[Waiter, str]] = OrderedDict()
        """Each waiter with its token's id. The run that has gone longest without a look is first."""
        self._by_token: dict[str, set[Waiter]] = {}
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
        waiter, token_id = Waiter(), caller.token_id
        self._by_run.setdefault(run_id, {})[waiter] = token_id
        self._by_token.setdefault(token_id, set()).add(waiter)
        try:
            yield waiter
        finally:
            del self._by_run[run_id][waiter]
            self._by_token[token_id].remove(waiter)
            if not self._by_run[run_id]:
                del self._by_run[run_id]
            if not self._by_token[token_id]:
                del self._by_token[token_id]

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
        looked_at: datetime | None = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            seen, token_ids = self._next_in_turn()
            # If this look leaves no run out, it finds every lapsed token by its id.
            since = looked_at if len(self._by_run) > RUNS_AT_A_TIME else None
            if not token_ids:
                looked_at = None
                continue
            try:
                revisions, lapsed, looked_at = await run_in_threadpool(self._look, seen, token_ids, since)
            except Exception:  # the database may be away for a while
                logger.exception("could not poll for changes")
                continue
            for run_id, revision in revisions.items():
                self._wake(run_id, revision)
            for token_id in lapsed:
                for waiter in self._by_token.get(token_id, ()):
                    waiter.changed.set()

    def _next_in_turn(self) -> tuple[dict[str, int], set[str]]:
        """The oldest revision that was seen of each run, and its waiters' tokens."""
        seen: dict[str, int] = {}
        token_ids: set[str] = set()
        for run_id in list(itertools.islice(self._by_run, RUNS_AT_A_TIME)):
            self._by_run.move_to_end(run_id)
            for waiter, token_id in self._by_run[run_id].items():
                if waiter.revision is not None:  # one that has not looked yet has nothing to miss
                    seen[run_id] = min(waiter.revision, seen.get(run_id, waiter.revision))
                token_ids.add(token_id)
        return seen, token_ids

    def _look(
        self, seen: dict[str, int], token_ids: set[str], since: datetime | None
    ) -> tuple[dict[str, int], set[str], datetime]:
        with self._controller.read() as tx:
            lapsed = tokens.lapsed(tx, token_ids)
            if since:
                lapsed |= tokens.lapsed_since(tx, since - _COMMIT_LAG)
            return run_lookup.revised(tx, seen), lapsed, tx.now
