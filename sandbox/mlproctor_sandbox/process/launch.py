"""A started process that runs the start script, with its output and the script's channel."""

import os
import resource
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import SandboxError
from mlproctor_sandbox.process.start_script import CANNOT_RUN, READY

SETUP_SECONDS = 60
_DISMISSAL_SECONDS = 1
_CHUNK_BYTES = 256 * 1024
# More than a pipe can hold: only a writer that escaped an unisolated job could keep one going longer.
_MAX_FINAL_CHUNKS = 64


class Launch:
    def __init__(self, argv: Sequence[str], held: ExitStack, *, cwd: Path, pass_fds: Sequence[int] = ()):
        """Start the process in a session of its own. When `held` closes it is dead and reaped."""
        self._channel, far_end = socket.socketpair()
        held.enter_context(self._channel)
        with far_end:
            self._process = subprocess.Popen(
                argv,
                stdin=far_end.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={},
                cwd=cwd,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        held.enter_context(self._process)
        held.callback(self._abandon)
        assert self._process.stdout
        assert self._process.stderr
        self._pipes = (self._process.stdout.fileno(), self._process.stderr.fileno())
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
        self._selector = held.enter_context(selectors.PollSelector())
        self._captures: dict[int, Capture] = {}
        self._rest = b""
        self.pid = self._process.pid
        self.could_not_run = False
        self.cpu_seconds = 0.0
        self.largest_process_bytes = 0

    @property
    def is_reaped(self) -> bool:
        return self._process.returncode is not None

    def await_ready(self, opening: bytes = b"", rest: bytes = b"\n") -> None:
        """Return once the start script is waiting for `release`. `opening` is sent to it now, and `rest` then."""
        self._rest = rest
        self._channel.settimeout(SETUP_SECONDS)
        with suppress(TimeoutError, ConnectionError):
            if opening:
                self._channel.sendall(opening)
            if self._channel.recv(1) == READY:
                return
        self._abandon()
        said = Capture(4096)
        _copy(self._pipes[1], said)
        reason = said.text().strip() or f"it ended with status {self._process.returncode} and no message"
        raise SandboxError(f"the sandbox could not be set up: {reason}")

    def ends_within(self, seconds: float) -> bool:
        """For a process that was not released: one that has ended is reaped, and its usage is not kept."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self.is_reaped

    def dismiss(self) -> None:
        """An unused shell ends when its input does. Killed, it would leave a zombie where we are init."""
        if not self.is_reaped:
            self._channel.close()
            self.ends_within(_DISMISSAL_SECONDS)

    def release(self, stdout: Capture, stderr: Capture) -> None:
        self._captures = dict(zip(self._pipes, (stdout, stderr), strict=True))
        for source in (*self._pipes, self._channel.fileno()):
            self._selector.register(source, selectors.EVENT_READ)
        # It may have been killed for the memory that its neighbours took, which `pump` finds out.
        with suppress(ConnectionError):
            self._channel.sendall(self._rest)

    def pump(self, seconds: float) -> bool:
        """Wait up to `seconds` for output and pass it on. False once the start script has ended."""
        for key, _ in self._selector.select(seconds):
            if key.fd in self._captures:
                if _copy(key.fd, self._captures[key.fd]) == b"":
                    self._selector.unregister(key.fd)
                continue
            try:
                message = self._channel.recv(64)
            except ConnectionError:
                return False
            if not message:
                return False
            self.could_not_run |= CANNOT_RUN in message
        return True

    def reap(self) -> int:
        """Wait for the process and return its exit code, with 128 added to a signal."""
        _, status, usage = os.wait4(self.pid, 0)
        code = self._process.returncode = os.waitstatus_to_exitcode(status)
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        # A child starts with its parent's high-water mark, so only a higher figure is the job's own.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self.largest_process_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return code if code >= 0 else 128 - code

    def drain(self) -> None:
        for pipe, capture in self._captures.items():
            for _ in range(_MAX_FINAL_CHUNKS):
                if not _copy(pipe, capture):
                    break

    def kill_group(self) -> None:
        # macOS answers EPERM for a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def _abandon(self) -> None:
        if not self.is_reaped:
            self.kill_group()
            self.reap()


def _copy(pipe: int, capture: Capture) -> bytes | None:
    """Move one chunk. Returns it: empty at the end of the stream, None if nothing is waiting."""
    try:
        chunk = os.read(pipe, _CHUNK_BYTES)
    except BlockingIOError:
        return None
    capture.write(chunk)
    return chunk
