"""The rules for dispatchers and their pods. The test plays both."""

import pytest
import sqlalchemy as sa

from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs import leases, pod_leases, pods, saves, syncs
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.live import Save, WritesRequest
from mlproctor_controller.schemas.worker import Changes, Take
from mlproctor_controller.storage.tables import Node, Role
from tests.support.databases import on_both
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")


@pytest.fixture
def rules(new_rules):
    made = new_rules(lease_seconds=3600)
    report(made, "first")
    return made


def report(rules, boot, **news):
    return rules.report_node(boot, gpus=[16_000], sandbox="kubernetes", **news)


def take(rules, job, pod, lease, **preparation):
    request = Take(lease=lease, pod=pod, preparation=preparation)
    return rules.do(lambda tx: pods.take(tx, *leases.held_to_change(tx, rules.worker, job, lease), request))


def test_a_new_dispatcher_is_told_of_running_jobs_and_only_one_pod_takes_each(rules):
    job = rules.start_job(run := rules.begin(), "secret")
    assert [dict(each) for each in report(rules, "second").jobs] == [
        {"lease": "secret", "job": job, "run": run, "pod": None}
    ]
    for _ in range(2):
        take(rules, job, "one", "secret")
    with refused("conflict", "taken already"):
        take(rules, job, "two", "secret")
    assert report(rules, "second").jobs[0].pod == "one"
    assert rules.job(run, job).state == "running"


def test_the_newer_dispatcher_serves_unless_it_is_unwell_or_gone(rules):
    def serving():
        return rules.do(lambda tx: tx.session.scalar(sa.select(Node.report))["boot"])

    assert report(rules, "typo", trouble="no such image").stand_by
    assert serving() == "first"
    assert not report(rules, "second").stand_by
    assert report(rules, "first").stand_by
    assert report(rules, "first", leaving=True, stopped=True).stand_by
    assert serving() == "second"
    rules.pass_time(11)
    assert not report(rules, "first").stand_by
    assert serving() == "first"


@pytest.mark.parametrize(("wait", "lost"), [(5, 0), (60, 60)])
def test_a_long_wait_for_a_pod_is_lost_time_and_an_ordinary_one_is_not(rules, wait, lost):
    job = rules.start_job(run := rules.begin(), "secret")
    rules.pass_time(wait)
    take(rules, job, "one", "secret")
    rules.commit(job, lease="secret")
    assert rules.on(run, lost_time.seconds) == pytest.approx(lost, abs=1)


@pytest.mark.parametrize(
    ("step", "is_cancelled", "lost"),
    [("data_seconds", False, 60), ("data_seconds", True, 0), ("work_seconds", False, 0)],
)
def test_a_wait_before_a_gpu_is_asked_for_is_lost_time_only_if_the_agent_cannot_cause_it(
    rules, step, is_cancelled, lost
):
    job = rules.start_job(run := rules.begin(gpu_seconds=600), "secret", gpu=True)
    rules.pass_time(65)
    if is_cancelled:
        rules.on(run, job_requests.cancel, job)
    take(rules, job, "one", "secret", **{step: 60})
    rules.commit(job, lease="secret")
    assert rules.on(run, lost_time.seconds) == pytest.approx(lost, abs=1)


def test_a_job_that_has_no_pod_yet_spends_no_gpu_time(rules):
    rules.start_job(run := rules.begin(gpu_seconds=600), "first", gpu=True, background=True)
    rules.pass_time(700)
    assert rules.on(run, run_state.gpu_seconds_left) == 600
    assert rules.job(run, rules.start_job(run, "second", gpu=True)).seconds == 600


def test_a_pod_is_told_of_the_gpu_time_that_was_spent_while_its_job_waited(rules):
    first = rules.start_job(run := rules.begin(gpu_seconds=600), "first", gpu=True, background=True)
    take(rules, first, "one", "first")
    second = rules.start_job(run, "second", gpu=True)
    rules.pass_time(100)
    left = take(rules, second, "one", "second", work_seconds=100).gpu_seconds_left
    rules.pass_time(left)
    rules.commit(first, lease="first", wall_seconds=600)
    rules.commit(second, lease="second", wall_seconds=left, shared_gpu_seconds=500)
    assert (left, rules.on(run, lambda _, row: row.overrun)) == (pytest.approx(500, abs=5), None)


def with_large_workspace(rules):
    """A run with 1000 s of GPU time, whose `/work` should take no more than 80 s to fetch and save."""
    run = rules.begin(gpu_seconds=1000)
    rules.on(run, lambda _, row: setattr(row, "workspace_bytes", 40 * pods.TRANSFER_BYTES_PER_SECOND))
    return run


def charged(rules, run, moving, running=10, **report):
    job = rules.start_job(run, "secret", gpu=True)
    take(rules, job, job, "secret")
    rules.pass_time(moving + running)
    rules.commit(job, lease="secret", wall_seconds=running, **report)
    return pytest.approx(rules.job(run, job).usage.gpu_seconds, abs=2)


def test_moving_work_with_a_gpu_is_charged_past_an_allowance_and_our_slowness_is_not(rules):
    run = with_large_workspace(rules)
    assert [charged(rules, run, 60) for _ in range(3)] == [10, 30, 70]
    assert charged(rules, run, 500) == 90
    assert charged(rules, run, 60, data_seconds=25, gpu_test_seconds=30) == 15
    assert charged(rules, run, 60, code="node_fault") == 10
    assert rules.on(run, lambda _, row: row.gpu_seconds) == pytest.approx(215, abs=5)


def test_moving_work_cannot_take_a_run_over_its_budget(rules):
    run = with_large_workspace(rules)
    assert [charged(rules, run, 80, seconds) for seconds in (10, 970)] == [10, 990]
    assert rules.on(run, lambda _, row: (row.gpu_seconds, row.overrun)) == (pytest.approx(1000), None)


def test_moving_work_is_free_while_another_job_has_the_gpu(rules):
    run = with_large_workspace(rules)
    rules.start_job(run, "other", gpu=True, background=True)
    assert [charged(rules, run, 80) for _ in range(2)] == [10, 10]


def test_a_gpu_job_with_no_pod_yet_waits_only_for_the_pod_that_it_will_not_join(rules):
    run = rules.begin(gpu_seconds=600)
    for name in ("cpu", "gpu"):
        take(rules, rules.start_job(run, name, gpu=name == "gpu", background=True), name, name)
    job = rules.start_job(run, gpu=True)
    assert rules.do(lambda tx: pods.others(tx, *leases.found(tx, rules.worker, job))) == ["cpu"]


def holder(rules, job):
    return rules.do(lambda tx: pod_leases.holder(tx, job, pod_leases.by_job(tx, [job])[job], "secret"))


def test_a_pods_lease_works_only_while_its_dispatchers_token_does(rules):
    take(rules, job := rules.start_job(rules.begin(), "secret"), "one", "secret")
    assert holder(rules, job).is_lease
    rules.do(tokens.revoke, rules.operator, rules.worker.token_id)
    with refused("unavailable", "was revoked"):
        holder(rules, job)
    rules.worker = rules.caller(Role.WORKER, "replacement")
    report(rules, "second")
    assert holder(rules, job).is_lease


@on_both
def test_a_pods_lease_outlasts_a_change_of_its_dispatchers_token_for_a_while(rules):
    take(rules, job := rules.start_job(rules.begin(), "secret"), "one", "secret")
    rules.do(tokens.adopt, Role.WORKER, rules.worker.name, "the new secret")
    rules.pass_time(pod_leases.ROTATION_GRACE.total_seconds() - 60)
    assert holder(rules, job).is_lease
    rules.pass_time(60)
    with refused("unavailable", "was revoked"):
        holder(rules, job)


@pytest.mark.parametrize(("code", "lost"), [("worker_lost", 10), ("node_fault", 100)])
def test_a_lost_pod_is_named_and_costs_what_it_did_not_save(rules, code, lost):
    job = rules.start_job(run := rules.begin(), "secret")
    take(rules, job, "one", "secret")
    rules.pass_time(100)
    rules.commit(job, lease="secret", code=code, cause="the pod one was deleted", wall_seconds=90)
    assert "not the job's fault; start it again (the pod one was deleted)" in rules.job(run, job).error
    assert rules.on(run, lost_time.seconds) == pytest.approx(lost, abs=1)


def test_pods_with_less_disk_than_the_tier_are_small_nodes(new_rules):
    with refused("forbidden", "MiB of disk"):
        report(new_rules(allow_small_nodes=False), "first", disk_room=2**30)


def test_no_call_waits_for_a_pod_that_is_not_there_yet(rules):
    job = rules.start_job(run := rules.begin(), "secret", background=True)
    assert rules.on(run, syncs.live_pods) == []
    take(rules, job, "one", "secret")
    assert rules.on(run, syncs.live_pods) == ["one"]


@on_both
def test_each_pod_is_given_the_others_changes_and_cannot_undo_them_unseen(rules):
    run = rules.begin()
    rules.write(run, "old", "gone")
    cpu, gpu = rules.start_job(run, "cpu", background=True), rules.start_job(run, "gpu")
    take(rules, cpu, "one", "cpu")
    take(rules, gpu, "two", "gpu")
    since = rules.do(saves.writes, rules.worker, cpu, WritesRequest(lease="cpu", since=0)).version
    rules.commit(gpu, {"model": rules.file("new")}, ["gone"], lease="gpu")
    stale = Changes(put={"model": rules.file("stale"), "log": rules.file("mine")})
    taken = rules.do(saves.save, rules.worker, cpu, Save(lease="cpu", changes=stale, writes_version=since))
    assert list(taken.put) == ["log"]
    writes = rules.do(saves.writes, rules.worker, cpu, WritesRequest(lease="cpu", since=since))
    assert (writes.put, writes.deleted) == ({"model": rules.file("new")}, ["gone"])
