"""Listing, adding and removing pretrained weights."""

from mlproctor._admin.weights import NewModel, WeightsChange, WeightSet, WeightsRemoval
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.weights import sets
from mlproctor_gateway.http import auth, file_list_limits
from mlproctor_gateway.http.auth import TheCaller, TheController

readers = auth.router(Role.TEAM, Role.AUDITOR)
operators = auth.router()
ROUTERS = [readers, operators]


@readers.get("/v1/weights")
def list_weights(controller: TheController) -> WeightSet:
    """List the pretrained models that new runs get."""
    with controller.read() as tx:
        return sets.current(tx)


@operators.post("/v1/weights")
@auth.lists_files
def add_weights(request: NewModel, controller: TheController, caller: TheCaller) -> WeightsChange:
    """Add a pretrained model for new runs. Upload its files first, in the same way as a task's."""
    file_list_limits.require_few(controller.settings, len(request.files))
    # Asked now, so that the transaction need not wait for S3.
    controller.blobs.recent_sizes({file.sha256 for file in request.files})
    with controller.write() as tx:
        run_lookup.hold_beginnings(tx)
        return sets.add(tx, caller, request)


@operators.post("/v1/weights/removals")
def remove_weights(request: WeightsRemoval, controller: TheController, caller: TheCaller) -> WeightsChange:
    """Stop giving a pretrained model to new runs. Runs that have begun keep it."""
    with controller.write() as tx:
        run_lookup.hold_beginnings(tx)
        return sets.remove(tx, caller, request.name)
