import itertools

import pytest

from mlproctor_broker.broker import Broker
from mlproctor_broker.platform import PlatformError
from mlproctor_broker.platforms.grader import GraderPlatform
from mlproctor_controller.evaluations import submissions
from tests.support.grader import BROKER_TOKEN, grader
from tests.support.tasks import submission


class Killed(BaseException):
    """Passes every handler, as `kill -9` would."""


class Faulty:
    """The real adapter, failing once at each of the moments: just before or just after one of its calls."""

    def __init__(self, platform, moments=(), fault=None):
        self._platform, self._fault = platform, fault
        self.moments, self.calls = set(moments), []
        self.pace = platform.pace

    def __getattr__(self, step):
        def call(*arguments):
            self._fail("before", step)
            answer = getattr(self._platform, step)(*arguments)
            self.calls.append(step)
            self._fail("after", step)
            return answer

        return call

    def _fail(self, *moment):
        if moment in self.moments:
            self.moments.remove(moment)
            raise self._fault


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with grader(tmp_path_factory.mktemp("grader")) as http:
        yield str(http.base_url)


def frozen(rules, text):
    run = rules.begin()
    rules.write(run, text)
    return run, rules.evaluate(run).id


def carry_to_the_end(rules, broker, run):
    for _ in range(20):
        (evaluation,) = rules.evaluations(run)
        if evaluation.state.final:
            return evaluation
        broker.process(evaluation.id)
    pytest.fail("the evaluation never became final")


@pytest.mark.parametrize("fault", [Killed(), PlatformError("connection reset")], ids=["killed", "outage"])
def test_a_fault_at_any_step_costs_neither_a_second_upload_nor_the_score(rules, url, fault):
    moments = itertools.product(["before", "after"], ["stage", "submit", "verdict"])
    platform = Faulty(GraderPlatform(url, BROKER_TOKEN), moments, fault)
    run, evaluation = frozen(rules, submission(4))
    broker = Broker(rules.controller, {"grader": platform}, "broker")
    while platform.moments:
        try:
            broker.process(evaluation)
        except Killed:
            broker = Broker(rules.controller, {"grader": platform}, "broker")
        assert rules.evaluations(run)[0].state == "pending"
    carried = carry_to_the_end(rules, broker, run)
    assert (carried.raw_score, platform.calls.count("submit")) == ("4.0", 1)
    assert carried.submission_id.startswith("sub_")


def test_a_duplicate_message_does_nothing(rules, url):
    platform = Faulty(GraderPlatform(url, BROKER_TOKEN))
    run, evaluation = frozen(rules, submission(4))
    broker = Broker(rules.controller, {"grader": platform}, "broker")
    carry_to_the_end(rules, broker, run)
    platform.calls.clear()
    broker.process(evaluation)
    assert platform.calls == []


def test_an_outage_is_pending_then_blocked_and_the_agent_never_reads_the_platform(rules, url):
    broker = Broker(rules.controller, {"grader": GraderPlatform(url, "a wrong token")}, "broker")
    run, evaluation = frozen(rules, submission(4))
    broker.process(evaluation)
    assert rules.evaluations(run)[0].state == "pending"
    rules.pass_time(3601)
    rules.sweep()
    blocked = carry_to_the_end(rules, broker, run)
    assert blocked.state == "blocked"
    assert "401" not in rules.on(run, submissions.view, blocked).error
    result = rules.finish(run)
    assert (result.score, "401" in result.evaluations[0].platform_message) == (None, True)
