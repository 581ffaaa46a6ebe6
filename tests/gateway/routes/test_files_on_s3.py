import hashlib

import httpx
import pytest

from mlproctor_controller.schemas import frames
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
