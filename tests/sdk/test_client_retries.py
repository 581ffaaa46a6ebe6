import asyncio
import collections
import http.server
import json
import os
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest

from mlproctor import AsyncClient, Client, Refused, Unreachable
from mlproctor._client import wire
from tests.support.tasks import submission


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes one request on, and spoils the reply in the next way that `faults` lists."""

    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests += 1
        fault = proxy.faults.popleft() if proxy.faults else None
        if isinstance(fault, tuple):
            return self.answer(*fault)
        reply = proxy.service.http.request(self.command, self.path, content=body, headers=dict(self.headers))
        proxy.after_each()
        if fault == "drop":
            return None
        if fault == "503":
            return self.answer(503, b"<h1>Service Unavailable</h1>")
        content = {"cut": reply.content[:-1], "flip": reply.content[::-1]}.get(fault, reply.content)
        return self.answer(reply.status_code, content, reply.headers)

    do_GET = do_PUT = do_POST = relay

    def answer(self, status, content, headers=None):
        self.send_response_only(status)
        for name, value in (headers or {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(wire, "random", SimpleNamespace(uniform=lambda low, high: low / 10))


@pytest.fixture(scope="module")
def task(service):
    return service.new_task()


@pytest.fixture
def run(service, task):
    return service.operator.begin(task)


@pytest.fixture
def proxy(service):
    with http.server.HTTPServer(("127.0.0.1", 0), Relay) as server:
        server.service, server.faults, server.requests = service, collections.deque(), 0
        server.url, server.after_each = f"http://127.0.0.1:{server.server_port}", lambda: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["sync", "async"])
def call(request, service, proxy):
    """Do one thing with a new client, through the proxy, which the given faults await."""

    async def call_async(action, *arguments, **options):
        async with AsyncClient(*arguments, **options) as client:
            return await action(client)

    def call(action, *faults, url=proxy.url, token=service.token, **options):
        proxy.faults, proxy.requests = collections.deque(faults), 0
        if request.param == "async":
            return asyncio.run(call_async(action, url, token, **options))
        with Client(url, token, **options) as client:
            return action(client)

    return call


SPOILED = ("drop", "503", "cut")


def test_lost_replies_never_begin_a_second_run(service, proxy, call):
    team = service.new_token("team")
    run = call(lambda client: client.begin("synthetic-linear"), *SPOILED, token=team)
    assert proxy.requests == 4
    assert [each["run"] for each in service.request("GET", "/v1/runs", team).json()] == [run.id]
    assert service.op("status", run.token, run=run.id).status_code == 200


def test_lost_replies_never_start_a_second_job(run, proxy, call):
    call(lambda client: client.run(run.id).job(["sh", "-c", "echo once >> tally"]), *SPOILED)
    assert proxy.requests == 4
    assert run.job(["cat", "tally"]).wait().stdout == "once\n"


def test_a_job_that_is_waited_for_runs_once_though_replies_are_lost(run, call):
    argv = ["sh", "-c", "echo once >> tally; cat tally"]
    job = call(lambda client: client.run(run.id).job(argv, wait=True), *SPOILED)
    assert (job.state, job.stdout, run.read("tally")) == ("succeeded", "once\n", b"once\n")


def test_lost_replies_never_spend_a_second_slot_though_the_artifact_changes(run, proxy, call):
    first = run.write("submission.csv", submission())
    proxy.after_each = lambda: run.write("submission.csv", submission(proxy.requests))
    evaluation = call(lambda client: client.run(run.id).evaluate(), *SPOILED)
    assert (proxy.requests, evaluation.artifact_sha256) == (4, first.sha256)
    assert run.status().submissions_left == 1


def test_a_transfer_starts_again_after_a_lost_or_damaged_reply(run, call, tmp_path):
    content = os.urandom(2**21)
    (tmp_path / "up").write_bytes(content)
    call(lambda client: client.run(run.id).upload("file", tmp_path / "up"), *SPOILED)
    call(lambda client: client.run(run.id).download("file", tmp_path / "down"), "cut", "flip")
    assert (tmp_path / "down").read_bytes() == content
    assert call(lambda client: client.run(run.id).read("file"), "cut", "flip") == content
    assert sorted(os.listdir(tmp_path)) == ["down", "up"]


def test_a_refusal_is_not_retried(proxy, call):
    with pytest.raises(Refused) as refused:
        call(lambda client: client.begin("no-such-task"))
    assert (refused.value.code, proxy.requests) == ("not_found", 1)


@pytest.mark.parametrize(
    ("status", "code", "requests"),
    [
        (503, "no_capacity", 1),
        (503, "platform_unavailable", 1),
        (503, "unavailable", 2),
        (429, "rate_limited", 2),
        (408, "request_timeout", 2),
    ],
)
def test_only_a_transient_fault_is_waited_out(proxy, call, status, code, requests):
    busy = (status, json.dumps({"ok": False, "error": "not now", "code": code}).encode())
    with pytest.raises(Refused):
        call(lambda client: client.begin("no-such-task"), busy)
    assert proxy.requests == requests


@pytest.mark.parametrize("page", [b"<html>Sign in</html>", b'{"hello": 1}', b"[]"])
def test_another_servers_page_is_never_taken_for_an_answer(call, tmp_path, page):
    for action in [
        lambda client: client.ping(),
        lambda client: client.result("r"),
        lambda client: client.run("r").read("file"),
        lambda client: client.run("r").write("file", "x"),
        lambda client: client.run("r").download("file", tmp_path / "file"),
    ]:
        with pytest.raises(Refused, match="bad_reply"):
            call(action, (200, page))


def test_a_service_that_stays_away_is_unreachable(call):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Unreachable, match=url) as error:
            call(lambda client: client.ping(), url=url, retry_seconds=0.2)
    assert isinstance(error.value.__cause__, httpx.ConnectError)
