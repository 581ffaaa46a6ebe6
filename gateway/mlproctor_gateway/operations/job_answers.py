"""Answers a call that waits for its job from the transaction that ends the job, which then records the call too.

If the call waits at another gateway, or cannot be answered so, the commit wakes it as it does any long-poll.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

import structlog

from mlproctor import operations as ops
from mlproctor_controller.auth import tokens
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.storage.tables import Job, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_gateway.http.errors import OUTAGES
from mlproctor_gateway.operations.call_record import CallRecord

logger = structlog.get_logger()

Waiting = Callable[[Callable[[], Awaitable[bool]]], Awaitable[ops.Reply]]
"""Waits for the job. It is given a check to make each time that it wakes, and stops if that is true."""


class _Answer(Future[ops.Reply | None]):
    """It is running while a transaction that has recorded it is being committed. None means that the commit failed."""

    async def settled(self) -> ops.Reply | None:
        """The answer if it has been recorded. If not, it never will be."""
        if self.cancel():
            return None
        return self.result() if self.done() else await asyncio.wrap_future(self)

    async def is_recorded(self) -> bool:
        return (self.running() or self.done()) and await self.settled() is not None


class JobAnswers:
    def __init__(self) -> None:
        self._by_job: dict[str, tuple[CallRecord, _Answer]] = {}

    async def wait(self, job_id: str, record: CallRecord, long_poll: Waiting) -> ops.Reply:
        """An answer that was recorded is the one given, even if the long-poll saw another or failed."""
        answer = _Answer()
        self._by_job[job_id] = record, answer
        try:
            reply = await long_poll(answer.is_recorded)
        except Exception:
            if recorded := await answer.settled():
                return recorded
            raise
        else:
            return await answer.settled() or reply
        finally:
            answer.cancel()
            self._by_job.pop(job_id, None)

    def give(self, tx: Transaction, run: Run, job: Job) -> None:
        """The last step of the transaction that ends the job. For any thread."""
        if (waiting := self._by_job.pop(job.id, None)) is None:
            return
        record, answer = waiting
        # The run's earlier polls must be recorded first, and a token that has lapsed is told nothing.
        if record.recorder.holds(run.id) or tokens.lapsed(tx, [record.caller.token_id]):
            return
        reply = job_requests.view(tx, job)
        if answer.set_running_or_notify_cancel():
            tx.afterwards.append(lambda is_committed: answer.set_result(reply if is_committed else None))
            try:
                record.record_in(tx, run, reply)
                tx.session.flush()
            except OUTAGES:
                raise
            except Exception:  # It must not cost the job its files. The worker's next try finds no call here.
                logger.exception("could not record a call with its job", job=job.id)
                raise Refusal(Code.UNAVAILABLE, "the job was not committed; send it again") from None
