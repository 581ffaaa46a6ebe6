"""The worker's end of a container's streams: orders go to the keeper, and frames come back."""

import selectors
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from mlproctor_sandbox.backends.docker import keeper
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import SandboxError

# The keeper's text and orders come by standard input, so no command line shows them.
ENTRYPOINT = ["python3", "-I", "-S", "-c", "exec(eval(input()))"]

# The engine's own framing of a container's two output streams.
_ENGINE_FRAME = struct.Struct("!B3xI")
_ENGINE_STDOUT = 1
_CHUNK_BYTES = 256 * 1024
_MAX_FRAME_BYTES = 1024 * 1024


class Usage(NamedTuple):
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    unlinked_bytes: int = 0


class ExitReport(NamedTuple):
    exit_code: int
    could_not_run: bool
    lacked_memory: bool
    wall_seconds: float


class Link:
    def __init__(self, api: Any, container: str, stdout: Capture, stderr: Capture, held: ExitStack) -> None:
        """Attach to a container that has not started. When `held` closes, so does its standard input."""
        stream = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        # Except over TLS, the SDK gives a read-only file around the socket.
        self._socket = getattr(stream, "_sock", stream)
        held.callback(self._socket.close)
        if response := getattr(stream, "_response", None):
            held.callback(response.close)
        self._selector = held.enter_context(selectors.DefaultSelector())
        self._selector.register(self._socket, selectors.EVENT_READ)
        self.container = container
        self._captures = {keeper.STDOUT: stdout, keeper.STDERR: stderr}
        self._from_engine, self._from_keeper = bytearray(), bytearray()
        self.complaints = Capture(4096)
        self.ready = self.closed = False
        self.usage = Usage()
        self.report: ExitReport | None = None

    @property
    def is_over(self) -> bool:
        return self.closed or self.report is not None

    def instruct(self, **orders: object) -> None:
        """Send the keeper, with the arguments of its `keep`. It answers by becoming `ready`."""
        program = f"{_keeper_text()}\nkeep(**{orders!a})\nos._exit(0)"
        self._send(f"{program!a}\n".encode())

    def release(self) -> None:
        self._send(b"\n")

    def end(self, seconds: float) -> None:
        """Ask the keeper to kill the job, and wait this long at most for its report."""
        self._send(b"\n")
        give_up = time.monotonic() + seconds
        while (left := give_up - time.monotonic()) > 0 and self.pump(left):
            pass

    def pump(self, seconds: float) -> bool:
        """Wait up to `seconds` for frames and take them in. False once no more will come."""
        if not self.is_over and self._selector.select(seconds):
            chunk = b""
            with suppress(ConnectionError):
                chunk = self._socket.recv(_CHUNK_BYTES)
            self.closed = not chunk
            try:
                self._unwrap(chunk)
            except struct.error as error:
                raise SandboxError(f"the container's output is not the keeper's ({error})") from error
        return not self.is_over

    def _unwrap(self, chunk: bytes) -> None:
        self._from_engine += chunk
        for stream, content in _frames(self._from_engine, _ENGINE_FRAME):
            if stream == _ENGINE_STDOUT:
                self._from_keeper += content
            else:
                self.complaints.write(content)
        for kind, content in _frames(self._from_keeper, keeper.FRAME):
            self._take(kind, content)

    def _take(self, kind: bytes, content: bytes) -> None:
        if kind in self._captures:
            self._captures[kind].write(content)
        elif kind == keeper.READY:
            self.ready = True
        elif kind == keeper.USAGE:
            self.usage = Usage(*keeper.USAGE_FIELDS.unpack(content))
        elif kind == keeper.REPORT:
            self.report = ExitReport(*keeper.REPORT_FIELDS.unpack(content))

    def _send(self, message: bytes) -> None:
        # Why the container has gone is found out by reading.
        with suppress(ConnectionError):
            self._socket.sendall(message)


def _frames(buffer: bytearray, header: struct.Struct) -> Iterator[tuple[Any, bytes]]:
    """Take each whole frame off the front of a buffer."""
    while len(buffer) >= header.size:
        kind, size = header.unpack_from(buffer)
        if size > _MAX_FRAME_BYTES:
            raise struct.error(f"a frame of {size} bytes")
        end = header.size + size
        if len(buffer) < end:
            return
        yield kind, bytes(buffer[header.size : end])
        del buffer[:end]


@cache
def _keeper_text() -> str:
    return (
        resources.files("mlproctor_sandbox.backends.docker").joinpath("keeper.py").read_text(encoding="utf-8")
    )
