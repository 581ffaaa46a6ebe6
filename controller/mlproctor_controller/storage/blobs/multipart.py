"""A large blob whose hash is known, sent on to S3 as it comes. It is never on this machine's disk."""

import contextlib
import io
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from mlproctor_controller.storage.blobs.bucket import PART_BYTES, Bucket
from mlproctor_controller.storage.blobs.interface import BlobWriter, Expected

MOST_PARTS = 10_000  # S3's own limit
_IN_FLIGHT = 3


class MultipartWriter(BlobWriter):
    """S3 shows nothing under the key until the upload is completed, which it is only if the hash is right."""

    def __init__(self, bucket: Bucket, key: str, expected: Expected, kept: Callable[[], None]) -> None:
        super().__init__(io.BytesIO(), expected)
        self._bucket = bucket
        self._kept = kept
        self._part_bytes = max(PART_BYTES, -(-expected.size // MOST_PARTS))
        self._where = {"Bucket": bucket.name, "Key": key}
        self._senders = ThreadPoolExecutor(_IN_FLIGHT, thread_name_prefix="blobs")
        self._sending: deque[Future[str]] = deque()
        self._etags: list[str] = []

    def write(self, chunk: bytes | bytearray | memoryview) -> None:
        """It waits for S3, so the sender is slowed to S3's pace, and little is left to do after the last byte."""
        rest = memoryview(chunk)
        while rest:
            room = self._part_bytes - self._file.tell()
            super().write(rest[:room])
            rest = rest[room:]
            if self._file.tell() == self._part_bytes:
                self._send_part()

    def _keep(self) -> None:
        if self._file.tell():
            self._send_part()
        while self._sending:
            self._etags.append(self._sending.popleft().result())
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(self._etags, 1)]
        with self._bucket.client(patient=True) as s3:
            s3.complete_multipart_upload(**self._where, MultipartUpload={"Parts": parts})
        del self._where["UploadId"]
        self._kept()

    def close(self) -> None:
        """It does not wait, since it is called on the event loop."""
        if "UploadId" in self._where:
            self._senders.submit(self._abort)
        self._senders.shutdown(wait=False)
        super().close()

    def _send_part(self) -> None:
        if "UploadId" not in self._where:
            with self._bucket.client() as s3:
                self._where["UploadId"] = s3.create_multipart_upload(**self._where)["UploadId"]
        if len(self._sending) == _IN_FLIGHT:
            self._etags.append(self._sending.popleft().result())
        part, self._file = self._file, io.BytesIO()

        def send(number: int) -> str:
            part.seek(0)
            with part, self._bucket.client(patient=True) as s3:
                return str(s3.upload_part(**self._where, PartNumber=number, Body=part)["ETag"])

        self._sending.append(self._senders.submit(send, len(self._etags) + len(self._sending) + 1))

    def _abort(self) -> None:
        wait(self._sending)
        with contextlib.suppress(OSError), self._bucket.client() as s3:  # or else the collector will
            s3.abort_multipart_upload(**self._where)
