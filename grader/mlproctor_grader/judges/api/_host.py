"""The player's first program: it does what the judge asks. The submission can replace any of it, and gain nothing."""

from __future__ import annotations

import importlib
import os
import pickle
import subprocess
import sys
import traceback
from typing import Any

from . import _wire
from ._line import OURS, WORK


def main() -> None:
    with open(OURS / "requests", "rb") as requests, open(OURS / "replies", "wb") as replies:
        sys.path[:0] = [str(WORK), os.environ["PROCTOR_DATA"]]
        # The submission has not run yet, so a player that does not get this far is not its fault.
        answer = _wire.reply("ok")
        while True:
            replies.write(answer)
            replies.flush()
            header = requests.read(_wire.HEADER.size)
            if not header:
                return
            answer = _answer(requests.read(_wire.HEADER.unpack(header)[0]))


def _answer(request: bytes) -> bytes:
    blame = "raised"
    try:
        action, *arguments = pickle.loads(request)
        value = _ACTIONS[action](*arguments)
        blame = "garbage"
        return _wire.reply("ok", value)
    except _Failed as failed:
        blame = failed.args[0]
        traceback.print_exc()
    except MemoryError:
        blame = "memory"
    except BaseException:
        traceback.print_exc()
    return _wire.reply(blame)


class _Failed(Exception):
    pass


def _load(module: str) -> None:
    try:
        importlib.import_module(module)
    except Exception as error:
        raise _Failed("import") from error


def _call(target: str, arguments: Any, named: Any) -> object:
    module, _, name = target.rpartition(".")
    if module not in sys.modules:
        _load(module)
    function = getattr(sys.modules[module], name, None)
    if not callable(function):
        raise _Failed("function", target)
    return function(*arguments, **named)


def _put(name: str, first: bool, content: bytes) -> None:
    path = WORK / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb" if first else "ab") as file:
        file.write(content)
    importlib.invalidate_caches()


def _get(name: str, offset: int, size: int) -> bytes:
    try:
        with open(WORK / name, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise _Failed("file") from error


def _run(argv: list[str]) -> bytes:
    ended = subprocess.run(argv, cwd=WORK, stdout=subprocess.PIPE, check=False)
    if ended.returncode:
        raise _Failed("status", ended.returncode)
    return ended.stdout


_ACTIONS: dict[str, Any] = {"load": _load, "call": _call, "put": _put, "get": _get, "run": _run}
