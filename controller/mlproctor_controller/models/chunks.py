"""Storing a run's requests and replies so that what they repeat is kept once.

A body is cut where its content says, mostly between the items of a list, and each chunk is stored under its hash.
So a conversation that grows, or whose `cache_control` marks move, adds only the chunks around the change. The list
of a body's chunks is cut and stored in the same way, until one hash stands for all of it.

Cutting bytes, and not messages, lets one rule cover all three formats and vLLM's token ids. The chunks are rows, so
they commit with the call's charge.
"""

import hashlib
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables.models import CallChunk
from mlproctor_controller.storage.transaction import Transaction

_TEXT, _LIST = b"t", b"l"
_FIELD = re.compile(rb'"(?:messages|input|system|instructions|tools|prompt_token_ids)":')
_MOST_FIELDS = 64
_BETWEEN_ITEMS = b"},{"
_LEAST_BYTES, _MOST_BYTES = 512, 8192
_MOST_LISTED = 64
_HASH_BYTES = 32

_WANTED = (CallChunk.run_id == sa.bindparam("run"), among(CallChunk.sha256, "hashes"))
_KNOWN = sa.select(CallChunk.sha256).where(*_WANTED)
_CONTENTS = sa.select(CallChunk.sha256, CallChunk.deflated).where(*_WANTED)


class Body(NamedTuple):
    text: bytes
    root: str
    chunks: dict[str, bytes]


class End(NamedTuple):
    text: bytes
    whole: bool


def split(text: bytes) -> Body:
    chunks: dict[str, bytes] = {}

    def kept(chunk: bytes) -> bytes:
        digest = hashlib.sha256(chunk).digest()
        chunks[digest.hex()] = chunk
        return digest

    level = [kept(_TEXT + piece) for piece in _pieces(text)]
    while len(level) != 1:
        level = [kept(_LIST + b"".join(group)) for group in _groups(level)]
    return Body(text, level[0].hex(), chunks)


def missing(tx: Transaction, run_id: str, chunks: Mapping[str, bytes]) -> dict[str, bytes]:
    """Those that the run does not have yet, as they would be stored."""
    known = set(tx.session.connection().scalars(_KNOWN, {"run": run_id, "hashes": list(chunks)}))
    return {sha256: zlib.compress(chunk) for sha256, chunk in chunks.items() if sha256 not in known}


def store(tx: Transaction, run_id: str, new: Mapping[str, bytes]) -> None:
    if new:
        rows = [{"run_id": run_id, "sha256": sha256, "deflated": each} for sha256, each in new.items()]
        tx.session.connection().execute(sa.insert(CallChunk), rows)


def read(tx: Transaction, run_id: str, root: str) -> bytes:
    return read_ends(tx, run_id, [root])[root].text


def read_ends(tx: Transaction, run_id: str, roots: Iterable[str], most: int | None = None) -> dict[str, End]:
    """The last `most` chunks of each body, by its root. What the bodies share is read once."""
    levels = {root: [root] for root in roots}
    ends: dict[str, End] = {}
    cut = set()
    while levels:
        wanted = {"run": run_id, "hashes": list(set().union(*levels.values()))}
        rows = tx.session.connection().execute(_CONTENTS, wanted)
        found = {sha256: zlib.decompress(deflated) for sha256, deflated in rows}
        for root, level in list(levels.items()):
            joined = b"".join(found[sha256][1:] for sha256 in level)
            if found[level[0]].startswith(_TEXT):
                ends[root] = End(joined, root not in cut)
                del levels[root]
                continue
            if most and len(joined) > most * _HASH_BYTES:
                joined = joined[-most * _HASH_BYTES :]
                cut.add(root)
            levels[root] = [joined[at : at + _HASH_BYTES].hex() for at in range(0, len(joined), _HASH_BYTES)]
    return ends


def _pieces(text: bytes) -> Iterator[bytes]:
    """The fields that repeat from call to call each start a chunk, whatever comes before them."""
    starts = (found.start() for found in itertools.islice(_FIELD.finditer(text), _MOST_FIELDS))
    for start, end in itertools.pairwise([0, *starts, len(text)]):
        while start < end:
            last = min(end, start + _MOST_BYTES)
            between = text.find(_BETWEEN_ITEMS, start + _LEAST_BYTES, last)
            cut = last if between < 0 else between + 1
            yield text[start:cut]
            start = cut


def _groups(hashes: list[bytes]) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    for each in hashes:
        if len(group) == _MOST_LISTED or (len(group) > 1 and each[0] < 16):
            yield group
            group = []
        group.append(each)
    yield group
