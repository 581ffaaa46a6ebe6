import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
import sqlalchemy as sa

from mlproctor._admin.storage import Pruning
from mlproctor.operations import Area
from mlproctor_controller.audit.integrity import blob_checks, check
from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs import leases
from mlproctor_controller.maintenance import gc, retention, usage
from mlproctor_controller.reviews import claim_check
from mlproctor_controller.runs import workspaces
from mlproctor_controller.schemas import frames
from mlproctor_controller.storage.tables import FreedFile, Role
from mlproctor_controller.trajectories import lineage, sealing
from tests.migrations.test_schema import go_back
from tests.support.checkpoints import finish, prune, train
from tests.support.databases import on_both, only_postgresql
from tests.support.files import large
from tests.support.gateway import gateway
from tests.support.refusals import refused
from tests.support.rules import LEASE
from tests.support.tasks import submission
from tests.support.waiting import until

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("steady_clock")]

DAY = 86400
SIZE = len(large(""))


@pytest.fixture
def database():
    return "sqlite"


def present(rules, *hashes):
    return [rules.controller.blobs.size(each) is not None for each in hashes]


def problems(rules):
    return check(rules.controller).problems


def test_a_finished_run_frees_its_superseded_checkpoints_and_keeps_its_record(stored_rules):
    rules = stored_rules
    run = rules.begin()
    old, last = train(rules, run, "old", "last")
    rules.commit(rules.start_job(run), {"submission.csv": (artifact := rules.file(submission()))})
    rules.judge(rules.evaluate(run), "3")
    retention.enforce(rules.controller)
    assert present(rules, old) == [True]

    finish(rules, run)
    assert present(rules, old, last) == [False, True]
    assert problems(rules) == []
    assert rules.receipt(run)["entry"]["run"] == run
    (traced,) = rules.do(lineage.trace, rules.operator, artifact.sha256).runs
    assert old in {file.sha256 for job in traced.jobs for file in job.present}
    (entry,) = (each for each in rules.entries() if each.get("action") == "free_files")
    assert (entry["run"], entry["files"], entry["bytes"]) == (run, 1, SIZE)
    when = f"{entry['at'][:10]} at {entry['at'][11:19]} UTC"
    with refused("freed", f"'/work/model.pt' was freed on {when}.*{old}"):
        sealing.files(rules.controller, rules.operator, run, [last, old])
    assert sealing.files(rules.controller, rules.operator, run, [last])[0].size == SIZE


def test_only_large_files_that_jobs_made_are_ever_freed(rules):
    run = rules.begin(starter={"weights": large("starter").decode()})
    kept = [rules.write(run, large("written"), "given"), *train(rules, run, "starter", path="copy")]
    kept += train(rules, run, "written", path="copy")
    kept += train(rules, run, "an early artifact", path="submission.csv")
    kept += train(rules, run, "a draft")
    rules.on(run, workspaces.record_artifact, rules.stored(large("a draft")), None)
    at_the_limit = rules.file(large("")[:-1])
    rules.commit(rules.start_job(run), {"model.pt": at_the_limit})
    rules.commit(rules.start_job(run), deleted=["weights", "given", "copy", "model.pt", "submission.csv"])
    for path in ("train.log", "SUMMARY.md"):
        kept += train(rules, run, path, path=path)
    finish(rules, run)
    assert prune(rules) == {}
    assert all(present(rules, *kept, at_the_limit.sha256))
    assert claim_check.check(rules.controller, rules.operator, run).run == run


def test_a_checkpoint_that_was_moved_or_came_back_is_not_superseded(rules):
    run = rules.begin()
    back, deleted, _ = train(rules, run, "back", "deleted", "back")
    (moved,) = train(rules, run, "moved", path="latest.pt")
    rules.commit(rules.start_job(run), {"best.pt": rules.file(large("moved"))}, deleted=["latest.pt"])
    finish(rules, run)
    assert present(rules, back, moved, deleted) == [True, True, False]


def test_pruning_frees_the_final_checkpoints_of_the_finished_runs_that_are_old_enough(stored_rules):
    rules, runs, files = stored_rules, [], []
    for name in ("old", "recent", "live"):
        rules.pass_time(2 * DAY * (name == "recent"))
        runs.append(rules.begin())
        files += train(rules, runs[-1], name)
        if name != "live":
            finish(rules, runs[-1])
    old, recent, live = runs
    assert prune(rules, dry_run=True) == {old: 1, recent: 1}
    assert prune(rules, recent, older_than_seconds=DAY) == {}
    with refused("conflict", "has not finished"):
        prune(rules, live)
    with refused("not_found"):
        prune(rules, "run_absent")
    assert present(rules, *files) == [True, True, True]

    assert prune(rules, older_than_seconds=DAY) == {old: 1}
    assert present(rules, *files) == [False, True, True]
    assert (prune(rules), prune(rules)) == ({recent: 1}, {})
    assert present(rules, *files) == [False, False, True]
    for read in (
        lambda: rules.on(old, workspaces.file, Area.WORK, "model.pt"),
        lambda: rules.on(old, workspaces.artifact, "model.pt"),
    ):
        with refused("freed", "'/work/model.pt' was freed on 2"):
            read()
    assert problems(rules) == []


def test_a_token_for_some_tasks_prunes_and_counts_no_other_tasks_runs(rules):
    run = rules.begin()
    (file,) = train(rules, run, "last")
    finish(rules, run)
    scoped = type(rules.operator)("none", Role.OPERATOR, "sam", ["another-task"])
    assert retention.prune(rules.controller, scoped, Pruning()).runs == []
    assert (present(rules, file), rules.do(usage.report, scoped, None, 10).runs) == ([True], [])


def test_the_settings_keep_everything_until_a_run_is_old_enough_to_be_pruned(new_rules):
    rules = new_rules(keep_superseded=True, retention_days=7)
    rules.report_node()
    files = train(rules, run := rules.begin(), "old", "last")
    finish(rules, run)
    for days, expected in ((6, True), (2, False)):
        rules.pass_time(days * DAY)
        retention.enforce(rules.controller)
        assert present(rules, *files) == [expected] * 2


def test_what_an_earlier_release_stored_is_freed_only_on_request(new_rules):
    rules = new_rules(retention_days=0)
    rules.report_node()
    files = train(rules, run := rules.begin(), "old", "last")
    go_back(rules, "0004")
    rules.controller.database.upgrade()
    finish(rules, run)
    assert present(rules, *files) == [True, True]
    assert prune(rules) == {run: 2}
    assert (present(rules, *files), problems(rules)) == ([False, False], [])


def test_bytes_that_two_runs_share_go_when_both_have_freed_them(stored_rules):
    rules = stored_rules
    first, second = rules.begin(), rules.begin()
    (shared,) = train(rules, first, "shared")
    train(rules, second, "shared")
    finish(rules, first)
    assert prune(rules) == {first: 1}
    with refused("freed"):
        rules.on(first, workspaces.file, Area.WORK, "model.pt")
    finish(rules, second)
    rules.pass_time(2 * DAY)
    assert gc.collect(rules.controller, timedelta()).set_aside == 0
    assert rules.controller.blobs.read(shared) == large("shared")
    assert prune(rules) == {second: 1}
    assert present(rules, shared) == [False]


@pytest.mark.parametrize("holder", ["starter", "data", "artifact"])
def test_freed_bytes_stay_while_a_task_or_an_artifact_has_them_and_their_loss_is_noticed(rules, holder):
    if holder == "artifact":
        rules.on(rules.begin(), workspaces.record_artifact, rules.stored(large("shared")), None)
    else:
        rules.new_task(**{holder: {"weights": large("shared").decode()}})
    (shared,) = train(rules, run := rules.begin(), "shared")
    finish(rules, run)
    assert (prune(rules), present(rules, shared)) == ({run: 1}, [True])
    rules.controller.blobs.remove(shared)
    (problem,) = problems(rules)
    assert shared in problem
    assert "it is missing" in problem


@pytest.mark.parametrize("commits", [True, False])
def test_a_running_jobs_upload_outlasts_another_runs_freeing_of_the_same_bytes(stored_rules, commits):
    rules = stored_rules
    train(rules, run := rules.begin(), "shared")
    job, file = rules.start_job(rules.begin()), rules.file(large("shared"))
    rules.do(leases.expect_uploads, rules.worker, job, LEASE, [file.sha256])
    finish(rules, run)
    assert prune(rules) == {run: 1}
    rules.commit(job, {"model.pt": file} if commits else {})
    retention.enforce(rules.controller)
    assert (present(rules, file.sha256), problems(rules)) == ([commits], [])


def test_nothing_can_refer_to_a_blob_that_went_after_it_was_uploaded(stored_rules):
    rules = stored_rules
    train(rules, run := rules.begin(), "shared")
    live, upload = rules.begin(), rules.stored(large("shared"))
    job, file = rules.start_job(live), rules.file(large("shared"))
    finish(rules, run)
    prune(rules)
    with refused("unavailable", "try again"):
        rules.on(live, workspaces.write, "again", upload)
    with refused("bad_request", "has not been uploaded"):
        rules.commit(job, {"model.pt": file})
    rules.write(live, large("shared"), "again")
    retention.enforce(rules.controller)
    assert (present(rules, upload.sha256), problems(rules)) == ([True], [])


@only_postgresql
def test_a_removal_waits_for_a_reference_that_is_not_yet_committed(rules):
    live, referred, may_commit = rules.begin(), threading.Event(), threading.Event()
    (shared,) = train(rules, run := rules.begin(), "shared")
    finish(rules, run)

    def slow_write(tx, row):
        workspaces.write(tx, row, "again", rules.stored(large("shared")))
        referred.set()
        may_commit.wait(60)

    def is_waiting():
        waiters = (
            "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        )
        return rules.do(lambda tx: tx.session.scalar(sa.text(waiters)))

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(rules.on, live, slow_write)
        assert referred.wait(60)
        pruning = pool.submit(prune, rules)
        until(lambda: pruning.done() or is_waiting())
        may_commit.set()
        writing.result()
        assert pruning.result() == {run: 1}
    assert (present(rules, shared), problems(rules)) == ([True], [])


def test_a_removal_that_failed_is_made_later(rules, monkeypatch):
    old, _ = train(rules, run := rules.begin(), "old", "last")

    def away(_):
        raise OSError("the store is away")

    with monkeypatch.context() as patch:
        patch.setattr(rules.controller.blobs, "remove", away)
        with pytest.raises(OSError, match="away"):
            finish(rules, run)
    rules.controller.blobs.set_aside(old)
    retention.enforce(rules.restarted().controller)
    assert present(rules, old) == [False]


def test_the_audit_notices_a_lost_checkpoint_even_if_a_row_calls_it_freed(rules):
    _, last = train(rules, run := rules.begin(), "old", "last")
    finish(rules, run)
    rules.controller.blobs.remove(last)
    assert problems(rules) == [f"blob {last} (model.pt of the run {run}): it is missing"]
    rules.do(lambda tx: tx.add(FreedFile(run_id=run, sha256=last, size=SIZE, at=tx.now)))
    (problem,) = problems(rules)
    assert "freed files" in problem


def test_a_prune_during_an_audit_is_no_finding(rules, monkeypatch):
    train(rules, run := rules.begin(), "last")
    finish(rules, run)
    read_blobs = blob_checks.check
    monkeypatch.setattr(blob_checks, "check", lambda *given: prune(rules) and read_blobs(*given))
    findings = check(rules.controller)
    assert (findings.blobs > 0, findings.problems) == (True, [])


@on_both
def test_storage_is_counted_by_team_and_by_run(rules):
    red, blue = (rules.caller(Role.TEAM, name) for name in ("red", "blue"))
    small, idle, big = rules.begin(caller=blue), rules.begin(caller=red), rules.begin(caller=red)
    for path in ("a", "a copy"):
        rules.write(small, "12345", path)
    rules.on(small, workspaces.record_artifact, rules.stored("draft"), None)
    train(rules, big, "old", "last")
    finish(rules, big)
    found = rules.do(usage.report, rules.operator, None, 2)
    assert [tuple(dict(each).values()) for each in found.teams] == [
        ("red", 2, SIZE, SIZE),
        ("blue", 1, 10, 0),
    ]
    assert [(each.run, each.stored_bytes) for each in found.runs] == [(big, SIZE), (small, 10)]
    assert [each.run for each in rules.do(usage.report, rules.operator, "red", 9).runs] == [big, idle]


def test_the_gateway_notes_a_jobs_large_upload_before_it_keeps_it(rules, monkeypatch):
    (shared,) = train(rules, run := rules.begin(), "shared")
    job, keep = rules.start_job(rules.begin()), rules.controller.blobs.keep_many
    finish(rules, run)

    def keep_and_prune(writers):
        hashes = keep(writers)
        pruned.update(prune(rules) if hashes else {})
        return hashes

    pruned = {}
    monkeypatch.setattr(rules.controller.blobs, "keep_many", keep_and_prune)
    token = rules.do(tokens.create, rules.operator, Role.WORKER, "pool", None, None)[1]
    with gateway(rules) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        reply = http.post(
            f"/v1/worker/jobs/{job}/upload",
            params={"lease": LEASE},
            headers={"Authorization": f"Bearer {token}"},
            content=frames.pack([(SIZE, [large("shared")])]),
        )
    assert (reply.json(), pruned, present(rules, shared)) == ([shared], {run: 1}, [True])
