"""A worker's own lease and heartbeater, against a service whose leases are so long that no renewal falls due."""

import contextlib
import json
import time
import uuid

import httpx
import pytest

from mlproctor_controller.schemas.worker import Claim, NodeReport
from mlproctor_workers.client import GatewayClient, Lease
from mlproctor_workers.jobs.heartbeat import Heartbeater, output_pause
from tests.support.service import Service
from tests.support.waiting import until


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """Its own worker takes nothing."""
    with Service(
        tmp_path_factory.mktemp("idle"), lease_seconds=86400, begin_without_workers=True, starter_tasks=False
    ) as service:
        (own,) = service.operator.get("/v1/workers")
        service.operator.post(f"/v1/workers/{own['name']}/drain", {"draining": True})
        yield service


class Held:
    def __init__(self, service):
        self.run = service.begin()
        self.job = self.run.job(["true"])
        self.link = GatewayClient(service.url, service.token)
        self.node = NodeReport(
            name=uuid.uuid4().hex,
            boot="first",
            pools=["easy"],
            slots=1,
            hardware={"cpu_model": "none", "cores": 4, "memory_bytes": 2**34},
            gpus=[],
            sandbox="bubblewrap",
            runtime={"name": "python-cpu", "sha256": "0" * 64},
            unenforced=[],
        )
        self.link.report(self.node)
        self.lease = self.link.claim(Claim(lease=uuid.uuid4().hex, node=self.node.name, boot="first"))
        self.calls = []
        self.link.http.event_hooks["request"] = [lambda sent: self.calls.append(sent.url.path.split("/")[-1])]
        self.heartbeater = Heartbeater(self.lease)


@pytest.fixture
def held(idle):
    held = Held(idle)
    with contextlib.closing(held.link.http), held.heartbeater:
        until(lambda: held.calls)
        yield held
        held.heartbeater.stop.set()


@pytest.mark.parametrize("op", ["cancel", "finish"])
def test_a_quiet_job_is_stopped_through_one_waiting_call(idle, held, op):
    held.run.write("meanwhile", "a change that is no order")
    assert not held.heartbeater.stop.is_set()
    idle.op(op, run=held.run.id, **{"job": held.job.job} if op == "cancel" else {}).raise_for_status()
    until(held.heartbeater.stop.is_set)
    assert (held.calls, held.heartbeater.lease_lost) == (["orders"], False)


def test_new_output_does_not_wait_for_a_renewal(held):
    held.heartbeater.stdout.write(b"epoch 1\n")
    until(lambda: held.job.refresh().stdout == "epoch 1\n")
    assert held.calls == ["orders", "heartbeat"]


def test_an_agent_is_said_to_be_busy_only_after_it_has_been_computing(held):
    beats = []
    held.link.http.event_hooks["request"].append(
        lambda sent: beats.append(json.loads(sent.content).get("busy"))
    )
    for cpu_seconds in (0.01, 100, 100):
        noted_at, before = held.heartbeater._cpu_noted
        held.heartbeater._cpu_noted = noted_at - 1, before  # as if a second had passed
        held.heartbeater.note_cpu(cpu_seconds)
        held.heartbeater.stdout.write(b".")
        until(lambda: held.job.refresh().stdout == "." * held.heartbeater.stdout.total)
    # The news may go in a call of its own, just before the output.
    assert [busy for busy in beats if busy is not None] in ([False, True, False], [False, True, False, False])


def test_a_job_that_the_controller_has_given_up_is_stopped_before_its_next_renewal(held):
    held.link.report(held.node.model_copy(update={"boot": "second"}))
    until(held.heartbeater.stop.is_set)
    assert held.heartbeater.lease_lost


def test_a_worker_that_could_start_no_thread_for_a_while_still_gets_its_orders(idle):
    held = Held(idle)
    start, failures = held.heartbeater._listener.start, [RuntimeError("can't start new thread")]

    def flaky():
        if failures:
            raise failures.pop()
        start()

    held.heartbeater._listener.start = flaky
    with contextlib.closing(held.link.http), held.heartbeater:
        idle.op("finish", run=held.run.id).raise_for_status()
        until(held.heartbeater.stop.is_set)
    assert not failures


def test_orders_that_do_not_come_leave_the_job_running(held):
    route = f"/jobs/{held.job.job}/orders"
    request = {"lease": held.lease._secret, "run": held.run.id, "wait": 0.05}
    assert held.link.post(route, json=request)["stop"] is False


@pytest.mark.parametrize(
    ("is_away", "term", "age"), [(True, 1.5, 0), (False, 600, 300)], ids=["away", "only its waits fail"]
)
def test_a_job_is_stopped_only_after_a_whole_term_with_no_answer(idle, is_away, term, age):
    held = Held(idle)

    def cut(request):
        if is_away or json.loads(request.content)["wait"]:
            raise httpx.ConnectError("away")

    held.link.http.event_hooks["request"].append(cut)
    brief = held.lease.assignment.model_copy(update={"lease_seconds": term, "patience_seconds": 0})
    lease = Lease(held.link, held.lease._secret, brief, began := time.monotonic() - age)
    with contextlib.closing(held.link.http), Heartbeater(lease) as heartbeater:
        until(lambda: heartbeater.stop.is_set() or lease.seconds_left() > 2 * term + 1)
    assert heartbeater.lease_lost == is_away
    assert not is_away or time.monotonic() - began > term
    idle.op("finish", run=held.run.id).raise_for_status()


def test_output_is_sent_less_often_as_it_grows_long_or_its_job_old():
    assert [output_pause(0, age) for age in (1, 20, 3600)] == [0.1, 2, 3]
    assert output_pause(2 * 2**20, 1) == 2
