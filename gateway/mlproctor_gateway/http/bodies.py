"""Reading a request's body, which is bounded in size and in time."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

import pydantic_core
from starlette.requests import ClientDisconnect, Request

from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_gateway.http import allowances, credentials, file_list_limits, json_limits

_BATCH_BYTES = 4 * limits.MIB
# Less than any revocation takes.
_AT_ONCE_SECONDS = 0.001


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


async def read(request: Request, most: int, too_large: Refusal | None = None) -> bytes:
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
    seconds_left: float = limits.BODY_SILENCE_SECONDS
    waited, more = 0.0, True
    while more and seconds_left > 0:
        asked = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                message = await request.receive()
        except TimeoutError:
            break
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        took = time.monotonic() - asked
        waited += took
        seconds_left += len(chunk) / limits.BODY_BYTES_PER_SECOND - took
        seconds_left = min(seconds_left, limits.BODY_SILENCE_SECONDS)
        yield chunk
    if (more or waited > _AT_ONCE_SECONDS) and "caller" in request.scope["state"]:
        await credentials.authenticate(request)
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


async def read_json(request: Request) -> bytes:
    body = await read(request, limits.REQUEST_BYTES)
    json_limits.require_few(body)
    return body


async def read_file_list(request: Request) -> bytes:
    settings = request.app.state.controller.settings
    body = await read(request, file_list_limits.most_bytes(settings), file_list_limits.too_long(settings))
    if json_limits.holds_over(body, file_list_limits.most_values(settings)):
        raise file_list_limits.too_long(settings)
    return body


class WithJson(Request):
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
