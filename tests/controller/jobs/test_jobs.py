import pytest

from mlproctor.operations import Area
from mlproctor_controller import limits
from mlproctor_controller.jobs import files as job_files
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.runs import descriptions
from mlproctor_controller.schemas.worker import FetchRequest, FileEntry, JobCode, ManifestRequest
from mlproctor_controller.storage import manifests
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.rules import LEASE

pytestmark = pytest.mark.usefixtures("steady_clock")


def test_a_runs_jobs_are_offered_one_at_a_time_in_order(rules):
    run = rules.begin()
    first, second, third = (rules.queue_job(run) for _ in range(3))
    assert rules.claim(second).job == first
    assert rules.claim(second, "another-lease") is None
    rules.on(run, job_requests.cancel, second)
    assert rules.offered() == []
    rules.commit(first)
    assert rules.offered() == [third]


def test_a_job_is_claimed_once_though_its_claimant_may_ask_again(rules):
    job = rules.start_job(rules.begin())
    assert rules.claim(job, "another-lease") is None
    assert rules.claim(job).job == job
    rules.commit(job)
    assert rules.claim(job) is None


def test_a_repeated_commit_changes_nothing(rules):
    run = rules.begin()
    job = rules.start_job(run)
    rules.commit(job, put={"a": rules.file("job")})
    later = rules.write(run, "later", "a")
    rules.commit(job, put={"a": rules.file("job")})
    assert rules.do(manifests.entry, run, "a").sha256 == later


def test_a_heartbeat_keeps_a_lease_and_silence_loses_the_job_for_good(rules):
    run = rules.begin()
    job, deadline = rules.start_job(run), rules.result(run).deadline
    for _ in range(3):
        rules.pass_time(20)
        rules.sweep()
        assert not rules.heartbeat(job).stop
    rules.pass_time(31)
    with refused("lease_lost"):
        rules.commit(job)
    rules.sweep()
    assert (rules.job(run, job).state, rules.result(run).deadline) == ("lost", deadline)
    assert rules.claim(job) is None
    with refused("lease_lost"):
        rules.commit(job, put={"a": rules.file("too late")})


def test_a_restarted_worker_loses_its_own_jobs_only(rules):
    run = rules.begin()
    job = rules.start_job(run)
    for boot in ("first", "second"):
        rules.report_node(name="other", boot=boot)
    rules.report_node()
    assert rules.job(run, job).state == "running"
    rules.report_node(boot="second")
    assert rules.job(run, job).state == "lost"


def test_seconds_are_cut_to_the_time_left(rules):
    run = rules.begin(wall_seconds=1000)
    rules.pass_time(400)
    assert 500 < rules.job(run, rules.queue_job(run, seconds=9999)).seconds <= 600
    assert rules.job(run, rules.queue_job(run, seconds=5)).seconds == 5


@on_both
def test_a_job_does_not_see_later_writes_and_its_changes_meet_them(rules):
    run = rules.begin(starter={"both": "old", "doomed": "old", "folder/old": "old"})
    job = rules.start_job(run)
    for path in ("both", "later", "folder/new"):
        rules.write(run, "agent", path)
    seen = rules.do(job_files.manifest, rules.worker, job, ManifestRequest(lease=LEASE, area=Area.WORK)).put
    assert (set(seen), seen["both"]) == ({"both", "doomed", "folder", "folder/old"}, rules.file("old"))
    with refused("not_found"):
        rules.do(
            job_files.fetch, rules.worker, job, FetchRequest(lease=LEASE, area=Area.WORK, paths=["later"])
        )
    rules.commit(job, put={"both": rules.file("job")}, deleted=["doomed", "folder", "folder/old"])
    now = rules.do(manifests.manifest, run)
    assert (set(now), now["both"]) == ({"both", "later", "folder", "folder/new"}, rules.file("job"))


@pytest.mark.parametrize("path", ["../x", "/x", "a//b", "a/\0"])
def test_a_worker_cannot_commit_an_odd_path(rules, path):
    job = rules.start_job(rules.begin())
    with refused("bad_request"):
        rules.commit(job, put={path: rules.file("x")})


def test_a_worker_cannot_commit_a_file_that_it_did_not_upload(rules):
    job = rules.start_job(rules.begin())
    with refused("bad_request", "not been uploaded"):
        rules.commit(job, put={"a": FileEntry(type="file", sha256="0" * 64, size=1)})


def test_a_long_queue_is_told_to_wait(rules, monkeypatch):
    monkeypatch.setattr(limits, "QUEUED_JOBS", 2)
    run = rules.begin()
    first, _ = rules.queue_job(run), rules.queue_job(run)
    with refused("rate_limited"):
        rules.queue_job(run)
    rules.claim(first)
    assert rules.job(run, rules.queue_job(run)).state == "queued"


@pytest.mark.parametrize(
    ("tier", "gpus", "cause"), [("easy", [8000], "budget has no GPU"), ("medium", [], "no worker")]
)
def test_a_gpu_job_needs_a_gpu_tier_and_a_device(rules, tier, gpus, cause):
    rules.report_node(gpus=gpus)
    with refused("gpu_unavailable", cause):
        rules.queue_job(rules.begin(tier=tier), gpu=True)


def test_gpu_time_is_the_running_time_of_gpu_jobs(rules):
    rules.report_node(gpus=[8000])
    run = rules.begin(tier="medium", gpu_seconds=100)
    rules.commit(rules.start_job(run), wall_seconds=500)
    first, second, third = (rules.queue_job(run, gpu=True) for _ in range(3))
    assert rules.offered() == [first]
    assert rules.claim(first).seconds == 100
    rules.commit(first, wall_seconds=60)
    assert rules.on(run, descriptions.status).gpu_seconds_left == 40
    assert rules.claim(second).seconds == 40
    rules.commit(second, wall_seconds=40.1, code=JobCode.TIME_LIMIT)
    assert rules.claim(third) is None
    assert rules.job(run, third).code == "gpu_unavailable"
    assert rules.job(run, first).usage.hardware.gpu == "Test GPU 8000"
    with refused("gpu_unavailable", "spent"):
        rules.queue_job(run, gpu=True)
    assert rules.finish(run).status == "agent_failure"


def test_gpu_time_that_was_not_stopped_exceeds_the_budget(rules):
    rules.report_node(gpus=[8000])
    run = rules.begin(tier="medium", gpu_seconds=100)
    rules.commit(rules.start_job(run, gpu=True), wall_seconds=200)
    assert rules.finish(run).status == "budget_exceeded"
