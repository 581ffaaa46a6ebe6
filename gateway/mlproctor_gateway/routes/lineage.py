"""What a finished run did: its trajectory, its recorded files, and where an artifact came from."""

from typing import Annotated

from fastapi import Path, Response
from fastapi.responses import StreamingResponse

from mlproctor._admin.fields import Sha256
from mlproctor._admin.lineage import Lineage, RecordedFiles
from mlproctor_controller.storage.blobs import Blobs
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.trajectories import lineage, sealing
from mlproctor_gateway.http import auth, transfers
from mlproctor_gateway.http.auth import TheCaller, TheController

router = auth.router(Role.TEAM, Role.AUDITOR)
ROUTERS = [router]


@router.get("/v1/audit/runs/{run}/trajectory", response_class=StreamingResponse)
def read_trajectory(run: str, controller: TheController, caller: TheCaller) -> Response:
    """Download a finished run's trajectory: the exact bytes whose hash is in its result."""
    with controller.read() as tx:
        return _document(controller.blobs, sealing.sealed(tx, caller, run).trajectory_sha256)


@router.get("/v1/audit/runs/{run}/workspace", response_class=StreamingResponse)
def read_workspace(run: str, controller: TheController, caller: TheCaller) -> Response:
    """Download the manifest of a finished run's last workspace: the exact bytes whose hash is in its result."""
    with controller.read() as tx:
        return _document(controller.blobs, sealing.sealed(tx, caller, run).workspace_sha256)


@router.post("/v1/audit/runs/{run}/files", response_class=StreamingResponse)
def read_recorded_files(
    run: str, wanted: RecordedFiles, controller: TheController, caller: TheCaller
) -> Response:
    """Download files that the run's trajectory refers to, in the order asked, each after its 8-byte length."""
    return transfers.download_many(controller.blobs, sealing.files(controller, caller, run, wanted.sha256s))


@router.get("/v1/audit/artifacts/{sha256}/lineage")
def read_lineage(
    sha256: Annotated[Sha256, Path()], controller: TheController, caller: TheCaller, run: str | None = None
) -> Lineage:
    """Show what made an artifact, and the jobs and files that led to it, in each finished run that recorded it."""
    with controller.read() as tx:
        return lineage.trace(tx, caller, sha256, run)


def _document(blobs: Blobs, sha256: str) -> Response:
    response = transfers.download(blobs, sealing.stored(blobs, sha256), "")
    response.headers["Content-Type"] = "application/json"
    del response.headers["Accept-Ranges"]
    return response
