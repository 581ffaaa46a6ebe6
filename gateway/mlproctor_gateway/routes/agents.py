"""Listing and adding the agents that the service can run, and handing their files to workers."""

from typing import Annotated

from fastapi import Query, Request, Response
from starlette.concurrency import run_in_threadpool

from mlproctor._admin.agents import AddedAgent, AgentUploadRequest, NewAgent, PackageTarget, StoredAgent
from mlproctor_controller import limits
from mlproctor_controller.agents import contents, registry, uploads
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import files as job_files
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.agents import AgentFetchRequest
from mlproctor_controller.schemas.worker import Changes, Leased
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth, transfers
from mlproctor_gateway.http.auth import TheCaller, TheController

readers = auth.router(Role.TEAM, Role.AUDITOR)
teams = auth.router(Role.TEAM)
workers = auth.router(Role.WORKER)
ROUTERS = [readers, teams, workers]


@readers.get("/v1/agents")
def list_agents(controller: TheController, caller: TheCaller, versions: bool = False) -> list[StoredAgent]:
    """List the stored agents, and with `versions` their earlier ones. A team sees its own and the operators'."""
    with controller.read() as tx:
        return registry.listing(tx, caller, versions=versions)


@teams.get("/v1/agent-target")
def agent_target(controller: TheController) -> PackageTarget:
    """Say which Python and machine an agent's packages must be built for."""
    with controller.read() as tx:
        return registry.target(tx)


@teams.post("/v1/agent-uploads")
def plan_agent_upload(request: AgentUploadRequest, controller: TheController, caller: TheCaller) -> list[str]:
    """Say which of an agent's files must still be sent."""
    contents.require_within_limits(len(request.files), 0)
    with controller.read() as tx:
        held = uploads.held(tx, caller)
    stored = controller.blobs.sizes(held.intersection(request.files))
    return [sha256 for sha256 in request.files if sha256 not in stored]


@teams.post("/v1/agent-uploads/files")
async def upload_agent_files(
    files: Annotated[int, Query(ge=0)],
    size: Annotated[int, Query(ge=0)],
    http: Request,
    controller: TheController,
    caller: TheCaller,
) -> list[str]:
    """Store this many `files` of an agent, which have `size` bytes in all."""
    hashes, arrived = None, 0
    pieces_left = files + size // limits.MIB + 1  # a file is cut only where a batch of the body ends

    def begin() -> str:
        with controller.write() as tx:
            run_lookup.hold_beginnings(tx)
            return uploads.begin(tx, caller, files, size)

    def count(more: int) -> None:
        nonlocal arrived, pieces_left
        arrived, pieces_left = arrived + more + uploads.BLOCK_BYTES, pieces_left - 1
        if pieces_left < 0:
            raise Refusal(Code.BAD_REQUEST, f"the body has more than the {files} files that `files` says")

    def end() -> None:
        with controller.write() as tx:
            uploads.end(tx, upload, hashes, arrived)

    upload = await run_in_threadpool(begin)
    try:
        hashes = await transfers.receive_many(http, controller.blobs, size, require_room=count)
    finally:
        await run_in_threadpool(end)
    return hashes


@teams.post("/v1/agents")
def add_agent(request: NewAgent, controller: TheController, caller: TheCaller) -> AddedAgent:
    """Store an agent whose files have been sent, and make it the current version of its id."""
    contents.require_within_limits(len(request.files), 0)
    # Asked now, so that the transaction need not wait for S3.
    controller.blobs.recent_sizes({file.sha256 for file in request.files if file.sha256})
    with controller.write() as tx:
        run_lookup.hold_beginnings(tx)
        return registry.add(tx, caller, request)


@workers.post("/v1/worker/jobs/{job}/agent-manifest")
def agent_manifest(job: str, request: Leased, controller: TheController, caller: TheCaller) -> Changes:
    """Read the manifest of the agent that a job runs."""
    with controller.read() as tx:
        return job_files.agent_manifest(tx, caller, job, request)


@workers.post("/v1/worker/jobs/{job}/agent-fetch")
def fetch_agent(
    job: str, request: AgentFetchRequest, controller: TheController, caller: TheCaller
) -> Response:
    """Download the files and packages of the agent that a job runs."""
    with controller.read() as tx:
        return transfers.download_many(controller.blobs, job_files.agent_fetch(tx, caller, job, request))
