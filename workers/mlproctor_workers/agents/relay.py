"""Answers hosted agents' ports, by passing what each may ask on to the gateway. One event loop serves a worker.

Bytes go on as they come, and the next are not read until the last have left. Each call has a connection of its own to
the gateway, so a call is either certainly unsent, and can wait through a restart, or is never sent again.

That is why it speaks HTTP through h11. A client with a pool could not tell an unsent call from one whose answer was
lost.
"""

import asyncio
import contextlib
import itertools
import socket
import struct
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any

import h11
import httpx
import structlog

from mlproctor_workers.agents.routes import Access, Headers, Refused

logger = structlog.get_logger()

MOST_CONNECTIONS = 256
"""Of one agent. More wait in its port's backlog."""
CALLS_PER_SECOND = 250
RETRY_SECONDS = 0.25
_BURST_SECONDS = 4
_CHUNK_BYTES = 32 * 1024
_EVENTS_PER_TURN = 32
_CONNECT_SECONDS = 5
_IDLE_SECONDS = 120
_LINGER_SECONDS = 2
_UNREAD_SECONDS = 1
_HANG_UP_SECONDS = 0.02
_RESET_AT_CLOSE = struct.pack("ii", 1, 0)
_NOT_RETURNED = {b"connection", b"keep-alive", b"set-cookie", b"transfer-encoding"}
_BROKEN = (OSError, h11.ProtocolError)


class Relay:
    def __init__(self, gateway_url: str) -> None:
        self._gateway = _Gateway(httpx.URL(gateway_url))
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextlib.contextmanager
    def serving(
        self, access: Access, port: socket.socket, on_fault: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Answer a listening socket. When the block ends, its calls are broken off.

        `on_fault` is told whenever the gateway takes no connection, or drops a call.
        """
        port.setblocking(False)
        loop, answering = self._running_loop(), _Port(self._gateway, access, port, on_fault)
        asyncio.run_coroutine_threadsafe(answering.open(), loop).result()
        try:
            yield
        finally:
            asyncio.run_coroutine_threadsafe(answering.close(), loop).result()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = asyncio.SelectorEventLoop()
                threading.Thread(target=loop.run_forever, name="relay", daemon=True).start()
                self._loop = loop
            return self._loop


class _Peer:
    """One end of an HTTP connection."""

    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=2 * _CHUNK_BYTES)
        self._reader, self._writer, self._events = reader, writer, itertools.count(1)
        # asyncio would take 256 KiB at a time, and hold it all.
        if hasattr(writer.transport, "max_size") and not writer.get_extra_info("sslcontext"):
            writer.transport.max_size = _CHUNK_BYTES
        writer.transport.set_write_buffer_limits(0 if role is h11.SERVER else _CHUNK_BYTES)

    async def receive(self, before_waiting: Callable[[], Awaitable[None]] | None = None) -> Any:
        # Neither reading nor writing need wait, and other agents must have their turns.
        if next(self._events) % _EVENTS_PER_TURN == 0:
            await asyncio.sleep(0)
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if before_waiting:
                await before_waiting()
            self.http.receive_data(await self._reader.read(_CHUNK_BYTES))
        return event

    async def send(self, event: h11.Event) -> None:
        self._writer.write(self.http.send(event) or b"")
        await self._writer.drain()

    async def hung_up(self) -> None:
        """After a whole request. Never returns if the next one has begun."""
        with contextlib.suppress(OSError):
            if not (waiting := await self._reader.read(1)):
                return
            self.http.receive_data(waiting)
            await asyncio.Event().wait()

    async def linger(self) -> None:
        """Closing on a sender resets the connection, and it might never read its answer."""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_LINGER_SECONDS):
                self._writer.write_eof()
                while await self._reader.read(_CHUNK_BYTES):
                    await asyncio.sleep(0)

    def close(self) -> None:
        self._writer.transport.abort()


@dataclass(frozen=True)
class _Gateway:
    url: httpx.URL

    @cached_property
    def _tls(self) -> Any:
        return httpx.create_ssl_context(trust_env=False) if self.url.scheme == "https" else None

    def request(self, method: bytes, target: bytes, headers: Headers) -> h11.Request:
        ours = [(b"host", self.url.netloc)]
        return h11.Request(
            method=method, target=self.url.raw_path.rstrip(b"/") + target, headers=ours + headers
        )

    async def connect(self, on_fault: Callable[[], None]) -> tuple[_Peer, bool]:
        """Also says whether it had to wait. That has no limit here, since the job ends with its lease."""
        host, port, waited = self.url.raw_host.decode(), self.url.port or (443 if self._tls else 80), False
        while True:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    streams = await asyncio.open_connection(
                        host, port, ssl=self._tls, limit=_CHUNK_BYTES // 2
                    )
                # Closed in the usual way, each would keep one of this machine's ports for a minute.
                streams[1].get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE
                )
                return _Peer(h11.CLIENT, *streams), waited
            waited = True
            on_fault()
            await asyncio.sleep(RETRY_SECONDS)


class _Port:
    def __init__(
        self, gateway: _Gateway, access: Access, port: socket.socket, on_fault: Callable[[], None]
    ) -> None:
        self._gateway, self._access, self._port, self._on_fault = gateway, access, port, on_fault
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)
        self._next_turn = 0.0

    async def open(self) -> None:
        self._tasks.add(asyncio.create_task(self._accept()))

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            ended, _ = await asyncio.wait(self._tasks, timeout=RETRY_SECONDS)
            self._tasks -= ended

    async def _accept(self) -> None:
        while True:
            await self._take_turn()
            await self._room.acquire()
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(self._port)
            except OSError:  # the worker may be out of descriptors for a while
                self._room.release()
                await asyncio.sleep(RETRY_SECONDS)
                continue
            task = asyncio.create_task(self._converse(connection))
            task.add_done_callback(self._forget)
            self._tasks.add(task)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._room.release()
        if not task.cancelled() and (fault := task.exception()):
            logger.error("could not relay a call", run=self._access.run, exc_info=fault)

    async def _converse(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as held, contextlib.suppress(*_BROKEN):
            held.enter_context(connection)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            agent = _Peer(
                h11.SERVER, *await asyncio.open_connection(sock=connection, limit=_CHUNK_BYTES // 2)
            )
            held.callback(agent.close)
            is_first = True
            while await self._answer(agent, is_first):
                agent.http.start_next_cycle()
                is_first = False
            await agent.linger()

    async def _answer(self, agent: _Peer, is_first: bool) -> bool:
        """One request. False unless the connection can have another."""
        request = None
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                request = await agent.receive()
            if not isinstance(request, h11.Request):
                return False
            if not is_first:  # whose turn was that of its connection
                await self._take_turn()
            passed = self._gateway.request(request.method, *self._access.admit(request))
            await _Call(agent, self._gateway, passed, self._on_fault).make()
        except h11.RemoteProtocolError as fault:
            await _refuse(
                agent,
                request,
                Refused(fault.error_status_hint, "bad_request", f"this is not HTTP: {fault}"[:200]),
            )
        except Refused as refusal:
            await _refuse(agent, request, refusal)
        return agent.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}

    async def _take_turn(self) -> None:
        """So an agent that asks without pause takes little of the worker's time."""
        now = time.monotonic()
        self._next_turn = max(self._next_turn, now - _BURST_SECONDS) + 1 / CALLS_PER_SECOND
        if self._next_turn > now:
            await asyncio.sleep(self._next_turn - now)


class _Call:
    def __init__(
        self, agent: _Peer, gateway: _Gateway, request: h11.Request, on_fault: Callable[[], None]
    ) -> None:
        self._agent, self._gateway, self._request, self._on_fault = agent, gateway, request, on_fault
        self._unread_seconds = 0.0

    async def make(self) -> None:
        """The gateway may answer before the body has come. An agent that hangs up ends the call, and its cost."""
        gateway, waited = await self._gateway.connect(self._on_fault)
        halves = [
            asyncio.create_task(half) for half in (self._ask(gateway, waited), self._pass_answer(gateway))
        ]
        try:
            await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
        finally:
            gateway.close()
            for half in halves:
                half.cancel()
            endings = await asyncio.gather(*halves, return_exceptions=True)
        for ending in endings:
            if isinstance(ending, Exception):
                raise ending

    async def _ask(self, gateway: _Peer, waited: bool) -> None:
        """Returns when the agent has hung up."""
        agent = self._agent
        if agent.http.they_are_waiting_for_100_continue:
            await agent.send(h11.InformationalResponse(status_code=100, headers=[]))
        unsent: list[h11.Event] = [self._request]
        while isinstance(event := await agent.receive(lambda: _offer(gateway, unsent)), h11.Data):
            unsent.append(event)
        if waited:
            # It may have given up meanwhile and asked again. The gateway does nothing without a request's end.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HANG_UP_SECONDS):
                    return await agent.hung_up()
        await _offer(gateway, [*unsent, h11.EndOfMessage()])
        return await agent.hung_up()

    async def _pass_answer(self, gateway: _Peer) -> None:
        try:
            while not isinstance(head := await self._receive(gateway), h11.Response):
                if not isinstance(head, h11.InformationalResponse):
                    raise ConnectionError
        except _BROKEN:
            message = (
                "the connection to the service closed without an answer; the call may have been made, and "
                "was not sent again"
            )
            raise Refused(502, "unavailable", message) from None
        headers = [(name, value) for name, value in head.headers if name not in _NOT_RETURNED]
        if self._agent.http.their_state is h11.SEND_BODY:
            headers.append((b"connection", b"close"))
        await self._agent.send(
            h11.Response(status_code=head.status_code, reason=head.reason, headers=headers)
        )
        while isinstance(event := await self._receive(gateway), h11.Data):
            offered = time.monotonic()
            await self._agent.send(event)
            self._unread_seconds += time.monotonic() - offered
        await self._agent.send(h11.EndOfMessage())

    async def _receive(self, gateway: _Peer) -> Any:
        try:
            return await gateway.receive()
        except _BROKEN:
            # The gateway rightly hangs up on an agent that does not finish its request, or read its answer.
            if self._agent.http.their_state is not h11.SEND_BODY and self._unread_seconds < _UNREAD_SECONDS:
                self._on_fault()
            raise


async def _offer(gateway: _Peer, events: list[h11.Event]) -> None:
    """Empties the list. A gateway that takes no more has said why, or has gone, which the other half finds out."""
    try:
        while events:
            await gateway.send(events.pop(0))
    except OSError:
        await asyncio.Event().wait()


async def _refuse(agent: _Peer, request: h11.Request | None, refusal: Refused) -> None:
    """An answer that has begun is left unfinished, so that it cannot pass for a whole one."""
    if agent.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        return
    body = refusal.body(request)
    headers = [
        ("content-type", "application/json"),
        ("content-length", str(len(body))),
        ("connection", "close"),
    ]
    await agent.send(
        h11.Response(status_code=refusal.status, reason=HTTPStatus(refusal.status).phrase, headers=headers)
    )
    if not (request and request.method == b"HEAD"):
        await agent.send(h11.Data(data=body))
    await agent.send(h11.EndOfMessage())
