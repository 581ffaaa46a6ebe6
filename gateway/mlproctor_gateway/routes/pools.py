"""Workers and teams, as an operator steers them."""

from typing import Annotated

from fastapi import Path

from mlproctor._admin.pools import Drain, NodeView, Quota, TeamStatus
from mlproctor_controller.jobs import workers
from mlproctor_controller.runs import quotas
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

router = auth.router()
ROUTERS = [router]


@router.get("/v1/workers")
def list_workers(controller: TheController) -> list[NodeView]:
    """List the workers heard from in the last day, with their slots, GPUs and running jobs."""
    with controller.read() as tx:
        return workers.listing(tx)


@router.post("/v1/workers/{worker}/drain")
def drain(worker: str, request: Drain, controller: TheController, caller: TheCaller) -> NodeView:
    """Let a worker finish its jobs and take no more, or put it back to work."""
    with controller.write() as tx:
        return workers.drain(tx, caller, worker, draining=request.draining)


@router.get("/v1/teams")
def list_teams(controller: TheController) -> list[TeamStatus]:
    """List the teams that have begun a run or have a quota, with their live runs and running jobs."""
    with controller.read() as tx:
        return quotas.listing(tx)


@router.put("/v1/teams/{team}/quota")
def set_quota(
    team: Annotated[str, Path(max_length=200)], quota: Quota, controller: TheController, caller: TheCaller
) -> TeamStatus:
    """Replace a team's quota. A limit that is left out returns to the service's default."""
    with controller.write() as tx:
        return quotas.set_quota(tx, caller, team, quota)
