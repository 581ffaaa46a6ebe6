"""A load generator that costs far less than the server it loads, with which it shares the machine."""

import asyncio
import contextlib
import itertools
import json
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass

import httptools

CONNECTIONS = 32


def post(route: str, token: str, body: str) -> bytes:
    return (
        f"POST {route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def operation(token: str, op: str, **fields: object) -> bytes:
    return post("/v1/ops", token, json.dumps({"op": op, **fields}))


@dataclass
class Tally:
    answers: int = 0
    errors: int = 0
    """Answers other than 200, and connections that the server closed."""


class Caller(asyncio.Protocol):
    """One connection, which sends its next request as soon as it has the last one's answer."""

    def __init__(self, requests: Iterator[bytes], tally: Tally) -> None:
        self._requests = requests
        self._tally = tally
        self._parser = httptools.HttpResponseParser(self)
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport) -> None:
        self._transport = transport
        self._send()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._tally.answers += 1
        self._tally.errors += self._parser.get_status_code() != 200
        self._send()

    def connection_lost(self, _) -> None:
        if not self.closed.done():
            self._tally.errors += 1
            self.closed.set_result(None)

    def hang_up(self) -> None:
        if not self.closed.done():
            self.closed.set_result(None)
        self._transport.close()

    def _send(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self.hang_up()


async def call(port: int, requests: Iterator[bytes], tally: Tally) -> Caller:
    connect = asyncio.get_running_loop().create_connection
    return (await connect(lambda: Caller(requests, tally), "127.0.0.1", port))[1]


class Connection(asyncio.Protocol):
    """One connection, for a caller that reads its answers."""

    def connection_made(self, transport) -> None:
        self._transport = transport
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None

    async def ask(self, request: bytes) -> tuple[int, bytes]:
        """The status and the body."""
        self._body, self._answer = b"", asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return await self._answer

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if not self._answer.done():
            self._answer.set_result((self._parser.get_status_code(), self._body))

    def connection_lost(self, _) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionResetError("the server closed the connection"))


@contextlib.asynccontextmanager
async def connected(port: int) -> AsyncIterator[Connection]:
    transport, connection = await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", port)
    with contextlib.closing(transport):
        yield connection


async def flood(port: int, requests: Sequence[bytes], seconds: float) -> Tally:
    """The requests in rotation. Every one that was sent has been answered when this returns."""
    end, tally = time.monotonic() + seconds, Tally()
    shared = itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(requests))
    callers = [await call(port, shared, tally) for _ in range(CONNECTIONS)]
    await asyncio.wait([caller.closed for caller in callers])
    return tally
