"""All that a worker can do: report itself, and claim, stage, renew and commit a job."""

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from mlproctor_controller import leases, limits, nodes, scheduling, workspaces
from mlproctor_controller.messages import (
    Assignment,
    Changes,
    Claim,
    Commit,
    FetchRequest,
    Heartbeat,
    ManifestRequest,
    NodeOrders,
    NodeReport,
    Orders,
)
from mlproctor_controller.tables import Role
from mlproctor_gateway import file_lists, guard, transfers
from mlproctor_gateway.guard import TheCaller, TheController

router = guard.router(Role.WORKER)


@router.post("/v1/worker/report")
def report(news: NodeReport, controller: TheController, caller: TheCaller) -> NodeOrders:
    """Describe a node, and learn which of its runs have closed."""
    with controller.write() as tx:
        return nodes.report(tx, caller, news)


@router.post("/v1/worker/jobs/{job}/claim")
async def claim(job: str, request: Claim, controller: TheController, caller: TheCaller) -> Assignment | None:
    """Take a queued job, under a lease."""

    # Every job waits for this route and for `commit`. A plain `def` would go to a thread twice, once for its answer.
    def take() -> Assignment | None:
        with controller.write() as tx:
            return scheduling.claim(tx, caller, job, request)

    return await run_in_threadpool(take)


@router.post("/v1/worker/jobs/{job}/manifest")
def manifest(job: str, request: ManifestRequest, controller: TheController, caller: TheCaller) -> Changes:
    """Read the manifest that a job starts from."""
    with controller.read() as tx:
        return leases.manifest(tx, caller, job, request)


@router.post("/v1/worker/jobs/{job}/fetch")
def fetch(job: str, request: FetchRequest, controller: TheController, caller: TheCaller) -> Response:
    """Download a job's input files."""
    with controller.read() as tx:
        return transfers.download_many(controller.blobs, leases.files(tx, caller, job, request))


@router.post("/v1/worker/jobs/{job}/upload")
async def upload(
    job: str, lease: str, http: Request, controller: TheController, caller: TheCaller
) -> list[str]:
    """Store the files that a job wrote."""

    def quota() -> int:
        with controller.read() as tx:
            run, _ = leases.held(tx, caller, job, lease)
            # A job and its agent can each fill the workspace at the same time.
            return 2 * tx.task(run).budget.disk_mib * limits.MIB

    return await transfers.receive_many(http, controller.blobs, await run_in_threadpool(quota))


@router.post("/v1/worker/jobs/{job}/heartbeat")
def heartbeat(job: str, beat: Heartbeat, controller: TheController, caller: TheCaller) -> Orders:
    """Renew a lease, send new output, and learn whether to stop."""
    with controller.read() as tx:
        if orders := leases.peek(tx, caller, job, beat):
            return orders
    with controller.write() as tx:
        return leases.heartbeat(tx, caller, job, beat)


@router.post("/v1/worker/jobs/{job}/commit")
@guard.lists_files
async def commit(job: str, outcome: Commit, controller: TheController, caller: TheCaller) -> None:
    """End a job and apply its changes."""
    file_lists.require_few(controller.settings, len(outcome.changes.put))

    def end() -> None:
        workspaces.look_ahead(controller.blobs, outcome.changes)
        with controller.write() as tx:
            leases.commit(tx, caller, job, outcome)

    await run_in_threadpool(end)
