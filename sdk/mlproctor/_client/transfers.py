"""The local side of a streamed file."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import httpx

from mlproctor._atomic import atomic_write
from mlproctor._client.wire import CHUNK, file_sha256, require_intact, utf8
from mlproctor._errors import BadArgument
from mlproctor._terms import STREAMED_BYTES


def as_bytes(content: str | bytes) -> bytes:
    # `bytes(5)` is five NULs, and `bytes(array)` is its memory: neither is what the caller meant.
    return bytes(content) if isinstance(content, bytes | bytearray | memoryview) else utf8(content)


def local(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise BadArgument(f"a local file's path was expected, not {path!r:.80}")
    return Path(path)


@contextlib.contextmanager
def _using(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadArgument(f"cannot use the local file {path}: {error.strerror}") from error


def chunks(content: bytes | Path, headers: dict[str, str]) -> Iterator[bytes]:
    """Exactly as many bytes as `length_header` promised, or an error before the last of them."""
    if isinstance(content, bytes):
        yield content
        return
    left = int(headers["Content-Length"])
    with _using(content), content.open("rb") as file:
        while left:
            chunk = file.read(min(left, CHUNK))
            left -= len(chunk)
            if not chunk or (not left and file.peek(1)):
                raise BadArgument(
                    f"{content} changed while it was being sent; send it again once it is complete"
                )
            yield chunk


async def async_chunks(content: bytes | Path, headers: dict[str, str]) -> AsyncIterator[bytes]:
    source = chunks(content, headers)
    while chunk := await asyncio.to_thread(next, source, b""):
        yield chunk


def length_header(content: bytes | Path) -> dict[str, str]:
    """A known length lets the service refuse a file that is too large before it is sent."""
    if isinstance(content, bytes):
        return {"Content-Length": str(len(content))}
    with _using(content):
        if not content.is_file():
            raise BadArgument(f"{content} is not a file, so it cannot be uploaded")
        return {"Content-Length": str(content.stat().st_size)}


def upload_headers(content: bytes | Path) -> dict[str, str]:
    """With its hash, the service stores a large file as it comes, and can answer soon after the last byte."""
    headers = length_header(content)
    if int(headers["Content-Length"]) < STREAMED_BYTES:
        return headers
    digest = hashlib.sha256()
    for chunk in chunks(content, headers):
        digest.update(chunk)
    return headers | {"X-Content-SHA256": digest.hexdigest()}


@contextlib.contextmanager
def receiving(response: httpx.Response, destination: Path) -> Iterator[Callable[[bytes], None]]:
    """Write beside the destination, and replace it only with a whole file whose hash is right."""
    digest, expected = hashlib.sha256(), file_sha256(response)
    with _using(destination), atomic_write(destination) as file:

        def take(chunk: bytes) -> None:
            digest.update(chunk)
            file.write(chunk)

        yield take
        require_intact(digest.hexdigest(), expected)
