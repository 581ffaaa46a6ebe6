"""Lets a call see, or reach, the files of a background job that is still running."""

import asyncio
import functools
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import State

from mlproctor import operations as ops
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import leases, pods, syncs
from mlproctor_controller.runs import hosted
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.live import Share, SyncAnswer
from mlproctor_controller.schemas.worker import SyncKind, SyncRequest
from mlproctor_controller.storage.tables import EvaluationRequest, Run
from mlproctor_controller.storage.transaction import Transaction


async def before(gateway: State, caller: Caller, request: ops.Request[Any]) -> ops.Reply | None:
    """Brings into the manifest what the request will read. A listing is the worker's own, so it stores nothing."""
    if not isinstance(request, ops.List | ops.Read | ops.Write | ops.Validate | ops.Evaluate):
        return None

    def need(tx: Transaction, found: Run | None) -> tuple[SyncRequest | None, list[str | None]]:
        run = run_lookup.require_seen(caller, request.run, found)
        if request.is_work:  # before the worker is troubled with it
            hosted.require_agent(caller, run)
        if hosted.is_outsider(caller, run):  # The agent could see which of its files were opened.
            return None, []
        live = syncs.live_pods(tx, run)
        return _need(tx, run, request) if live else None, live

    async def sync(wanted: SyncRequest, pod: str | None) -> SyncAnswer:
        if answer := await _sync(gateway, caller, request.run, wanted, pod):
            return answer
        raise Refusal(Code.UNAVAILABLE, "the running jobs' files are still being saved; try again")

    needed, live = await gateway.waiters.polls.read(request.run, need)
    if needed is None:
        return None
    listing = None
    for pod in reversed(live):
        if needed.kind is SyncKind.LIST and pod != live[0]:  # One pod lists, once it has the other's files.
            await sync(SyncRequest(kind=SyncKind.SAVE), pod)
        elif problem := (answer := await sync(needed, pod)).problem:
            raise syncs.refusal(problem, needed.path)
        else:
            listing = answer.listing
    return listing


async def after_write(gateway: State, caller: Caller, run_id: str) -> None:
    """The write stands whatever happens here, and a worker that is slow gets it later."""
    for pod in await gateway.waiters.polls.read(run_id, syncs.live_pods):
        await _sync(gateway, caller, run_id, SyncRequest(kind=SyncKind.WRITE), pod)


async def share(gateway: State, caller: Caller, job_id: str, request: Share) -> SyncAnswer | None:
    """With the run's other pods. None if one is not done yet."""

    def others() -> tuple[str, list[str]]:
        with gateway.controller.read() as tx:
            run, job = leases.held(tx, caller, job_id, request.lease)
            return run.id, pods.others(tx, run, job)

    run_id, elsewhere = await run_in_threadpool(others)
    for pod in elsewhere:
        answer = await _sync(gateway, caller, run_id, SyncRequest(kind=request.kind), pod)
        if answer is None or answer.problem:
            return answer
    return SyncAnswer()


def _need(
    tx: Transaction, run: Run, request: ops.List | ops.Read | ops.Write | ops.Validate | ops.Evaluate
) -> SyncRequest | None:
    artifact_path = tx.task(run).artifact_path
    if isinstance(request, ops.Evaluate):
        is_repeat = request.request_id and tx.session.get(EvaluationRequest, (run.id, request.request_id))
        return None if is_repeat else SyncRequest(kind=SyncKind.FREEZE, path=artifact_path)
    if isinstance(request, ops.Validate):
        area, path = paths.locate(None, request.path or artifact_path)
    else:
        area, path = paths.locate(request.area, request.path)
    if area is not ops.Area.WORK:
        return None
    if isinstance(request, ops.List):
        return SyncRequest(kind=SyncKind.LIST, path=path, after=request.after)
    if isinstance(request, ops.Write) and not request.if_sha256:
        return SyncRequest(kind=SyncKind.BEFORE_WRITE, path=path)
    return SyncRequest(kind=SyncKind.READ, path=path)


async def _sync(
    gateway: State, caller: Caller, run_id: str, request: SyncRequest, pod: str | None
) -> SyncAnswer | None:
    """For a caller who may see the run. None if the worker has not answered in time."""

    def ask() -> syncs.Asked | None:
        with gateway.controller.write() as tx:
            return syncs.ask(tx, run_lookup.lock(tx, run_id), request, pod)

    def forget(asked: syncs.Asked) -> None:
        with gateway.controller.write() as tx:
            syncs.forget(tx, asked)

    end = asyncio.get_running_loop().time() + ops.MAX_WAIT_SECONDS
    while asked := await gateway.threads.take(caller, ask, run_id):
        is_over, answer = await _await_answer(gateway, caller, run_id, asked, end)
        if answer or not (is_over or request.kind is SyncKind.WRITE):
            await gateway.threads.take(caller, functools.partial(forget, asked), run_id)
        if answer or not is_over:
            return answer
    return SyncAnswer()


async def _await_answer(
    gateway: State, caller: Caller, run_id: str, asked: syncs.Asked, end: float
) -> tuple[bool, SyncAnswer | None]:
    def see(tx: Transaction, run: Run) -> tuple[bool, SyncAnswer | None]:
        waiter.revision = run.revision
        return syncs.outcome(tx, asked)

    with gateway.waiters.on(run_id, caller) as waiter:
        while True:  # even while this gateway stops, since the worker answers through any
            is_over, answer = await gateway.waiters.polls.read(run_id, see)
            if is_over:
                return True, answer
            if not await waiter.wait(end):
                return False, None
