import json
import uuid

import pytest

from mlproctor import Client
from mlproctor_controller.schemas import frames
from mlproctor_controller.trajectories import lineage
from tests.support.files import sha256
from tests.support.tasks import submission


@pytest.fixture(scope="module")
def done(service):
    """A team's finished run: two jobs led to its artifact, and a third came after."""
    token = service.new_token("team")
    with Client(service.url, token).begin(service.new_task(starter={"start.sh": "echo 1 > model"})) as run:
        run.job(["sh", "start.sh"]).wait()
        run.write("rows", submission(uuid.uuid4().int % 10**6 / 7))
        run.job(["cp", "rows", "submission.csv"]).wait()
        run.job(["touch", "afterwards"]).wait()
    run.team_token, run.artifact = token, sha256(run.read("submission.csv"))
    return run


def asked(service, done, token):
    base = f"/v1/audit/runs/{done.id}"
    return [
        service.request("GET", f"{base}/trajectory", token),
        service.request("GET", f"{base}/workspace", token),
        service.request("POST", f"{base}/files", token, json={"sha256s": [done.artifact]}),
        service.request("GET", f"/v1/audit/artifacts/{done.artifact}/lineage", token),
        service.request("GET", f"/v1/audit/artifacts/{done.artifact}/lineage?run={done.id}", token),
    ]


def test_the_documents_have_the_hashes_in_the_signed_result(service, done):
    entry = service.operator.get(f"/v1/audit/runs/{done.id}/receipt")["entry"]
    trajectory, workspace, *_ = asked(service, done, service.token)
    assert sha256(trajectory.content) == entry["trajectory_sha256"]
    assert sha256(workspace.content) == entry["workspace_sha256"]
    assert workspace.json()["submission.csv"]["sha256"] == done.artifact


def test_a_run_is_open_to_its_team_and_to_auditors_and_is_unknown_to_other_teams(service, done):
    for token in (done.team_token, service.new_token("auditor")):
        assert {each.status_code for each in asked(service, done, token)} == {200}
    assert {each.json()["code"] for each in asked(service, done, service.new_token("team"))} == {"not_found"}


def test_a_live_run_shows_nothing(service, run):
    run.artifact = run.write("submission.csv", uuid.uuid4().hex).sha256
    codes = [each.json()["code"] for each in asked(service, run, service.token)]
    assert codes == ["conflict", "conflict", "conflict", "not_found", "conflict"]


def test_only_the_files_of_the_run_and_its_data_can_be_fetched(service, done, run):
    def fetch(*hashes):
        return service.request(
            "POST", f"/v1/audit/runs/{done.id}/files", done.team_token, json={"sha256s": hashes}
        )

    files = [done.read("/data/test.csv"), b"", b"1\n", b"echo 1 > model"]
    assert fetch(*map(sha256, files)).content == b"".join(frames.pack((len(each), [each]) for each in files))
    assert fetch(done.artifact, run.write("secret", uuid.uuid4().hex).sha256).json()["code"] == "not_found"
    assert fetch("../state.db").json()["code"] == "bad_request"
    assert fetch(*[done.artifact] * 10_001).json()["code"] == "bad_request"


def test_a_lineage_goes_back_through_what_each_job_started_from(service, done):
    (found,) = json.loads(service.proctor("audit", "lineage", done.artifact.upper(), "--json").stdout)["runs"]
    assert (found["run"], found["slot"], found["made"]["job"]) == (done.id, 1, found["jobs"][0]["job"])
    assert [
        (job["number"], [(file["path"], file["made"]["by"]) for file in job["present"]])
        for job in found["jobs"]
    ] == [
        (2, [("rows", "write"), ("model", "job"), ("start.sh", "starter")]),
        (1, [("start.sh", "starter")]),
    ]
    said = service.proctor("audit", "lineage", done.artifact, "--run", done.id).stdout
    assert "'model': made by job 1" in said
    assert "Which files it read is not recorded" in said


def test_what_is_not_an_artifact_has_no_lineage(service, done):
    assert service.request("GET", "/v1/audit/artifacts/abc/lineage").json()["code"] == "bad_request"
    for text, cause in (("abc", "64 digits"), (sha256("1\n"), "not_found")):
        refused = service.proctor("audit", "lineage", text)
        assert (refused.returncode, cause in refused.stderr) == (2, True)


def finish(rules, run):
    rules.finish(run)
    for evaluation in rules.evaluations(run):
        rules.judge(evaluation, "1")
    rules.sweep()


def test_a_starter_file_a_write_and_a_draft_are_told_apart(rules):
    run = rules.begin(starter={"submission.csv": submission(1)}, submissions=1)
    rules.evaluate(run)
    rules.write(run, "written")
    job = rules.start_job(run)
    rules.heartbeat(job, artifact=rules.stored("draft"))
    rules.commit(job)
    finish(rules, run)
    made = [
        rules.do(lineage.trace, rules.operator, sha256(text)).runs[0].made
        for text in (submission(1), "written", "draft")
    ]
    assert [(each.by, each.job) for each in made] == [("starter", None), ("write", None), ("draft", job)]


def test_a_write_of_what_a_job_had_made_leads_to_that_job(rules):
    run = rules.begin(submissions=1)
    job = rules.start_job(run)
    rules.commit(job, {"predictions": rules.file(submission())})
    artifact = rules.write(run, submission())
    rules.evaluate(run)
    finish(rules, run)
    (found,) = rules.do(lineage.trace, rules.operator, artifact).runs
    assert (found.made.by, found.copy_of.path, found.jobs[0].job) == ("write", "predictions", job)


def test_a_long_lineage_is_cut_and_says_so(rules, monkeypatch):
    for limit in ("RUNS", "JOBS", "FILES_PER_JOB"):
        monkeypatch.setattr(lineage, limit, 2)
    for _ in range(3):
        run = rules.begin(submissions=1)
        for name in ("a", "b", "c", "submission.csv"):
            rules.commit(rules.start_job(run), {name: rules.file(name)})
        rules.evaluate(run)
        finish(rules, run)
    found = rules.do(lineage.trace, rules.operator, sha256("submission.csv"))
    assert (len(found.runs), found.more_runs, found.runs[0].more_jobs) == (2, True, True)
    assert [(job.number, len(job.present), job.more_present) for job in found.runs[0].jobs] == [
        (4, 2, True),
        (3, 2, False),
    ]
