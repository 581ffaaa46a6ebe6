"""What a run's agent asked, saw and reported, while it runs or afterwards."""

from typing import Literal

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from mlproctor_controller.audit import atif, transcripts
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

router = auth.router(Role.TEAM, Role.AUDITOR)
ROUTERS = [router]


@router.get("/v1/runs/{run}/trajectory", response_class=StreamingResponse)
async def export_trajectory(
    run: str,
    http: Request,
    controller: TheController,
    caller: TheCaller,
    format: Literal["jsonl", "atif"] = "jsonl",
) -> Response:
    """Download every operation and report of a run so far, as JSON Lines or as ATIF v1.7."""
    if http.app.state.recorder.holds(run):
        await http.app.state.recorder.flush()
    transcript = await run_in_threadpool(transcripts.Transcript, controller, caller, run)
    if format == "atif":
        return StreamingResponse(atif.document(transcript), media_type="application/json")
    return StreamingResponse(transcript.json_lines(), media_type="application/x-ndjson")
