import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlproctor_grader.judges.api import _wire

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abé"), inner),
    max_leaves=8,
)


def read(text, raw=b""):
    return _wire.read_reply(text, memoryview(raw), allow_nan=False)[1]


def described(*arrays):
    return json.dumps(["ok", [{"\0raw": array} for array in arrays]]).encode()


@settings(max_examples=50, derandomize=True, deadline=None)
@given(VALUES, st.integers(0, 200), st.integers(0, 255))
def test_a_reply_arrives_as_sent_and_a_damaged_one_is_at_worst_garbage(value, at, byte):
    message = _wire.reply("ok", value)
    size, _ = _wire.HEADER.unpack_from(message)
    body = bytearray(message[_wire.HEADER.size :])
    assert read(bytes(body[:size]), body[size:]) == value
    body[at % size] = byte
    with contextlib.suppress(_wire.Garbage):
        read(bytes(body[:size]), body[size:])


@pytest.mark.parametrize(
    "text",
    [
        described([8, "|O8", [1]]),
        described([8, "<f8", [2]]),
        described([8, None, None], [8, None, None]),
        described([-1, None, None]),
        described([0, "<f8", [10**15, 0]]),
        described([8, "<f8", [1]]),
        b'["ok", 1e999]',
        b"[" * 100_000,
        b"\xff",
    ],
    ids=["objects", "short", "used twice", "negative", "hollow", "nan", "infinite", "deep", "not text"],
)
def test_a_crafted_reply_is_garbage(text):
    with pytest.raises(_wire.Garbage):
        read(text, b"\xff" * 8)
