"""The relay, between a client on the port and a stand-in for the gateway."""

import asyncio
import contextlib
import socket
import threading
import time

import httpx
import pytest

from mlproctor_workers.agents import relay as relaying
from mlproctor_workers.agents.relay import Relay
from mlproctor_workers.agents.routes import Access
from tests.support.agent_ports import RUN, TOKEN, Gateway
from tests.support.waiting import until

SECRET = "the-jobs-secret"
MIB = 2**20


class Port:
    def __init__(self, gateway, held):
        listener = held.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        self.gateway, self.address, self._held = gateway, listener.getsockname(), held
        self.serving = held.enter_context(contextlib.ExitStack())
        self.faults = set()
        """The relay's task for each connection that has met one."""
        self.serving.enter_context(
            Relay(gateway.url).serving(
                Access(RUN, SECRET, TOKEN), listener, lambda: self.faults.add(asyncio.current_task())
            )
        )
        self.http = held.enter_context(
            httpx.Client(
                base_url="http://{}:{}".format(*self.address),
                headers={"Authorization": f"Bearer {SECRET}"},
                trust_env=False,
                verify=False,
                timeout=30,
            )
        )

    def send(self, line, body=b"", headers=None):
        """As it is written, which no HTTP client would allow."""
        connection = self._held.enter_context(socket.create_connection(self.address, timeout=30))
        headers = f"Content-Length: {len(body)}" if headers is None else headers
        connection.sendall(
            f"{line} HTTP/1.1\r\nHost: x\r\nX-Api-Key: {SECRET}\r\n{headers}\r\n\r\n".encode() + body
        )
        return connection


@pytest.fixture
def port():
    with Gateway() as gateway, contextlib.ExitStack() as held:
        yield Port(gateway, held)


def status_of(connection):
    return int(connection.recv(12)[-3:])


def test_each_admitted_route_reaches_the_gateway_with_the_real_token(port):
    file = f"/v1/runs/{RUN}/files/work/a%2Fb%2Ecsv"
    model_routes = [
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages?beta=true",
        "/v1/messages/count_tokens",
    ]
    routes = [("POST", "/v1/ops", ""), ("POST", "/mcp", ""), ("GET", file, ""), ("PUT", file, "")]
    routes += [("GET", "/v1/models", "/v1/model"), *(("POST", route, "/v1/model") for route in model_routes)]
    for method, route, prefix in routes:
        assert port.http.request(method, route, content=b"{}").json()["result"] == {"echo": prefix + route}
    assert {call.headers["authorization"] for call in port.gateway.calls} == {f"Bearer {TOKEN}"}
    assert {call.body for call in port.gateway.calls} == {b"{}"}


def test_only_the_protocols_headers_go_on(port):
    headers = {
        "X-Api-Key": SECRET,
        "Anthropic-Beta": "b",
        "Cookie": "c",
        "X-Forwarded-For": "d",
        "Upgrade": "h2c",
    }
    port.http.post("/v1/messages", headers=headers)
    (call,) = port.gateway.calls
    assert call.headers["anthropic-beta"] == "b"
    assert not {"x-api-key", "cookie", "x-forwarded-for", "upgrade"} & call.headers.keys()
    assert SECRET not in str(call.headers)


def test_every_other_route_is_not_found(port):
    for line in (
        *(
            "GET /healthz",
            "GET /openapi.json",
            "GET /",
            "HEAD /",
            "GET /v1/tasks",
            "GET /v1/ops",
            "POST /v1/ops/",
        ),
        *(
            "POST /v1/worker/claim",
            "POST /v1/models",
            "POST /v1/models/m/trial",
            "POST /v1/model/v1/responses",
        ),
        *(
            "GET /v1/responses/r1",
            "POST /v1/files",
            f"GET /v1/runs/{RUN}/result",
            "GET /v1/runs/run-2/files/work/a",
        ),
        *(f"GET /v1/runs/{RUN}/files/work/{path}" for path in ("../../result", "%2E%2E%2Fa", "a\\..\\b")),
        *(f"POST {port.gateway.url}/v1/ops", f"CONNECT 127.0.0.1:{port.gateway.port}"),
    ):
        assert status_of(port.send(line)) == 404, line
    assert not port.gateway.calls


@pytest.mark.parametrize("key", ["", "Bearer wrong", f"Bearer {TOKEN}", f"Basic {SECRET}"])
def test_a_call_without_the_secret_is_refused_in_its_own_protocols_form(port, key):
    model, operation = (
        port.http.post(route, headers={"Authorization": key}, content=bytes(MIB))
        for route in ("/v1/messages", "/v1/ops")
    )
    assert (model.status_code, model.json()["error"]["type"]) == (401, "authentication_error")
    assert (operation.status_code, operation.json()["code"]) == (401, "unauthorized")
    assert not port.gateway.calls


def test_what_is_not_http_is_refused_and_the_port_goes_on(port):
    assert status_of(port.send("no such line")) == 400
    assert status_of(port.send("POST /v1/ops", headers="X: " + "x" * 200_000)) == 431
    assert status_of(port.send("POST /v1/ops", b"zz\r\n", "Transfer-Encoding: chunked")) == 400
    assert port.http.post("/v1/ops").is_success


def test_a_body_goes_on_with_one_kind_of_length(port):
    both = "Content-Length: 1\r\nTransfer-Encoding: chunked"
    assert status_of(port.send("POST /v1/ops", b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", both)) == 200
    (call,) = port.gateway.calls
    assert call.body == b"abc"
    assert "content-length" not in call.headers


def test_a_sender_that_waits_for_leave_is_given_it(port):
    connection = port.send("POST /v1/ops", headers="Content-Length: 2\r\nExpect: 100-continue")
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    connection.sendall(b"{}")
    assert status_of(connection) == 200


def test_a_large_file_arrives_whole_in_both_directions(port):
    content = bytes(range(251)) * 20_000
    port.gateway.answer = lambda call, handler: handler.whole(200, call.body)
    assert port.http.put(f"/v1/runs/{RUN}/files/work/a", content=content).content == content


def test_a_stream_comes_piece_by_piece_and_hanging_up_ends_it(port):
    ended = threading.Event()

    def stream(call, handler):
        handler.begin_stream()
        handler.chunk(b"first")
        handler.await_hang_up()
        ended.set()

    port.gateway.answer = stream
    with port.http.stream("POST", "/v1/responses") as response:
        assert next(response.iter_raw()) == b"first"
    assert ended.wait(30)


def test_an_agent_that_does_not_read_holds_the_gateway_back(port):
    stalled = []

    def flood(call, handler):
        handler.begin_stream()
        handler.connection.settimeout(0.5)
        sent = 0
        with contextlib.suppress(TimeoutError):
            while sent < 256:
                handler.chunk(bytes(MIB))
                sent += 1
        stalled.append(sent)

    port.gateway.answer = flood
    port.send("POST /v1/responses")
    assert until(lambda: stalled)[0] < 64  # the kernel's own buffers take some


@pytest.mark.parametrize("streams", [False, True])
def test_a_call_that_the_gateway_drops_is_noted_as_our_fault(port, streams):
    def die(call, handler):
        if streams:
            handler.begin_stream()
        handler.close_connection = True

    port.http.post("/v1/responses")
    assert not port.faults
    port.gateway.answer = die
    port.send("POST /v1/responses")
    until(lambda: port.faults)


def test_an_agent_that_is_dropped_for_not_reading_has_met_no_fault_of_ours(port, monkeypatch):
    monkeypatch.setattr(relaying, "_UNREAD_SECONDS", 0.1)
    dropped = threading.Event()

    def flood(call, handler):
        handler.begin_stream()
        handler.connection.settimeout(0.5)
        with contextlib.suppress(TimeoutError):
            while True:
                handler.chunk(bytes(MIB))
        handler.close_connection = True
        dropped.set()

    port.gateway.answer = flood
    connection = port.send("POST /v1/responses")
    assert dropped.wait(30)
    while connection.recv(MIB):
        pass
    assert not port.faults


def test_an_agent_has_only_so_many_connections(monkeypatch):
    monkeypatch.setattr(relaying, "MOST_CONNECTIONS", 2)
    with Gateway() as gateway, contextlib.ExitStack() as held:
        port = Port(gateway, held)
        first, second, third = (port.send("POST /v1/ops") for _ in range(3))
        assert (status_of(first), status_of(second)) == (200, 200)
        third.settimeout(0.2)
        with pytest.raises(TimeoutError):
            status_of(third)
        first.close()
        third.settimeout(30)
        assert status_of(third) == 200


def test_an_agent_that_asks_without_pause_is_slowed_and_not_refused(monkeypatch):
    monkeypatch.setattr(relaying, "CALLS_PER_SECOND", 20)
    monkeypatch.setattr(relaying, "_BURST_SECONDS", 0)
    began = time.monotonic()
    with Gateway() as gateway, contextlib.ExitStack() as held:
        port = Port(gateway, held)
        assert all(port.http.post("/v1/ops").is_success for _ in range(10))
        assert time.monotonic() - began >= 0.5


def test_a_call_waits_through_a_restart_unless_its_agent_has_given_up(port, monkeypatch):
    monkeypatch.setattr(relaying, "_HANG_UP_SECONDS", 1)
    port.gateway.__exit__()
    with socket.socket() as reserved:  # so that no other test is given the gateway's port meanwhile
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        reserved.bind(("127.0.0.1", port.gateway.port))
        port.send("POST /v1/responses", b"abandoned" * 10_000).close()
        (abandoned,) = until(port.faults.copy)
        waiting = port.send("POST /v1/responses", b"wanted")
        until(lambda: len(port.faults) == 2)
        port.gateway.__enter__()
    assert status_of(waiting) == 200
    until(abandoned.done)
    assert [call.body for call in port.gateway.calls] == [b"wanted"]


def test_a_call_that_was_sent_is_never_sent_again(port):
    port.gateway.answer = lambda call, handler: handler.connection.shutdown(socket.SHUT_RDWR)
    response = port.http.post("/v1/chat/completions", content=b"{}")
    assert (response.status_code, response.json()["error"]["code"]) == (502, "unavailable")
    assert len(port.gateway.calls) == 1


def test_a_stream_that_breaks_does_not_pass_for_a_whole_one(port):
    def break_off(call, handler):
        handler.begin_stream()
        handler.chunk(b"half")
        handler.connection.shutdown(socket.SHUT_RDWR)

    port.gateway.answer = break_off
    with pytest.raises(httpx.TransportError):
        port.http.post("/v1/responses")


def test_the_jobs_end_breaks_its_calls_off(port):
    ended = threading.Event()
    port.gateway.answer = lambda call, handler: handler.await_hang_up() or ended.set()
    connection = port.send("POST /v1/responses")
    until(lambda: port.gateway.calls)
    port.serving.close()
    assert ended.wait(30)
    assert connection.recv(1) == b""
