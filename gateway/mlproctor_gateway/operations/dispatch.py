"""The one path of every agent operation, whichever way it came: perform it, wait if asked to, and record it."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.datastructures import State

from mlproctor import operations as ops
from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs.workers import NoWorker
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_gateway.http.turns import Turns
from mlproctor_gateway.operations import live_work
from mlproctor_gateway.operations.call_record import CallRecord, observation
from mlproctor_gateway.operations.handlers import HANDLERS, LONG_POLLS, Poll, looked_up
from mlproctor_gateway.operations.job_answers import JobAnswers
from mlproctor_gateway.operations.long_poll import POLL_SECONDS, Waiters, end_of_wait

RESTART_SECONDS = 10
"""How long `begin` waits for a worker that is starting."""


async def perform(gateway: State, record: CallRecord, request: ops.Request[Any]) -> ops.Reply:
    record.set_request(request.op, request.model_dump(mode="json", exclude_defaults=True, exclude={"base64"}))
    async with record.refusals():
        reply = await _answer(gateway, record, request)
    if reply != record.recorded_reply and not request.is_an_entry():
        seen = observation(reply)
        record.run_id = record.run_id or seen.get("run")  # `begin` names its run only in its reply
        await record.record_reply(seen, poll=request.folds)
    return reply


async def _answer(gateway: State, record: CallRecord, request: ops.Request[Any]) -> ops.Reply:
    if request.names_a_run:
        record.caller.require(Role.TEAM, Role.RUN)
    if request.closes_the_run or request.is_an_entry():
        await record.catch_up()
    if listing := await live_work.before(gateway, record.caller, request):
        return listing
    if request.long_polls:
        return await _long_poll(gateway, record, request)
    turns: Turns = gateway.checkers if request.starts_a_checker else gateway.threads
    if request.reads_papers:  # These may wait for an index to be built.
        turns = gateway.searches
    handle = functools.partial(HANDLERS[type(request)], gateway.controller, record.caller, request)
    reply = await _waiting_for_worker(gateway, lambda: turns.take(record.caller, handle, record.run_id))
    if isinstance(request, ops.Write):
        await live_work.after_write(gateway, record.caller, request.run)
    return reply


async def _waiting_for_worker(gateway: State, attempt: Callable[[], Awaitable[ops.Reply]]) -> ops.Reply:
    for _ in range(int(RESTART_SECONDS / POLL_SECONDS)):
        try:
            return await attempt()
        except NoWorker as lack:
            if gateway.waiters.closing or (gateway.is_ready() and not lack.may_return):
                raise
        await asyncio.sleep(POLL_SECONDS)
    return await attempt()


async def _long_poll(gateway: State, record: CallRecord, request: Any) -> ops.Reply:
    waiters: Waiters = gateway.waiters
    poll: Poll | None = None

    def see(tx: Transaction, found: Run | None) -> tuple[ops.Reply, bool]:
        nonlocal poll
        run = run_lookup.require_seen(record.caller, request.run, found)
        poll = poll or LONG_POLLS[type(request)](tx, run, request)
        waiter.revision, record.run = run.revision, run
        return poll(tx, run)

    def see_again(tx: Transaction, found: Run | None) -> tuple[ops.Reply, bool]:
        tokens.require_good(record.caller, tx, tx.now)
        return see(tx, found)

    def change() -> tuple[ops.Reply, bool]:
        with gateway.controller.write() as tx:
            run = run_lookup.find(tx, record.caller, request.run, lock=True)
            if request.closes_the_run:
                finish.note_outsider(tx, record.caller, run)
            else:
                hosted.require_agent(record.caller, run)
            state = run.state
            reply, final = see(tx, run)
            # The call that closes a run may wait until after the seal, so it is recorded now.
            records_now = run.state is not state
            if isinstance(request, ops.StartJob):
                gateway.claim_polls.hand_over(tx, run)
                # So is one that does not wait for its job, unless the run's earlier polls must come first.
                records_now |= not request.wait and not record.recorder.holds(run.id)
            if records_now:
                record.record_in(tx, run, reply)
        return reply, final

    async def wait(is_answered: Callable[[], Awaitable[bool]] | None = None) -> ops.Reply:
        reply, final = first
        clock, token = asyncio.get_running_loop().time, (tokens.ENDS, record.caller.token_id)
        in_time = True  # the loop's clock is coarse, and may not have reached `end` when the wait does
        while not final and in_time and clock() < end and not waiters.closing:
            in_time = await waiter.wait(end)
            if is_answered and await is_answered():
                break
            reply, final = await waiters.polls.read(request.run, see_again, [*wanted, token])
        return reply

    end, wanted = end_of_wait(min(request.wait, ops.MAX_WAIT_SECONDS)), looked_up(request)
    # Listen before looking, or a change between the two would be missed.
    with waiters.on(request.run, record.caller) as waiter:
        if request.changes_the_run:
            first: tuple[ops.Reply, bool] = await gateway.threads.take(record.caller, change, request.run)
        else:
            first = await waiters.polls.read(request.run, see, wanted)
        if isinstance(request, ops.StartJob) and isinstance(queued := first[0], ops.JobReply):
            answers: JobAnswers = gateway.job_answers
            return await answers.wait(queued.job, record, wait)
        return await wait()
