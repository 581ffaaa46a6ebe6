"""One S3 bucket through boto3, with short timeouts, and with every failure as an OSError."""

import contextlib
import errno
import threading
from collections.abc import Iterator
from typing import Any

import boto3
import urllib3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

_CONFIG = Config(
    connect_timeout=2,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=128,
    tcp_keepalive=True,
    # Otherwise boto3 sends each body with a checksum trailer, which Google Cloud Storage and others refuse.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# One slow part of thousands must not undo an upload, and a store may take long to join them.
_PATIENT = Config(connect_timeout=10, read_timeout=100, retries={"mode": "standard", "total_max_attempts": 3})
PART_BYTES = 8 * 2**20
IN_PARTS = TransferConfig(
    multipart_threshold=PART_BYTES,
    multipart_chunksize=PART_BYTES,
    max_concurrency=8,
    preferred_transfer_client="classic",
)
_FULL = {"XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "InsufficientStorage"}


class Bucket:
    def __init__(self, name: str, endpoint: str | None) -> None:
        self.name = name
        self._endpoint = endpoint
        self._clients: dict[bool, Any] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def client(self, key: str | None = None, *, patient: bool = False) -> Iterator[Any]:
        """With a key, that object's absence is a FileNotFoundError."""
        try:
            yield self._connect(patient)
        except ClientError as error:
            raise self._translated(error, key) from error
        except (BotoCoreError, Boto3Error, urllib3.exceptions.HTTPError) as error:
            raise OSError(errno.EIO, f"the bucket {self.name} cannot be reached: {error}") from error

    def _connect(self, patient: bool) -> Any:
        # Not before it is needed, since finding credentials can use the network.
        with self._lock:
            if patient not in self._clients:
                config = _CONFIG.merge(_PATIENT) if patient else _CONFIG
                try:
                    self._clients[patient] = boto3.Session().client(
                        "s3", endpoint_url=self._endpoint, config=config
                    )
                except ValueError as error:
                    raise OSError(errno.EINVAL, f"the S3 settings cannot be used: {error}") from error
            return self._clients[patient]

    def _translated(self, error: ClientError, key: str | None) -> OSError:
        if key and code(error) in ("NoSuchKey", "404"):
            return FileNotFoundError(errno.ENOENT, f"the bucket {self.name} has no {key}")
        if code(error) in _FULL or error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") == 507:
            return OSError(errno.ENOSPC, f"the bucket {self.name} is full")
        if code(error) in ("NoSuchBucket", "404"):
            return OSError(errno.EIO, f"the bucket {self.name} does not exist; run `proctor migrate`")
        return OSError(errno.EIO, f"the bucket {self.name} refused: {error}")


def code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
