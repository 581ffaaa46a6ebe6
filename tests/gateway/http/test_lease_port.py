"""The port that pods may reach, `begin` with no worker, and a gateway that is stopping."""

import contextlib
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from types import SimpleNamespace

import httpx
import pytest

from mlproctor import Client
from mlproctor import operations as ops
from mlproctor_cli.services.cluster import lease_connections
from mlproctor_cli.services.http import Lingering, listen, served, url_of
from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs import workers
from mlproctor_controller.lifecycle import begin
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.app import create_app
from mlproctor_gateway.http import lease_port
from mlproctor_gateway.http.lease_port import LeasePort
from mlproctor_gateway.operations import dispatch
from tests.support.gateway import operator_token
from tests.support.refusals import refused
from tests.support.rules import Rules
from tests.support.waiting import until


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(lease_port, "REFUSAL_SECONDS", 0)
    rules, ready = Rules(tmp_path, begin_without_workers=False), threading.Event()
    ready.set()
    app = create_app(rules.controller, ready.is_set)
    with contextlib.closing(rules.controller.database), contextlib.ExitStack() as stack:
        main, side = stack.enter_context(listen(0)), stack.enter_context(listen(0))
        front = Lingering(LeasePort(app, side.getsockname()[1]))
        stack.enter_context(
            served(front, main, side, protocol=lease_connections.guarding(side.getsockname()[1]))
        )
        stack.callback(app.state.waiters.close)
        stack.callback(app.state.claim_polls.close)
        stack.callback(front.linger, 0)
        yield SimpleNamespace(
            rules=rules, app=app, ready=ready, url=url_of(main), side=url_of(side), stop=stack.close
        )


def call(url, secret=None, method="POST", **body):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    return httpx.request(method, url, json=body, headers=headers, timeout=30, verify=False)


def test_a_lease_opens_its_own_jobs_routes_and_only_on_this_port(site):
    rules = site.rules
    rules.report_node()
    mine, other = (rules.start_job(rules.begin(), lease) for lease in ("mine", "other"))

    def beat(job, secret, url=site.side):
        return call(
            f"{url}/v1/worker/jobs/{job}/heartbeat", secret, lease="other" if job == other else "mine"
        )

    assert beat(mine, "mine").json()["stop"] is False
    assert beat(mine, None).status_code == beat(mine, "mine", site.url).status_code == 401
    for job, secret in ((other, "mine"), (mine, operator_token(rules)), ("job_none", "mine")):
        assert beat(job, secret).json()["code"] == "lease_lost"
    for _ in range(2):
        assert call(f"{site.side}/v1/worker/jobs/{mine}/commit", "mine", lease="mine", exit_code=0).is_success
    assert beat(mine, "mine").json()["code"] == "lease_lost"


def test_only_a_hosted_runs_token_reaches_the_operations(site):
    rules = site.rules
    rules.report_node()
    external = rules.do(begin.begin, rules.operator, ops.Begin(task=rules.new_task()))
    given = rules.start_agent(rules.begin_hosted(model=rules.new_model()))
    team = rules.do(tokens.create, rules.operator, Role.TEAM, "red", None, None)[1]
    with Client(site.side, given.agent.token) as agent:
        assert agent.call(ops.Status(run=given.run)).state == "active"
    assert call(f"{site.side}/v1/runs/{given.run}/files/data/train.csv", given.agent.token, "GET").is_success
    assert call(f"{site.side}/v1/model/v1/models", given.agent.token, "GET").is_success
    for token in (external.token, team, operator_token(rules)):
        assert call(f"{site.side}/v1/ops", token, op="status", run=external.run).status_code == 403


def test_no_other_route_answers_there_whatever_is_shown(site):
    token, opened = operator_token(site.rules), set()
    listed = [(method.upper(), path) for path, each in site.app.openapi()["paths"].items() for method in each]
    with httpx.Client(base_url=site.side, verify=False) as client:
        for method, path in (*listed, ("GET", "/"), ("GET", "/openapi.json"), ("GET", "/sign-in")):
            for headers in ({}, {"Authorization": f"Bearer {token}"}):
                answer = client.request(method, re.sub(r"{.*?}", "x", path), headers=headers)
                assert not answer.is_success, path
                if "only workstation pods" not in answer.text:
                    opened.add(path.partition("{job}")[0])
    assert opened == {"/v1/ops", "/v1/worker/jobs/", "/v1/runs/{run}/files/{area}/{path}"}


def connect(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), 20)


def beat_on(connection, job):
    head = (
        f"POST /v1/worker/jobs/{job}/heartbeat HTTP/1.1\r\nAuthorization: Bearer mine\r\nContent-Length: 16"
    )
    connection.sendall(head.encode() + b'\r\n\r\n{"lease":"mine"}')
    with HTTPResponse(connection) as answer:
        answer.begin()
        answer.read()
        return answer.status


def rest_of(connection):
    """Until the gateway closes it."""
    said = b""
    with contextlib.suppress(ConnectionError):
        while chunk := connection.recv(65536):
            said += chunk
    return said


def test_a_flood_loses_its_oldest_connections_and_a_lease_from_its_address_loses_none(site, monkeypatch):
    monkeypatch.setattr(lease_connections, "MOST_UNPROVEN", 4)
    site.rules.report_node()
    job = site.rules.start_job(site.rules.begin(), "mine")
    with contextlib.ExitStack() as held:
        ours = held.enter_context(connect(site.side))
        assert beat_on(ours, job) == 200
        on_main = [held.enter_context(connect(site.url)) for _ in range(6)]
        flood = [held.enter_context(connect(site.side)) for _ in range(20)]
        assert [rest_of(each) for each in flood[:16]] == [b""] * 16
        assert beat_on(ours, job) == beat_on(held.enter_context(connect(site.side)), job) == 200
        assert beat_on(on_main[0], job) == 401


@pytest.mark.parametrize(
    "sent",
    [b"GET / HTTP/1.1\r\nLong: " + b"x" * 2**20, b"GET / HTTP/1.1\r\n\r\n" * 1000],
    ids=["an endless header", "requests that do not wait"],
)
def test_a_connection_with_no_lease_cannot_fill_the_gateways_memory(site, sent):
    with connect(site.side) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(sent)
        assert rest_of(connection).count(b"HTTP/1.1") <= 1


def test_only_a_refusal_is_slow_and_a_lease_may_send_a_large_body(site, monkeypatch):
    monkeypatch.setattr(lease_port, "REFUSAL_SECONDS", 2)
    site.rules.report_node()
    url = f"{site.side}/v1/worker/jobs/{site.rules.start_job(site.rules.begin(), 'mine')}/heartbeat"
    padded = b'{"lease":"mine"}' + b" " * 2 * lease_connections.MOST_UNPROVEN_BYTES
    assert httpx.post(url, content=padded, headers={"Authorization": "Bearer mine"}, timeout=30).is_success
    with pytest.raises(httpx.ReadTimeout):
        httpx.post(url, headers={"Authorization": "Bearer guess"}, timeout=0.5)


@pytest.mark.parametrize("state", ["never seen", "silent", "unwell", "drained", "of another pool"])
def test_no_run_begins_while_its_pool_has_no_worker_that_serves(site, state, monkeypatch):
    monkeypatch.setattr(dispatch, "RESTART_SECONDS", 0.5)
    rules, task = site.rules, site.rules.new_task()
    if state != "never seen":
        news = {"unwell": {"trouble": "no engine"}, "of another pool": {"pools": ["hard"]}}
        rules.report_node(**news.get(state, {}))
    if state == "silent":
        rules.pass_time(31)
    if state == "drained":
        rules.do(workers.drain, rules.operator, "node", draining=True)
    with Client(site.url, operator_token(rules)) as client, refused("no_capacity", "no worker is serving"):
        client.call(ops.Begin(task=task))


@pytest.mark.parametrize("what", ["worker", "service"])
def test_begin_waits_for_what_is_just_starting(site, what, monkeypatch):
    rules, task, check = site.rules, site.rules.new_task(), workers.require_worker
    if what == "worker":
        rules.report_node(leaving=True, stopped=True)
    else:
        site.ready.clear()
    looks = []
    monkeypatch.setattr(workers, "require_worker", lambda *given: (looks.append(1), check(*given)))
    with Client(site.url, operator_token(rules)) as client, ThreadPoolExecutor() as threads:
        begun = threads.submit(client.call, ops.Begin(task=task))
        until(lambda: len(looks) > 1)
        rules.report_node(boot="second")
        assert begun.result().run


def test_a_stopping_gateway_answers_every_long_poll_and_ends_its_connection(site):
    rules, token = site.rules, operator_token(site.rules)
    rules.report_node()
    job = rules.start_job(run := rules.begin(), "mine")
    with ThreadPoolExecutor() as threads:
        polls = [
            threads.submit(call, f"{site.url}/v1/ops", token, op="job-status", run=run, job=job, wait=20),
            threads.submit(
                call, f"{site.side}/v1/worker/jobs/{job}/orders", "mine", lease="mine", run=run, wait=20
            ),
            threads.submit(
                call, f"{site.url}/v1/worker/claim", token, **dict(rules.asking(lease="x", wait=20))
            ),
        ]
        state = site.app.state
        until(lambda: len(state.waiters._by_run.get(run, ())) == 2 and state.claim_polls._polls)
        site.stop()
    answers = [poll.result() for poll in polls]
    assert [(each.status_code, each.headers["connection"]) for each in answers] == [(200, "close")] * 3
