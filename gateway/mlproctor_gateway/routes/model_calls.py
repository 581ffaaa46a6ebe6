"""A hosted agent's calls to its model, and the trial of a model. The proxy does the work, and holds the keys."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.models import Trial, TrialRequest
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.models import budgets, registry
from mlproctor_controller.schemas import model_calls
from mlproctor_controller.schemas.model_calls import Call
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.storage.tables.models import Model
from mlproctor_gateway.http import allowances, auth, bodies, errors, json_limits
from mlproctor_gateway.http.auth import TheCaller, TheController
from mlproctor_gateway.operations.model_proxy import ModelProxy

_PREFIX = "/v1/model/v1/"


class _InVendorsFormat(auth.router(Role.RUN, direct=True).route_class):  # type: ignore[misc]
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        guarded = super().get_route_handler()
        api = model_calls.ROUTES.get(self.path.removeprefix(_PREFIX), ModelApi.CHAT)

        async def handle(request: Request) -> Response:
            try:
                response: Response = await guarded(request)
            except (Refusal, *errors.OUTAGES) as error:
                answer = model_calls.error(api, *errors.explained(error))
                return Response(answer.body, answer.status, answer.headers)
            return response

        return handle


agents = APIRouter(route_class=_InVendorsFormat, include_in_schema=False)
teams = auth.router(Role.TEAM)
ROUTERS = [agents, teams]


async def call_model(http: Request) -> Response:
    caller: Caller = http.state.caller
    most = limits.MODEL_REQUEST_BYTES
    too_large = Refusal(
        Code.TOO_LARGE, f"the request is over {most // limits.MIB} MiB; send less of the conversation"
    )
    body = await bodies.read(http, most, too_large)
    json_limits.require_few(body)
    allowances.of(http).become_model_call(caller)
    headers = model_calls.chosen(http.headers, model_calls.REQUEST_HEADERS)
    call = Call(http.scope["route"].path.removeprefix(_PREFIX), _token(http), headers, body)
    return _Served(http.app.state.model_proxy, caller, call)


for _route in model_calls.ROUTES:
    agents.post(_PREFIX + _route)(call_model)


@agents.get(_PREFIX + "models")
async def list_own_model(http: Request) -> Response:
    """With the fields that either vendor's package expects."""

    def own() -> Model:
        with http.app.state.controller.read() as tx:
            return budgets.model_for(tx, http.state.caller)

    model = await run_in_threadpool(own)
    name, added = model.name, model.added_at
    for_openai = {"object": "model", "created": int(added.timestamp()), "owned_by": "mlproctor"}
    for_anthropic = {"type": "model", "created_at": added.isoformat(), "display_name": name}
    listed = [{"id": name} | for_openai | for_anthropic]
    return JSONResponse(
        {"object": "list", "data": listed, "has_more": False, "first_id": name, "last_id": name}
    )


@teams.post("/v1/models/{name:path}/trial")
async def try_model(
    name: str, request: TrialRequest, http: Request, controller: TheController, caller: TheCaller
) -> Trial:
    """Make one real call to a model, with a tool. It is refused if the key is missing or the call fails."""

    def require_grant() -> None:
        with controller.read() as tx:
            registry.find(tx, caller, name)

    await run_in_threadpool(require_grant)
    proxy: ModelProxy = http.app.state.model_proxy
    return await proxy.trial(caller, _token(http), name, request.api)


def _token(http: Request) -> str:
    return http.headers["authorization"].partition(" ")[2].strip()


class _Served(Response):
    def __init__(self, proxy: ModelProxy, caller: Caller, call: Call) -> None:
        super().__init__()
        self._proxy, self._caller, self._call = proxy, caller, call

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._proxy.serve(self._caller, self._call, receive, send)
