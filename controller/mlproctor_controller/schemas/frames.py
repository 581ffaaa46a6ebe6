"""Many files in one HTTP body, so that a thousand small files are not a thousand requests.

Each file follows its length, a big-endian integer of eight bytes.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mlproctor_controller import limits

HEADER_BYTES = 8
CHUNK = 2**20


def pack(files: Iterable[tuple[int, Iterable[bytes]]]) -> Iterator[bytes]:
    """From each file's size and chunks, to chunks that are worth a write each."""
    pending = bytearray()
    for size, chunks in files:
        pending += size.to_bytes(HEADER_BYTES)
        for chunk in chunks:
            pending += chunk
            if len(pending) >= CHUNK:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending)


def pack_files(files: Iterable[Path]) -> Iterator[bytes]:
    def opened() -> Iterator[tuple[int, Iterable[bytes]]]:
        for path in files:
            with path.open("rb") as file:
                yield os.fstat(file.fileno()).st_size, iter(lambda: file.read(CHUNK), b"")

    return pack(opened())


def in_requests(files: Sequence[Path], hashes: Sequence[str]) -> Iterator[tuple[list[Path], dict[str, str]]]:
    """The files and the headers of each request. A large file goes alone, under its hash if that is known."""
    large = {
        file: sha256
        for file, sha256 in zip(files, hashes, strict=False)
        if file.stat().st_size >= limits.STREAMED_BYTES
    }
    if small := [file for file in files if file not in large]:
        yield small, {}
    for file, sha256 in large.items():
        yield [file], {"X-Content-SHA256": sha256}


class Unpacker:
    """Takes a body in pieces of any size."""

    def __init__(self) -> None:
        self._header = b""
        self._left: int | None = None

    @property
    def between_files(self) -> bool:
        return self._left is None and not self._header

    def feed(self, data: bytes) -> Iterator[tuple[memoryview, int]]:
        """Pieces of the current file, each with the bytes still to come; 0 ends the file."""
        rest = memoryview(data)
        while rest:
            if self._left is None:
                wanted = HEADER_BYTES - len(self._header)
                self._header, rest = self._header + rest[:wanted], rest[wanted:]
                if len(self._header) < HEADER_BYTES:
                    return
                self._left, self._header = int.from_bytes(self._header), b""
            piece, rest = rest[: self._left], rest[self._left :]
            left = self._left - len(piece)
            self._left = left or None
            yield piece, left
