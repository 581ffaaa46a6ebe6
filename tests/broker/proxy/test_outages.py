"""Endpoints that hang, beside those that an agent only keeps busy, through the real proxy."""

import contextlib
import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mlproctor.operations import StopReason
from mlproctor_broker.proxy import exchange, trials
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.models import budgets, outages
from mlproctor_controller.runs import lookup as run_lookup
from tests.broker.proxy.world import TEXT, Agent
from tests.support.model_endpoint import Fail, Reply
from tests.support.waiting import until

USUAL_PATIENCE = trials.PATIENCE_SECONDS


class Scene:
    """A trial's patience is short only while none can be answered, so that busy cores fail no other."""

    def __init__(self, served, endpoint, release, patch):
        self.world, self.endpoint, self.release, self.patch = served, endpoint, release, patch
        self.has_call = threading.Event()
        self.model = served.new_model()

    def agent(self, way="embedded", **limits):
        return Agent(self.world, way, model=self.model, **limits)

    def hang(self, opens_after=0):
        def step(request):
            if "tools" not in request.body:
                self.has_call.set()
                time.sleep(opens_after)
            return Reply(TEXT, input_tokens=1, held=self.release)

        self._stall(step)

    def recover(self):
        del self.endpoint.step
        self.patch.setattr(trials, "PATIENCE_SECONDS", USUAL_PATIENCE)

    def one_slot(self, when_full=None):
        """It sends nothing until a reply is complete, and never notices a hang-up."""
        slot = threading.Lock()

        def step(request):
            if not slot.acquire(blocking=when_full is None):
                return when_full
            if "tools" not in request.body:
                self.has_call.set()
                self.release.wait(60)
            slot.release()
            return Reply(TEXT, input_tokens=1)

        self._stall(step)

    def _stall(self, step):
        self.patch.setattr(trials, "PATIENCE_SECONDS", 0.5)
        self.endpoint.step = step

    def give_up(self, agent, after_its_200=False, **body):
        """Not before the endpoint has the call, since one that it never got says nothing of it. Gives when it had."""
        request = agent.request(max_tokens=100, **body)
        self.has_call.clear()
        connection = http.client.HTTPConnection(request.url.host, request.url.port, timeout=60)
        with contextlib.closing(connection):
            connection.request("POST", request.url.path, request.content, dict(request.headers))
            assert self.has_call.wait(60)
            arrived_by = now(agent)
            if after_its_200:
                assert connection.getresponse().status == 200
            time.sleep(0.15)
        return arrived_by


@pytest.fixture
def scene(world, endpoint, held, monkeypatch):
    return Scene(world, endpoint, held, monkeypatch)


def close(agent, reason=StopReason.FINISHED):
    agent.rules.do(lambda tx: finish.close(tx, run_lookup.lock(tx, agent.run), reason))


def seal(agent):
    return agent.rules.do(budgets.seal, agent.run)


def now(agent):
    return agent.rules.do(lambda tx: tx.now)


@pytest.mark.parametrize("stream", [False, True], ids=["unstreamed", "after its 200"])
def test_a_hang_is_lost_from_its_start_however_often_the_agent_retries(scene, stream):
    agent = scene.agent()
    scene.hang(opens_after=0.2)
    first_call = scene.give_up(agent, stream, stream=stream)
    assert agent.rules.on(agent.run, outages.awaits_trial) or agent.is_failing()
    while not agent.is_failing():
        scene.give_up(agent, stream, stream=stream)
    scene.give_up(agent, stream, stream=stream)
    scene.recover()
    until(lambda: not agent.is_failing() and not agent.rules.on(agent.run, outages.awaits_trial))
    (span,) = agent.outages()
    assert span.since < first_call < span.until
    assert agent.record()[0]["ending"] in ("broken", "abandoned")


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_outage_is_dated_from_the_earliest_call_whichever_reports_first(scene, order):
    agent = scene.agent()
    scene.hang()
    moments = [now(agent), now(agent)]
    for each in order:
        agent.rules.do(outages.begin, agent.run, moments[each])
    assert [span.since for span in agent.outages()] == moments[:1]


def test_a_witness_gives_its_reservation_back_when_the_endpoint_recovers(scene):
    agent = scene.agent(max_steps=2, max_tokens=400)
    scene.hang()
    scene.give_up(agent)
    until(agent.is_failing)
    time.sleep(1)  # or the next call would count as a witness too
    scene.recover()
    assert agent.ask(max_tokens=200).status_code == 200
    assert [call["ending"] for call in agent.record()] == ["broken", "answered"]
    assert len(agent.outages()) == 1


def test_a_hang_until_the_deadline_is_lost_and_settled_by_the_measured_speed(scene, monkeypatch):
    monkeypatch.setattr(outages, "LEAST_PATIENCE_SECONDS", 0.5)
    agent = scene.agent()
    scene.endpoint.play(Fail(500))
    agent.ask()  # so that a trial measures it
    scene.hang()
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(agent.ask, max_tokens=20)
        assert scene.has_call.wait(60)
        assert agent.rules.on(agent.run, outages.awaits_trial)
        closed_at = now(agent)
        close(agent, StopReason.DEADLINE)
        assert answer.result().status_code == 502
    until(lambda: seal(agent))
    (span,) = agent.outages()
    assert span.since < closed_at


@pytest.mark.parametrize("when_full", [None, Fail(503), Fail(0)], ids=["queues", "503", "refuses"])
def test_hanging_up_on_a_one_slot_server_earns_no_lost_time(scene, when_full, monkeypatch):
    agent = scene.agent()
    scene.one_slot(when_full)
    scene.give_up(agent, stream=True)
    until(agent.is_failing)
    close(agent)
    assert not seal(agent)
    monkeypatch.setattr(exchange, "GRACE_SECONDS", 60)  # for a reply that is just behind the trial's
    scene.release.set()
    until(lambda: seal(agent))
    assert agent.outages() == []


def test_a_call_of_another_run_at_another_broker_is_a_witness_too(scene):
    filler, refused = scene.agent("by port"), scene.agent("embedded")
    scene.one_slot(Fail(503))
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(filler.ask)
        assert scene.has_call.wait(60)
        assert refused.ask().status_code == 503
        assert refused.is_failing()
        close(refused)
        assert not seal(refused)
        time.sleep(exchange.GRACE_SECONDS)
        scene.release.set()
        assert answer.result().status_code == 200
    assert (seal(refused), refused.outages()) == (True, [])


def test_a_spent_account_is_an_outage_whatever_the_calls_in_flight_bring(scene):
    agent = scene.agent()
    scene.endpoint.play(Reply(TEXT, held=scene.release))
    with contextlib.ExitStack() as stack:
        rest = stack.enter_context(agent.streaming())
        scene.endpoint.down = Fail(400, "Your credit balance is too low")
        assert agent.ask().status_code == 400
        scene.release.set()
        list(rest)
    assert len(agent.outages()) == 1
