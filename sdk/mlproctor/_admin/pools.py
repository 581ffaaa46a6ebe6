"""Workers and teams, as an operator steers them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from mlproctor._admin.fields import Name, Size
from mlproctor._admin.resource import Resource, jsonable
from mlproctor._client.wire import segment
from mlproctor.operations import Hardware
from mlproctor.results import Runtime

_Most = Annotated[StrictInt, Field(ge=1, le=1_000_000)] | None
CAUSE_LENGTH = 600


class Gpu(BaseModel):
    model_config = ConfigDict(frozen=True)

    uuid: Name
    model: Name
    memory_mib: Size


class FailedGpu(BaseModel):
    """A device that its worker does not offer."""

    model_config = ConfigDict(frozen=True)

    gpu: Gpu | None
    """None if the machine's devices could not be listed."""
    cause: Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=CAUSE_LENGTH)]


class NodeState(StrEnum):
    SERVING = "serving"
    DRAINING = "draining"
    DRAINED = "drained"
    UNWELL = "unwell"
    SILENT = "silent"


class NodeView(BaseModel):
    name: str
    state: NodeState
    pools: list[str]
    slots: int
    running_jobs: int
    hardware: Hardware
    gpus: list[Gpu]
    failed_gpus: list[FailedGpu] = []
    sandbox: str
    runtime: Runtime
    runtimes: list[Runtime]
    trouble: str | None
    seen_at: datetime


class Drain(BaseModel):
    model_config = ConfigDict(extra="forbid")

    draining: StrictBool


class Quota(BaseModel):
    """The most at once. None is the service's default, and where that is none too, no limit."""

    model_config = ConfigDict(extra="forbid")

    live_runs: _Most = None
    running_jobs: _Most = None


class TeamStatus(BaseModel):
    team: str
    quota: Quota
    live_runs: int
    running_jobs: int


class Pools(Resource):
    def workers(self) -> list[NodeView]:
        return self._get(list[NodeView], "/v1/workers")

    def drain(self, worker: str, *, draining: bool) -> NodeView:
        return self._post(NodeView, f"/v1/workers/{segment(worker)}/drain", Drain(draining=draining))

    def teams(self) -> list[TeamStatus]:
        return self._get(list[TeamStatus], "/v1/teams")

    def set_quota(self, team: str, quota: Quota) -> TeamStatus:
        return self._send(TeamStatus, "PUT", f"/v1/teams/{segment(team)}/quota", json=jsonable(quota))
