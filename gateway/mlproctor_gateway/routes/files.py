"""Files of any size, streamed to and from a run."""

from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor

from mlproctor.operations import Area, Read, Write, WriteReply
from mlproctor_controller import limits
from mlproctor_controller.runs import disk_room, hosted, workspaces
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import Artifact
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import allowances, auth, bodies
from mlproctor_gateway.http.auth import TheCaller, TheController
from mlproctor_gateway.http.transfers import download, expected
from mlproctor_gateway.operations import call_record, live_work

router = auth.router(Role.TEAM, Role.RUN)
ROUTERS = [router]


class _FilePath(PathConvertor):
    # Starlette's own `.*` stops at a newline, and so reads "a\n" as "a".
    regex = r"[\s\S]*"


register_url_convertor("file_path", _FilePath())
_ROUTE = "/v1/runs/{run}/files/{area}/{path:file_path}"


@router.get(_ROUTE, response_class=StreamingResponse)
async def read_file(
    run: str, area: Area, path: str, http: Request, controller: TheController, caller: TheCaller
) -> Response:
    """Download a file. One `Range` is honoured."""

    def begin() -> tuple[Artifact, Response]:
        with controller.read() as tx:
            file = workspaces.file(tx, run_lookup.find(tx, caller, run), area, path)
        return file, download(controller.blobs, file, http.headers.get("range", ""))

    record = call_record.of(http, caller)
    record.set_request(Read.op, {"run": run, "area": area.value, "path": path, "stream": True})
    async with record.refusals():
        await live_work.before(http.app.state, caller, Read.model_construct(run=run, area=area, path=path))
        file, response = await run_in_threadpool(begin)
    if "content-range" in response.headers:
        record.request["range"] = http.headers["range"]
    await record.record_reply(
        {"sha256": file.sha256, "size": file.size, "bytes": int(response.headers["content-length"])}
    )
    return response


@router.put(_ROUTE)
async def write_file(
    run: str, area: Area, path: str, http: Request, controller: TheController, caller: TheCaller
) -> dict[str, Any]:
    """Create or replace a file with the body. Nothing changes unless the whole body arrives."""

    def room_for(size: int) -> tuple[int, int, bool]:
        """For this file, and in the whole workspace; and whether it is the artifact."""
        with controller.read() as tx:
            found = run_lookup.find(tx, caller, run)
            hosted.require_agent(caller, found)
            plain, room = workspaces.room_for(tx, found, area, path, size)
            return room, tx.task(found).budget.disk_mib * limits.MIB, plain == tx.task(found).artifact_path

    def take(batch: bytes) -> None:
        disk_room.require(controller, run, writer.size + len(batch), len(batch), artifact=is_artifact)
        writer.write(batch)

    def commit() -> WriteReply:
        room_for(writer.size)  # the blob of a write that is refused would take room that nothing counts
        stored = Artifact(sha256=writer.keep(), size=writer.size)
        with controller.write() as tx:
            return workspaces.write(tx, run_lookup.find(tx, caller, run, lock=True), path, stored)

    record = call_record.of(http, caller)
    record.set_request(Write.op, {"run": run, "area": area.value, "path": path, "stream": True})
    async with record.refusals():
        await live_work.before(
            http.app.state, caller, Write.model_construct(run=run, area=area, path=path, base64="")
        )
        room, quota, is_artifact = await run_in_threadpool(room_for, bodies.declared_length(http))
        with controller.blobs.writer(expected(http, bodies.declared_length(http))) as writer:
            async for batch in bodies.batches(http):
                if writer.size + len(batch) > room:
                    room, quota, _ = await run_in_threadpool(room_for, writer.size + len(batch))
                allowances.of(http).upload(run, writer.size + len(batch), quota)
                await run_in_threadpool(take, batch)
            written = await run_in_threadpool(commit)
        await live_work.after_write(http.app.state, caller, run)
    await record.record_reply(call_record.observation(written))
    return {"ok": True, "result": written}
