"""Which faults count against the service, and what they make of a run. Each run here has 1,000 seconds."""

import errno
from datetime import timedelta

import pytest

from mlproctor._admin.pools import Quota
from mlproctor.training import reward
from mlproctor_controller.audit import integrity
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.experiments import declarations, totals
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lifecycle.retry import retry_blocked
from mlproctor_controller.lost_time import heartbeat
from mlproctor_controller.runs import quotas
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.tables import Node, Role
from mlproctor_controller.trajectories import events
from mlproctor_controller.trajectories.redaction import Excerpt
from mlproctor_scoring.audit.receipts import verify_receipt
from tests.support.databases import on_both
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")

OURS, THEIRS, OK = ("infra_failure", "service"), ("agent_failure", "agent"), ("ok", None)
FULL = {"refusal": {"code": "storage_full", "error": "full"}}


@pytest.fixture
def rules(new_rules):
    made = new_rules(lease_seconds=2000)
    made.report_node(gpus=[1000])
    return made


@pytest.fixture
def task(rules):
    return rules.new_task(wall_seconds=1000)


def about(seconds):
    """An outage's first second cannot be known."""
    return pytest.approx(seconds, abs=1.5)


def with_placeholder(rules, task, **options):
    run = rules.begin(task, **options)
    rules.write(run, "the sample")
    rules.judge(rules.evaluate(run), "10.5")
    return run


def ending(rules, run):
    result = rules.finish(run)
    verify_receipt(rules.receipt(run), rules.vkeys())
    return (result.status, result.blame), result.lost_seconds


def said(rules, run, op, outcome):
    rules.do(events.record, [events.Call(run, rules.operator, "http", op, Excerpt(outcome, {}), 0)])


@on_both
def test_an_outage_across_the_deadline_is_ours_whatever_was_scored(rules, task):
    experiment = rules.declare(task, seeds=[1, 2])
    thinking = rules.begin(task, experiment=experiment, seed=1)
    training = with_placeholder(rules, task, experiment=experiment, seed=2)
    rules.pass_time(400)
    rules.outage(5000)
    for run in (thinking, training):
        assert ending(rules, run) == (OURS, about(600))
        result = rules.result(run)
        assert (result.ranked, result.score, reward(result), list(result.lost_to)) == (
            False,
            None,
            None,
            ["outage"],
        )
    assert rules.begin(task, experiment=experiment, seed=2) != training
    assert integrity.check(rules.controller).problems == []


@pytest.mark.parametrize(
    ("seconds", "expected", "flagged"), [(8, OK, False), (15, OK, True), (95, OK, True), (105, OURS, True)]
)
def test_a_hundredth_of_the_clock_is_flagged_and_a_tenth_fails(rules, task, seconds, expected, flagged):
    run = with_placeholder(rules, task)
    rules.outage(seconds)
    assert ending(rules, run) == (expected, about(seconds))
    assert ("lost_time" in rules.result(run).flags) is flagged


def test_a_run_waits_for_its_result_until_an_outage_is_on_record(rules, task):
    """As when a controller outlives every gateway, or the database has no room for the heartbeat."""
    run = rules.begin(task)
    rules.do(heartbeat.beat)
    rules.step_clock(1500)
    rules.sweep()
    assert rules.result(run).state == "finalizing"
    rules.do(heartbeat.beat)
    assert ending(rules, run) == (OURS, about(1000))


def test_neither_an_idle_service_nor_a_busy_one_was_down(rules, task):
    rules.do(heartbeat.beat)
    rules.step_clock(5000)
    run = rules.begin(task)
    rules.do(heartbeat.beat)
    rules.step_clock(500)
    rules.do(heartbeat.beat, queued=timedelta(seconds=500))
    assert ending(rules, run) == (THEIRS, 0)


@pytest.mark.parametrize(("worked", "expected"), [(510, (THEIRS, 0)), (20, (OURS, about(480)))])
def test_an_outage_costs_nothing_for_as_long_as_a_job_carried_on(rules, task, worked, expected):
    run = rules.begin(task)
    job = rules.start_job(run)
    rules.outage(500)
    rules.commit(job, wall_seconds=worked)
    assert ending(rules, run) == expected


def test_a_lost_job_is_ours_even_after_a_look_around(rules, task):
    run = rules.begin(task)
    rules.start_job(run)
    rules.report_node(boot="second")
    rules.commit(rules.start_job(run))
    assert ending(rules, run) == (OURS, about(0))


@pytest.mark.parametrize(("seconds", "expected"), [(50, OK), (150, OURS)])
def test_a_lost_job_and_the_outage_that_killed_it_count_once(rules, task, seconds, expected):
    run = with_placeholder(rules, task)
    rules.start_job(run)
    rules.pass_time(seconds - 30)
    rules.outage(30)
    rules.report_node(boot="second")
    assert ending(rules, run) == (expected, about(seconds))


@pytest.mark.parametrize(
    ("code", "lost"), [(JobCode.WORKER_LOST, 0), (JobCode.NODE_FAULT, 300), (JobCode.TIME_LIMIT, 0)]
)
def test_a_job_costs_its_time_only_if_we_lost_its_files(rules, task, code, lost):
    run = with_placeholder(rules, task)
    job = rules.start_job(run)
    rules.pass_time(300)
    rules.commit(job, code=code, exit_code=None)
    assert ending(rules, run)[1] == about(lost)


def test_a_job_kept_waiting_by_another_team_is_ours_and_says_so(rules, task):
    rules.start_job(rules.begin(task, rules.caller(Role.TEAM, "hog")))
    run = rules.begin(task)
    job = rules.queue_job(run)
    rules.pass_time(1500)
    assert ending(rules, run) == (OURS, about(1000))
    seen = rules.job(run, job)
    assert (seen.state, seen.code, seen.started_at) == ("cancelled", "no_worker", None)
    assert "no worker took the job" in seen.error


@on_both
def test_a_wait_behind_the_teams_own_job_is_its_own_and_the_rest_is_ours(rules, task):
    ahead = rules.start_job(rules.begin(task))
    run = rules.begin(task)
    job = rules.queue_job(run)
    rules.pass_time(600)
    rules.commit(ahead)
    rules.pass_time(50)
    rules.claim(job)
    rules.commit(job)
    assert ending(rules, run) == (THEIRS, about(50))


def test_a_wait_behind_the_runs_own_job_is_its_own(rules, task):
    run = rules.begin(task)
    first, second = rules.start_job(run), rules.queue_job(run)
    rules.pass_time(1500)
    rules.sweep()
    rules.commit(first, code=JobCode.CANCELLED, exit_code=None)
    assert (ending(rules, run), rules.job(run, second).code) == ((THEIRS, 0), "cancelled")


@pytest.mark.parametrize(("quota", "lost"), [(1, 0), (2, 500)])
def test_a_job_on_another_pools_worker_is_in_the_way_only_by_the_quota(rules, task, quota, lost):
    rules.start_job(rules.begin(task))
    with rules.controller.write() as tx:
        node = tx.session.get_one(Node, "node")
        node.report = node.report | {"pools": ["hard"]}
        quotas.set_quota(tx, rules.operator, rules.operator.team, Quota(running_jobs=quota))
    rules.queue_job(run := rules.begin(task))
    rules.pass_time(500)
    assert ending(rules, run)[1] == about(lost)


@pytest.mark.parametrize(("holder", "lost"), [("another team", 500), ("its own team", 0), (None, 0)])
def test_a_wait_for_a_gpu_is_ours_while_another_team_holds_it(rules, holder, lost):
    task = rules.new_task(tier="medium", wall_seconds=1000)
    if holder:
        caller = rules.caller(Role.TEAM, "hog") if holder == "another team" else None
        rules.start_job(rules.begin(task, caller), "another lease", gpu=True)
    rules.start_job(rules.begin(task))
    rules.queue_job(run := rules.begin(task), gpu=True)
    rules.pass_time(500)
    assert ending(rules, run)[1] == about(lost)


def test_the_usual_moment_before_each_job_adds_up_to_nothing(rules):
    run = rules.begin(wall_seconds=100)
    for _ in range(30):
        job = rules.queue_job(run)
        rules.pass_time(0.5)
        rules.claim(job)
        rules.commit(job, data_seconds=0.5)
    assert ending(rules, run) == (THEIRS, 0)


@pytest.mark.parametrize(("cancelled", "expected"), [(False, (OURS, about(200))), (True, (THEIRS, 0))])
def test_a_wait_for_the_data_is_ours_unless_the_agent_threw_it_away(rules, task, cancelled, expected):
    run = rules.begin(task)
    job = rules.start_job(run)
    rules.pass_time(300)
    if cancelled:
        rules.on(run, job_requests.cancel, job)
    rules.commit(job, data_seconds=200)
    assert ending(rules, run) == expected


@pytest.mark.parametrize(
    ("op", "expected"), [("write", OURS), ("job", OURS), ("evaluate", OURS), ("report", THEIRS)]
)
def test_work_that_our_full_disk_refused_is_ours_whatever_came_after(rules, task, op, expected):
    run = rules.begin(task)
    said(rules, run, op, FULL)
    rules.commit(rules.start_job(run))
    assert ending(rules, run)[0] == expected


@on_both
def test_a_full_disk_counts_until_there_is_room_however_long_the_agent_then_idles(rules, task):
    run = with_placeholder(rules, task)
    said(rules, run, "write", FULL)
    rules.pass_time(50)
    heartbeat.beat_if_needed(rules.controller)
    rules.pass_time(800)
    assert ending(rules, run) == (OK, about(50))


def test_a_full_bucket_has_no_room_until_it_keeps_a_blob(rules, task, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "the bucket is full")

    run = with_placeholder(rules, task)
    said(rules, run, "write", FULL)
    with monkeypatch.context() as patch, rules.controller.blobs.writer() as writer:
        patch.setattr(type(writer), "keep", refuse)
        heartbeat.beat_if_needed(rules.controller)
    rules.pass_time(200)
    assert ending(rules, run) == (OURS, about(200))


@pytest.mark.parametrize(("workers", "expected"), [(1, OURS), (2, THEIRS)])
def test_a_job_that_waits_while_every_worker_is_unwell_is_lost_at_the_close(rules, workers, expected):
    run = rules.begin()
    rules.queue_job(run)
    if workers == 2:
        rules.report_node(name="healthy")
    with rules.controller.write() as tx:
        node = tx.session.get_one(Node, "node")
        node.report = node.report | {"trouble": "the disk is full"}
    assert ending(rules, run)[0] == expected


@on_both
def test_a_scored_run_with_a_blocked_evaluation_is_retried_or_given_up_and_never_rerun(rules, task):
    team = rules.caller(Role.TEAM, "red")
    experiment = rules.declare(task, caller=team, seeds=[1, 2])
    runs = [with_placeholder(rules, task, caller=team, experiment=experiment, seed=seed) for seed in (1, 2)]
    for run in runs:
        rules.write(run, "better")
        rules.do(deliveries.block, rules.do(deliveries.claim, rules.evaluate(run).id, "broker"), "away")
        assert ending(rules, run) == (OK, 0)
        assert "blocked_evaluation" in rules.result(run).flags
    with refused("conflict", "only an infra_failure can be rerun"):
        rules.begin(task, team, experiment=experiment, seed=1)
    with refused("conflict", "an operator must retry"), rules.controller.write() as tx:
        totals.close(tx, team, declarations.find(tx, team, experiment, lock=True))

    rules.as_operator(runs[0], retry_blocked)
    rules.judge(rules.evaluations(runs[0])[1], "0.5")
    rules.sweep()
    rules.in_experiment(experiment, totals.close)
    assert [rules.result(run).score for run in runs] == [100, 25]
    assert integrity.check(rules.controller).problems == []


def test_a_job_goes_on_when_the_clock_steps_past_its_lease(new_rules):
    rules = new_rules(lease_seconds=30)
    rules.report_node()
    run, deserted = rules.begin(), rules.begin()
    job, silent = rules.start_job(run), rules.start_job(deserted, "another lease")
    rules.do(heartbeat.beat)
    rules.step_clock(60)
    rules.sweep()
    rules.do(heartbeat.beat)
    rules.sweep()
    for _ in range(2):
        assert not rules.heartbeat(job).stop
        rules.pass_time(20)
        rules.sweep()
    assert [rules.job(run, job).state, rules.job(deserted, silent).state] == ["running", "lost"]


def test_nothing_ends_before_it_began_when_the_clock_steps_back(rules, task):
    run = with_placeholder(rules, task)
    job = rules.start_job(run)
    rules.outage(-3600)
    rules.commit(job)
    assert ending(rules, run) == (OK, 0)
    result, seen = rules.result(run), rules.job(run, job)
    assert (result.resources.wall_seconds, result.finished_at, seen.ended_at) == (
        0,
        result.begun_at,
        seen.started_at,
    )
    assert integrity.check(rules.controller).problems == []


@pytest.mark.parametrize(("role", "blame"), [(Role.OPERATOR, "operator"), (Role.TEAM, "agent")])
def test_a_cancelled_run_says_who_cancelled_it_and_when(rules, task, role, blame):
    run = rules.begin(task, team := rules.caller(Role.TEAM, "red"))
    caller = rules.operator if role is Role.OPERATOR else team
    rules.pass_time(100)
    rules.on(run, lambda tx, row: finish.cancel(tx, caller, row))
    assert ending(rules, run) == (("agent_failure", blame), 0)
    result = rules.result(run)
    assert (result.cancelled_by, (result.cancelled_at - result.begun_at).total_seconds()) == (
        caller.name,
        about(100),
    )


def test_a_gpu_task_with_no_gpu_is_refused_or_flagged(new_rules):
    strict, lenient = new_rules(allow_small_nodes=False), new_rules()
    for rules in (strict, lenient):
        rules.report_node()
    with refused("platform_unavailable", "no worker of the medium pool has a GPU"):
        strict.begin(tier="medium")
    assert "below_tier" in lenient.finish(lenient.begin(tier="medium")).flags
    strict.report_node(gpus=[1000])
    assert "below_tier" not in strict.finish(strict.begin(tier="medium")).flags
