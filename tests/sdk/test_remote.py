import json
import socket
import subprocess
import sys

import httpx
import pytest

from mlproctor import _remote
from mlproctor._client import relay
from mlproctor.operations import OPERATIONS


@pytest.fixture
def remote(service, tmp_path, capsys):
    def send(request, connection=None, encoding="utf-8"):
        file = tmp_path / "connection.json"
        good = {"url": service.url, "token": service.token}
        file.write_text(json.dumps(good if connection is None else connection), encoding)
        status = _remote.main(["--connection", str(file), request])
        shown = capsys.readouterr()
        assert bool(shown.out) == (status == 0)
        return status, json.loads(shown.out or shown.err)

    return send


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_request_and_a_connection_are_read_as_windows_saves_them(remote, tmp_path, encoding):
    (tmp_path / "request.json").write_bytes('{\r\n"op": "ping"\r\n}\r\n'.encode(encoding))
    status, result = remote(f"@{tmp_path / 'request.json'}", encoding=encoding)
    assert (status, result["protocol"]) == (0, "mleb-ssh-v1")


@pytest.mark.parametrize(
    ("request_", "connection", "cause"),
    [
        ('{"op": "dance"}', None, "no operation"),
        ("{op: ping}", None, "the request is not valid JSON"),
        ("[]", None, "one JSON object"),
        ('{"op": "\udcff"}', None, "not valid Unicode"),
        ("@absent.json", None, "absent.json cannot be read"),
        ("--wrong", None, "usage: mleb-remote"),
        ("{}", [], "one JSON object"),
        ("{}", {"url": "http://127.0.0.1:1"}, 'needs "url" and "token"'),
        ("{}", {"url": "gateway", "token": "t"}, "not an http or https URL"),
        ("{}", {"url": 8750, "token": "t"}, "must be strings"),
        ("{}", {"url": "http://127.0.0.1:1", "ssh_host": "a"}, "keep one"),
        ("{}", {"ssh_host": "-V"}, "not a host's name"),
    ],
)
def test_a_fault_is_json_on_standard_error_that_names_the_cause(remote, request_, connection, cause):
    status, reply = remote(request_, connection)
    assert status == 2
    assert cause in reply["error"]


def test_the_relay_knows_which_operations_take_a_request_id():
    in_the_table = {op: "request_id" in kind.model_fields for op, kind in OPERATIONS.items()}
    assert in_the_table == relay._TAKES_REQUEST_ID


def test_a_call_loads_none_of_the_libraries_that_are_slow_to_start(service, tmp_path):
    file = tmp_path / "connection.json"
    file.write_text(json.dumps({"url": service.url, "token": service.token}))
    script = "import sys; from mlproctor import _remote; assert _remote.main() == 0; print(*sys.modules)"
    command = [sys.executable, "-c", script, "--connection", file, '{"op": "ping"}']
    loaded = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert {"httpx", "pydantic", "rich", "click"}.intersection(loaded) == {"httpx"}


def test_a_service_that_stays_away_is_reported(remote, monkeypatch):
    monkeypatch.setattr(relay, "_RETRY_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        status, reply = remote('{"op": "ping"}', {"url": url, "token": "t"})
    assert (status, reply["code"]) == (2, "unavailable")


@pytest.mark.parametrize(("fields", "outcome"), [({}, 0), ({"request_id": None}, 2)])
def test_a_lost_reply_never_starts_a_job_twice(remote, service, monkeypatch, fields, outcome):
    run, ask, jobs = service.begin(), relay._ask, []

    def losing_the_first(*arguments):
        reply = ask(*arguments)
        jobs.append(reply["result"]["job"])
        if len(jobs) == 1:
            raise httpx.ReadError("the connection was reset")
        return reply

    monkeypatch.setattr(relay, "_ask", losing_the_first)
    status, _ = remote(json.dumps({"op": "job", "run": run.id, "argv": ["true"], **fields}))
    assert (status, len(set(jobs))) == (outcome, 1)
    run.finish()
