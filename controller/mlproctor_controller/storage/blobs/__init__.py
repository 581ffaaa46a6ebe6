"""Immutable files, named by their SHA-256, in a folder or in S3."""

import re
from pathlib import Path

from mlproctor._errors import Error
from mlproctor_controller.storage.blobs.folder import FolderBlobs
from mlproctor_controller.storage.blobs.interface import Blobs, BlobWriter, Expected, Listed

__all__ = ["BadBlobUrl", "BlobWriter", "Blobs", "Expected", "FolderBlobs", "Listed", "open_blobs"]


class BadBlobUrl(Error, OSError):
    pass


def open_blobs(url: str, s3_endpoint: str | None) -> Blobs:
    """`url` is s3://bucket[/prefix] or a folder's path. Nothing is contacted or made until the store is used."""
    if url and not re.match(r"\w+:/", url):
        return FolderBlobs(Path(url))
    place = re.fullmatch(r"s3://([\w.-]{3,255})((?:/[\w!.*'()=-]+)*)/?", url, re.ASCII)
    if place is None:
        raise BadBlobUrl("PROCTOR_BLOB_URL must be s3://bucket, s3://bucket/prefix or a folder's path")
    if s3_endpoint and not re.match(r"https?://[^/]", s3_endpoint):
        raise BadBlobUrl("PROCTOR_S3_ENDPOINT must start with https:// or http://")
    from mlproctor_controller.storage.blobs.s3 import S3Blobs  # boto3 is slow to import

    return S3Blobs(place[1], place[2].lstrip("/"), s3_endpoint or None)
