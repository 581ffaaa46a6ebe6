"""Workers' long-polls for jobs. A poll holds no thread and no connection to the database.

One task reads for them all, when a job may be waiting and a few times a second besides. It picks one poll for each job
that can start, and starts them all in one transaction. A job whose run's worker is asking here skips all
this: the transaction that queues it also starts it.
"""

import asyncio
import contextlib
import itertools
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from starlette.concurrency import run_in_threadpool

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.jobs import placement, scheduling
from mlproctor_controller.schemas.worker import Assignment, Claim, Grant
from mlproctor_controller.storage.context import Change, Controller
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_gateway.operations.long_poll import POLL_SECONDS

FRESH_SECONDS = 2.0
"""A worker that asked longer ago may have vanished without a trace, and a job that is sent to it would be lost.
So its poll is ended with nothing, and the job goes down the one that it opens next."""
_RETURN_SECONDS = 0.25  # for which that job is kept for the worker
_RETRY_SECONDS = 0.03  # for a job that could not be claimed, since its run was locked
_SLOW_CLAIM_SECONDS = 1
_BATCH = 64


@dataclass(eq=False)
class _Poll:
    caller: Caller
    request: Claim
    can_vanish: bool
    began: float = field(default_factory=time.monotonic)
    outcome: asyncio.Future[Grant | Exception | None] = field(default_factory=asyncio.Future)
    is_new: bool = True
    """Nobody has checked yet whether its lease has a job already."""
    claiming: threading.Lock = field(default_factory=threading.Lock)
    """Held by whoever is getting it a job."""

    def is_stale(self) -> bool:
        return self.can_vanish and time.monotonic() - self.began > FRESH_SECONDS


class ClaimPolls:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._polls: dict[_Poll, None] = {}
        self._latest: dict[str, _Poll] = {}
        """Of each worker."""
        self._may_wait, self._news = True, 0
        """Whether a job may be waiting, and how many times the controller has said so."""
        self._returning: dict[str, float] = {}
        """Until when each worker whose stale poll was ended is expected back."""
        self._passed_over: dict[str, float] = {}
        """Until when each job that could not be claimed is left alone."""
        self._changed = asyncio.Event()
        self._thread = anyio.CapacityLimiter(1)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing = False

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self._controller.watchers.append(self._notice)
        dealer = asyncio.create_task(self._deal())
        try:
            yield
        finally:
            self._controller.watchers.remove(self._notice)
            self._loop = None
            dealer.cancel()

    def close(self) -> None:
        """Send every worker elsewhere, so that the server can stop. A claim that has begun is answered first."""
        self._closing = True
        self._wake_soon()

    def hand_over(self, tx: Transaction, run: Run) -> None:
        """Start the job that this transaction has queued, if its run's worker is asking here. For any thread."""
        poll, loop = self._latest.get(run.node or ""), self._loop
        if not (tx.offered and poll and loop) or self._may_wait or poll.is_stale():
            return
        if not poll.claiming.acquire(blocking=False):
            return
        waited, assignment = time.monotonic() - poll.began, None

        def answer(is_committed: bool) -> None:
            if is_committed and assignment:
                grant = Grant(assignment=assignment, waited_seconds=waited)
                loop.call_soon_threadsafe(self._end, poll, grant)
            else:
                poll.is_new |= not is_committed  # a commit can fail after it has taken effect
                poll.claiming.release()

        tx.afterwards.append(answer)
        assignment = scheduling.hand_over(tx, poll.caller, poll.request, run, tx.offered[-1])

    async def claim(
        self, caller: Caller, request: Claim, disconnect: Callable[[], Awaitable[object]], *, can_vanish: bool
    ) -> Grant | None:
        """None if the wait ran out, or the worker should show that it is still there by asking again."""
        poll = _Poll(caller, request, can_vanish)

        async def watch() -> None:
            await disconnect()
            self._end(poll)

        self._polls[poll], self._latest[request.node] = None, poll
        if self._may_wait or self._closing or not request.wait:
            self._changed.set()
        watcher = asyncio.create_task(watch())
        try:
            if isinstance(outcome := await poll.outcome, Exception):
                raise outcome
            return outcome
        finally:
            self._forget(poll)
            watcher.cancel()

    def _notice(self, change: Change) -> None:
        if change.wants_worker or self._may_wait:  # any change may have made room
            self._wake_soon()

    def _wake_soon(self) -> None:
        if loop := self._loop:
            loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._may_wait, self._news = True, self._news + 1
        self._changed.set()

    def _end(self, poll: _Poll, outcome: Grant | Exception | None = None) -> None:
        self._forget(poll)
        if not poll.outcome.done():
            poll.outcome.set_result(outcome)

    def _dismiss(self, poll: _Poll, error: Exception | None = None) -> None:
        """Unless it is being given a job."""
        if poll.claiming.acquire(blocking=False):
            self._end(poll, error)

    def _forget(self, poll: _Poll) -> None:
        self._polls.pop(poll, None)
        if self._latest.get(poll.request.node) is poll:
            del self._latest[poll.request.node]

    async def _deal(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if self._passed_over else POLL_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            polls = [poll for poll in self._polls if not poll.claiming.locked()]
            began, news = time.monotonic(), self._news
            try:
                if self._closing or not polls:
                    for poll in polls:
                        self._dismiss(poll)
                    continue
                chosen, jobs_wait = await anyio.to_thread.run_sync(self._look, polls, limiter=self._thread)
            except Exception as error:  # each worker is told, and asks again
                for poll in polls:
                    self._dismiss(poll, error)
                continue
            finally:
                self._passed_over = {job: until for job, until in self._passed_over.items() if until > began}
                self._returning = {name: until for name, until in self._returning.items() if until > began}
            self._may_wait = jobs_wait or news != self._news
            for poll in polls:
                if poll not in chosen and began >= poll.began + poll.request.wait:
                    self._dismiss(poll)
            await self._claim_chosen(chosen)

    def _look(self, polls: list[_Poll]) -> tuple[dict[_Poll, str | None], bool]:
        """The polls that should claim, with their jobs, and whether any job is waiting.

        A poll needs no job chosen for it if its lease has one already, or if its token has lapsed.
        """
        by_worker = {poll.request.node: poll for poll in polls}  # of each, the latest
        with self._controller.read() as tx:
            used = scheduling.used(tx, [poll.request.lease for poll in polls if poll.is_new])
            lapsed = tokens.lapsed(tx, {poll.caller.token_id for poll in polls})
            waiting = placement.waiting(tx)
            free = [job for job in waiting if job.id not in self._passed_over]
            jobs = placement.deal(tx, by_worker.keys() | self._returning.keys(), free)
        chosen: dict[_Poll, str | None] = {
            by_worker[name]: job for name, job in jobs.items() if name in by_worker
        }
        for poll in polls:
            if poll.request.lease in used or poll.caller.token_id in lapsed:
                chosen[poll] = None
            else:
                poll.is_new = False
        return chosen, bool(waiting)

    async def _claim_chosen(self, chosen: dict[_Poll, str | None]) -> None:
        """The next look waits for these claims, or it would choose their jobs again."""
        claiming: dict[_Poll, str | None] = {}
        for poll, job in itertools.islice(chosen.items(), _BATCH):
            if poll not in self._polls or not poll.claiming.acquire(blocking=False):
                self._changed.set()
            elif job and poll.is_stale():
                self._returning[poll.request.node] = time.monotonic() + _RETURN_SECONDS
                self._end(poll)
            else:
                self._returning.pop(poll.request.node, None)
                claiming[poll] = job
        granted = await self._claim_together({poll: job for poll, job in claiming.items() if job})
        alone = {}
        for poll, job in claiming.items():
            if poll in granted:
                self._end(poll, granted[poll])
            else:
                alone[asyncio.create_task(self._claim_alone(poll, job))] = job
        if alone:
            await asyncio.wait(alone, timeout=_SLOW_CLAIM_SECONDS)
        failed = [job for claim, job in alone.items() if job and not (claim.done() and claim.result())]
        self._passed_over |= dict.fromkeys(failed, time.monotonic() + _RETRY_SECONDS)
        if failed or len(chosen) > _BATCH:
            self._changed.set()

    async def _claim_together(self, jobs: dict[_Poll, str]) -> dict[_Poll, Grant]:
        def start() -> dict[_Poll, Grant]:
            now = time.monotonic()
            asks = [scheduling.Ask(poll.caller, poll.request, job) for poll, job in jobs.items()]
            with self._controller.write() as tx:
                given = scheduling.claim_together(tx, asks)
            return {
                poll: Grant(assignment=assignment, waited_seconds=now - poll.began)
                for poll, assignment in zip(jobs, given, strict=True)
                if assignment
            }

        try:
            return await anyio.to_thread.run_sync(start, limiter=self._thread) if jobs else {}
        except Exception:  # Each then tries alone, so that one job's fault stops no other.
            return {}

    async def _claim_alone(self, poll: _Poll, job: str | None) -> bool:
        """Whether it got a job. Unlike the batch, this waits for the worker's row and tells a worker its refusal."""
        waited = time.monotonic() - poll.began

        def start() -> Assignment | None:
            tokens.check_at_commit(poll.caller)
            with self._controller.write() as tx:
                return scheduling.claim(tx, poll.caller, poll.request, job)

        try:
            # Its worker may have hung up during the batch.
            if poll in self._polls and (assignment := await run_in_threadpool(start)):
                self._end(poll, Grant(assignment=assignment, waited_seconds=waited))
                return True
        except Exception as error:
            self._end(poll, error)
        else:
            poll.claiming.release()
        return False
