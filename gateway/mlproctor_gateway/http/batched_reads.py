"""Short reads that arrive together share a thread and a transaction, which cost more than the reads do.

A read's transaction always begins after it was asked for, so it sees all that was committed by then. Nothing is cached.
"""

import asyncio
import contextvars
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import anyio
from sqlalchemy.exc import SQLAlchemyError

from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.lookups import Lookup
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_gateway.http.errors import OUTAGES

Key = TypeVar("Key", bound=Hashable)
Row = TypeVar("Row")
T = TypeVar("T")
Wanted = Sequence[tuple[Lookup[Any], str]]
"""Other rows that a read may look up. Each kind is then one statement for the whole batch."""

_BATCH = 200
_SLOW_SECONDS = 1.0
_THREADS = 4


@dataclass(frozen=True)
class _Read:
    key: Any
    use: Callable[[Transaction, Any], Any]
    wanted: Wanted
    answer: asyncio.Future[Any]


class SharedReads(Generic[Key, Row]):
    """Reads of one kind of row. They have threads of their own, which writers that queue cannot take."""

    def __init__(
        self, controller: Controller, fetch: Callable[[Transaction, Collection[Key]], Mapping[Key, Row]]
    ) -> None:
        self._controller = controller
        self._fetch = fetch
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._batches: set[asyncio.Task[None]] = set()
        self._waiting: list[_Read] = []
        self._serving: asyncio.Task[None] | None = None

    async def read(self, key: Key, use: Callable[[Transaction, Row | None], T], wanted: Wanted = ()) -> T:
        """What `use` makes of the key's row. It may be called again, and must not change the row: others share it."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Read(key, use, wanted, answer))
        # A context of its own, so that no batch depends on the token of the caller who came first.
        self._serving = self._serving or asyncio.create_task(self._serve(), context=contextvars.Context())
        return await answer

    async def _serve(self) -> None:
        try:
            while self._waiting:
                if len(self._batches) == _THREADS:
                    await asyncio.wait(self._batches, return_when=asyncio.FIRST_COMPLETED)
                    continue
                await self._gather()
                reads, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
                batch = asyncio.create_task(self._answer(reads))
                self._batches.add(batch)
                batch.add_done_callback(self._batches.discard)
                # One that is stuck, on a dead connection or a task's document, is left behind.
                await asyncio.wait([batch], timeout=_SLOW_SECONDS)
        finally:
            self._serving = None

    async def _gather(self) -> None:
        """Calls that the event loop already has in hand join the batch. It waits for no others."""
        counted = 0
        while counted < len(self._waiting) < _BATCH:
            counted = len(self._waiting)
            for _ in range(2):  # a turn to read a socket, and one to run its request
                await asyncio.sleep(0)

    async def _answer(self, reads: list[_Read]) -> None:
        try:
            outcomes = await anyio.to_thread.run_sync(self._perform_or_split, reads, limiter=self._threads)
        except Exception as error:
            # Those behind have waited on the same database, and would each wait as long again.
            reads, self._waiting = reads + self._waiting, []
            outcomes = [error] * len(reads)
        for read, outcome in zip(reads, outcomes, strict=True):
            if not read.answer.cancelled():
                failed = isinstance(outcome, Exception)
                (read.answer.set_exception if failed else read.answer.set_result)(outcome)

    def _perform_or_split(self, reads: list[_Read]) -> list[Any]:
        """Only an outage fails them all. Any other fault may be one read's own, so each is tried alone."""
        try:
            return self._perform(reads)
        except OUTAGES:
            raise
        except Exception as error:
            return [error] if len(reads) == 1 else [self._perform_or_split([read])[0] for read in reads]

    def _perform(self, reads: list[_Read]) -> list[Any]:
        outcomes = []
        with self._open() as tx:
            for read in reads:
                for lookup, key in read.wanted:
                    lookup.expect(tx.session, key)
            rows = self._fetch(tx, {read.key for read in reads})
            for read in reads:
                try:
                    outcomes.append(read.use(tx, rows.get(read.key)))
                except SQLAlchemyError:  # the transaction is of no more use to anyone
                    raise
                except Exception as error:
                    outcomes.append(error)
        return outcomes

    def _open(self) -> AbstractContextManager[Transaction]:
        return self._controller.read()


class SharedWrites(SharedReads[Key, Row]):
    """Its `fetch` may change rows too, and must check each caller's token itself. The answers follow the commit."""

    def _open(self) -> AbstractContextManager[Transaction]:
        return self._controller.write()
