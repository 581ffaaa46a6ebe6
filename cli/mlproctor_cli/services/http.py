"""An ASGI application on a thread of this process."""

import contextlib
import functools
import gc
import socket
import sys
import threading
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from mlproctor_cli.output.errors import CommandError
from mlproctor_controller import limits

LOOPBACK = "127.0.0.1"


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


@contextlib.contextmanager
def served(app: ASGIApp, listener: socket.socket) -> Iterator[threading.Thread]:
    # Idle connections outlast httpx's own five seconds, so that a client is never the second to close one.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, ws="none", timeout_keep_alive=75, timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    _set_modules_aside()
    thread = threading.Thread(target=server.run, args=([listener.dup()],), name="http", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join()
