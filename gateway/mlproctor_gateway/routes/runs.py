"""Results, and what a run's owner or an operator can do to it from outside."""

from typing import Annotated

from fastapi import Query

from mlproctor.operations import BeginReply
from mlproctor.results import Result
from mlproctor_controller.audit import visibility
from mlproctor_controller.lifecycle import begin, finish, retry
from mlproctor_controller.results import read
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

readers = auth.router(Role.TEAM, Role.AUDITOR)
owners = auth.router(Role.TEAM)
operators = auth.router()
ROUTERS = [readers, owners, operators]


@readers.get("/v1/runs")
def list_runs(
    controller: TheController,
    caller: TheCaller,
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[Result]:
    """List results, newest first, up to `limit`. For the next page, give the last run's id as `before`."""
    with controller.read() as tx:
        return [read.view(tx, run) for run in run_lookup.listing(tx, caller, before, limit)]


@readers.get("/v1/runs/{run}/result")
def read_result(run: str, controller: TheController, caller: TheCaller) -> Result:
    """Read a run's score and provenance."""
    with controller.read() as tx:
        return read.view(tx, run_lookup.find(tx, caller, run))


@owners.post("/v1/runs/{run}/tokens")
def create_run_token(run: str, controller: TheController, caller: TheCaller) -> BeginReply:
    """Make another token for this run alone, like the one that `begin` gives."""
    with controller.write() as tx:
        return begin.with_token(tx, caller, run_lookup.find(tx, caller, run))


@owners.post("/v1/runs/{run}/cancel")
def cancel_run(run: str, controller: TheController, caller: TheCaller) -> Result:
    """End a run now. It is scored on what it has."""
    with controller.write() as tx:
        found = run_lookup.find(tx, caller, run, lock=True)
        finish.cancel(tx, caller, found)
        return read.view(tx, found)


@operators.post("/v1/runs/{run}/retry")
def retry_run(run: str, controller: TheController, caller: TheCaller) -> Result:
    """Send the run's blocked evaluations to be scored again."""
    with controller.write() as tx:
        return read.view(tx, retry.retry_run(tx, caller, run))


@operators.post("/v1/runs/{run}/release")
def release_run(run: str, controller: TheController, caller: TheCaller) -> Result:
    """Make a finished run's receipt public."""
    with controller.write() as tx:
        found = run_lookup.find(tx, caller, run, lock=True)
        visibility.release_run(tx, caller, found)
        return read.view(tx, found)
