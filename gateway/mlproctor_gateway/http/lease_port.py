"""The one port that workstation pods may reach. Jobs share their pod's network, so they reach it too.

It has a job's own routes, for that job's lease, and what a relay passes on, for a hosted run's token. To anyone else
it shows nothing, not even what is public on the main port.
"""

import asyncio
import re

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import pod_leases
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import errors

ON_PROOF = "on_proof"
"""In a request's state: what the server wants called once the connection has shown a credential."""
REFUSAL_SECONDS = 0.5
"""So a flood needs many connections, which the server bounds and the job's pod notices."""

_MARK, _PROVEN = "lease_port", "proven"
_ROUTES = re.compile(
    r"POST /v1/worker/jobs/[^/]+/[a-z-]+|POST /v1/ops|(POST|GET|DELETE) /mcp|(GET|PUT) /v1/runs/[^/]+/files/[^/]+/.*"
    r"|POST /v1/model/v1/(chat/completions|responses|messages(/count_tokens)?)|GET /v1/model/v1/models",
    re.DOTALL,
)


class LeasePort:
    """Wraps an application that is served on this port and on others."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app, self._port = app, port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["server"][1] != self._port:
            await self._app(scope, receive, send)
            return

        async def slowly(message: Message) -> None:
            if message["type"] == "http.response.start" and _PROVEN not in scope["state"]:
                await asyncio.sleep(REFUSAL_SECONDS)
            await send(message)

        if _ROUTES.fullmatch(f"{scope['method']} {scope['path']}"):
            scope[_MARK] = True
            await self._app(scope, receive, slowly)
        else:
            refusal = Refusal(Code.NOT_FOUND, "this port serves only workstation pods")
            await errors.response_to(scope["path"], refusal)(scope, receive, slowly)


def has(request: Request) -> bool:
    return _MARK in request.scope


async def authenticate(request: Request, secret: str) -> Caller:
    caller, state = await _caller(request, secret), request.scope["state"]
    state[_PROVEN] = True
    if ON_PROOF in state:
        state[ON_PROOF]()
    return caller


async def _caller(request: Request, secret: str) -> Caller:
    gateway = request.app.state
    if request.scope["path"].startswith("/v1/worker/"):
        job = request.path_params["job"]
        holder: Caller = await gateway.leases.read(
            job, lambda tx, own: pod_leases.holder(tx, job, own, secret)
        )
        return holder
    caller: Caller = await gateway.credentials.caller(secret)
    # An external agent holds its run's token, and could give it to a job.
    if caller.role is Role.RUN and await gateway.waiters.polls.read(caller.name, lambda _, run: run.hosted):
        return caller
    raise Refusal(Code.FORBIDDEN, "this port takes only a job's lease or a hosted run's token")
