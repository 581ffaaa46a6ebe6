"""The long-poll that each running job's worker holds. While a job is silent, this is all that it costs."""

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import State

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.jobs import renewals
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.schemas.worker import Orders, OrdersRequest, orders_wait
from mlproctor_controller.storage.context import Controller
from mlproctor_gateway.http.batched_reads import Wanted
from mlproctor_gateway.operations.long_poll import Waiters, end_of_wait


async def renew_and_wait(gateway: State, caller: Caller, job_id: str, request: OrdersRequest) -> Orders:
    """A wait that runs out needs no last look, since the worker's next call begins with one."""
    controller: Controller = gateway.controller
    waiters: Waiters = gateway.waiters
    ask = renewals.Ask(caller, request.run, job_id, request.lease, request.after_sync)

    def renew() -> renewals.Seen:
        with controller.write() as tx:
            return renewals.renew(tx, ask)

    end = end_of_wait(min(request.wait, orders_wait(controller.settings.lease_seconds)))
    with waiters.on(request.run, caller) as waiter:
        quiet: renewals.Seen | None = await gateway.renewals.read(ask, lambda _, seen: seen)
        seen = renewed = quiet or await run_in_threadpool(renew)
        while not (seen.orders.stop or seen.orders.syncs or waiters.closing):
            waiter.revision = seen.revision
            if not await waiter.wait(end):
                break
            wanted: Wanted = [(job_requests.JOBS, job_id), (tokens.ENDS, caller.token_id)]
            seen = await waiters.polls.read(request.run, lambda tx, run: renewals.look(tx, run, ask), wanted)
    return seen.orders.model_copy(update={"lease_seconds": renewed.orders.lease_seconds})
