import json
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from mlproctor_controller.evaluations import submissions
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.schemas.trajectory import Trajectory
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage import manifests as stored_manifests
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.trajectories import sealing
from mlproctor_scoring.canonical import canonical_json
from tests.support.databases import on_both
from tests.support.files import sha256
from tests.support.tasks import submission


def seal(rules, run):
    with rules.controller.read() as tx:
        return sealing.seal(tx, tx.session.get_one(Run, run))


def document(rules, run):
    stored = rules.controller.blobs.read(seal(rules, run).trajectory_sha256)
    parsed = json.loads(stored, parse_float=lambda text: pytest.fail(f"the float {text}"))
    assert canonical_json(parsed) == stored
    return parsed


@pytest.fixture
def run(rules):
    run = rules.begin(starter={"lib/start.py": "starter"}, data={"deep/note.txt": "data"})
    rules.write(run, "code", "train.py")
    job = rules.start_job(run, seconds=1.5)
    rules.write(run, "meanwhile", "notes.txt")
    rules.heartbeat(job, artifact=rules.stored("draft"))
    put = {"submission.csv": rules.file(submission())}
    rules.commit(job, put, ["lib/start.py"], wall_seconds=0.25, output={"stdout": "said", "stderr": ""})
    rules.evaluate(run)
    rules.commit(rules.start_job(run), exit_code=3)
    rules.on(run, job_requests.cancel, rules.queue_job(run))
    rules.write(run, "code", "train.py")
    return run


@on_both
def test_a_trajectory_holds_every_step_in_order(rules, run):
    steps = document(rules, run)["steps"]
    assert [(step["kind"], step.get("version")) for step in steps] == [
        ("starter", 1),
        ("write", 2),
        ("write", 3),
        ("artifact", None),
        ("job", 4),
        ("artifact", None),
        ("evaluation", None),
        ("job", None),
        ("job", None),
        ("write", 5),
    ]
    job, failed, cancelled, rewritten = steps[4], *steps[7:]
    assert (job["base_version"], job["limit_ms"], job["wall_ms"]) == (2, 1500, 250)
    assert (list(job["put"]), job["deleted"]) == (["submission.csv"], ["lib/start.py"])
    assert (job["stdout_sha256"], job["stderr_sha256"]) == (sha256("said"), sha256(""))
    assert (failed["state"], failed["exit_code"], failed["conditions"]) == ("failed", 3, 0)
    assert (cancelled["code"], cancelled["base_version"]) == (JobCode.CANCELLED, None)
    assert (rewritten["put"], rewritten["file"]["sha256"]) == ({}, sha256("code"))


def test_the_steps_add_up_to_the_sealed_workspace(rules, run):
    workspace = {}
    for step in document(rules, run)["steps"]:
        kept = {path: entry for path, entry in workspace.items() if path not in step.get("deleted", ())}
        workspace = kept | step.get("put", {})
    sealed = seal(rules, run).workspace_sha256
    assert rules.controller.blobs.read(sealed) == canonical_json(workspace)
    assert sealed == stored_manifests.manifest_sha256(rules.do(stored_manifests.manifest, run))


def test_neither_time_nor_a_verdict_nor_the_automatic_submission_changes_the_seal(rules, run):
    before = seal(rules, run)
    rules.judge(rules.evaluations(run)[0], "1")
    rules.on(run, submissions.spend_slot, rules.stored("draft"), automatic=True)
    rules.pass_time(100)
    assert seal(rules, run) == before


def test_jobs_keep_their_places_when_the_clock_stands_still(rules, monkeypatch):
    moment = datetime.now(UTC)
    monkeypatch.setattr(rules.controller.database, "now", lambda session: moment)
    run = rules.begin()
    rules.commit(rules.start_job(run))
    rules.commit(rules.start_job(run), {"a": rules.file("a")})
    rules.write(run, "b", "b")
    assert [step.get("number") for step in document(rules, run)["steps"]] == [1, 2, None]


def test_every_blob_that_a_trajectory_refers_to_is_listed_and_stored(rules, run):
    blobs, sealed = rules.controller.blobs, seal(rules, run)
    listed = list(sealing.blobs_of(blobs, sealed.trajectory_sha256))
    texts = ("starter", "data", "code", "meanwhile", "draft", submission())
    assert {(sha256(text), len(text)) for text in texts} < set(listed)
    manifests = {sealed.workspace_sha256, document(rules, run)["data_sha256"]}
    assert {each for each, size in listed if size is None} == manifests
    assert all(blobs.size(each) is not None for each, _ in listed)
    assert len(dict(listed)) == len(listed)


def test_more_jobs_take_no_more_queries(rules, run):
    def queries():
        seen = []
        with rules.controller.read() as tx:
            sa.event.listen(tx.session.connection(), "before_cursor_execute", lambda *call: seen.append(call))
            sealing.seal(tx, tx.session.get_one(Run, run))
        return len(seen)

    before = queries()
    for number in range(5):
        rules.commit(
            rules.start_job(run), {"n": rules.file(str(number))}, output={"stdout": "x", "stderr": ""}
        )
    assert 0 < queries() <= before


def test_the_stored_fields_keep_their_names(rules, run):
    """Signed results hold hashes of these documents for good, so a field may be added but never renamed."""
    whole = document(rules, run)
    named = {
        "starter": "at version put deleted",
        "write": "at version put deleted path file",
        "job": "at version put deleted job number argv limit_ms gpu base_version conditions queued_at started_at "
        "state code exit_code wall_ms cpu_ms peak_memory_bytes concurrent_jobs stdout_sha256 stderr_sha256 skipped",
        "artifact": "at sha256 size job",
        "evaluation": "at evaluation slot artifact_sha256 workspace_version",
    }
    assert all(step.keys() == {"kind", *named[step["kind"]].split()} for step in whole["steps"])
    top = "format run task_sha256 seed budget artifact_path data_sha256 workspace_sha256 workspace_version"
    assert whole.keys() == {*top.split(), "begun_at", "deadline", "conditions", "exchanges", "steps"}
    assert whole["steps"][1]["file"].keys() == {"type", "sha256", "size", "mode", "target"}


def test_a_reader_passes_over_additions_unless_they_changed_the_workspace(rules, run):
    whole = document(rules, run) | {"added": 1}
    whole["steps"].insert(1, {"kind": "read", "at": whole["begun_at"], "path": "x"})
    assert len(list(Trajectory.model_validate(whole).edits())) == 7
    whole["steps"][2]["kind"] = "patch"
    with pytest.raises(ValidationError, match="no known step makes version 2"):
        Trajectory.model_validate(whole)
