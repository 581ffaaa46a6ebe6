"""Listing, adding and removing the models that hosted agents call."""

from mlproctor._admin.models import AddedModel, GrantedModel, ModelRemoval, ModelView, NewModel
from mlproctor_controller.models import registry
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth
from mlproctor_gateway.http.auth import TheCaller, TheController

teams = auth.router(Role.TEAM)
operators = auth.router()
ROUTERS = [teams, operators]


@operators.get("/v1/models")
def list_models(controller: TheController) -> list[ModelView]:
    """List the models that new runs can use."""
    with controller.read() as tx:
        return [registry.view(each) for each in registry.listing(tx)]


@teams.get("/v1/models/{name:path}")
def read_model(name: str, controller: TheController, caller: TheCaller) -> GrantedModel:
    """Read the formats and the prices of a model that this token may use."""
    with controller.read() as tx:
        return registry.granted(registry.find(tx, caller, name))


@operators.post("/v1/models")
def add_model(request: NewModel, controller: TheController, caller: TheCaller) -> AddedModel:
    """Add a model, or replace the one of that name. The runs that have begun keep what they have."""
    columns = registry.checked(request)
    with controller.write() as tx:
        return registry.add(tx, caller, columns)


@operators.post("/v1/models/removals")
def remove_model(request: ModelRemoval, controller: TheController, caller: TheCaller) -> ModelView:
    """Remove a model, so that new runs cannot use it. Runs that have begun keep it."""
    with controller.write() as tx:
        return registry.remove(tx, caller, request.name)
