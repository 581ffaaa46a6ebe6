"""Launching hosted agents."""

from typing import Annotated

from fastapi import Query

from mlproctor._admin.launches import Launch, LaunchRequest
from mlproctor_controller.lifecycle import begin, launches
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

readers = auth.router(Role.TEAM, Role.AUDITOR)
owners = auth.router(Role.TEAM)
ROUTERS = [owners, readers]


@owners.post("/v1/launches")
def create_launch(request: LaunchRequest, controller: TheController, caller: TheCaller) -> Launch:
    """Have the service run an agent on a task. The run and its clock begin when a worker has room."""
    begin.index_papers(controller, caller, request.task)
    with controller.write() as tx:
        return launches.views(tx, [launches.create(tx, caller, request)])[0]


@readers.get("/v1/launches")
def list_launches(
    controller: TheController,
    caller: TheCaller,
    experiment: str | None = None,
    run: str | None = None,
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[Launch]:
    """List launches, newest first. For the next page, give the last id as `before`."""
    with controller.read() as tx:
        return launches.views(tx, launches.listing(tx, caller, experiment, run, before, limit))


@readers.get("/v1/launches/{launch}")
def read_launch(launch: str, controller: TheController, caller: TheCaller) -> Launch:
    """Show what a launch is waiting for, or its run and its agent's jobs, or why it was refused."""
    with controller.read() as tx:
        return launches.views(tx, [launches.find(tx, caller, launch)])[0]


@owners.post("/v1/launches/{launch}/cancel")
def cancel_launch(launch: str, controller: TheController, caller: TheCaller) -> Launch:
    """Withdraw a launch that is still waiting. One that has begun its run is left as it is."""
    with controller.write() as tx:
        return launches.views(tx, [launches.cancel(tx, caller, launch)])[0]
