"""Running one request in a fresh, bounded process. A forkserver forks it, and is kept a while for the next."""

import atexit
import json
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlproctor_scoring
from mlproctor import _errors
from mlproctor_scoring.errors import CheckCrashed
from mlproctor_scoring.isolated.forkserver import ENDED

IDLE_SECONDS = 10.0
_MAX_THREADS = 4
_NOTE_BYTES = 2000

# The child finds packages wherever this process does, except in the current folder.
_START = "import sys; sys.path[:] = sys.argv[1:]; from mlproctor_scoring.isolated.forkserver import serve; serve({!r})"


@dataclass(frozen=True)
class Ended:
    status: int
    """Negative for the signal that ended the child."""
    output: bytes
    errors: bytes

    def reply(self, who: str, expected: str) -> Any:
        try:
            return json.loads(self.output)
        except ValueError:
            crash = CheckCrashed(f"{who} ended with status {self.status} and no {expected}")
            # A note reaches the log with the traceback, but stays out of the message, which others may be shown.
            crash.add_note(self.errors.decode(errors="replace"))
            raise crash from None


def run_child(module: str, request: Mapping[str, object], timeout: float, who: str) -> Ended:
    """The request goes to the module's `answer`, and gives `memory_bytes`. `who` names the child in errors."""
    command = (sys.executable, "-I", "-c", _START.format(module), *_import_path())
    try:
        forkserver = _take_idle(command) or _Forkserver(command)
    except OSError as error:
        raise CheckCrashed(f"{who} could not be started: {error.strerror}") from None
    try:
        ended = forkserver.run(request, timeout)
    except BaseException as error:
        forkserver.close()
        if isinstance(error, TimeoutError):
            raise CheckCrashed(f"{who} did not answer in time") from None
        raise
    forkserver.keep_idle()
    return ended


class _Forkserver:
    """It has one child at a time. Requests that overlap get a forkserver each."""

    def __init__(self, command: tuple[str, ...]) -> None:
        self.command = command
        self.idle_timer: threading.Timer | None = None
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", env=_environment(), process_group=0
        )

    def run(self, request: Mapping[str, object], timeout: float) -> Ended:
        stdin, stdout, stderr = self.process.stdin, self.process.stdout, self.process.stderr
        assert stdin
        assert stdout
        assert stderr
        deadline = time.monotonic() + timeout
        unsent, output, errors = memoryview(json.dumps(request).encode() + b"\n"), bytearray(), b""
        os.set_blocking(stdin.fileno(), False)
        with selectors.PollSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE)
            selector.register(stdout, selectors.EVENT_READ)
            selector.register(stderr, selectors.EVENT_READ)
            while selector.get_map():
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                for key, _ in selector.select(left):
                    if key.fileobj is stdin:
                        unsent = _send(key.fd, unsent)
                        if not unsent:
                            selector.unregister(stdin)
                    elif not (piece := os.read(key.fd, 2**20)):
                        selector.unregister(key.fileobj)
                    elif key.fileobj is stdout:
                        output += piece
                    else:
                        errors = (errors + piece)[-_NOTE_BYTES:]
                if output.endswith(b"\n") and ENDED in output[-16:]:
                    # What is left unread would be taken for the next child's, and may quote a label.
                    if any(key.fileobj is stderr for key, _ in selector.select(0)):
                        continue
                    printed, _, status = bytes(output).rpartition(ENDED)
                    return Ended(int(status), printed, errors)
        return Ended(self.process.wait(), bytes(output), errors)

    def keep_idle(self) -> None:
        self.idle_timer = threading.Timer(IDLE_SECONDS, self._close_if_idle)
        self.idle_timer.daemon = True
        try:
            with _lock:
                self.idle_timer.start()
                _idle.append(self)
        except RuntimeError:
            # No thread can start, as when the interpreter is ending. The reply still counts.
            self.close()

    def _close_if_idle(self) -> None:
        with _lock:
            if self not in _idle:
                return
            _idle.remove(self)
        self.close()

    def close(self) -> None:
        with self.process, suppress(ProcessLookupError, PermissionError):
            if self.process.returncode is None:
                os.killpg(self.process.pid, signal.SIGKILL)  # With the child, if one is at work.


_lock = threading.Lock()
_idle: list[_Forkserver] = []


def _take_idle(command: tuple[str, ...]) -> _Forkserver | None:
    """The one that worked last, so that those left over from a burst time out."""
    with _lock:
        for forkserver in reversed(_idle):
            if forkserver.command == command and forkserver.process.poll() is None:
                _idle.remove(forkserver)
                assert forkserver.idle_timer
                forkserver.idle_timer.cancel()
                return forkserver
    return None


@atexit.register
def _close_idle() -> None:
    with _lock:
        while _idle:
            _idle.pop().close()


def _forget_idle() -> None:
    """A forked copy of this process must not talk to the original's forkservers."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()


os.register_at_fork(after_in_child=_forget_idle)


def _send(descriptor: int, data: memoryview) -> memoryview:
    """What is left to send. Nothing is, if the forkserver has died: its status will say so."""
    try:
        return data[os.write(descriptor, data) :]
    except BrokenPipeError:
        return data[:0]


def _import_path() -> list[str]:
    try:
        here = os.getcwd()
    except OSError:
        here = None
    ours = [str(Path(file).absolute().parents[1]) for file in (_errors.__file__, mlproctor_scoring.__file__)]
    entries = [entry for entry in sys.path if os.path.isabs(entry) and entry != here]
    return list(dict.fromkeys([*entries, *ours]))


def _environment() -> dict[str, str]:
    variables = {
        "LC_ALL": "C.UTF-8",
        "OPENBLAS_NUM_THREADS": "1",
        "POLARS_MAX_THREADS": str(min(os.cpu_count() or 1, _MAX_THREADS)),
    }
    # Some Python builds cannot find their own shared library without this.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        variables["LD_LIBRARY_PATH"] = libraries
    return variables
