"""The proxy on a broker's port, for a cluster's gateways. It checks each token itself, and trusts no gateway's word."""

from dataclasses import dataclass

import pydantic
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from mlproctor._admin.models import TrialRequest
from mlproctor_broker.proxy.service import Proxy
from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.schemas import model_calls
from mlproctor_controller.schemas.model_calls import Call
from mlproctor_controller.storage.tables import Role

_TRIAL_BYTES = 4096


def create_app(proxy: Proxy) -> Starlette:
    async def trial(request: Request) -> Response:
        try:
            caller = await proxy.authenticate(token := _token(request))
            asked = TrialRequest.model_validate_json(await _body(request, _TRIAL_BYTES))
            made = await proxy.trial(caller, token, request.query_params.get("name", ""), asked.api)
        except (pydantic.ValidationError, ClientDisconnect):
            return JSONResponse(
                {"code": Code.BAD_REQUEST, "error": "the body is not a valid request for a trial call"}, 400
            )
        except Refusal as refusal:
            return JSONResponse({"code": refusal.code, "error": str(refusal)}, 400)
        return JSONResponse(made.model_dump(mode="json"))

    calls = [Route(f"/v1/{route}", _Calls(proxy, route), methods=["POST"]) for route in model_calls.ROUTES]
    return Starlette(
        routes=[Route("/trial", trial, methods=["POST"]), *calls], lifespan=lambda _: proxy.running()
    )


@dataclass
class _Calls:
    proxy: Proxy
    route: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        call = Call(
            self.route, _token(request), model_calls.chosen(request.headers, model_calls.REQUEST_HEADERS), b""
        )
        try:
            caller = await self.proxy.authenticate(call.token)
            caller.require(Role.RUN)
            call.body = await _body(request, limits.MODEL_REQUEST_BYTES)
        except Refusal as refusal:
            await model_calls.error(call.api, refusal.code, str(refusal)).send(send)
        except ClientDisconnect:
            pass
        else:
            await self.proxy.serve(caller, call, receive, send)


def _token(request: Request) -> str:
    return request.headers.get("authorization", "").partition(" ")[2].strip()


async def _body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise Refusal(Code.TOO_LARGE, f"the body is over {most:,} bytes")
    return bytes(body)
