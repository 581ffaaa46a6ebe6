"""All that a worker can do: report itself, and claim, stage, renew and commit a job."""

import functools

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from mlproctor_controller import limits
from mlproctor_controller.jobs import files as job_files
from mlproctor_controller.jobs import leases, pods, saves, syncs, workers
from mlproctor_controller.lifecycle import hosted_agents
from mlproctor_controller.runs import disk_room, workspaces
from mlproctor_controller.schemas.live import (
    Save,
    Share,
    Storable,
    StorableRequest,
    SyncAnswer,
    SyncReport,
    Writes,
    WritesRequest,
)
from mlproctor_controller.schemas.worker import (
    Changes,
    Claim,
    Commit,
    FetchRequest,
    Grant,
    Heartbeat,
    JobCode,
    ManifestRequest,
    NodeOrders,
    NodeReport,
    Orders,
    OrdersRequest,
    Take,
    Taken,
)
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth, file_list_limits, transfers
from mlproctor_gateway.http.auth import TheCaller, TheController
from mlproctor_gateway.operations import job_orders, live_work
from mlproctor_gateway.operations.claim_polls import ClaimPolls

router = auth.router(Role.WORKER)
ROUTERS = [router]


@router.post("/v1/worker/report")
def report(request: NodeReport, controller: TheController, caller: TheCaller) -> NodeOrders:
    """Describe a worker, and learn which of its runs have finished or moved."""
    with controller.write() as tx:
        return workers.report(tx, caller, request)


@router.post("/v1/worker/claim")
async def claim(request: Claim, http: Request, caller: TheCaller) -> Grant | None:
    """Wait up to `wait` seconds for a job, and take it under a lease."""
    polls: ClaimPolls = http.app.state.claim_polls
    # The body has been read, so the next thing to come is the end of the connection.
    return await polls.claim(caller, request, http.receive, can_vanish="in_process" not in http.scope)


@router.post("/v1/worker/jobs/{job}/take")
def take(job: str, request: Take, controller: TheController, caller: TheCaller) -> Taken:
    """Make a pod the only one that may run a job."""
    with controller.write() as tx:
        leases.heartbeat(tx, caller, job, Heartbeat(lease=request.lease))
        return pods.take(tx, *leases.found(tx, caller, job), request)


@router.post("/v1/worker/jobs/{job}/share")
async def share(job: str, request: Share, http: Request, caller: TheCaller) -> SyncAnswer | None:
    """Wait a while for the run's other pod to save its files, or to fetch this one's."""
    return await live_work.share(http.app.state, caller, job, request)


@router.post("/v1/worker/jobs/{job}/manifest")
def manifest(job: str, request: ManifestRequest, controller: TheController, caller: TheCaller) -> Changes:
    """Read the manifest that a job starts from."""
    with controller.read() as tx:
        return job_files.manifest(tx, caller, job, request)


@router.post("/v1/worker/jobs/{job}/fetch")
def fetch(job: str, request: FetchRequest, controller: TheController, caller: TheCaller) -> Response:
    """Download a job's input files."""
    with controller.read() as tx:
        return transfers.download_many(controller.blobs, job_files.fetch(tx, caller, job, request))


@router.post("/v1/worker/jobs/{job}/upload")
async def upload(
    job: str,
    lease: str,
    http: Request,
    controller: TheController,
    caller: TheCaller,
    size: int = 0,
    artifact: bool = False,
) -> list[str]:
    """Store the files that a job wrote, which have `size` bytes in all and may include the `artifact`."""

    def quota() -> tuple[str, int]:
        with controller.read() as tx:
            run, _ = leases.held(tx, caller, job, lease)
            # A job and its agent can each fill the workspace at the same time.
            return run.id, 2 * tx.task(run).budget.disk_mib * limits.MIB

    def expect(hashes: list[str]) -> None:
        with controller.write() as tx:
            leases.expect_uploads(tx, caller, job, lease, hashes)

    run_id, most_bytes = await run_in_threadpool(quota)
    require_room = functools.partial(disk_room.require, controller, run_id, size, artifact=artifact)
    return await transfers.receive_many(http, controller.blobs, most_bytes, expect, require_room)


@router.post("/v1/worker/jobs/{job}/heartbeat")
async def heartbeat(job: str, beat: Heartbeat, controller: TheController, caller: TheCaller) -> Orders:
    """Renew a lease, send new output, and learn whether to stop."""

    def renew() -> Orders:
        with controller.write() as tx:
            return leases.heartbeat(tx, caller, job, beat)

    return await run_in_threadpool(renew)


@router.post("/v1/worker/jobs/{job}/orders")
async def orders(job: str, request: OrdersRequest, http: Request, caller: TheCaller) -> Orders:
    """Renew a lease, and wait until the job must stop or its files are wanted, or for `wait` seconds."""
    return await job_orders.renew_and_wait(http.app.state, caller, job, request)


@router.post("/v1/worker/jobs/{job}/writes")
def writes(job: str, request: WritesRequest, controller: TheController, caller: TheCaller) -> Writes:
    """Learn what the agent has written since a version of the workspace."""
    with controller.read() as tx:
        return saves.writes(tx, caller, job, request)


@router.post("/v1/worker/jobs/{job}/storable")
def storable(job: str, request: StorableRequest, controller: TheController, caller: TheCaller) -> Storable:
    """Learn how much may be saved now."""
    with controller.read() as tx:
        return saves.storable(tx, caller, job, request)


@router.post("/v1/worker/jobs/{job}/save")
@auth.lists_files
def save(job: str, request: Save, controller: TheController, caller: TheCaller) -> Changes:
    """Apply changes from a workspace in which jobs are still running."""
    file_list_limits.require_few(controller.settings, len(request.changes.put))
    workspaces.prefetch_sizes(controller.blobs, request.changes)
    with controller.write() as tx:
        return saves.save(tx, caller, job, request)


@router.post("/v1/worker/jobs/{job}/synced")
def synced(job: str, report: SyncReport, controller: TheController, caller: TheCaller) -> None:
    """Answer a call that waits for a background job's files."""
    with controller.write() as tx:
        syncs.answer(tx, caller, job, report)


@router.post("/v1/worker/jobs/{job}/commit")
@auth.lists_files
def commit(job: str, outcome: Commit, http: Request, controller: TheController, caller: TheCaller) -> None:
    """End a job and apply its changes."""
    file_list_limits.require_few(controller.settings, len(outcome.changes.put))
    workspaces.prefetch_sizes(controller.blobs, outcome.changes)
    with controller.write() as tx:
        run, ended = leases.commit(tx, caller, job, outcome)
        if outcome.code is JobCode.CUT_OFF:  # now, or another job might take the agent's slot
            tx.session.flush()
            hosted_agents.advance(tx, run.id)
        http.app.state.job_answers.give(tx, run, ended)
