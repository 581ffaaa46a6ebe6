"""Values between judge and player.

The player trusts the judge, so requests are pickled, which is quick and keeps tuples. The judge trusts
nothing, so replies are JSON, followed by the bytes of their arrays.
"""

from __future__ import annotations

import io
import json
import math
import pickle
import re
import struct
import sys
from typing import Any

HEADER = struct.Struct("<QQ")
"""Before every message: the length of its text, and of the raw bytes after that."""
MAX_TEXT_BYTES = 16 * 2**20
_RAW = "\0raw"
_PLAIN_TYPE = re.compile(r"[<>|][biufcSU][0-9]{1,6}")


class Garbage(ValueError):
    pass


def request(*parts: object) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, protocol=4).dump(parts)
    return HEADER.pack(stream.tell(), 0) + stream.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Asked only about what is not built in. The two sides may have different versions of numpy."""
        if value is _array or value is _scalar or value is complex or value is bytearray:
            return NotImplemented
        if isinstance(value, (complex, bytearray)) and not _is_numpy(value):
            return NotImplemented
        if _is_numpy(value):
            rebuild = _array if isinstance(value, sys.modules["numpy"].ndarray) else _scalar
            return rebuild, (_plain_type(value), value.shape, value.tobytes())
        raise TypeError(f"a {type(value).__name__} cannot be sent to the player")


def reply(status: str, value: object = None) -> bytes:
    raw: list[bytes] = []

    def set_aside(item: Any) -> object:
        if isinstance(item, (bytes, bytearray)):
            raw.append(bytes(item))
            return {_RAW: [len(item), None, None]}
        if _is_numpy(item):
            if not isinstance(item, sys.modules["numpy"].ndarray) or item.dtype.kind == "O":
                return item.tolist()
            raw.append(item.tobytes())
            return {_RAW: [item.nbytes, _plain_type(item), item.shape]}
        raise TypeError(f"a {type(item).__name__} cannot be sent to the judge")

    text = json.dumps([status, value], default=set_aside).encode()
    return b"".join([HEADER.pack(len(text), sum(map(len, raw))), text, *raw])


def read_reply(text: bytes, raw: memoryview, allow_nan: bool) -> tuple[object, Any]:
    """Whatever the bytes are, this returns a status and a plain value, or raises Garbage."""
    taken = 0

    def number(written: str) -> float:
        value = float(written)
        if not (allow_nan or math.isfinite(value)):
            raise Garbage("a number is not finite")
        return value

    def take_back(item: dict[str, Any]) -> object:
        nonlocal taken
        if _RAW not in item:
            return item
        size, kind, shape = item[_RAW]
        # Each byte is used once, so a short reply cannot describe a huge value.
        if not (type(size) is int and 0 <= size <= len(raw) - taken):
            raise Garbage("an array is cut short")
        part, taken = raw[taken : taken + size], taken + size
        if kind is None:
            return bytes(part)
        if not _PLAIN_TYPE.fullmatch(kind) or len(shape) > 32:
            raise Garbage("an array is not plain")
        if math.prod(abs(side) or 1 for side in shape) > size + 2**20:
            raise Garbage("an empty array claims a huge shape")
        array = _array(kind, shape, part)
        if not allow_nan and array.dtype.kind in "fc" and not sys.modules["numpy"].isfinite(array).all():
            raise Garbage("a number is not finite")
        return array

    try:
        status, value = json.loads(text, object_hook=take_back, parse_float=number, parse_constant=number)
    except Exception as error:
        raise Garbage(f"{type(error).__name__}: {error}"[:200]) from None
    return status, value


def _is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def _plain_type(value: Any) -> str:
    if not _PLAIN_TYPE.fullmatch(value.dtype.str):
        raise TypeError(f"an array of {value.dtype} cannot be sent; convert it to numbers, text or a list")
    return str(value.dtype.str)


def _array(kind: str, shape: Any, content: Any) -> Any:
    import numpy

    return numpy.frombuffer(bytearray(content), dtype=kind).reshape(shape)


def _scalar(kind: str, shape: Any, content: bytes) -> Any:
    return _array(kind, shape, content)[()]
