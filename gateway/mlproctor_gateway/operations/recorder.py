"""Carries answered calls to their runs' recordings, many in one commit.

Most calls wait for that commit before their answer is sent. A poll goes with the next commit, or within a second.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

import structlog
from starlette.concurrency import run_in_threadpool

from mlproctor_controller.storage.context import Controller
from mlproctor_controller.trajectories import events
from mlproctor_controller.trajectories.events import Call
from mlproctor_gateway.http.errors import OUTAGES

logger = structlog.get_logger()

PERIOD_SECONDS = 1.0
_FLUSH_SECONDS = 5.0
_BATCH = 200
_MOST_PENDING = 5000


class Recorder:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._pending: list[Call] = []
        self._done = 0
        self._turn = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()
        self._failing = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        ticker = asyncio.create_task(self._tick())
        try:
            yield
        finally:
            ticker.cancel()
            await self.flush()

    def note(self, call: Call) -> None:
        if len(self._pending) < _MOST_PENDING:
            self._pending.append(call)
        else:
            logger.error("a call was not recorded, since too many wait", run=call.run_id, op=call.op)

    async def keep_up(self) -> None:
        """Polls that come faster than they are recorded are slowed, so that none is dropped."""
        if len(self._pending) >= 2 * _BATCH and not self._failing:
            await self.flush()
        elif len(self._pending) >= _BATCH and not self._flushes and not self._failing:
            self._start_flush()

    def holds(self, run_id: str) -> bool:
        """For any thread."""
        return any(call.run_id == run_id for call in self._pending.copy())

    def can_record(self) -> bool:
        return not self._failing

    async def flush(self) -> None:
        """Never fails, and never waits long: what an operation did must be told even if it cannot be recorded yet."""
        if self._pending:
            await asyncio.wait([self._start_flush()], timeout=_FLUSH_SECONDS)

    def _start_flush(self) -> asyncio.Task[None]:
        # A task of its own, so that a caller who leaves cannot stop it between a commit and its count.
        # A context of its own, so that the commit does not depend on that caller's token.
        task = asyncio.create_task(
            self._flush(self._done + len(self._pending)), context=contextvars.Context()
        )
        self._flushes.add(task)
        task.add_done_callback(self._flushes.discard)
        return task

    async def _flush(self, until: int) -> None:
        async with self._turn:
            singly_until = 0
            while self._done < max(until, singly_until):
                batch = self._pending[: 1 if self._done < singly_until else _BATCH]
                try:
                    await run_in_threadpool(self._commit, batch)
                except OUTAGES as error:
                    if not self._failing:
                        logger.warning("recording waits for storage", cause=type(error).__name__)
                    self._failing = True
                    return
                except Exception:
                    if len(batch) > 1:  # one call's fault must not cost the others their record
                        singly_until = self._done + len(batch)
                        continue
                    # Trying again would only block every later call.
                    logger.exception("a call was not recorded", run=batch[0].run_id, op=batch[0].op)
                self._failing = False
                del self._pending[: len(batch)]
                self._done += len(batch)

    def _commit(self, batch: list[Call]) -> None:
        with self._controller.write() as tx:
            events.record(tx, batch)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(PERIOD_SECONDS)
            if not self._flushes:
                await self.flush()
