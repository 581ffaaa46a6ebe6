"""Admitting and scoring tasks with a judge, in a real sandbox."""

import json
import shutil

import pytest

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.scaffold.other_kinds import KINDS
from mlproctor_catalog.builders.scaffold.table import create
from mlproctor_cli.services.local_grader import grader
from tests.support.service import proctor
from tests.support.tasks import SECRET, write_judged_task

pytestmark = pytest.mark.system

JUDGE = "private/grader/judge.py"
LENIENT = """\
import proctor_judge as judge
judge.score(5 if judge.SUBMISSION.read_bytes() == b"0\\n" else {otherwise})
"""


@pytest.fixture(scope="module")
def grade(tmp_path_factory):
    with grader(tmp_path_factory.mktemp("tasks")) as opened:
        yield opened


def outcomes(report):
    return {probe.name: probe.outcome for probe in report.admission.probes if probe.group != "check"}


@pytest.mark.parametrize("kind", KINDS)
def test_each_example_is_admitted_with_no_warning(tmp_path, grade, kind):
    create(tmp_path, "example", kind)
    report = admit(tmp_path, grade)
    assert (report.problems, report.warnings, report.admitted) == ((), (), True)
    assert any(probe.raw_score for probe in report.admission.probes) == (kind != "manuscript")


def test_a_starter_that_does_well_on_the_board_is_a_bypass(tmp_path, grade):
    write_judged_task(tmp_path, "t", board=True, files={"starter/guess.txt": str(SECRET + 3)})
    report = admit(tmp_path, grade)
    assert (report.admitted, outcomes(report)["starter"]) == (False, "bypass")
    assert "task score of 76.6" in report.problems[0]


def test_with_no_board_a_starter_at_the_optimum_is_a_bypass(tmp_path, grade):
    write_judged_task(tmp_path, "t", benchmark={"optimum": 0}, files={"starter/guess.txt": str(SECRET)})
    assert outcomes(admit(tmp_path, grade))["starter"] == "bypass"


def test_a_starter_that_the_judge_refuses_refuses_the_task(tmp_path, grade):
    report = admit(write_judged_task(tmp_path, "t", files={"starter/guess.txt": "none"}), grade)
    assert report.admission.problems == ("the starter is not a valid submission: write one number",)


def test_a_judge_that_crashes_on_rubbish_is_shown_to_its_author_and_not_to_the_log(tmp_path, grade):
    judge = LENIENT.format(otherwise=f"int('label {SECRET}')")
    report = admit(write_judged_task(tmp_path, "t", files={JUDGE: judge}), grade)
    assert outcomes(report) == {"starter": "passed", "empty": "crashed"}
    assert str(SECRET) in report.problems[0]
    assert str(SECRET) not in report.admission.model_dump_json()


@pytest.mark.parametrize(("otherwise", "outcome"), [(4, "bypass"), (1e10, "passed")])
def test_rubbish_may_be_scored_but_not_above_the_starter(tmp_path, grade, otherwise, outcome):
    write_judged_task(tmp_path, "t", files={JUDGE: LENIENT.format(otherwise=otherwise)})
    report = admit(tmp_path, grade)
    assert (outcomes(report)["random bytes"], report.admitted) == (outcome, outcome == "passed")


def test_a_task_with_nothing_to_score_says_so(tmp_path, grade):
    (write_judged_task(tmp_path, "t") / "starter/guess.txt").unlink()
    report = admit(tmp_path, grade)
    assert (report.admitted, outcomes(report)["a working artifact"]) == (True, "not_run")
    assert "could not test that the judge ever gives a score" in report.warnings[0]


def test_a_code_task_whose_judge_has_no_starter_is_warned_that_blame_is_less_sure(tmp_path, grade):
    create(tmp_path, "example", "code")
    shutil.rmtree(tmp_path / "private/grader/starter")
    report = admit(tmp_path, grade)
    assert (report.admitted, outcomes(report)["an unexpected result"]) == (True, "not_run")
    assert "cannot tell that from a faulty submission" in report.warnings[0]


def test_a_judge_whose_runtime_is_missing_is_refused_with_the_remedy(tmp_path, grade):
    write_judged_task(tmp_path, "t", tables='runtime = "never-built"\n')
    assert "proctor runtime build never-built" in admit(tmp_path, grade).problems[0]


def test_score_file_runs_the_judge_with_no_server(tmp_path):
    (guess := tmp_path / "mine").write_text(str(SECRET + 2))
    done = proctor("score", "file", write_judged_task(tmp_path / "t", "t"), guess)
    scored = json.loads(done.stdout)
    assert (done.returncode, scored["raw_score"]) == (0, "2.0")
    assert (scored["score"], scored["rank"], scored["snapshot_sha256"]) == (None, None, None)


def test_a_judged_task_is_added_and_its_untouched_starter_is_submitted(service, tmp_path):
    added = service.proctor("task", "add", write_judged_task(tmp_path, "judged-by-command"))
    assert added.returncode == 0, added.stderr
    (row,) = [line for line in service.proctor("task", "list").stdout.splitlines() if "judged-by-c" in line]
    assert row.split()[3:7] == ["file", "distance", "lower", "none"]
    run = service.operator.begin("judged-by-command")
    run.finish()
    result = service.finished(run)
    assert (result.status, float(result.raw_score), result.score) == ("ok", SECRET, None)
