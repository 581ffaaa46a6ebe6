"""Judged orders through the real grader process."""

import glob
import shutil
from pathlib import Path

import pytest

from mlproctor_catalog.format.grading import pack
from tests.support.files import write_dedented
from tests.support.grader import ANSWERS, grader, hold, look, outcome, send, table_order

JUDGE = """
    import os, time
    import proctor_judge as judge

    word = judge.SUBMISSION.read_text()
    if word == "crash" or os.path.exists(judge.FILES / "broken"):
        raise KeyError("secret-label")
    open("begun", "w").close()
    while word == "wait" and not os.path.exists("go"):
        time.sleep(0.05)
    judge.score(len(word))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("grader")


@pytest.fixture(scope="module")
def http(folder, bubblewrap):
    with grader(folder) as client:
        yield client


def judged(http, tmp_path, files=None, **grading):
    write_dedented(tmp_path / "judge", {"judge.py": JUDGE} | (files or {}))
    pack(tmp_path / "judge", tmp_path / "bundle")
    sha256 = hold(http, (tmp_path / "bundle").read_bytes())
    return {"answers_sha256": sha256, "grading": grading, "artifact_path": "word.txt"}


def submit(http, tag, content, order):
    return send(http, tag, content, order).raise_for_status().json()["id"]


def test_slow_judges_hold_up_no_table_and_are_not_restarted_by_polls(http, folder, tmp_path):
    order = judged(http, tmp_path)
    slow = [submit(http, f"slow-{number}", b"wait", order) for number in range(2)]
    while len(begun := sorted(glob.glob(f"{folder}/judging/*/*/begun"))) < 2:
        assert not any(look(http, each).json()["verdict"] for each in slow)
    assert (
        outcome(http, submit(http, "table", ANSWERS, table_order())).json()["verdict"]["raw_score"] == "0.0"
    )
    assert not any(look(http, each).json()["verdict"] for each in slow)
    assert sorted(glob.glob(f"{folder}/judging/*/*/begun")) == begun
    for mark in begun:
        Path(mark).with_name("go").touch()
    assert [outcome(http, each).json()["verdict"]["raw_score"] for each in slow] == ["4.0", "4.0"]


def test_a_crashing_judge_is_tried_three_times_and_its_words_stay_with_the_grader(http, folder, tmp_path):
    identifier = submit(http, "crash", b"crash", judged(http, tmp_path, {"broken": ""}))
    responses = [outcome(http, identifier) for _ in range(4)]
    assert [response.status_code for response in responses] == [503, 503, 424, 503]
    assert not any("secret-label" in response.text for response in responses)
    assert "secret-label" in (folder / f"submissions/{identifier}.log").read_text()


def test_a_missing_runtime_is_named(http, tmp_path):
    response = outcome(http, submit(http, "runtime", b"x", judged(http, tmp_path, runtime="absent")))
    assert (response.status_code, "lacks the runtime absent" in response.text) == (424, True)


def test_a_grader_with_no_sandbox_refuses_judges_and_still_grades_tables(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with grader(tmp_path / "grader") as http:
        response = outcome(http, submit(http, "judged", b"x", judged(http, tmp_path)))
        assert (response.status_code, "bubblewrap is not installed" in response.text) == (424, True)
        assert outcome(http, submit(http, "table", ANSWERS, table_order())).json()["verdict"]["valid"]


def test_an_order_with_no_labels_gets_the_desk_check(http):
    verdict = outcome(http, submit(http, "paper", b"not a zip", {"manuscript": {}})).json()["verdict"]
    assert not verdict["valid"]
    assert "zip" in verdict["problems"][0]
