"""What stands before every route: the token, its allowance, the role, and only then a body of bounded size and time."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote_to_bytes

import pydantic_core
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from mlproctor_controller import limits
from mlproctor_controller.auth import tokens
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import allowances, file_list_limits, json_limits, lease_port
from mlproctor_gateway.http.credentials import Credentials

_BATCH_BYTES = 4 * limits.MIB
# Less than any revocation takes.
_AT_ONCE_SECONDS = 0.001
_Endpoint = TypeVar("_Endpoint")
_LISTING: set[object] = set()


async def _controller(request: Request) -> Controller:
    controller: Controller = request.app.state.controller
    return controller


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


TheController = Annotated[Controller, Depends(_controller)]
AnyCaller = Annotated[Caller | None, Depends(_caller)]
TheCaller = Annotated[Caller, Depends(_caller)]


def router(*roles: Role, direct: bool = False) -> APIRouter:
    """Routes for these roles and for operators. Those for every role are not for reviewers, who stay blind.

    A `direct` route takes the request and gives the response, which spares it FastAPI's look for dependencies.
    """
    if set(roles) == set(Role):
        roles = tuple(role for role in roles if role is not Role.REVIEWER)

    class Guarded(APIRoute):
        def __init__(
            self, *arguments: Any, openapi_extra: dict[str, Any] | None = None, **options: Any
        ) -> None:
            allowed = [role.value for role in Role if role in (Role.OPERATOR, *roles)]
            super().__init__(
                *arguments, openapi_extra={**(openapi_extra or {}), "x-roles": allowed}, **options
            )

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = self.endpoint if direct else super().get_route_handler()
            read = _read_file_list if self.endpoint in _LISTING else _read_json

            async def guarded(request: Request) -> Response:
                caller = await _authenticate(request)
                admit(request, caller)
                caller.require(*roles)
                require_text(request)
                request.state.caller = caller
                return await handle(_WithJson(request, await read(request)) if self.body_field else request)

            return guarded

    return APIRouter(route_class=Guarded)


def lists_files(endpoint: _Endpoint) -> _Endpoint:
    """Marks a route whose body has the bounds of a list of files, and not the usual ones."""
    _LISTING.add(endpoint)
    return endpoint


def public_router() -> APIRouter:
    """Routes that need no token. One that is sent must be good, and may show more."""

    class Public(APIRoute):
        def __init__(
            self, *arguments: Any, openapi_extra: dict[str, Any] | None = None, **options: Any
        ) -> None:
            optional: dict[str, Any] = {"security": [{}, {"token": []}]}
            super().__init__(*arguments, openapi_extra=(openapi_extra or {}) | optional, **options)

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def identified(request: Request) -> Response:
                shown = "authorization" in request.headers
                caller = await _authenticate(request) if shown else None
                admit(request, caller)
                # A reviewer is shown no more than a stranger is.
                request.state.caller = None if caller and caller.role is Role.REVIEWER else caller
                require_text(request)
                return await handle(request)

            return identified

    return APIRouter(route_class=Public)


def admit(request: Request, caller: Caller | None) -> None:
    """Count the request against its caller's allowance, and hold what it changes to the caller's token."""
    client = request.scope.get("client")
    allowances.of(request).admit(caller, client[0] if client else "")
    if caller:
        tokens.check_at_commit(caller)


def declared_length(request: Request) -> int:
    return int(request.headers.get("content-length", 0))


async def batches(request: Request) -> AsyncIterator[bytes]:
    """The body in pieces that are worth handing to a thread."""
    pending: list[bytes] = []
    size = 0
    allowances.of(request).hold(min(declared_length(request) or _BATCH_BYTES, _BATCH_BYTES))
    async for chunk in _chunks(request):
        pending.append(chunk)
        size += len(chunk)
        if size >= _BATCH_BYTES:
            yield b"".join(pending)
            pending, size = [], 0
    yield b"".join(pending)


async def read_body(request: Request, most: int, too_large: Refusal | None = None) -> bytes:
    too_large = too_large or Refusal(
        Code.TOO_LARGE,
        f"the body is over {most // limits.MIB} MiB; stream big files to PUT /v1/runs/{{run}}/files/work/{{path}}",
    )
    if declared_length(request) > most:
        raise too_large
    body, usage = bytearray(), allowances.of(request)
    usage.hold(declared_length(request))
    try:
        async for chunk in _chunks(request):
            body += chunk
            if len(body) > most:
                raise too_large
            usage.hold(len(body))
        return bytes(body)
    finally:
        body.clear()  # a refusal's traceback would keep it until the next collection


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    """Waiting spends the sender's time, and its bytes earn some back. A token must outlast the wait."""
    patience: float = limits.BODY_SILENCE_SECONDS
    waited, more = 0.0, True
    while more and patience > 0:
        asked = time.monotonic()
        try:
            async with asyncio.timeout(patience):
                message = await request.receive()
        except TimeoutError:
            break
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        took = time.monotonic() - asked
        waited += took
        patience += len(chunk) / limits.BODY_BYTES_PER_SECOND - took
        patience = min(patience, limits.BODY_SILENCE_SECONDS)
        yield chunk
    if (more or waited > _AT_ONCE_SECONDS) and "caller" in request.scope["state"]:
        await _authenticate(request)
    if more:
        raise Refusal(
            Code.REQUEST_TIMEOUT,
            f"the body stopped for {limits.BODY_SILENCE_SECONDS} s, or came at under "
            f"{limits.BODY_BYTES_PER_SECOND // 1024} KiB a second; nothing changed, so send it again",
        )


def parse_json(body: bytes) -> Any:
    """Stricter than the standard library: no NaN, no lone surrogates, and a bound on nesting."""
    try:
        return pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(Code.BAD_REQUEST, f"the body is not UTF-8 JSON: {error}") from None


async def _authenticate(request: Request) -> Caller:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Refusal(Code.UNAUTHORIZED, "send a token in the header `Authorization: Bearer TOKEN`")
    if lease_port.has(request):
        require_text(request)
        return await lease_port.authenticate(request, secret.strip())
    credentials: Credentials = request.app.state.credentials
    return await credentials.caller(secret.strip())


def require_text(request: Request) -> None:
    """The server turns bytes that are not UTF-8 into U+FFFD, which would make two names one."""
    try:
        url = unquote_to_bytes(request.scope["raw_path"] + b"?" + request.scope["query_string"]).decode()
    except UnicodeDecodeError:
        raise Refusal(Code.BAD_REQUEST, "the URL is not percent-encoded UTF-8") from None
    if "\0" in url:
        raise Refusal(Code.BAD_REQUEST, "the URL holds a NUL character")


async def _read_json(request: Request) -> bytes:
    body = await read_body(request, limits.REQUEST_BYTES)
    json_limits.require_few(body)
    return body


async def _read_file_list(request: Request) -> bytes:
    settings = request.app.state.controller.settings
    body = await read_body(
        request, file_list_limits.most_bytes(settings), file_list_limits.too_long(settings)
    )
    if json_limits.holds_over(body, file_list_limits.most_values(settings)):
        raise file_list_limits.too_long(settings)
    return body


class _WithJson(Request):
    """The request with its body parsed our way, whatever content type it claimed."""

    def __init__(self, request: Request, body: bytes) -> None:
        headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        headers.append((b"content-type", b"application/json"))
        super().__init__({**request.scope, "headers": headers}, request.receive)
        self._read, self._parsed = body, parse_json(body)

    async def body(self) -> bytes:
        return self._read

    async def json(self) -> Any:
        return self._parsed
