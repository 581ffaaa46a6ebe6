"""Blobs in an S3 bucket, laid out as in a folder."""

import bisect
import contextlib
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from botocore.exceptions import ClientError

from mlproctor_controller.storage.blobs import concurrently
from mlproctor_controller.storage.blobs.bucket import IN_PARTS, PART_BYTES, Bucket, code
from mlproctor_controller.storage.blobs.interface import ASIDE, CHUNK, Blobs, BlobWriter, Expected, Listed
from mlproctor_controller.storage.blobs.multipart import MultipartWriter
from mlproctor_controller.storage.blobs.recent import Recent

# A page of a listing costs about as much as asking after this many blobs one by one.
_WORTH_A_PAGE = 64


class S3Blobs(Blobs):
    def __init__(self, bucket: str, prefix: str, endpoint: str | None) -> None:
        self._bucket = Bucket(bucket, endpoint)
        self._prefix = f"{prefix}/" if prefix else ""
        self._recent = Recent()

    def prepare(self) -> None:
        with self._bucket.client() as s3:
            try:
                s3.list_objects_v2(Bucket=self._bucket.name, Prefix=self._prefix, MaxKeys=1)
            except s3.exceptions.NoSuchBucket:
                region = s3.meta.region_name
                where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
                with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
                    s3.create_bucket(
                        Bucket=self._bucket.name, **({} if region in ("us-east-1", "aws-global") else where)
                    )

    def probe(self) -> None:
        with self._bucket.client() as s3:
            s3.list_objects_v2(Bucket=self._bucket.name, Prefix=f"{self._prefix}probe/", MaxKeys=1)

    def sizes(self, hashes: Collection[str]) -> dict[str, int]:
        found = self._sizes(set(hashes), aside=False)
        if missing := set(hashes).difference(found):
            concurrently.each(self._bring_back, self._sizes(missing, aside=True))
            found |= self._sizes(missing, aside=False)
            if not found:
                self.probe()  # the answer to a HEAD does not tell a missing bucket from a missing key
        self._recent.note(found)
        return found

    def recent_sizes(self, hashes: Collection[str]) -> dict[str, int]:
        found = self._recent.sizes(hashes)
        return found | self.sizes(set(hashes).difference(found))

    def stream(self, sha256: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        try:
            body = self._open(sha256, offset, length)
        except FileNotFoundError:
            self._bring_back(sha256)
            body = self._open(sha256, offset, length)
        if body is not None:
            with self._bucket.client(), contextlib.closing(body):
                yield from body.iter_chunks(CHUNK)

    def stream_many(self, hashes: Iterable[str]) -> Iterator[Iterator[bytes]]:
        """Only each blob's first chunk is fetched early, so no connection idles behind a large file."""

        def chunks(early: Future[tuple[str, bytes]]) -> Iterator[bytes]:
            sha256, first = early.result()
            yield first
            if len(first) == CHUNK:
                yield from self.stream(sha256, CHUNK)

        return map(chunks, concurrently.ahead(lambda sha256: (sha256, self.read(sha256, 0, CHUNK)), hashes))

    @contextlib.contextmanager
    def local(self, hashes: Sequence[str]) -> Iterator[list[Path]]:
        with tempfile.TemporaryDirectory(prefix="mlproctor-blobs-") as folder:
            paths = [Path(folder, sha256) for sha256 in hashes]
            for path, chunks in zip(paths, self.stream_many(hashes), strict=True):
                with path.open("wb") as file:
                    file.writelines(chunks)
            yield paths

    def writer(self, expected: Expected | None = None) -> BlobWriter:
        if expected is None or expected.size < PART_BYTES:
            return _Writer(self._upload, expected)
        sha256, size = expected
        return MultipartWriter(
            self._bucket, self._key(sha256), expected, lambda: self._recent.note({sha256: size})
        )

    def listing(self, *, aside: bool = False) -> Iterator[Listed]:
        after: str | None = ""
        while after is not None:
            page, after = self._page(after, aside=aside)
            yield from page

    def remove(self, sha256: str) -> None:
        for key in (self._key(sha256, aside=True), self._key(sha256)):
            with contextlib.suppress(FileNotFoundError), self._bucket.client(key) as s3:
                s3.delete_object(**self._at(key))

    def set_aside(self, sha256: str) -> None:
        # A copy that is already there may be about to be purged, and so could not stand in for this one.
        if self._head(sha256, aside=True) is None:
            with contextlib.suppress(FileNotFoundError):
                self._copy(self._key(sha256), self._key(sha256, aside=True))
                self._delete(self._key(sha256))

    def purge(self, sha256: str, before: datetime) -> None:
        found = self._head(sha256, aside=True)
        if found and found.since < before:
            self._delete(self._key(sha256, aside=True))

    def discard_unfinished(self, before: datetime | None = None, *, dry_run: bool = False) -> int:
        ours = re.compile(rf"{re.escape(self._prefix)}([0-9a-f]{{2}}|{ASIDE})/[0-9a-f]{{64}}")
        count = 0
        with self._bucket.client() as s3:
            # Not by prefix, which MinIO would take for a whole key.
            pages = s3.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket.name)
            for upload in (upload for page in pages for upload in page.get("Uploads", ())):
                if ours.fullmatch(upload["Key"]) and (before is None or upload["Initiated"] < before):
                    count += 1
                    if not dry_run:
                        with contextlib.suppress(s3.exceptions.NoSuchUpload):
                            s3.abort_multipart_upload(**self._at(upload["Key"]), UploadId=upload["UploadId"])
        return count

    def _key(self, sha256: str, *, aside: bool = False) -> str:
        return f"{self._prefix}{ASIDE if aside else sha256[:2]}/{sha256}"

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket.name, "Key": key}

    def _sizes(self, hashes: set[str], *, aside: bool) -> dict[str, int]:
        """From the listing for as long as its pages settle many of the hashes, and then one by one."""
        found: dict[str, int] = {}
        left, settled = sorted(hashes), _WORTH_A_PAGE
        while min(len(left), settled) >= _WORTH_A_PAGE:
            page, last = self._page(self._key(left[0], aside=aside)[:-1], aside=aside)
            found.update((each.sha256, each.size) for each in page if each.sha256 in hashes)
            settled = (
                bisect.bisect(left, last, key=lambda sha256: self._key(sha256, aside=aside))
                if last
                else len(left)
            )
            del left[:settled]
        heads = concurrently.each(lambda sha256: self._head(sha256, aside=aside), left)
        return found | {each.sha256: each.size for each in heads if each}

    def _page(self, after: str, *, aside: bool) -> tuple[list[Listed], str | None]:
        """The blobs whose keys come next, and the key to go on from if there are more."""
        prefix = f"{self._prefix}{ASIDE}/" if aside else self._prefix
        start = {"StartAfter": after} if after else {}
        with self._bucket.client() as s3:
            answer = s3.list_objects_v2(Bucket=self._bucket.name, Prefix=prefix, **start)
            while answer["IsTruncated"] and not answer.get("Contents"):  # a stretch of deleted versions
                token = answer["NextContinuationToken"]
                answer = s3.list_objects_v2(Bucket=self._bucket.name, Prefix=prefix, ContinuationToken=token)
        objects = answer.get("Contents", [])
        page = [
            Listed(sha256, each["Size"], each["LastModified"])
            for each in objects
            if re.fullmatch("[0-9a-f]{64}", sha256 := each["Key"][-64:])
            and each["Key"] == self._key(sha256, aside=aside)
        ]
        return page, objects[-1]["Key"] if answer["IsTruncated"] else None

    def _head(self, sha256: str, *, aside: bool) -> Listed | None:
        key = self._key(sha256, aside=aside)
        with contextlib.suppress(FileNotFoundError), self._bucket.client(key) as s3:
            answer = s3.head_object(**self._at(key))
            return Listed(sha256, answer["ContentLength"], answer["LastModified"])
        return None

    def _open(self, sha256: str, offset: int, length: int | None) -> Any:
        """None if the span holds no bytes."""
        last = "" if length is None else offset + max(length, 1) - 1
        span = {"Range": f"bytes={offset}-{last}"} if offset or length is not None else {}
        with self._bucket.client(self._key(sha256)) as s3:
            if length == 0 or offset >= 2**62:  # no Range can say these
                s3.head_object(**self._at(self._key(sha256)))
                return None
            try:
                return s3.get_object(**self._at(self._key(sha256)), **span)["Body"]
            except ClientError as error:
                if code(error) == "InvalidRange":
                    return None
                raise

    def _upload(self, file: IO[bytes], sha256: str, size: int) -> None:
        """Even if it is there already: that restarts its age, and mends a damaged copy."""
        with self._bucket.client(patient=size >= PART_BYTES) as s3:
            if size < PART_BYTES:
                s3.put_object(**self._at(self._key(sha256)), Body=file.read())
            else:
                s3.upload_fileobj(file, **self._at(self._key(sha256)), Config=IN_PARTS)
        self._recent.note({sha256: size})

    def _bring_back(self, sha256: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._copy(self._key(sha256, aside=True), self._key(sha256))

    def _copy(self, source: str, target: str) -> None:
        with self._bucket.client(source, patient=True) as s3:
            s3.copy(self._at(source), **self._at(target), Config=IN_PARTS)

    def _delete(self, key: str) -> None:
        with self._bucket.client() as s3:
            s3.delete_object(**self._at(key))


class _Writer(BlobWriter):
    """Unless the sender gave it, a blob's key is not known until its last byte, so it waits in a temporary file."""

    def __init__(self, upload: Callable[[IO[bytes], str, int], None], expected: Expected | None) -> None:
        super().__init__(tempfile.SpooledTemporaryFile(CHUNK), expected)  # noqa: SIM115
        self._upload = upload

    def _keep(self) -> None:
        self._file.seek(0)
        self._upload(self._file, self.sha256, self.size)
