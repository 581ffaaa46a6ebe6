"""An ASGI application on a thread of this process."""

import asyncio
import contextlib
import functools
import gc
import math
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Literal

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlproctor_cli.output.errors import CommandError
from mlproctor_controller import limits

LOOPBACK = "127.0.0.1"
# At Python's usual 700, the collector runs several times in each call, and finds next to nothing.
_OBJECTS_PER_COLLECTION = 10_000


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise CommandError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":  # Otherwise an answer that is never read is held for ever.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * limits.UNREAD_ANSWER_SECONDS)
    return listener


def url_of(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"


@functools.cache
def _set_modules_aside() -> None:
    """What is loaded by now stays. A full collection would walk through it all, and hold up every call meanwhile."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


class Lingering:
    """A load balancer learns late that a server is stopping, and never moves a connection that is kept alive."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._is_leaving = app, False

    def linger(self, seconds: float) -> None:
        """Go on serving, and end each connection with its next answer."""
        self._is_leaving = True
        time.sleep(seconds)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def parting(message: Message) -> None:
            if self._is_leaving and message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]}
            await send(message)

        await self._app(scope, receive, parting)


@contextlib.contextmanager
def served(
    app: ASGIApp,
    *listeners: socket.socket,
    drain_seconds: float = 5,
    protocol: type[asyncio.Protocol] | Literal["auto"] = "auto",
) -> Iterator[threading.Thread]:
    """When the block ends, the ports close, and open requests have `drain_seconds` to finish."""
    # Idle connections outlast httpx's own five seconds, so that a client is never the second to close one.
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        http=protocol,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=math.ceil(drain_seconds),
    )
    server = uvicorn.Server(config)
    _set_modules_aside()
    sockets = [listener.dup() for listener in listeners]
    thread = threading.Thread(target=server.run, args=(sockets,), name="http", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        for listener in listeners:  # or it would take connections that nobody answers
            listener.close()
        server.should_exit = True
        thread.join()
