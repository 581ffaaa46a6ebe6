"""One caller cannot hurt another, nor outlast its token."""

import asyncio
import contextlib
import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import anyio
import httpx
import pytest
from starlette.requests import Request

from mlproctor import Client
from mlproctor import operations as ops
from mlproctor_controller import limits
from mlproctor_controller.auth import tokens
from mlproctor_controller.evaluations import validation
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lifecycle import begin
from mlproctor_controller.limits import MIB, Allowance
from mlproctor_controller.storage.tables import Job, Role
from mlproctor_gateway.http import bodies
from mlproctor_gateway.http.allowances import Accounts, Usage
from mlproctor_gateway.http.turns import Turns
from mlproctor_scoring.spec import Check
from tests.gateway.envelope import answered
from tests.support.databases import on_both
from tests.support.gateway import gateway, operator_token
from tests.support.refusals import refused
from tests.support.rules import LEASE
from tests.support.waiting import until

lapsing = pytest.mark.parametrize("how", ["revoked", "expired"])


class Scene:
    def __init__(self, rules, url, stack):
        self.rules, self.url, self._stack = rules, url, stack
        self.http = stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
        self.task, self.counted = rules.new_task(), threading.Event()

    def token(self, role=Role.TEAM, name="ada"):
        return self.rules.do(tokens.create, self.rules.operator, role, name, None, 3600)[1]

    def begin(self, team, request_id=None):
        request = ops.Begin(task=self.task, request_id=request_id)
        return self.rules.do(begin.begin, self.rules.do(tokens.authenticate, team), request)

    def lapse(self, token, how):
        if how == "expired":
            self.rules.pass_time(3601)
            return
        self.rules.do(tokens.revoke, self.rules.operator, self.rules.do(tokens.authenticate, token).token_id)

    def op(self, token, op, **fields):
        return self.http.post("/v1/ops", json={"op": op, **fields}, headers=bearer(token))

    def open(self, token, body, length=None, route="/v1/ops", method="POST"):
        """A request that has been counted, and whose answer is read later. With a `length`, `body` is its start."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        self._stack.callback(connection.close)
        self.counted.clear()
        connection.request(method, route, body, bearer(token) | {"Content-Length": str(length or len(body))})
        assert self.counted.wait(60)
        if length:
            # By this answer the gateway is waiting for the rest, which then takes too long to have come at once.
            self.http.get("/healthz").raise_for_status()
            time.sleep(2 * bodies._AT_ONCE_SECONDS)
        return connection


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def refusal_of(connection):
    response = connection.getresponse()
    return response.status, json.load(response).get("code")


@pytest.fixture
def scene(rules, monkeypatch):
    admit = Usage.admit

    def counting(*given):
        made.counted.set()
        admit(*given)

    monkeypatch.setattr(Usage, "admit", counting)
    with gateway(rules) as url, contextlib.ExitStack() as stack:
        yield (made := Scene(rules, url, stack))


@lapsing
@pytest.mark.parametrize("fields", [{"op": "job", "argv": ["true"]}, {"op": "list"}], ids=["job", "list"])
def test_a_token_that_lapses_while_its_body_comes_is_refused(scene, how, fields):
    team = scene.token()
    body = json.dumps({"run": scene.begin(team).run, **fields}).encode()
    slow = scene.open(team, body[:5], len(body))
    scene.lapse(team, how)
    slow.send(body[5:])
    assert (refusal_of(slow), scene.rules.offered()) == ((401, "unauthorized"), [])


@on_both
def test_a_change_is_undone_if_its_token_lapses_before_the_commit(scene, monkeypatch):
    team, start = scene.token(), job_requests.start
    run = scene.begin(team).run

    def slow_start(*arguments):
        scene.rules.step_clock(3601)
        return start(*arguments)

    monkeypatch.setattr(job_requests, "start", slow_start)
    assert (scene.op(team, "job", run=run, argv=["true"]).status_code, scene.rules.offered()) == (401, [])
    trajectory = scene.http.get(f"/v1/runs/{run}/trajectory", headers=bearer(operator_token(scene.rules)))
    assert "the token has expired" in trajectory.text


@on_both
def test_a_file_is_not_written_if_its_token_is_revoked_while_it_is_stored(scene, monkeypatch):
    team, blobs = scene.token(), scene.rules.controller.blobs
    run, put = scene.begin(team), blobs.put

    def slow_put(content):
        with ThreadPoolExecutor() as elsewhere:
            elsewhere.submit(scene.lapse, team, "revoked").result()
        return put(content)

    monkeypatch.setattr(blobs, "put", slow_put)
    assert scene.op(run.token, "write", run=run.run, path="late", base64="").status_code == 401
    assert scene.op(operator_token(scene.rules), "read", run=run.run, path="late").status_code == 404


def test_a_token_may_revoke_itself(scene):
    token = operator_token(scene.rules)
    route = f"/v1/tokens/{scene.rules.do(tokens.authenticate, token).token_id}"
    assert [scene.http.delete(route, headers=bearer(token)).status_code for _ in range(2)] == [200, 401]


@on_both
@lapsing
def test_a_long_poll_ends_when_its_token_lapses(scene, how):
    team, worker = scene.token(), scene.token(Role.WORKER, "pool")
    run = scene.begin(team)
    job = scene.rules.start_job(run.run)
    first_due = scene.rules.do(lambda tx: tx.session.get_one(Job, job).due_at)
    status = {"op": "status", "run": run.run, "wait": 20}
    polls = [
        scene.open(team if how == "expired" else run.token, status),
        scene.open(
            worker, {"lease": LEASE, "run": run.run, "wait": 20}, route=f"/v1/worker/jobs/{job}/orders"
        ),
    ]
    others = scene.open(operator := operator_token(scene.rules), status)
    # If the clock moved before the renewal, that would find the lease lapsed as well as the token.
    until(lambda: scene.rules.do(lambda tx: tx.session.get_one(Job, job).due_at) > first_due)
    assert not answered(polls)
    scene.lapse(team, how)
    if how == "revoked":
        scene.lapse(worker, how)
    assert [refusal_of(poll) for poll in polls] == [(401, "unauthorized")] * 2
    assert not answered([others])
    scene.lapse(operator, "revoked")


@pytest.mark.parametrize(
    ("method", "route"),
    [
        ("POST", "/v1/ops"),
        ("POST", "/v1/experiments"),
        ("POST", "/v1/task-uploads/files"),
        ("PUT", "/v1/runs/{}/files/work/a"),
        ("POST", "/sign-in"),
    ],
)
def test_a_body_that_stops_is_given_up(scene, monkeypatch, method, route):
    monkeypatch.setattr(limits, "BODY_SILENCE_SECONDS", 0.1)
    route = route.format(scene.rules.begin(scene.task))
    response = scene.open(operator_token(scene.rules), b"{", 1000, route, method).getresponse()
    assert (response.status, response.headers["Connection"]) == (408, "close")


def test_a_body_may_take_long_but_may_not_trickle(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(bodies, "time", clock)

    def read(piece):
        """It comes every ten seconds, for five minutes."""
        more = iter([True] * 29 + [False])

        async def receive():
            clock.now += 10
            return {"type": "http.request", "body": piece, "more_body": next(more)}

        scope = {"type": "http", "headers": [], "state": {}, "usage": Usage(Accounts())}
        return asyncio.run(bodies.read(Request(scope, receive), 64 * MIB))

    assert len(read(bytes(80 * 1024))) == 30 * 80 * 1024
    with refused("request_timeout", "under 8 KiB a second"):
        read(bytes(40 * 1024))


def test_more_run_tokens_gain_nothing(scene, monkeypatch):
    monkeypatch.setattr(limits, "RUN_ALLOWANCE", Allowance(2, MIB, 100))
    monkeypatch.setattr(limits, "ALL_RUNS_ALLOWANCE", Allowance(3, MIB, 100))
    team = scene.token()
    first, second, third = (scene.begin(team, "the same run").token for _ in range(3))
    stalled = [scene.open(token, b"{", 9) for token in (first, second)]
    assert "a run may have at most 2 requests open" in scene.op(third, "ping").text
    stalled.append(scene.open(scene.begin(team).token, b"{", 9))
    turned_away = scene.op(scene.begin(team).token, "ping")
    assert (turned_away.status_code, turned_away.headers["Retry-After"]) == (429, "1")
    assert "the runs that one token began may have at most 3" in turned_away.text
    assert scene.op(team, "ping").is_success
    assert scene.op(scene.begin(scene.token(name="bob")).token, "ping").is_success
    stalled[0].close()
    until(lambda: scene.op(third, "ping").is_success)


def test_a_stranger_has_an_allowance_too(scene, monkeypatch):
    monkeypatch.setattr(limits, "RUN_ALLOWANCE", Allowance(100, MIB, 100))
    forms = [scene.open(None, b"a", MIB, "/sign-in") for _ in range(2)]
    (turned_away,) = until(lambda: answered(forms))
    assert turned_away.getresponse().status == 429


def test_a_body_of_no_declared_length_is_counted_as_it_comes(scene, monkeypatch):
    monkeypatch.setattr(limits, "TOKEN_ALLOWANCE", Allowance(100, 2 * MIB, 100))
    team = scene.token()
    scene.open(team, b"{", MIB)
    sent = scene.http.post("/v1/ops", content=iter([b" " * MIB] * 2), headers=bearer(team))
    assert (sent.status_code, scene.op(team, "ping").status_code) == (429, 200)


def test_an_answer_that_is_not_read_stays_on_its_callers_account(scene, monkeypatch):
    monkeypatch.setattr(limits, "RUN_ALLOWANCE", Allowance(100, 30 * MIB, 100))
    run = scene.begin(scene.token())
    scene.rules.write(run.run, bytes(16 * MIB), "large")
    read = {"op": "read", "run": run.run, "path": "large", "limit": 16 * MIB}
    unread = scene.open(run.token, read)
    until(lambda: answered([unread]))
    assert scene.op(run.token, **read).status_code == 429
    assert json.load(unread.getresponse())["result"]["eof"]
    until(lambda: scene.op(run.token, **read).is_success)


def test_the_sdk_waits_out_a_spent_allowance(scene, monkeypatch):
    monkeypatch.setattr(limits, "TOKEN_ALLOWANCE", Allowance(100, MIB, 1))
    monkeypatch.setattr(limits, "BURST_SECONDS", 1)
    statuses = []
    with Client(scene.url, scene.token()) as client:
        client._http.event_hooks["response"].append(lambda response: statuses.append(response.status_code))
        until(lambda: client.ping() and 429 in statuses)
    assert statuses[-3:] == [200, 429, 200]


def test_a_flood_of_checks_does_not_stand_before_anothers(scene, monkeypatch):
    team, over = scene.token(), threading.Event()
    hog, other = scene.begin(team), scene.begin(team)
    slow = scene.rules.write(hog.run, "slow")
    scene.rules.write(other.run, "quick")

    def check(controller, task, artifacts, *_):
        if artifacts[0].sha256 == slow:
            over.wait()
        return [Check(valid=True)]

    monkeypatch.setattr(validation, "until_valid", check)
    flood = [scene.open(hog.token, {"op": "validate", "run": hog.run}) for _ in range(100)]
    try:
        assert scene.op(other.token, "validate", run=other.run).json()["result"]["valid"]
        assert not answered(flood)
    finally:
        over.set()
    assert {each.getresponse().status for each in flood} == {200}


def test_a_team_with_many_runs_takes_turns_with_another():
    order = []

    async def queue():
        turns = Turns(anyio.CapacityLimiter(1), each_run=1, each_token=1)
        callers = [tokens.Caller(f"t{n}", Role.RUN, f"run-{n}", None, "many") for n in range(20)]
        callers.append(tokens.Caller("t", Role.RUN, "run", None, "one"))
        await asyncio.gather(*(turns.take(each, lambda e=each: order.append(e.root_id)) for each in callers))

    asyncio.run(queue())
    assert (order.index("one"), len(order)) == (1, 21)
