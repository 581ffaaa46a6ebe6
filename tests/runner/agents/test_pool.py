"""The rules that experiments, rollouts and promotions share, with real processes and a real service."""

import signal
import threading
import uuid
from functools import partial
from pathlib import Path

import pytest

from mlproctor import operations as ops
from mlproctor._admin.experiments import CellState, Declaration
from mlproctor_runner import experiments, limits
from mlproctor_runner.agents.journal import Journal
from mlproctor_runner.agents.pool import AgentPool, PlannedRun, _Batch
from mlproctor_runner.errors import RunnerError
from tests.support.processes import is_alive
from tests.support.service import Service
from tests.support.tasks import submission
from tests.support.waiting import until

HANGS = "trap 'touch asked; exit 1' TERM; echo $$ > pid.new; mv pid.new pid; sleep 300 & wait"


def plan(pool, task, label, **fields):
    request = ops.Begin(task=task, request_id=uuid.uuid4().hex)
    return PlannedRun(label, partial(pool.client.call, request), **fields)


def with_submission(pool, task, label, state):
    def begin():
        begun = pool.client.call(ops.Begin(task=task))
        pool.client.run(begun.run).write("submission.csv", submission())
        return begun

    return PlannedRun(label, begin, state)


def test_live_runs_come_first_and_resolved_ones_are_left_alone(team, served, supervising, said):
    pool = AgentPool(supervising("mkdir alone && sleep 0.1 && rmdir alone && echo worked"), 1)
    played = pool.play([plan(pool, served[0], state, state=state) for state in CellState])
    assert [line for line in said if "|" in line] == [
        f"{state} | worked" for state in ("live", "not_started", "needs_rerun")
    ]
    assert (len(played.results), played.shortfall()) == (3, None)
    assert said[-1].endswith("(5 of 5 done)")


def test_agents_work_at_once(team, served, supervising):
    pool = AgentPool(
        supervising('touch "$PROCTOR_RUN.here"; until set -- *.here; [ $# = 3 ]; do sleep 0.05; done'), 3
    )
    assert set(pool.play([plan(pool, served[0], label) for label in "abc"]).results) == set("abc")


@pytest.mark.parametrize(("status", "quick_seconds"), [(1, 3600), (69, 0)])
def test_three_crashes_or_lost_models_in_a_row_end_the_work(
    team, served, supervising, monkeypatch, status, quick_seconds
):
    monkeypatch.setattr(limits, "QUICK_SECONDS", quick_seconds)
    pool = AgentPool(supervising(f"echo >> starts; [ $(wc -l < starts) = 2 ] || exit {status}"), 1)
    played = pool.play([plan(pool, served[0], label) for label in "abcdef"])
    assert set(played.results) == set("abcde")
    assert "3 times in a row" in played.shortfall()
    assert len(pool.client.runs.all()) == 5


@pytest.mark.parametrize(("may_crash", "quick_seconds"), [(True, 3600), (False, 0)])
def test_a_doubtful_kits_crashes_and_late_ones_do_not(
    team, served, supervising, monkeypatch, may_crash, quick_seconds
):
    monkeypatch.setattr(limits, "QUICK_SECONDS", quick_seconds)
    pool = AgentPool(supervising("exit 1"), 1)
    played = pool.play([plan(pool, served[0], label, may_crash=may_crash) for label in "abcd"])
    assert (len(played.results), played.shortfall()) == (4, None)


def test_a_run_that_cannot_begin_does_not_hold_up_the_others(team, served, supervising):
    pool = AgentPool(supervising("true"), 1)
    played = pool.play([plan(pool, "no-such-task", "bad"), plan(pool, served[0], "good")])
    assert list(played.results) == ["good"]
    assert played.shortfall().startswith("bad: it could not begin")
    assert played.shortfall(resolved=["bad"]) is None


def test_a_full_quota_is_waited_for(service, served, supervising, said, monkeypatch):
    name = uuid.uuid4().hex
    monkeypatch.setenv("PROCTOR_URL", service.url)
    monkeypatch.setenv("PROCTOR_TOKEN", service.new_token("team", name))
    assert service.proctor("team", "quota", name, "--live-runs", 1).returncode == 0
    pool = AgentPool(supervising("true"), 1)
    occupant = pool.client.begin(served[0])
    played = pool.play([plan(pool, served[0], "a")], check=occupant.finish)
    assert said[0].startswith("a: waiting for room")
    assert list(played.results) == ["a"]


def test_after_an_error_nothing_begins_and_what_is_under_way_is_played_out(
    team, served, supervising, monkeypatch
):
    script = "if mkdir first; then exit 69; fi; until [ -e go ]; do sleep 0.05; done"
    pool, collect = AgentPool(supervising(script), 2), _Batch._collect

    def release_the_second(batch):
        collect(batch)
        if batch.error:
            Path("go").touch()

    monkeypatch.setattr(_Batch, "_collect", release_the_second)
    with pytest.raises(RunnerError, match="could not use its model"):
        pool.play([plan(pool, served[0], label) for label in "abc"], journal=Journal(Path("out")))
    runs = sorted(pool.client.runs.all(), key=lambda result: result.state)
    assert [result.state for result in runs] == ["active", "finished"]
    pool.client.runs.cancel(runs[0].run)


def test_a_signal_stops_the_agents_even_if_another_thread_receives_it_and_their_runs_stay_live(
    team, served, supervising, monkeypatch
):
    monkeypatch.setattr(limits, "STOP_SECONDS", 60)

    def interrupt():
        until(Path("pid").exists)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)

    pool, journal = AgentPool(supervising(HANGS), 1), Journal(Path("out"))
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            pool.play([plan(pool, served[0], "a")], journal=journal)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert Path("asked").exists()
    assert not is_alive(int(Path("pid").read_text()))
    [left] = pool.client.runs.all()
    assert left.state == "active"
    pool.client.runs.cancel(left.run)  # as its deadline would
    assert journal.fault(pool.client.run(left.run)) == "closed while its agent was not running"


def test_abandoning_an_experiment_stops_its_agents(team, served, supervising):
    pool = AgentPool(supervising(HANGS), 1)
    experiment = pool.client.experiments.declare(Declaration(system="mine", tasks=served[:1])).id

    def abandon():
        until(Path("pid").exists)
        pool.client.experiments.abandon(experiment, "wrong prompt")

    threading.Thread(target=abandon).start()
    with pytest.raises(RunnerError, match="was abandoned while it ran"):
        experiments.run(pool, experiment)
    assert not is_alive(int(Path("pid").read_text()))
    pool.client.runs.cancel(pool.client.runs.all()[0].run)


@pytest.fixture
def official_task(tmp_path, monkeypatch):
    """Of a service with no account on its platform. The broker sends nothing, so each verdict ends up blocked."""
    settings = {"platforms": '["grader","kaggle"]', "platform_patience_seconds": 0.3}
    with Service(tmp_path, starter_tasks=False, **settings) as service:
        monkeypatch.setenv("PROCTOR_URL", service.url)
        monkeypatch.setenv("PROCTOR_TOKEN", service.token)
        yield service.new_task(official=True)


@pytest.mark.system
def test_an_infra_failure_is_rerun_twice_in_a_cell_and_never_in_a_rollout(official_task, supervising):
    pool = AgentPool(supervising("true"), 3)
    states = {"fresh": CellState.NOT_STARTED, "failed before": CellState.NEEDS_RERUN, "episode": None}
    played = pool.play(
        [with_submission(pool, official_task, label, state) for label, state in states.items()]
    )
    assert [result.status for result in pool.client.runs.all()] == ["infra_failure"] * (3 + 2 + 1)
    assert (list(played.results), set(played.given_up)) == (["episode"], {"fresh", "failed before"})
    assert "each of 2 reruns" in played.shortfall()


def test_a_run_that_waits_for_its_verdict_leaves_its_place_to_the_next(
    team, served, supervising, monkeypatch
):
    pool, both_wait = AgentPool(supervising("true"), 1), threading.Barrier(2)
    result = pool.supervisor.result
    monkeypatch.setattr(pool.supervisor, "result", lambda run: (both_wait.wait(60), result(run))[1])
    assert set(pool.play([plan(pool, served[0], label) for label in "ab"]).results) == set("ab")
