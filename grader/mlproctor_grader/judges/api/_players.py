"""The judge's end of a player. It waits for no longer, and reads no more, than the task allows."""

from __future__ import annotations

import collections
import contextlib
import fcntl
import functools
import os
import select
import sys
import threading
import time
import types
from pathlib import Path
from typing import Any, NoReturn

from . import _wire
from ._line import ORDERS, OURS, conclude, tell

_CHUNK_BYTES = 2**20
_FILE_CHUNK_BYTES = 8 * 2**20
# What each side has used, over all its players.
_seconds: dict[str, float] = collections.defaultdict(float)
_bytes: dict[str, int] = collections.defaultdict(int)
# What a player may say of itself. The rest of the ways to fail are seen from outside.
_SELF_REPORTED = ("raised", "import", "function", "file", "status", "memory", "garbage")


class PlayerFailed(Exception):
    """The submitted code raised, ended, passed a limit or sent what is not a value."""

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self.kind = kind


class Player:
    def __init__(self, side: str, *, forgiving: bool = False, allow_nan: bool = False) -> None:
        if "player" not in ORDERS:
            raise RuntimeError("only a task with [grading.player] can start a player")
        self._side, self._forgiving, self._allow_nan = side, forgiving, allow_nan
        self._lock = threading.RLock()
        self._buffer = bytearray()
        self._name = os.urandom(8).hex()
        self._folder = OURS / self._name
        self._folder.mkdir()
        # Opened before the player exists, and both ways, so nothing that it does to them can block or break us.
        self._requests, self._replies, self._end = map(self._pipe, ("requests", "replies", "end"))
        self._reading, self._writing = select.poll(), select.poll()
        self._reading.register(self._replies, select.POLLIN)
        self._writing.register(self._requests, select.POLLOUT)
        for waiting in (self._reading, self._writing):
            waiting.register(self._end, select.POLLIN)
        self._closed = False
        self.seconds = 0.0
        """How long the last request took, from its first byte to the reply's last."""
        tell("start", f"{self._name} {side}")
        try:
            # Our own program's greeting. It is not counted, since earlier players may have used up the output.
            self._read(len(_wire.reply("ok")), deadline=None)
        except PlayerFailed:
            conclude("broken", "a player ended before it had loaded the submission")

    def __enter__(self) -> Player:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, target: str, /, *arguments: object, **named: object) -> Any:
        """Call `module.function` in the player."""
        if "." not in target:
            raise ValueError(f"name the module too, as in solution.{target}")
        return self._ask("call", target, arguments, named, module=target.rpartition(".")[0])

    def module(self, name: str) -> types.ModuleType:
        """Import a module in the player. The attributes of what is returned call its functions."""

        def function(attribute: str) -> object:
            if attribute.startswith("__"):
                raise AttributeError(attribute)
            return functools.partial(self.call, f"{name}.{attribute}")

        self._ask("load", name, module=name)
        proxy = types.ModuleType(name)
        vars(proxy)["__getattr__"] = function
        return proxy

    def put(self, name: str, path: str | os.PathLike[str]) -> None:
        """Copy a file or folder to `name` in the player's /work."""
        if os.path.isdir(path):
            for entry in sorted(os.listdir(path)):
                self.put(f"{name}/{entry}", Path(path, entry))
            return
        with open(path, "rb") as file:
            self._ask("put", name, True, file.read(_FILE_CHUNK_BYTES))
            while chunk := file.read(_FILE_CHUNK_BYTES):
                self._ask("put", name, False, chunk)

    def run(self, *argv: str) -> bytes:
        """Run a command in the player's /work, and return its standard output."""
        return self._ask_for_bytes("run", list(map(os.fspath, argv)))

    def get(self, name: str) -> Path:
        """Copy a file of the player's /work into ours."""
        path = self._folder / os.urandom(8).hex() / Path(name).name
        path.parent.mkdir()
        with open(path, "wb") as file:
            while chunk := self._ask_for_bytes("get", name, file.tell(), _FILE_CHUNK_BYTES):
                file.write(chunk)
        return path

    def close(self) -> None:
        """On return, all of the player's processes are dead."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            tell("close", self._name)
            ended = select.poll()
            ended.register(self._end, select.POLLIN)
            ended.poll()
            for pipe in (self._requests, self._replies, self._end):
                os.close(pipe)

    def _pipe(self, name: str) -> int:
        os.mkfifo(self._folder / name, 0o600)
        pipe = os.open(self._folder / name, os.O_RDWR | os.O_NONBLOCK)
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        return pipe

    def _ask_for_bytes(self, *parts: object) -> bytes:
        value = self._ask(*parts)
        if not isinstance(value, bytes):
            self._fail("garbage")
        return value

    def _ask(self, *parts: object, module: str | None = None) -> Any:
        """`module` is what the player must import to answer."""
        request = _wire.request(*parts)
        with self._lock:
            if self._closed:
                raise RuntimeError(
                    "this player has been closed, or has failed and cannot be used again; start another"
                )
            began = time.perf_counter()
            try:
                try:
                    deadline = began + ORDERS["player"]["seconds"] - _seconds[self._side]
                    self._send(request, deadline)
                    text, raw = self._receive(deadline)
                finally:
                    self.seconds = time.perf_counter() - began
                    _seconds[self._side] += self.seconds
                status, value = _wire.read_reply(text, raw, self._allow_nan)
            except PlayerFailed as failed:
                self.close()
                self._fail(failed.kind)
            except _wire.Garbage as garbage:
                print(f"the player's reply was refused: {garbage}", file=sys.stderr)
                self._fail("garbage")
        if not (isinstance(status, str) and status == "ok"):
            kind = status if isinstance(status, str) and status in _SELF_REPORTED else "garbage"
            if module and kind == "import":
                tell("unimported", module)
            self._fail(kind)
        if module and module == ORDERS["player"]["until"]:
            conclude("score", "0")
        return value

    def _fail(self, kind: str) -> NoReturn:
        if self._side != "submission":
            conclude("broken", f"the starter failed: {kind}")
        if not self._forgiving:
            conclude("failed", kind)
        raise PlayerFailed(kind) from None

    def _send(self, request: bytes, deadline: float) -> None:
        rest = memoryview(request)
        while rest:
            try:
                rest = rest[os.write(self._requests, rest) :]
            except BlockingIOError:
                self._wait(self._writing, deadline)

    def _receive(self, deadline: float) -> tuple[bytes, memoryview]:
        text_size, raw_size = _wire.HEADER.unpack(self._read(_wire.HEADER.size, deadline))
        # Counted before it is read, so the size that a reply claims is all it takes to refuse it.
        _bytes[self._side] += text_size + raw_size
        limits = ORDERS["player"]
        too_long = text_size > _wire.MAX_TEXT_BYTES or raw_size > limits["reply_bytes"]
        if too_long or _bytes[self._side] > limits["output_bytes"]:
            raise PlayerFailed("output")
        body = memoryview(self._read(text_size + raw_size, deadline))
        return bytes(body[:text_size]), body[text_size:]

    def _read(self, size: int, deadline: float | None) -> bytearray:
        while len(self._buffer) < size:
            self._wait(self._reading, deadline)
            # The player can read its own end of the pipe, and so empty it after the wait.
            with contextlib.suppress(BlockingIOError):
                self._buffer += os.read(self._replies, min(max(size, 4096), _CHUNK_BYTES))
        taken, self._buffer = self._buffer, self._buffer[size:]
        del taken[size:]
        return taken

    def _wait(self, waiting: select.poll, deadline: float | None) -> None:
        left = None if deadline is None else (deadline - time.perf_counter()) * 1000
        ready = waiting.poll(left) if left is None or left > 0 else []
        if not ready:
            raise PlayerFailed("time")
        if len(ready) == 1 and ready[0][0] == self._end:
            raise PlayerFailed((self._folder / "ending").read_text(encoding="ascii"))
