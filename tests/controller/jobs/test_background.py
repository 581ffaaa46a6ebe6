"""Background jobs, and saving a workspace in which jobs are running."""

import json

import pytest

from mlproctor import operations as ops
from mlproctor_controller import limits
from mlproctor_controller.audit import integrity
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.jobs import saves, scheduling, syncs
from mlproctor_controller.runs import descriptions, workspaces
from mlproctor_controller.schemas.live import Save, StorableRequest
from mlproctor_controller.schemas.worker import Changes, SyncKind, SyncRequest
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import Job
from mlproctor_controller.trajectories import lineage
from mlproctor_controller.views import activity
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.rules import LEASE

pytestmark = pytest.mark.usefixtures("steady_clock")


def is_offered(rules, job):
    return rules.do(lambda tx: tx.session.get_one(Job, job).due_at is not None)


def save(rules, job, put=None, deleted=(), *, lease=LEASE, writes_version=10**6, **fields):
    changes = Changes(
        put={path: rules.file(text) for path, text in (put or {}).items()}, deleted=list(deleted)
    )
    request = Save(lease=lease, changes=changes, writes_version=writes_version, **fields)
    return rules.do(saves.save, rules.worker, job, request)


def files(rules, run):
    stored = rules.do(manifests.manifest, run)
    return {
        path: rules.controller.blobs.read(each.sha256).decode()
        for path, each in stored.items()
        if each.sha256
    }


def test_a_background_job_waits_for_none_and_holds_up_none(rules):
    run = rules.begin()
    first, second = rules.start_job(run), rules.queue_job(run)
    training = rules.start_job(run, "training", background=True)
    third = rules.queue_job(run)
    assert not is_offered(rules, second)
    rules.commit(first)
    assert (is_offered(rules, second), is_offered(rules, third)) == (True, False)
    assert rules.claim(second, "second").beside == [training]
    rules.commit(training, lease="training")
    assert not is_offered(rules, third)
    rules.commit(second, lease="second")
    assert is_offered(rules, third)


@on_both
def test_status_lists_the_unfinished_jobs_in_order_and_cuts_a_long_command(rules):
    run = rules.begin()
    rules.commit(rules.start_job(run))
    running = rules.start_job(run, "running", background=True)
    for padding in range(12):  # so that the cut falls at each place in an escape
        argv = ["echo", "x" * padding + '😀"' * 2000, "last"]
        rules.on(run, job_requests.start, ops.StartJob(run=run, argv=argv))
    first, *others = rules.on(run, descriptions.status).jobs
    assert dict(first) == {
        "job": running,
        "state": "running",
        "argv": ["true"],
        "background": True,
        "agent": False,
    }
    for padding, job in enumerate(others):
        assert (job.state, job.argv[0]) == ("queued", "echo")
        assert ("x" * padding + '😀"' * 2000).startswith(job.argv[1])
        assert 0 <= limits.STATUS_ARGV_CHARACTERS - len(json.dumps(job.argv)) + 2 < 20


def test_a_request_id_does_not_turn_a_job_into_a_background_one(rules):
    run = rules.begin()
    rules.queue_job(run, request_id="once")
    with refused("conflict", "another command"):
        rules.queue_job(run, request_id="once", background=True)


def test_a_save_never_undoes_a_write_that_has_not_reached_the_jobs(rules):
    run = rules.begin()
    job = rules.start_job(run, background=True)
    seen = rules.on(run, lambda _, row: row.workspace_version)
    for path in ("config", "notes/today"):
        rules.write(run, "agent", path)
    taken = save(rules, job, {"config": "job", "notes": "job", "log": "job"}, writes_version=seen)
    assert list(taken.put) == ["log"]
    rules.commit(job, put={"config": rules.file("job"), "model": rules.file("job")}, writes_version=seen)
    assert files(rules, run) == {"config": "agent", "notes/today": "agent", "log": "job", "model": "job"}


def test_a_save_after_the_deadline_leaves_the_artifact_to_the_commit(rules):
    run = rules.begin(wall_seconds=10)
    job = rules.start_job(run)
    rules.pass_time(11)
    assert list(save(rules, job, {"submission.csv": "late", "log": "late"}).put) == ["log"]
    assert rules.on(run, workspaces.artifact_history) == []


def test_a_lost_job_counts_since_its_files_were_last_saved_whole(rules):
    run = rules.begin(wall_seconds=1000)
    job = rules.start_job(run)
    for complete in (True, True, False):
        rules.pass_time(20)
        rules.heartbeat(job)
        save(rules, job, {"log": str(complete)}, autosave=True, complete=complete)
    rules.report_node(boot="second")
    assert rules.finish(run).lost_seconds == pytest.approx(20, abs=3)
    assert files(rules, run) == {"log": "False"}
    assert integrity.check(rules.controller).problems == []


def test_a_wait_beside_the_runs_own_job_is_not_lost_time(rules):
    rules.report_node(name="elsewhere", gpus=[1000])
    run = rules.begin(tier="medium", wall_seconds=100)
    job = rules.queue_job(run, background=True)
    rules.queue_job(run, gpu=True)
    rules.report_node()
    assert rules.do(scheduling.claim, rules.worker, rules.asking(), job)
    rules.pass_time(25)
    rules.commit(job)
    assert rules.finish(run).lost_seconds == 0


def test_autosaves_spend_an_allowance_of_their_own_which_grows_with_the_clock(rules):
    run = rules.begin(wall_seconds=100, disk_mib=1)
    job = rules.start_job(run)

    def storable(autosave):
        return rules.do(
            saves.storable, rules.worker, job, StorableRequest(lease=LEASE, autosave=autosave)
        ).bytes

    history = storable(False)
    rules.pass_time(25)
    assert storable(True) == pytest.approx(limits.MIB / 2, rel=0.2)
    save(rules, job, {"model": "x" * 400_000}, autosave=True)
    assert (storable(False), storable(True) < 250_000) == (history, True)
    save(rules, job, {"log": "x" * 1000})
    assert storable(False) == history - 1000
    rules.on(run, lambda _, row: setattr(row, "disk_room", 16 * limits.MIB))
    assert storable(True) == pytest.approx(limits.MIB / 4 - 400_000, rel=0.3)


def test_gpu_jobs_that_overlap_have_only_what_is_left_and_are_charged_once(rules):
    rules.report_node(gpus=[1000, 1000])
    run = rules.begin(tier="medium", gpu_seconds=25)
    first = rules.start_job(run, gpu=True, background=True)
    rules.pass_time(20)
    second = rules.queue_job(run, gpu=True)
    assert rules.claim(second, "second").seconds == pytest.approx(5, abs=2)
    rules.pass_time(5)
    assert rules.on(run, descriptions.status).gpu_seconds_left == 0
    rules.commit(second, lease="second", wall_seconds=5, shared_gpu_seconds=5)
    rules.commit(first, wall_seconds=25)
    assert [rules.job(run, job).usage.gpu_seconds for job in (first, second)] == [25, 0]
    assert float(rules.finish(run).resources.gpu_seconds) == 25


def test_a_slow_commit_gives_no_gpu_time_back(rules):
    rules.report_node(gpus=[1000])
    run = rules.begin(tier="medium", gpu_seconds=100)
    first = rules.start_job(run, gpu=True, background=True)
    rules.pass_time(2)
    rules.start_job(run, "second", gpu=True)
    rules.pass_time(22)
    rules.commit(first, wall_seconds=4)
    assert rules.on(run, descriptions.status).gpu_seconds_left == pytest.approx(76, abs=3)


def test_a_job_that_could_not_collect_its_files_leaves_its_draft_the_latest(rules):
    run = rules.begin()
    rules.write(run, "placeholder")
    job = rules.start_job(run)
    rules.heartbeat(job, artifact=rules.stored("trained"))
    rules.commit(job, code="node_fault", collected=False)
    assert rules.on(run, workspaces.artifact_history)[0] == rules.stored("trained")


@on_both
def test_only_a_background_job_is_asked_for_its_files_and_its_end_answers_every_call(rules):
    run = rules.begin()
    request = SyncRequest(kind=SyncKind.READ, path="log")
    rules.start_job(run, "ordinary")
    assert rules.on(run, syncs.ask, request) is None
    job = rules.start_job(run, background=True)
    asked = rules.on(run, syncs.ask, request)
    assert (asked.job_id, rules.do(syncs.outcome, asked)) == (job, (False, None))
    rules.commit(job)
    assert rules.do(syncs.outcome, asked) == (True, None)


@on_both
def test_lineage_names_the_jobs_that_may_have_made_a_file_and_what_reached_them(rules):
    run = rules.begin()
    rules.commit(rules.start_job(run, "alone"), lease="alone")
    training = rules.start_job(run, background=True)
    rules.write(run, "0.1", "rate")
    beside = rules.start_job(run, "beside")
    save(rules, beside, {"submission.csv": "made by either"}, lease="beside")
    rules.commit(beside, lease="beside")
    rules.commit(training)
    rules.write(run, "too late", "notes")
    rules.judge(rules.evaluate(run), "3")
    result = rules.finish(run)
    (traced,) = rules.do(lineage.trace, rules.operator, result.artifact_sha256).runs
    assert [(job.number, job.beside, [file.path for file in job.present]) for job in traced.jobs] == [
        (3, [2], ["rate"]),
        (2, [3], ["submission.csv", "rate"]),
    ]
    assert integrity.check(rules.controller).problems == []


@on_both
def test_a_jobs_page_shows_its_changes_over_all_its_saves(rules):
    run = rules.begin(starter={"old": "o", "kept": "k"})
    job = rules.start_job(run)
    save(rules, job, {"log": "1", "kept": "k1", "scratch": "s"})
    rules.commit(job, put={"log": rules.file("2"), "kept": rules.file("k2")}, deleted=["old", "scratch"])
    page = rules.do(lambda tx: activity.changes(tx, tx.session.get_one(Job, job), None))
    assert [(change.path, change.verb) for change in page.items] == [
        ("kept", "changed"),
        ("log", "added"),
        ("old", "deleted"),
    ]
