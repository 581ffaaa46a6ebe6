"""The proxy's way to the database: reserving a call's budget, keeping that reservation, and settling it."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import sqlalchemy.exc
import structlog

from mlproctor_broker.proxy.requests import Request
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.models import budgets
from mlproctor_controller.models.budgets import Reservation
from mlproctor_controller.models.outcomes import Outcome
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.transaction import Transaction

logger = structlog.get_logger()

T = TypeVar("T")

_STORAGE_FAULTS = (OSError, sqlalchemy.exc.OperationalError, sqlalchemy.exc.TimeoutError)
_STORAGE_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.25  # for what other brokers settle
_SAVE_AFTER_SECONDS = 0.05  # so that the request is on its way, and storing it delays no token


@dataclass
class _Queue:
    """A run's calls reserve in the order that they came, so only the first asks the database while they wait."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Ledger:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        # Its threads do not inherit a request's check of its token, which must not stop a call from being charged.
        self._threads = ThreadPoolExecutor(6, "proxy")
        self._renewer = ThreadPoolExecutor(1, "proxy-renewals")
        self._queues = weakref.WeakValueDictionary[str, _Queue]()
        self._stops: dict[str, Callable[[], None]] = {}
        self._savings: dict[str, asyncio.Task[None]] = {}

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def read(self, rule: Callable[[Transaction], T]) -> T:
        return await self._patiently(lambda: _within(self._controller.read(), rule))

    async def write(self, rule: Callable[[Transaction], T]) -> T:
        return await self._patiently(lambda: _within(self._controller.write(), rule))

    async def reserve(
        self, caller: Caller, request: Request, gone: asyncio.Future[None]
    ) -> Reservation | None:
        """Waits while other calls hold the budget. None if the agent has hung up meanwhile.

        Attachments that do not fit are left out. They stay in the conversation, so a refusal would end the run.
        """

        def attempt(tx: Transaction) -> Reservation:
            return budgets.reserve(
                tx,
                caller,
                request.api,
                request.most_input,
                request.asked_limit,
                request.choices,
                caches_for_an_hour=request.caches_for_an_hour,
            )

        can_leave_out = request.has_attachments
        queue = self._queues.setdefault(caller.name, _Queue())
        async with queue.turn:
            while not gone.done():
                queue.settled.clear()
                try:
                    return await self.write(attempt)
                except budgets.BudgetHeld:
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(queue.settled.wait(), _POLL_SECONDS)
                except budgets.BudgetSpent as spent:
                    if not can_leave_out:
                        await self._note_spent(spent.run_id)
                        raise
                    can_leave_out = False
                    await self.in_thread(request.leave_out_attachments)
        return None

    def keep(self, call: Reservation, stop: Callable[[], None], if_lost: Callable[[], Outcome]) -> None:
        """Until it is settled. `stop` is called if its run closes first. `if_lost` is recorded if we die."""
        self._stops[call.call_id] = stop
        self._savings[call.call_id] = asyncio.create_task(self._save(call, if_lost))

    async def settle(self, call: Reservation, outcome: Callable[[], Outcome]) -> Outcome:
        """If this fails, the reservation expires and is charged then."""
        try:
            made = await self.in_thread(outcome)
            with contextlib.suppress(Refusal):
                await self.write(lambda tx: budgets.settle(tx, call.call_id, made))
            return made
        finally:
            self._stops.pop(call.call_id, None)
            if saving := self._savings.pop(call.call_id, None):
                saving.cancel()
            if queue := self._queues.get(call.run_id):
                queue.settled.set()

    async def keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(budgets.RENEW_SECONDS)
            if not self._stops:
                continue
            try:
                closed = await asyncio.get_running_loop().run_in_executor(
                    self._renewer, self._renew, list(self._stops)
                )
            except Exception as error:  # the next round may succeed
                logger.warning("could not renew model calls", cause=repr(getattr(error, "orig", error)))
                continue
            for call_id in closed & self._stops.keys():
                self._stops[call_id]()

    async def close(self, seconds: float) -> None:
        """The calls that a stopping server has cut off are settling."""
        give_up = time.monotonic() + seconds
        while self._stops and time.monotonic() < give_up:
            await asyncio.sleep(0.02)
        self._threads.shutdown(wait=False)
        self._renewer.shutdown(wait=False)

    async def _save(self, call: Reservation, if_lost: Callable[[], Outcome]) -> None:
        await asyncio.sleep(_SAVE_AFTER_SECONDS)
        made = await self.in_thread(if_lost)
        with contextlib.suppress(Refusal):
            await self.write(lambda tx: budgets.save_request(tx, call.call_id, made))

    def _renew(self, call_ids: list[str]) -> set[str]:
        with self._controller.write() as tx:
            return budgets.renew(tx, call_ids)

    async def _note_spent(self, run_id: str) -> None:
        await self.write(lambda tx: budgets.note_spent(tx, run_id))

    async def _patiently(self, work: Callable[[], T]) -> T:
        """An agent that is told of a short outage may give up for good."""
        give_up = time.monotonic() + _STORAGE_PATIENCE_SECONDS
        while True:
            try:
                return await self.in_thread(work)
            except _STORAGE_FAULTS as error:
                if time.monotonic() > give_up:
                    logger.error("storage failed", cause=repr(getattr(error, "orig", error)))
                    raise Refusal(
                        Code.UNAVAILABLE, "the service cannot reach its storage; try again"
                    ) from None
                await asyncio.sleep(1)


def _within(
    transaction: contextlib.AbstractContextManager[Transaction], rule: Callable[[Transaction], T]
) -> T:
    with transaction as tx:
        return rule(tx)
