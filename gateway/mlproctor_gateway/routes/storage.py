"""What runs have in storage, and freeing it."""

from typing import Annotated

from fastapi import Query

from mlproctor._admin.fields import Name
from mlproctor._admin.storage import Pruned, Pruning, Usage
from mlproctor_controller.maintenance import retention, usage
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

router = auth.router()
ROUTERS = [router]


@router.get("/v1/storage")
def read_storage(
    controller: TheController,
    caller: TheCaller,
    team: Name | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> Usage:
    """Show the bytes that each team has stored and freed, and the `limit` largest runs."""
    with controller.read() as tx:
        return usage.report(tx, caller, team, limit)


@router.post("/v1/storage/prune")
def prune_runs(request: Pruning, controller: TheController, caller: TheCaller) -> Pruned:
    """Free the large files that jobs made in finished runs, and keep their hashes."""
    return retention.prune(controller, caller, request)
