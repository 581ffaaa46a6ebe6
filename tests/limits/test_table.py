"""Every row of docs/reference/limits.md has a test."""

import ast
import re
from pathlib import Path

HERE = Path(__file__).parent

# These have no side that a cap of 1 GiB could show: they are times, rates, or sizes far above it.
ELSEWHERE = {
    "`wait`": "test_a_wait_of_more_than_twenty_seconds_is_cut",
    "Wall clock": "test_the_deadline_closes_a_run_before_any_sweep",
    "Cores": "test_cpu_time_stays_within_the_cores_granted",
    "Checking or grading one file": "test_a_child_that_hits_a_limit_is_a_crash_not_a_verdict",
    "Grant to upload answers": "test_answers_need_a_live_grant_for_that_very_file",
    "An imported task's preparation; its starter's run at import": "test_a_job_is_ended_at_its_time_limit",
    "An imported grader": "test_a_judge_that_hangs_is_no_verdict",
    "Waiting for Kaggle": "test_patience_is_the_platforms_own_unless_it_is_set",
    "`inference.py` on Kaggle": "test_a_session_cancelled_each_time_is_the_codes_fault_only_past_its_time_limit",
    "A notebook that stays running": "test_a_notebook_that_stays_running_is_started_again_at_its_deadline",
    "A worker's cache of task data, and of workspaces": (
        "test_caches_stay_within_their_bounds_spare_what_is_in_use_and_are_filled_again"
    ),
    "One file to S3, at 100 MB/s": "test_a_large_file_is_never_in_memory",
}


def stated():
    page = (HERE.parents[1] / "docs/reference/limits.md").read_text().partition("\n## ")[0]
    subjects = re.findall(r"^\| (?!\*\*|Subject )(.+?) \|", page, re.MULTILINE)
    return {re.sub(r"\[(.+?)\]\(.+?\)", r"\1", subject).replace(" *", "") for subject in subjects}


def capped_subjects():
    for file in HERE.glob("test_*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Call(func=ast.Name("case"), args=[subject, *_]):
                    yield ast.literal_eval(subject)
                case ast.Call(func=ast.Name("limit"), args=subjects):
                    yield from map(ast.literal_eval, subjects)


def test_each_row_has_a_test_and_each_test_a_row():
    assert stated() == {*capped_subjects(), *ELSEWHERE}


def test_the_tests_elsewhere_exist():
    sources = (file.read_text() for file in HERE.parent.rglob("test_*.py"))
    names = {name for source in sources for name in re.findall(r"def (test_\w+)", source)}
    assert set(ELSEWHERE.values()) - names == set()
