"""The limits on what is recorded of a run, and on what an auditor is given of it."""

import hashlib
import json
import os

import pytest
import sqlalchemy as sa

from mlproctor_controller.limits import GIB, MIB
from mlproctor_controller.models.budgets import BudgetSpent
from mlproctor_controller.models.outcomes import Ending
from mlproctor_controller.storage.tables.models import Meter
from tests.limits.capping import (
    LARGE,
    assert_command_refuses,
    assert_refused,
    service_fixture,
    sql,
    trajectory,
)
from tests.limits.rows import limit
from tests.support.metering import Metered, add_model
from tests.support.tasks import submission, write_task
from tests.support.waiting import until

confined = service_fixture("module")


def set_counters(service, run, **counters):
    run.report(message="first")
    for name, value in counters.items():
        sql(service, f"UPDATE recordings SET {name} = ? WHERE run_id = ?", value, run.id)


def last_argv(service, run, argv):
    run.job(argv)
    return next(each for each in reversed(trajectory(service, run)) if each.get("op") == "job")


def last_report(service, run, **fields):
    run.report(**fields)
    return next(each for each in reversed(trajectory(service, run)) if each["kind"] == "report")


def kept(text):
    return len(text.replace("[… cut …]", ""))


@limit("A text in an entry")
def test_the_middle_of_a_long_text_is_cut(capped, run):
    entry = last_argv(capped, run, ["true", "a" * 131_000])
    assert (kept(entry["request"]["argv"][1]), entry["cut"]["request.argv.1"]) == (16_000, 131_000)
    entry = last_report(capped, run, reasoning="a" * 30 * MIB + "z" * 30 * MIB)
    assert entry["self_reported"]["reasoning"] == "a" * 30_000 + "[… cut …]" + "z" * 30_000


@limit("A list in an entry")
def test_a_long_list_is_cut(capped, run):
    entry = last_argv(capped, run, ["true"] * 8000)
    assert (len(entry["request"]["argv"]), entry["cut"]["request.argv"]) == (200, 8000)


@limit("One entry")
def test_an_entry_is_cut_until_it_fits(capped, run):
    entry = last_argv(capped, run, ["true", *["a" * 5000] * 199])
    assert len(json.dumps([entry["request"], entry["observation"], entry["cut"]])) <= 64 * 1024
    assert entry["cut"]["request.argv"] == 200


@limit("The size of a run's operations and reports")
def test_a_run_that_has_filled_its_room_is_cut_short(capped, run):
    set_counters(capped, run, operation_bytes=128 * MIB - 1, report_bytes=128 * MIB - 1)
    argvs = [last_argv(capped, run, ["true", *["a" * 300] * 9])["request"]["argv"] for _ in range(2)]
    assert [(len(argv), kept(argv[1])) for argv in argvs] == [(10, 300), (5, 200)]
    reports = [last_report(capped, run, message="a" * 300)["self_reported"] for _ in range(2)]
    assert [kept(report["message"]) for report in reports] == [300, 200]


@limit("A run's operations")
def test_operations_beyond_the_limit_are_only_counted(capped, run):
    set_counters(capped, run, entries=1 + 249_999)
    for name in "abcd":
        run.write(name, "")
    last, gap = trajectory(capped, run)[-2:]
    assert (last["request"]["path"], gap["kind"], gap["times"]) == ("a", "gap", 3)


@limit("A run's reports")
def test_a_report_beyond_the_limit_is_refused(capped, run):
    set_counters(capped, run, entries=99_999, reports=99_999)
    assert run.report(message="last").reports == 100_000
    assert_refused(capped.op("report", run=run.id, message="more"), LARGE, "100000 reports")


@limit("A run's model calls, as stored", "Model calls that the endpoint refused")
def test_refused_calls_cannot_fill_the_record_and_a_full_record_takes_no_call(rules):
    add_model(rules)
    metered = Metered(rules)
    rules.do(lambda tx: tx.session.execute(sa.update(Meter).values(refusal_bytes=16 * MIB - 1)))
    for _ in range(3):
        metered.call({"error": {"message": "No."}}, ending=Ending.REFUSED, status=400)
    rules.do(lambda tx: tx.session.execute(sa.update(Meter).values(stored_bytes=512 * MIB - 1)))
    metered.call()
    assert [each["ending"] for each in metered.calls()] == ["refused", "answered"]
    assert (metered.transcript().header["refused_calls"], metered.usage().calls) == (3, 1)
    with pytest.raises(BudgetSpent, match="record of its calls is full"):
        metered.reserve()


def access(service):
    return {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token}


def finish(service, run):
    run.finish()
    service.finished(run)


def lineage(service, text):
    return service.operator.get(f"/v1/audit/artifacts/{hashlib.sha256(text.encode()).hexdigest()}/lineage")


@limit("An artifact's lineage")
def test_a_lineage_is_cut_at_so_many_files(capped, run):
    for line in (
        "seq 300 | xargs touch",
        *(f"touch step{n}" for n in range(11)),
        "printf files > submission.csv",
    ):
        job = run.job(["sh", "-c", line])
    job.wait()
    finish(capped, run)
    (found,) = lineage(capped, "files")["runs"]
    assert (sum(len(job["present"]) for job in found["jobs"]), found["more_jobs"]) == (2000, True)


@limit("An artifact's lineage")
@pytest.mark.thorough
def test_a_lineage_is_cut_at_so_many_jobs_and_runs(capped, run):
    for line in (*["echo >> chain"] * 100, "printf jobs > submission.csv"):
        job = run.job(["sh", "-c", line])
    job.wait()
    finish(capped, run)
    (found,) = lineage(capped, "jobs")["runs"]
    assert (len(found["jobs"]), found["more_jobs"]) == (100, True)
    for _ in range(20):
        (other := capped.operator.begin(capped.task)).write("submission.csv", "jobs")
        finish(capped, other)
    found = lineage(capped, "jobs")
    assert (len(found["runs"]), found["more_runs"]) == (20, True)


@limit("Attempts scored after a run")
@pytest.mark.thorough
def test_of_too_many_drafts_a_hundred_are_scored(capped, run):
    for error in range(200):
        run.write("submission.csv", submission(error))
    finish(capped, run)
    capped.operator.post(route := f"/v1/runs/{run.id}/attempts")

    def states():
        found = [step["state"] for step in capped.operator.get(route)["steps"]]
        return "pending" not in found and found

    assert until(states, 240) == ["scored", "unscored"] * 98 + ["scored", "unscored", "scored", "scored"]


@limit("A trajectory or a manifest given to `replay`")
@pytest.mark.parametrize(
    ("document", "cause"), [("trajectory", "over 1024 MiB"), ("workspace", "over the 1,073,741,824")]
)
def test_replay_refuses_a_huge_record_unread(capped, run, tmp_path, document, cause):
    run.write(document, "so that no other run has this manifest")
    finish(capped, run)
    sha256 = capped.operator.get(f"/v1/audit/runs/{run.id}/receipt")["entry"][f"{document}_sha256"]
    (blob,) = capped.home.glob(f"controller/*/{sha256[:2]}/{sha256}")
    size = blob.stat().st_size
    blob.chmod(0o600)
    os.truncate(blob, GIB + 1)
    try:
        assert_command_refuses(tmp_path, ["replay", run.id], cause, access(capped))
    finally:
        os.truncate(blob, size)


@limit("An admission report")
def test_a_long_admission_report_is_cut(capped, tmp_path):
    task = write_task(tmp_path / "task", "faulty")
    for number in range(300):
        (task / f"data/{number}").symlink_to("train.csv")
    assert_command_refuses(tmp_path, ["task", "add", task], "symbolic link", access(capped))
    (logged,) = capped.operator.get("/v1/task-admissions", task="faulty")
    assert len(logged["admission"]["problems"]) == 200
    capped.operator.post("/v1/task-refusals", logged["admission"] | {"problems": ["x" * 60 * MIB]})
    assert capped.operator.get("/v1/task-admissions", task="faulty")[-1]["admission"]["problems"] == [
        "x" * 1000
    ]


@limit("Problems listed by `audit check`")
def test_problems_beyond_the_limit_are_counted(capped, run):
    assert (
        run.job(["sh", "-c", "for n in $(seq 300); do echo lost $n > $n; done"]).wait().state == "succeeded"
    )
    for entry in run.list():
        next(capped.home.glob(f"controller/*/{entry.sha256[:2]}/{entry.sha256}")).unlink()
    found = capped.operator.post("/v1/audit/check")
    assert (len(found["problems"]), found["problem_count"] >= 300) == (200, True)
