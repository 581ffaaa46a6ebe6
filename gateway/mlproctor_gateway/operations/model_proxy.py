"""The gateway's way to the model proxy. Embedded, that is the proxy itself. In a cluster it is a broker's port."""

import asyncio
import contextlib
import functools
import socket
import time
from collections.abc import AsyncIterator
from typing import Protocol

import httpx2
import structlog
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Send

from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.models import Trial
from mlproctor_controller import limits
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.models import budgets, outages
from mlproctor_controller.schemas import model_calls
from mlproctor_controller.schemas.model_calls import Call
from mlproctor_controller.storage.context import Controller
from mlproctor_gateway.http import errors

logger = structlog.get_logger()

RECONNECT_SECONDS = 30
"""Long enough for a broker to restart, so that the agent need not notice."""
_UNSET = "the gateway has no broker to send model calls to; its operator must set PROCTOR_MODEL_PROXY_URL"
_UNREACHABLE = (
    "the service's model proxy cannot be reached; try again, or tell the operator to check its brokers"
)


class ModelProxy(Protocol):
    def running(self) -> contextlib.AbstractAsyncContextManager[None]: ...

    async def serve(self, caller: Caller, call: Call, receive: Receive, send: Send) -> None:
        """Answer as an ASGI application does, with failures in the vendor's format."""

    async def trial(self, caller: Caller, token: str, name: str, api: ModelApi | None) -> Trial:
        """Raises a Refusal if the call fails."""


class Brokers:
    """It holds no key, and passes on the caller's own token."""

    def __init__(self, controller: Controller, url: str | None) -> None:
        self._controller, self._url = controller, url

    @functools.cached_property
    def _client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            base_url=self._url or "",
            trust_env=False,
            # A call may wait for its run's other calls, and the broker bounds the rest.
            timeout=httpx2.Timeout(None, connect=5, write=120),
            transport=httpx2.AsyncHTTPTransport(
                trust_env=False,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
                socket_options=_keepalive(),
            ),
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        yield
        if "_client" in vars(self):
            await self._client.aclose()

    async def trial(self, caller: Caller, token: str, name: str, api: ModelApi | None) -> Trial:
        if not self._url:
            raise Refusal(Code.BAD_REQUEST, _UNSET)
        try:
            response = await self._client.post(
                "/trial", params={"name": name}, json={"api": api}, headers=_bearer(token), timeout=75
            )
            answer = response.json()
            if response.is_success:
                return Trial.model_validate(answer)
            raise Refusal(Code(answer["code"]), answer["error"])
        except (httpx2.HTTPError, ValueError, LookupError):
            raise Refusal(Code.UNAVAILABLE, _UNREACHABLE) from None

    async def serve(self, caller: Caller, call: Call, receive: Receive, send: Send) -> None:
        """Hanging up on the broker tells it that the agent has."""

        async def disconnection() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = [asyncio.create_task(each) for each in (self._forward(caller, call, send), disconnection())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()

    async def _forward(self, caller: Caller, call: Call, send: Send) -> None:
        began, is_streaming, unread = time.monotonic(), False, 0.0
        try:
            async with contextlib.aclosing(await self._open(call)) as response:
                headers = model_calls.chosen(response.headers, model_calls.REPLY_HEADERS)
                if "content-length" in response.headers:
                    body = await response.aread()
                    return await model_calls.Answer(response.status_code, headers, body).send(send)
                await send(model_calls.start(response.status_code, headers))
                is_streaming = True
                async for chunk in response.aiter_raw():
                    offered = time.monotonic()
                    await send(model_calls.piece(chunk))
                    unread += time.monotonic() - offered
            await send(model_calls.piece(b"", is_last=True))
        except httpx2.HTTPError as error:
            logger.warning("lost the model proxy", run=caller.name, cause=repr(error))
            # A call that was silent until its broker died may have been at work all that while.
            since = (
                began if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) else time.monotonic()
            )
            # Otherwise the broker may have hung up on an agent that did not read.
            if unread < limits.UNREAD_ANSWER_SECONDS / 2:
                await run_in_threadpool(self._record_outage, caller, since)
            if is_streaming:
                await send(
                    model_calls.piece(b"\n\n" + model_calls.error_event(call.api, _UNREACHABLE), is_last=True)
                )
            else:
                await model_calls.error(
                    call.api, Code.UNAVAILABLE, _UNREACHABLE if self._url else _UNSET
                ).send(send)

    async def _open(self, call: Call) -> httpx2.Response:
        """Only a call that no broker can have seen is sent again."""
        if not self._url:
            raise httpx2.ConnectError(_UNSET)
        headers = {**call.headers, **_bearer(call.token)}
        request = self._client.build_request(
            "POST", f"/v1/{call.route}", content=call.take_body(), headers=headers
        )
        give_up = time.monotonic() + RECONNECT_SECONDS
        while True:
            try:
                return await self._client.send(request, stream=True)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(0.5)

    def _record_outage(self, caller: Caller, since: float) -> None:
        """The fault is ours, so it is lost time, and an agent that exits on it starts again. A broker ends it."""
        with contextlib.suppress(Refusal, *errors.OUTAGES), self._controller.write() as tx:
            budgets.model_for(tx, caller)
            outages.begin(tx, caller.name, tx.after(since - time.monotonic()))


def _bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"}


def _keepalive() -> list[tuple[int, int, int]]:
    """A broker's machine can vanish without closing its connections."""
    timing = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
    known = [
        (socket.IPPROTO_TCP, getattr(socket, name), it)
        for name, it in timing.items()
        if hasattr(socket, name)
    ]
    return [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *known]
