"""How a worker in the gateway's own process calls it: each route's function is called with the message.

That spares a job's every call the socket, the server, the routing and the look for its token. Files still go over
the socket, where their streams are bounded and timed.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
from collections.abc import Coroutine
from typing import Any, cast

import httpx
import pydantic
import structlog
from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.types import Message

from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_gateway.http import errors
from mlproctor_gateway.routes import worker

logger = structlog.get_logger()


class InProcess:
    def __init__(self, app: FastAPI, caller: Caller) -> None:
        self._app, self._caller = app, caller
        request = Request({"type": "http", "app": app, "in_process": True}, _never_disconnects)
        known = {"controller": app.state.controller, "caller": caller, "http": request}
        self._routes = [
            (
                route,
                {name: known[name] for name in inspect.signature(route.endpoint).parameters if name in known},
            )
            for route in cast(list[APIRoute], worker.router.routes)
        ]

    def __call__(self, path: str, body: str, seconds: float) -> object:
        """What the route returns, or a refusal as a response. `NotImplemented` if the route is not the worker's own."""
        for route, given in self._routes:
            if found := route.path_regex.match(path):
                return contextvars.copy_context().run(
                    self._answer, route, given | found.groupdict(), body, seconds
                )
        return NotImplemented

    def _answer(self, route: APIRoute, arguments: dict[str, Any], body: str, seconds: float) -> object:
        tokens.check_at_commit(self._caller)
        (message,) = route.dependant.body_params
        kind = cast(type[pydantic.BaseModel], message.field_info.annotation)
        try:
            answer = route.endpoint(**arguments, **{message.name: _parsed(kind, body)})
            if inspect.iscoroutine(answer):
                answer = self._awaited(answer, seconds)
        except httpx.TransportError:
            raise
        except Exception as error:
            if not isinstance(error, errors.EXPECTED):
                logger.exception("could not answer the worker", route=route.path)
            refusal = errors.response_to(route.path, error)
            return httpx.Response(refusal.status_code, content=bytes(refusal.body))
        return answer

    def _awaited(self, call: Coroutine[Any, Any, object], seconds: float) -> object:
        """A call that is given up goes on, as it would behind a socket."""
        try:
            running = asyncio.run_coroutine_threadsafe(call, self._app.state.loop.result())
        except RuntimeError:
            call.close()
            raise httpx.ConnectError("the gateway has stopped") from None
        if not concurrent.futures.wait([running], seconds).done or running.cancelled():
            raise httpx.ReadError("the gateway did not answer")
        return running.result()


def _parsed(kind: type[pydantic.BaseModel], body: str) -> pydantic.BaseModel:
    try:
        return kind.model_validate_json(body)
    except pydantic.ValidationError as error:
        raise errors.invalid(error.errors()) from None


async def _never_disconnects() -> Message:
    return await asyncio.Future[Message]()
