import hashlib
import random
import tempfile
import time

import httpx
import pytest

from mlproctor import Client
from mlproctor_controller.limits import MIB
from mlproctor_controller.schemas import frames
from mlproctor_workers import client as worker_client
from tests.support.environment import export
from tests.support.gateway import gateway, operator_token
from tests.support.rules import Rules
from tests.support.services import S3


@pytest.mark.system
def test_files_pass_through_to_s3_and_its_absence_is_a_refusal(tmp_path, monkeypatch):
    with S3(tmp_path) as s3:
        export(monkeypatch, s3.env)
        rules = Rules(tmp_path, blob_url=s3.new_bucket())
        rules.report_node()
        file = f"/v1/runs/{rules.begin()}/files/work/notes"
        headers = {"Authorization": f"Bearer {operator_token(rules)}"}
        contents = [b"%d" % (number % 70) for number in range(150)]
        body = b"".join(frames.pack((len(content), [content]) for content in contents))
        with (
            gateway(rules) as url,
            httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as http,
        ):
            hashes = http.post("/v1/task-uploads/files", content=body).json()
            assert hashes == [hashlib.sha256(content).hexdigest() for content in contents]
            assert http.post("/v1/task-uploads", json={"files": [*hashes, "0" * 64]}).json()["missing"] == [
                "0" * 64
            ]
            http.put(file, content=b"0123456789").raise_for_status()
            s3.kill()
            for refused in (
                http.get(file),
                http.put(file, content=b"never acknowledged"),
                http.post("/v1/task-uploads/files", content=body),
            ):
                assert (refused.status_code, refused.json()["code"]) == (503, "unavailable")
            s3.start()
            assert http.get(file, headers={"Range": "bytes=2-4"}).content == b"234"


@pytest.mark.parametrize("sender", ["worker", "sdk"])
@pytest.mark.parametrize(
    ("parts", "part_seconds", "timeout"),
    [
        pytest.param(5, 0, 60, id="at once"),  # a sender gives the hash first only from 32 MiB
        pytest.param(24, 5 / 6, 5, id="for longer than any timeout", marks=pytest.mark.thorough),
    ],
)
def test_a_large_file_goes_to_s3_as_it_comes_and_is_never_on_disk(
    s3, tmp_path, monkeypatch, sender, parts, part_seconds, timeout
):
    export(monkeypatch, s3.env)
    rules = Rules(tmp_path, blob_url=s3.new_bucket())
    rules.report_node()
    run, token, blobs = rules.begin(), operator_token(rules), rules.controller.blobs
    (file := tmp_path / "checkpoint").write_bytes(random.Random(1).randbytes(MIB) * 8 * parts)
    name = hashlib.sha256(file.read_bytes()).hexdigest()
    with blobs._bucket.client(patient=True) as client:  # three parts are sent at a time
        client.meta.events.register("before-send.s3.UploadPart", lambda **_: time.sleep(part_seconds))
    monkeypatch.setattr(worker_client, "_TRANSFER_TIMEOUT_SECONDS", timeout)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "no such folder"))
    with gateway(rules) as url, Client(url, token, timeout=timeout, retry_seconds=0) as client:
        if sender == "sdk":
            assert client.run(run).upload("checkpoint", file).sha256 == name
        else:
            rules.queue_job(run)
            lease = worker_client.GatewayClient(url, token).claim(rules.asking())
            (small := tmp_path / "small").write_bytes(b"small")
            hashes = [hashlib.sha256(b"small").hexdigest(), name]
            assert lease.upload([small, file], hashes) == hashes
    assert blobs.size(name) == file.stat().st_size
    file.unlink()
    blobs._delete(blobs._key(name))


@pytest.mark.parametrize("claimed", ["0" * 64, "../elsewhere"])
def test_a_file_with_a_false_hash_is_refused(service, run, claimed):
    route, headers = f"/v1/runs/{run.id}/files/work/file", {"X-Content-SHA256": claimed}
    assert service.request("PUT", route, content=b"content", headers=headers).json()["code"] == "bad_request"
    assert service.request("GET", route).status_code == 404
