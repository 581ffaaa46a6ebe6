"""One real process on one run of a real service."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mlproctor import operations as ops
from mlproctor_runner import limits
from mlproctor_runner.agents.journal import Journal
from mlproctor_runner.errors import RunnerError
from tests.support.processes import is_alive
from tests.support.waiting import until

FAILS_ONCE = "[ ! -e started ] || exit 0; touch started; until [ -e fail ]; do sleep 0.05; done; exit 1"


def test_a_program_that_outlasts_its_run_is_stopped(team, served, supervising, said, monkeypatch):
    monkeypatch.setattr(limits, "TIDY_SECONDS", 0)
    supervisor = supervising("echo up; sleep 300")
    run = supervisor.client.begin(served[0])
    with ThreadPoolExecutor() as threads:
        ended = threads.submit(supervisor.supervise, run)
        until(lambda: "up" in said)
        run.finish()
        assert ended.result().code is None


def test_the_deadline_stops_a_program_that_ignores_sigterm_and_its_children(
    team, served, supervising, monkeypatch
):
    monkeypatch.setattr(limits, "TIDY_SECONDS", 3600)
    monkeypatch.setattr(limits, "STOP_SECONDS", 0.2)
    supervisor = supervising("trap '' TERM; sleep 300 & echo $! > new; mv new child; wait")
    run, watch = supervisor.client.begin(served[0]), supervisor._watch
    nearly_over = run.status().model_copy(update={"seconds_left": 0.2})
    monkeypatch.setattr(run, "status", lambda: nearly_over)
    monkeypatch.setattr(supervisor, "_watch", lambda *what: until(Path("child").exists) and watch(*what))
    assert supervisor.supervise(run).code is None
    until(lambda: not is_alive(int(Path("child").read_text())))


def test_a_crash_finishes_the_run_and_watching_adds_nothing_to_its_record(
    team, served, supervising, monkeypatch
):
    monkeypatch.setattr(limits, "POLL_SECONDS", 0.01)
    handlers = [signal.getsignal(each) for each in signal.valid_signals()]
    supervisor = supervising("sleep 0.5; exit 3")
    result, ended = supervisor.run_once(ops.Begin(task=served[0]))
    assert (result.status, str(ended)) == ("agent_failure", "exited with status 3")
    assert [signal.getsignal(each) for each in signal.valid_signals()] == handlers
    with open("trajectory", "wb") as file:
        supervisor.client.runs.export_trajectory(result.run, "jsonl", file)
    entries = map(json.loads, Path("trajectory").read_text().splitlines())
    assert sum(entry.get("times", 1) for entry in entries if entry.get("op") == "status") == 1


def test_a_run_that_has_ended_gets_no_agent(team, served, supervising):
    supervisor = supervising("touch started")
    run = supervisor.client.begin(served[0])
    run.finish()
    assert supervisor.supervise(run) is None
    assert not Path("started").exists()


def test_a_lost_model_finishes_an_examination_and_leaves_a_learning_run_open(team, served, supervising):
    supervisor = supervising("exit 69")
    examined, learning = supervisor.client.begin(served[0]), supervisor.client.begin(served[0])
    assert supervisor.supervise(examined).lost_model
    with pytest.raises(RunnerError, match="could not use its model"):
        supervisor.supervise(learning, journal=Journal(Path("out")))
    assert [run.status().stop_reason for run in (examined, learning)] == ["finished", None]
    learning.finish()


@pytest.mark.parametrize("closes", [False, True])
def test_an_agent_that_fails_in_an_outage_starts_again_or_its_run_is_marked(
    route, served, supervising, said, monkeypatch, closes
):
    monkeypatch.setattr(limits, "TIDY_SECONDS", 3600)
    supervisor, journal = supervising(FAILS_ONCE), Journal(Path("out"))
    run = supervisor.client.begin(served[0])
    with ThreadPoolExecutor() as threads:
        ended = threads.submit(supervisor.supervise, run, journal=journal)
        until(Path("started").exists)
        if closes:
            supervisor.client.runs.cancel(run.id)  # as its deadline would
        route.cut()
        Path("fail").touch()
        until(lambda: any(line.startswith("Waiting for the service") for line in said))
        route.is_cut = False
        assert (ended.result().code, ended.result().in_outage) == ((1, True) if closes else (0, False))
    assert journal.fault(run) == ("closed while its agent was not running" if closes else None)
    assert "The service is back" in said


@pytest.mark.parametrize("has_started", [False, True])
def test_an_outage_is_not_waited_out_for_ever(route, team, served, supervising, monkeypatch, has_started):
    monkeypatch.setattr(limits, "OUTAGE_SECONDS", 0.3)
    supervisor = supervising("echo $$ > pid.new; mv pid.new pid; exec sleep 200")
    run = supervisor.client.begin(served[0])
    with ThreadPoolExecutor() as threads:
        if not has_started:
            route.cut()
        ended = threads.submit(supervisor.supervise, run)
        if has_started:
            until(Path("pid").exists)
            route.cut()
        with pytest.raises(RunnerError, match=r"no answer from .* Once it is back"):
            ended.result()
    assert not (has_started and is_alive(int(Path("pid").read_text())))
    team.runs.cancel(run.id)
