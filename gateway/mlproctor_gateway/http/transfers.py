"""Blobs in HTTP bodies.

Files pass through the gateway, and not through presigned URLs. Workers then need no route to the bucket, many small
files share one request, and the gateway hashes what it stores. The cost is its bandwidth, which more gateways add to.
"""

import itertools
import re
from collections.abc import Callable, Iterator

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.schemas import frames
from mlproctor_controller.schemas.worker import Artifact
from mlproctor_controller.storage.blobs import Blobs, BlobWriter, Expected
from mlproctor_gateway.http import bodies

BINARY = "application/octet-stream"
_KEPT_TOGETHER = 64


def download(blobs: Blobs, file: Artifact, wanted: str) -> StreamingResponse:
    """A `Range` that is not one span inside the file is ignored, as HTTP allows."""
    headers = {"X-Content-SHA256": file.sha256, "X-Content-Type-Options": "nosniff", "Accept-Ranges": "bytes"}
    start, end, status = 0, file.size, 200
    if span := re.fullmatch(r"bytes=([0-9]{0,18})-([0-9]{0,18})", wanted):
        first, last = span.groups()
        low = int(first) if first else max(0, file.size - int(last or 0))
        high = min(file.size, int(last) + 1) if first and last else file.size
        if low < high:
            start, end, status = low, high, 206
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
    headers["Content-Length"] = str(end - start)
    return StreamingResponse(
        _prefetched(blobs.stream(file.sha256, start, end - start)), status, headers, BINARY
    )


def download_many(blobs: Blobs, files: list[Artifact]) -> StreamingResponse:
    contents = blobs.stream_many(file.sha256 for file in files)
    body = frames.pack(zip((file.size for file in files), contents, strict=True))
    return StreamingResponse(_prefetched(body), media_type=BINARY)


def _prefetched(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Read before the status is sent, so that a store which is away is a refusal and not a broken body."""
    return itertools.chain([next(chunks, b"")], chunks)


def expected(http: Request, size: int) -> Expected | None:
    """A sender that gives its file's hash first lets the store pass the file on as it comes."""
    sha256 = http.headers.get("x-content-sha256")
    if sha256 is None:
        return None
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise Refusal(Code.BAD_REQUEST, "X-Content-SHA256 must be 64 lower-case hex digits")
    return Expected(sha256, size)


async def receive_many(
    http: Request,
    blobs: Blobs,
    most_bytes: int,
    expect: Callable[[list[str]], None] | None = None,
    require_room: Callable[[int], None] = lambda _: None,
) -> list[str]:
    """Store each file of a framed body, and give their hashes. `expect` is told the large ones before they are kept.

    `require_room` is told the size of each piece before it is written.
    """
    unpacker = frames.Unpacker()
    hashes: list[str] = []
    writer: BlobWriter | None = None
    whole: list[BlobWriter] = []
    total = 0

    def keep() -> None:
        if expect and (large := [each.sha256 for each in whole if each.size > limits.LARGE_FILE_BYTES]):
            expect(large)
        hashes.extend(blobs.keep_many(whole))
        while whole:
            whole.pop().close()

    def take(batch: bytes) -> None:
        nonlocal writer, total
        for piece, left in unpacker.feed(batch):
            total += len(piece)
            if total + left > most_bytes:
                raise Refusal(Code.TOO_LARGE, f"the files are over {most_bytes} bytes in all")
            require_room(len(piece))
            writer = writer or blobs.writer(expected(http, len(piece) + left))
            writer.write(piece)
            if not left:
                whole.append(writer)
                writer = None
                if len(whole) == _KEPT_TOGETHER:
                    keep()
        keep()

    try:
        async for batch in bodies.batches(http):
            await run_in_threadpool(take, batch)
    finally:
        for unkept in filter(None, [*whole, writer]):
            unkept.close()
    if not unpacker.between_files:
        raise Refusal(Code.BAD_REQUEST, "the body ends in the middle of a file")
    return hashes
