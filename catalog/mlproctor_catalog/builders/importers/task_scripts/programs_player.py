"""Runs one program on a problem's inputs, in a new process under their runner, and returns what it gave."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import time
import types
from typing import Any

from programs_seam import encode, runner  # type: ignore[import-not-found]

_MAX_BYTES = 64 * 2**20
_given: list[Any] = []


class _Recording:
    """A program's module or object, whose functions note what they print or return."""

    prints = False

    def __init__(self, inner: object) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._inner, name)
        if name == "Solution":
            return lambda: _Recording(function())

        def recorded(*arguments: Any) -> None:
            printed: Any = sys.stdout
            try:
                if self.prints:
                    with contextlib.suppress(SystemExit):
                        function()
                _given.append(printed.getvalue() if self.prints else encode(function(*arguments)))
            except BaseException:
                os._exit(1)  # One failed test fails the program, so the rest need not wait for their limits.
            # What it gave is not compared here, and their runner passes over a test that raises.
            raise LookupError

        return recorded


def _load(source: str) -> _Recording:
    module = sys.modules["tmp_sol"] = types.ModuleType("tmp_sol")
    exec(source, vars(module))
    return _Recording(module)


_THEIRS = runner(_load)


def run(program: str, problem: str, seconds: float) -> bytes:
    """`problem` is their JSON, with blanks for the outputs. Returns JSON, or nothing if the program failed."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.setpgid(0, 0)
            # It may write anything anywhere, so the pipes to the judge must not be among its files.
            os.closerange(3, writing)
            os.closerange(writing + 1, 1024)
            for each in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), each)
            _Recording.prints = json.loads(problem).get("fn_name") is None
            _THEIRS.run_test({"input_output": problem}, test=program)
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(json.dumps(_given).encode() + b"\n")
        finally:
            os._exit(0)
    os.close(writing)
    try:
        return _line(reading, time.monotonic() + seconds)
    finally:
        os.close(reading)
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(OSError):
                kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _line(pipe: int, deadline: float) -> bytes:
    line = bytearray()
    while not line.endswith(b"\n"):
        ready = select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]
        if not ready or len(line) > _MAX_BYTES or not (chunk := os.read(pipe, 2**20)):
            return b""
        line += chunk
    return bytes(line)
