import hashlib
import http.client
import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.gateway.envelope import refusal
from tests.support.waiting import until

MIB = 2**20
NAMES = [
    "a b",
    " padded ",
    "100%",
    "%41",
    "a?b=c",
    "a#b",
    "a+b;c",
    "é/日本語/🙂",
    "two\nlines",
    "a\n",
    "a",
    "...",
    "a\\b",
]


def route(run, path, area="work"):
    return f"/v1/runs/{run.id}/files/{area}/{path}"


def start_upload(service, run, path, length):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)
    headers = {"Authorization": f"Bearer {run.token}", "Content-Length": str(length)}
    connection.request("PUT", route(run, path), headers=headers)
    return connection


def unfinished(service):
    return list((service.home / "controller/blobs/incoming").iterdir())


def resident_bytes(service):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024


def test_a_big_file_passes_both_ways_without_being_held_in_memory(service, run):
    size, sent, received = 150 * MIB, hashlib.sha256(), hashlib.sha256()
    memory = [resident_bytes(service)]

    def pieces():
        for number in range(size // MIB):
            piece = number.to_bytes(4) * (MIB // 4)
            sent.update(piece)
            memory.append(resident_bytes(service))
            yield piece

    written = service.request("PUT", route(run, "big"), content=pieces()).json()
    assert written == {"ok": True, "result": {"sha256": sent.hexdigest(), "size": size}}
    with service.http.stream(
        "GET", route(run, "big"), headers={"Authorization": f"Bearer {run.token}"}
    ) as response:
        for piece in response.iter_bytes(MIB):
            received.update(piece)
            memory.append(resident_bytes(service))
    assert received.hexdigest() == sent.hexdigest() == response.headers["X-Content-SHA256"]
    assert max(memory) - memory[0] < 75 * MIB


def test_one_range_is_honoured_and_any_other_gives_the_whole(service, run):
    run.write("digits", "0123456789")
    for wanted, content, span in [
        ("bytes=2-4", b"234", "bytes 2-4/10"),
        ("bytes=0-0", b"0", "bytes 0-0/10"),
        ("bytes=7-", b"789", "bytes 7-9/10"),
        ("bytes=-2", b"89", "bytes 8-9/10"),
        ("bytes=8-99", b"89", "bytes 8-9/10"),
        ("bytes=-99", b"0123456789", "bytes 0-9/10"),
        *(
            (odd, b"0123456789", None)
            for odd in ("bytes=5-2", "bytes=10-", "bytes=-", "bytes=0-1,3-4", "rows=1-2")
        ),
    ]:
        response = service.request("GET", route(run, "digits"), headers={"Range": wanted})
        assert (response.content, response.headers.get("Content-Range")) == (content, span), wanted
        assert response.status_code == (206 if span else 200)


def test_an_empty_file_is_a_file(service, run):
    assert service.request("PUT", route(run, "empty")).json()["result"]["size"] == 0
    assert run.read("empty") == run.read("empty", limit=5) == b""


def test_odd_names_reach_a_job_as_they_were_written(service, run):
    for name in NAMES:
        assert service.request("PUT", route(run, quote(name)), content=name.encode()).status_code == 200, name
    assert [run.read(name).decode() for name in NAMES] == NAMES
    script = "import json, sys; print(json.dumps([open(name).read() for name in sys.argv[1:]]))"
    assert json.loads(run.job(["python3", "-c", script, *NAMES]).wait().stdout) == NAMES


def test_a_bad_path_is_refused_and_writes_nothing(service, run):
    for path in ("%2E%2E/x", "a%2F..%2Fb", "a%00", "caf%E9", "", "x" * 256, "folder/", "/elsewhere/x"):
        for method in ("PUT", "GET"):
            expected = (404, "not_found") if (method, path) == ("GET", "folder/") else (400, "bad_request")
            assert refusal(service.request(method, route(run, path))) == expected, path
    assert refusal(service.request("PUT", route(run, "x", "data"))) == (403, "forbidden")
    assert refusal(service.request("GET", route(run, "answers.csv", "private"))) == (400, "bad_request")
    assert run.list() == []


def test_a_body_cut_short_changes_nothing(service, run):
    run.write("file", "before")
    connection = start_upload(service, run, "file", 10 * MIB)
    connection.send(bytes(6 * MIB))
    until(lambda: unfinished(service))
    connection.close()
    until(lambda: not unfinished(service))
    assert run.read("file") == b"before"


def test_an_upload_that_outlasts_its_run_is_refused(service, run):
    connection = start_upload(service, run, "late", 2)
    connection.send(b"1")
    until(lambda: unfinished(service))
    run.finish()
    connection.send(b"2")
    assert json.load(connection.getresponse())["code"] == "run_closed"
    connection.close()
    assert run.list() == []


@pytest.fixture
def small_run(service):
    return service.begin(disk_mib=1)


def test_the_quota_refuses_a_declared_length_before_any_of_the_body(service, small_run):
    connection = start_upload(service, small_run, "big", MIB + 1)
    response = connection.getresponse()
    assert (response.status, json.load(response)["code"]) == (413, "too_large")
    connection.close()


def test_the_quota_holds_for_a_chunked_body_and_counts_a_replaced_file_once(service, small_run):
    for _ in range(2):
        small_run.write("full", bytes(MIB))
    response = service.request("PUT", route(small_run, "full"), content=iter([bytes(MIB), b"x"]))
    assert refusal(response) == (413, "too_large")
    assert [(entry.name, entry.size) for entry in small_run.list()] == [("full", MIB)]
    until(lambda: not unfinished(service))
