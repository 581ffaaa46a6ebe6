"""The gateway as an ASGI application."""

import asyncio
import concurrent.futures
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import anyio
from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.types import Message, Receive, Scope, Send

from mlproctor import __version__
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import pod_leases, renewals
from mlproctor_controller.storage.context import Controller, caller_check
from mlproctor_gateway import dashboard as pages
from mlproctor_gateway.http import errors
from mlproctor_gateway.http.allowances import Accounts, Usage
from mlproctor_gateway.http.batched_reads import SharedReads, SharedWrites
from mlproctor_gateway.http.credentials import Credentials
from mlproctor_gateway.http.turns import Turns
from mlproctor_gateway.operations.claim_polls import ClaimPolls
from mlproctor_gateway.operations.job_answers import JobAnswers
from mlproctor_gateway.operations.long_poll import Waiters
from mlproctor_gateway.operations.model_proxy import Brokers, ModelProxy
from mlproctor_gateway.operations.recorder import Recorder
from mlproctor_gateway.routes import (
    agents,
    audit,
    dashboard,
    experiments,
    files,
    launches,
    lineage,
    mcp,
    model_calls,
    models,
    operations,
    papers,
    pools,
    reviews,
    runs,
    storage,
    tasks,
    training,
    trajectories,
    weights,
    worker,
)
from mlproctor_gateway.routes import tokens as token_routes

_RESOURCES = (
    operations,
    worker,
    files,
    mcp,
    trajectories,
    runs,
    launches,
    tasks,
    weights,
    agents,
    models,
    model_calls,
    papers,
    token_routes,
    pools,
    storage,
    experiments,
    audit,
    lineage,
    training,
    reviews,
    dashboard,
)
_OPERATIONS = cast(APIRoute, operations.router.routes[0])
_operate = _OPERATIONS.get_route_handler()
_BUFFERED_BYTES = 64 * 1024


class _Gateway(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await super().__call__(scope, receive, send)
            return

        async def draining(message: Message) -> None:
            """A large answer stays its caller's to account for until it has left."""
            if len(message.get("body", b"")) > _BUFFERED_BYTES and not message.get("more_body"):
                await send({**message, "more_body": True})
                message = {"type": "http.response.body"}
            await send(message)

        caller_check.set(None)  # a connection's next request may inherit the context of its last
        usage = scope["usage"] = Usage(self.state.accounts)
        try:
            await self._route(scope, receive, draining)
        finally:
            usage.release()

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Agents' operations skip FastAPI's routing and middleware, which are a tenth of a poll's cost.

        They keep the same guard and answers to errors. Middleware that must see them has to wrap the application.
        """
        if scope["method"] != "POST" or scope["path"] != _OPERATIONS.path:
            await super().__call__(scope, receive, send)
            return
        scope.update(app=self, route=_OPERATIONS)
        request = Request(scope, receive)
        try:
            response = await _operate(request)
        except Exception as error:
            response = await errors.answer(request, error)
            await response(scope, receive, send)
            if not isinstance(error, errors.EXPECTED):
                raise
        else:
            await response(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        components = document["components"]
        components["schemas"] |= operations.schemas()
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        # FastAPI describes a 422 of its own, which `errors` never lets out.
        for name in ("HTTPValidationError", "ValidationError"):
            components["schemas"].pop(name, None)
        for methods in document["paths"].values():
            for route in methods.values():
                route["responses"].pop("422", None)
                route["responses"]["default"] = errors.OPENAPI_RESPONSE
        return document


def create_app(
    controller: Controller, is_ready: Callable[[], bool], model_proxy: ModelProxy | None = None
) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # Checks start child processes, so they queue apart and leave the other threads free.
        checkers = max(2, min(8, os.cpu_count() or 2))
        app.state.checkers = Turns(anyio.CapacityLimiter(checkers), each_run=1, each_token=checkers)
        app.state.searches = Turns(anyio.CapacityLimiter(4), each_run=1, each_token=2)
        app.state.threads = Turns(anyio.to_thread.current_default_thread_limiter(), each_run=8, each_token=24)
        async with (
            app.state.waiters.running(),
            app.state.claim_polls.running(),
            app.state.recorder.running(),
            app.state.model_proxy.running(),
        ):
            app.state.loop.set_result(asyncio.get_running_loop())
            yield

    # FastAPI's documentation pages load scripts from other hosts, so only /openapi.json is served.
    app = _Gateway(
        title="mlproctor",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.controller = controller
    app.state.loop = concurrent.futures.Future[asyncio.AbstractEventLoop]()
    app.state.accounts = Accounts()
    app.state.credentials = Credentials(controller)
    app.state.leases = SharedReads(controller, pod_leases.by_job)
    app.state.renewals = SharedWrites(controller, renewals.renew_quiet)
    app.state.is_ready = is_ready
    app.state.waiters = Waiters(controller)
    app.state.claim_polls = ClaimPolls(controller)
    app.state.job_answers = JobAnswers()
    app.state.recorder = Recorder(controller)
    app.state.model_proxy = model_proxy or Brokers(controller, None)
    errors.install(app)

    @app.get("/healthz", openapi_extra={"security": [{}]})
    async def health() -> dict[str, bool]:
        """200 once the service is ready."""
        if not is_ready():
            raise Refusal(Code.UNAVAILABLE, "the service is starting or stopping")
        return {"ok": True}

    for resource in _RESOURCES:
        for router in resource.ROUTERS:
            app.include_router(router)
    pages.install(app)
    return app
