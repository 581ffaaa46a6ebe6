"""One large file and many small ones, through a gateway to a MinIO of its own on this machine."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks import processes
from benchmarks.rows import Row
from mlproctor_controller.schemas import frames
from tests.support.gateway import gateway, operator_token
from tests.support.rules import Rules
from tests.support.services import S3

GIB, FILES = 5, 5000


def measure() -> list[Row]:
    processes.require_linux()
    rows = []

    @contextlib.contextmanager
    def timed(what: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        rows.append(Row(f"S3: {what}", time.monotonic() - started, "s"))

    with tempfile.TemporaryDirectory() as folder, S3(folder) as s3:
        os.environ.update(s3.env)
        rules = Rules(Path(folder), blob_url=s3.new_bucket())
        rules.report_node()
        file = f"/v1/runs/{rules.begin()}/files/work/large"
        headers = {"Authorization": f"Bearer {operator_token(rules)}"}
        with (
            gateway(rules) as url,
            httpx.Client(base_url=url, headers=headers, timeout=None, trust_env=False) as http,
        ):
            with timed(f"write {GIB} GiB"):
                http.put(file, content=iter([os.urandom(2**20)] * 1024 * GIB)).raise_for_status()
            with timed(f"read {GIB} GiB"), http.stream("GET", file) as response:
                assert sum(map(len, response.iter_raw())) == GIB * 2**30
            with timed(f"write {FILES} files of 1 KiB"):
                body = frames.pack((1024, [os.urandom(1024)]) for _ in range(FILES))
                hashes = http.post("/v1/task-uploads/files", content=body).raise_for_status().json()
            with timed("their sizes"):
                assert not http.post("/v1/task-uploads", json={"files": hashes}).json()["missing"]
            with timed("read them"):
                contents = rules.controller.blobs.stream_many(hashes)
                assert sum(len(chunk) for chunks in contents for chunk in chunks) == FILES * 1024
    return [*rows, Row("S3: peak memory, both ends", processes.peak_megabytes(os.getpid()), "MB")]
