"""`POST /mcp`: a run's tools over MCP's streamable HTTP."""

import importlib
import weakref

import anyio
import anyio.lowlevel
import structlog
from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import State
from starlette.types import Message, Receive, Scope, Send

from mlproctor import Refused
from mlproctor import operations as ops
from mlproctor.tools import AsyncDispatcher
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import auth, bodies, errors, json_limits
from mlproctor_gateway.http.auth import TheCaller
from mlproctor_gateway.operations import dispatch
from mlproctor_gateway.operations.call_record import CallRecord

logger = structlog.get_logger()

router = auth.router(*Role)
ROUTERS = [router]

# Calls that overlap share a dispatcher, which makes their edits take turns.
_DISPATCHERS: weakref.WeakValueDictionary[Caller, AsyncDispatcher] = weakref.WeakValueDictionary()


@router.post("/mcp", include_in_schema=False)
async def serve_mcp(http: Request, caller: TheCaller) -> Response:
    if caller.role is not Role.RUN:
        raise Refusal(
            Code.FORBIDDEN,
            f"/mcp takes only a run's token, and this one's role is {caller.role}; `begin` gives one",
        )
    _require_own_origin(http)
    body = await bodies.read(http, limits.MCP_REQUEST_BYTES)
    json_limits.require_few(body)
    await run_in_threadpool(importlib.import_module, "mlproctor_gateway.operations.mcp_server")
    return _Answer(_DISPATCHERS.setdefault(caller, _dispatcher(http.app.state, caller)), body)


def _require_own_origin(http: Request) -> None:
    """MCP asks for this. Any host name will do, since it is the token that keeps a stranger's page out."""
    origin = http.headers.get("origin", "").lower()
    scheme, _, host = origin.partition("://")
    if scheme in ("http", "https") and host != http.headers.get("host", "").lower():
        raise Refusal(
            Code.FORBIDDEN, f"a web page at {quoted(origin)} may not call /mcp; leave out the Origin header"
        )


def _dispatcher(gateway: State, caller: Caller) -> AsyncDispatcher:
    async def call(request: ops.Request[ops.Reply]) -> ops.Reply:
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            # A client that leaves cancels its call, which must not come between an operation and its record.
            with anyio.CancelScope(shield=True):
                reply = await dispatch.perform(gateway, CallRecord(gateway.recorder, caller, "mcp"), request)
        except Exception as error:
            if not isinstance(error, Refusal):
                logger.exception("an operation failed", op=request.op)
            code, message = errors.explained(error)
            raise Refused(message, code, errors.STATUSES.get(code, 500)) from None
        return reply

    return AsyncDispatcher(call, caller.name)


class _Answer(Response):
    """Hands the request, whose body has been read, to the SDK's transport."""

    def __init__(self, dispatcher: AsyncDispatcher, body: bytes) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._unread: list[Message] = [{"type": "http.request", "body": body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from mlproctor_gateway.operations.mcp_server import serve_request

        async def replay() -> Message:
            return self._unread.pop() if self._unread else await receive()

        await serve_request(self._dispatcher, limits.MCP_REQUEST_BYTES, scope, replay, send)
