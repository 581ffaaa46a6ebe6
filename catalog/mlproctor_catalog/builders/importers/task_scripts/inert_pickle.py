"""Reads the plain values and the arrays in a pickle. Nothing that the pickle names is imported or called."""

from __future__ import annotations

import pickle
import re
from typing import IO, Any

import numpy as np


class _Described:
    """What the pickle would have called, with what, and the state that it would have set."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any) -> _Described:
        described = super().__new__(cls)
        described.arguments = arguments
        return described

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Described", (_Described,), {"name": name})


def load(file: IO[bytes]) -> Any:
    """Any other object becomes None, and the text of Python 2 becomes bytes. Raises ValueError."""
    try:
        return _plain(_Reader(file, encoding="bytes").load())
    except Exception as error:
        raise ValueError(f"it is not a pickle of plain values and arrays ({error!r:.100})") from error


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map(_plain, value))
    if not isinstance(value, _Described):
        return None if isinstance(value, type) else value
    if value.name == "encode":
        return value.arguments[0].encode("latin-1")
    if value.name == "scalar":
        return _array(value.arguments[1], value.arguments[0], (), "C").item()
    if value.name == "_frombuffer":
        return _array(*value.arguments[:4])
    if value.name in ("_reconstruct", "_reconstruct_array"):
        _, shape, kind, by_column, content = (
            value.state if value.name == "_reconstruct" else value.arguments[2]
        )
        return _array(content, kind, shape, "F" if by_column else "C")
    return None


def _array(content: Any, kind: Any, shape: Any, order: Any) -> Any:
    parts = (kind.state[1], kind.arguments[0])
    code = "".join(part.decode() if isinstance(part, bytes) else part for part in parts)
    if not re.fullmatch(r"[<>|=][biuf][1248]", code):
        raise TypeError(f"an array of {code}")
    return np.frombuffer(_plain(content), dtype=code).reshape(shape, order=order)
