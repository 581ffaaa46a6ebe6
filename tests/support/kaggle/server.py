"""The stand-in's wire: JSON calls by method name, a storage host on a second port, and scripted faults."""

import base64
import contextlib
import json
import socket
import struct
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.kaggle.guard import guarded

TOKEN = "KGAT_the-stand-ins-token"
USERNAME = "standin"
KEY = "the-stand-ins-key"
_BASIC = "Basic " + base64.b64encode(f"{USERNAME}:{KEY}".encode()).decode()
_STATUSES = {400: "FAILED_PRECONDITION", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED"}


@dataclass
class Reply:
    status: int = 200
    body: bytes | dict | list = b""
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None
    """The connection ends after this many bytes of the body."""


DROP = Reply(0)
"""The connection is reset with no answer."""


def error(code, message="", *, flat=False, status=None, **headers):
    """`status=200` hides the error in a success. `retry_after=3` sets that header."""
    body = {"code": code, "message": message}
    named = {name.replace("_", "-").title(): str(value) for name, value in headers.items()}
    return Reply(
        status or code, body if flat else {"error": body | {"status": _STATUSES.get(code, "")}}, named
    )


class Refusal(Exception):
    """A handler may raise this in place of returning `error(...)`."""

    def __init__(self, *arguments, **options):
        self.reply = error(*arguments, **options)


@dataclass
class Call:
    method: str
    """The API's method, or for the storage host the first part of the path."""
    body: dict | bytes
    headers: dict
    path: str


class Server:
    """`handlers[method](body)` and `storage[first part of the path](call)` return a dict or a Reply.

    While it runs, the guard is on in this process and in those that it starts.
    """

    def __init__(self):
        self.handlers = {
            "IntrospectToken": lambda body: {"active": body["token"] == TOKEN, "username": USERNAME}
        }
        self.storage = {}
        self.calls = []
        self.lock = threading.RLock()
        self._faults = defaultdict(list)

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        self._stack.enter_context(guarded())
        self.url, self.storage_url = self._listen(), self._listen()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def fail(self, method, fault, *, times=1, after=False):
        """Answer the next calls with a Reply, in place of handling them or `after` it.

        A function is called with the Call. It returns a Reply, or None to let the call go on.
        """
        self._faults[method] += [(fault, after)] * times

    def mend(self):
        self._faults.clear()

    def count(self, method):
        return sum(call.method == method for call in self.calls)

    @property
    def settings(self):
        """For `KaggleSettings(**...)` and `Service(folder, **...)`."""
        return {"kaggle_token": TOKEN, "kaggle_endpoint": self.url, "kaggle_poll_seconds": 0.01}

    @property
    def environment(self):
        return {f"PROCTOR_{name.upper()}": str(value) for name, value in self.settings.items()}

    def connection(self, tries=5, **settings):
        from mlproctor_broker.platforms.kaggle.connection import Connection
        from mlproctor_broker.platforms.kaggle.settings import KaggleSettings

        return Connection(KaggleSettings(**self.settings | settings), tries=tries)

    def _answer(self, call):
        with self.lock:
            self.calls.append(call)
            fault, after = self._faults[call.method].pop(0) if self._faults[call.method] else (None, False)
        reply = self._handle(call) if after else None
        scripted = fault(call) if callable(fault) else fault
        return scripted or reply or self._handle(call)

    def _handle(self, call):
        is_api = isinstance(call.body, dict)
        if is_api and call.headers.get("Authorization") not in (f"Bearer {TOKEN}", _BASIC):
            return error(401, "Unauthenticated")
        handler = (self.handlers if is_api else self.storage).get(call.method)
        if handler is None:
            return error(501, f"the stand-in has no {call.method}")
        try:
            with self.lock:
                reply = handler(call.body if is_api else call)
        except Refusal as refusal:
            return refusal.reply
        return reply if isinstance(reply, Reply) else Reply(body=reply)

    def _listen(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.answer = self._answer
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._stack.callback(server.server_close)
        self._stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = self.path.partition("?")[0].split("/")
        method, body = (parts[-1], json.loads(body)) if parts[1] == "api" else (parts[1], body)
        reply = self.server.answer(Call(method, body, dict(self.headers), self.path))
        if reply is DROP:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
            return
        is_json = not isinstance(reply.body, bytes)
        content = json.dumps(reply.body).encode() if is_json else reply.body
        usual = {
            "Content-Type": "application/json" if is_json else "application/octet-stream",
            "Content-Length": len(content),
        }
        with contextlib.suppress(OSError):  # the caller may have been killed
            self.send_response(reply.status)
            for name, value in (usual | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content[: reply.cut_after])

    do_GET = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass
