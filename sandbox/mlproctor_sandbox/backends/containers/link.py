"""Our end of a keeper's streams: orders go to the keeper, and frames come back."""

import inspect
import itertools
import selectors
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from mlproctor_sandbox.backends.containers import keeper, readings
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.host import open_files

_CHUNK_BYTES = 256 * 1024
_MAX_FRAME_BYTES = 1024 * 1024
# An image has none of our files, so each module is made from its text, and put where an import will find it.
_PROGRAM = """
import sys
for name, text in {sources!a}:
    module = sys.modules[name] = type(sys)(name)
    package, _, last = name.rpartition(".")
    setattr(sys.modules.setdefault(package, type(sys)(package)), last, module)
    exec(text, vars(module))
module.keep(**{settings!a})
"""


class Usage(NamedTuple):
    container_cpu_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    memory_bytes: int = 0
    tasks: int = 0
    unlinked_work_bytes: int = 0
    unlinked_tmp_bytes: int = 0


class ExitReport(NamedTuple):
    exit_code: int
    wall_seconds: float
    could_not_run: bool = False
    lacked_memory: bool = False
    is_spent: bool = False
    """The container should have no more jobs."""


@dataclass
class KeptJob:
    """What the keeper has said of one job."""

    number: int
    captures: dict[bytes, Capture]
    started: float | None = None
    usage: Usage = field(default_factory=Usage)
    report: ExitReport | None = None
    questions: deque[Future[int]] = field(default_factory=deque)
    """About its GPU handles, which the keeper answers in order."""
    over: threading.Event = field(default_factory=threading.Event)
    """It has its report, or the link has closed."""


class KeeperLink:
    silence = "it was killed"
    """What to say of a keeper that went without a word."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._turn = threading.Lock()  # A TLS socket cannot be read and written at once.
        self._numbers = itertools.count(1)
        self._jobs: dict[int, KeptJob] = {}
        self._from_keeper = bytearray()
        self._complaints = Capture(4096)
        self.answered = threading.Event()
        """The keeper is ready, or the link has closed."""
        self.closed = False
        self.cpu_seconds = 0.0
        """Of the whole container."""
        self._reader = threading.Thread(target=self._read, name="container", daemon=True)
        self._reader.start()

    @property
    def complaint(self) -> str:
        return self._complaints.text().strip().rpartition("\n")[2] or self.silence

    def instruct(self, **settings: object) -> None:
        """Send the keeper, with the arguments of its `keep`. Nothing more may be sent until it has `answered`."""
        program = _PROGRAM.format(sources=_sources(), settings=settings)
        self._send(f"{program!a}\n".encode())

    def hold_to(self, memory_bytes: int, processes: int, largest_file: int) -> None:
        """Have the keeper itself hold its jobs to these, where the kernel cannot or would kill them all."""
        content = keeper.LIMIT_FIELDS.pack(memory_bytes, processes, largest_file)
        self._send(keeper.FRAME.pack(keeper.LIMITS, 0, len(content)) + content)

    def start(self, script: bytes, seconds: float, stdout: Capture, stderr: Capture) -> KeptJob:
        job = KeptJob(next(self._numbers), {keeper.STDOUT: stdout, keeper.STDERR: stderr})
        self._jobs[job.number] = job
        if self.closed:
            job.over.set()
        else:
            self._order(keeper.START, job, keeper.SECONDS.pack(seconds) + script)
        return job

    def end(self, job: KeptJob) -> None:
        self._order(keeper.END, job, b"")

    def gpu_handles(self, job: KeptJob, seconds: float) -> int:
        answer = Future[int]()
        job.questions.append(answer)
        self._order(keeper.GPU_HANDLES, job, b"")
        with suppress(TimeoutError):
            return answer.result(seconds)
        return open_files.CANNOT_TELL

    def kill_largest(self, job: KeptJob) -> None:
        self._order(keeper.KILL_LARGEST, job, b"")

    def close(self) -> None:
        """That closes the container's standard input too."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._socket.close()

    def _order(self, kind: bytes, job: KeptJob, content: bytes) -> None:
        self._send(keeper.FRAME.pack(kind, job.number, len(content)) + content)

    def _send(self, message: bytes) -> None:
        with self._turn:
            try:
                self._socket.sendall(message)
            except OSError:
                # Nothing can follow half a frame. Why the container has gone is found out afterwards.
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self) -> None:
        try:
            with suppress(OSError), selectors.PollSelector() as selector:
                selector.register(self._socket, selectors.EVENT_READ)
                while selector.select():
                    with self._turn:
                        chunk = self._socket.recv(_CHUNK_BYTES)
                    if not chunk:
                        break
                    self._receive(chunk)
        except struct.error as error:
            self._complaints.write(f"\nthe container's output is not the keeper's ({error})".encode())
        finally:
            self.closed = True
            self.answered.set()
            for job in self._jobs.copy().values():
                job.over.set()

    def _receive(self, chunk: bytes) -> None:
        self._from_keeper += chunk
        for (kind, number), content in frames(self._from_keeper, keeper.FRAME):
            if kind == keeper.READY:
                self.answered.set()
            elif job := self._jobs.get(number):
                self._take(job, kind, content)

    def _take(self, job: KeptJob, kind: bytes, content: bytes) -> None:
        if kind in job.captures:
            job.captures[kind].write(content)
        elif kind == keeper.STARTED:
            job.started = time.monotonic()
        elif kind == keeper.USAGE:
            job.usage = Usage(*keeper.USAGE_FIELDS.unpack(content))
            self.cpu_seconds = job.usage.container_cpu_seconds
        elif kind == keeper.GPU_HANDLES and job.questions:
            job.questions.popleft().set_result(int.from_bytes(content))
        elif kind == keeper.REPORT:
            job.report = ExitReport(*keeper.REPORT_FIELDS.unpack(content))
            del self._jobs[job.number]
            job.over.set()


def frames(buffer: bytearray, header: struct.Struct) -> Iterator[tuple[list[Any], bytes]]:
    """Take each whole frame off the front of a buffer. Its size is the last field of its header."""
    while len(buffer) >= header.size:
        *fields, size = header.unpack_from(buffer)
        if size > _MAX_FRAME_BYTES:
            raise struct.error(f"a frame of {size} bytes")
        end = header.size + size
        if len(buffer) < end:
            return
        yield fields, bytes(buffer[header.size : end])
        del buffer[:end]


@cache
def _sources() -> list[tuple[str, str]]:
    """The keeper comes last, and each module after those that it imports."""
    return [(module.__name__, inspect.getsource(module)) for module in (open_files, readings, keeper)]
