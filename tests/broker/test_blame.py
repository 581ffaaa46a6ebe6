"""No artifact can make its evaluation `blocked`, and a broken judge is no zero. The broker and grader are real."""

import glob
import os
import shutil
from pathlib import Path

import pytest

from mlproctor_broker.broker import Broker
from mlproctor_broker.platforms.grader import GraderPlatform
from mlproctor_catalog.format.folder import load
from mlproctor_catalog.format.grading import NO_ROOM
from mlproctor_grader.judges.blame import UNJUDGEABLE
from tests.support.disks import small_disk
from tests.support.files import zipped
from tests.support.grader import BROKER_TOKEN, grader, hold
from tests.support.tasks import write_judged_task
from tests.support.waiting import until
from tests.support.weights import add_model, remove_model

pytestmark = pytest.mark.system

MIB = 2**20
PLAYER = "[grading.player]\n"
READS = """
with judge.blaming("write one number"):
    number = int(judge.SUBMISSION.read_text())
"""
CALLS = "judge.score(judge.start().call('guess.solve') + 1)"


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    with small_disk(tmp_path_factory.mktemp("blame") / "disk", "size=64m") as path:
        yield path


@pytest.fixture(scope="module")
def http(disk):
    with grader(disk / "grader") as client:
        yield client


@pytest.fixture
def submit(rules, http, tmp_path):
    """Gives a function that takes the evaluation one try further."""
    broker = Broker(rules.controller, {"grader": GraderPlatform(str(http.base_url), BROKER_TOKEN)}, "broker")

    def submit(script, artifact, path="guess.txt", files=None, tables=""):
        judge = {"private/grader/judge.py": f"import proctor_judge as judge\n{script}"}
        folder = write_judged_task(tmp_path / "task", "judged", tables=tables, files=judge | (files or {}))
        if "starter/guess.txt" not in (files or {}):
            shutil.rmtree(folder / "starter")
        (folder / "task.toml").write_text((folder / "task.toml").read_text().replace("guess.txt", path))
        with load(folder).for_the_grader() as bundle:
            hold(http, bundle.read_bytes())
        run = rules.begin(rules.install(folder))
        rules.write(run, artifact, path)
        evaluation = rules.evaluate(run).id
        return lambda: broker.process(evaluation) or rules.evaluations(run)[0]

    return submit


def end(step):
    return until(lambda: (row := step()).state.final and row)


@pytest.mark.parametrize(
    "files", [{}, {"starter/guess.txt": "1"}, {"private/grader/starter/guess.txt": "1"}], ids=str
)
def test_a_file_that_crashes_the_judge_is_invalid(submit, files):
    assert end(submit(f"{READS}judge.score(1 / number)", "0", files=files)).problems == [UNJUDGEABLE]


def test_a_player_has_the_weights_that_its_run_had(submit, rules):
    add_model(rules, "owner/a", {"model.bin": "41"})
    code = """
import glob, os
def solve():
    return int(open(*glob.glob(os.environ["HF_HUB_CACHE"] + "/models--owner--a/snapshots/*/model.bin")).read())
"""
    step = submit(CALLS, code, path="guess.py", tables=PLAYER)
    remove_model(rules, "owner/a")
    assert end(step).raw_score == "42.0"


def test_a_result_that_crashes_a_judge_with_no_starter_is_invalid(submit):
    row = end(submit(CALLS, "def solve(): return 'text'", "guess.py", tables=PLAYER))
    assert (row.state, row.problems) == ("invalid", [UNJUDGEABLE])


def test_an_archive_that_crashes_the_judge_is_invalid(submit):
    script = "judge.score(1 / int((judge.SUBMISSION / 'a').read_text()))"
    row = end(submit(script, zipped({"a": "0"}), "guess.zip", {"private/grader/starter/a": "1"}))
    assert (row.state, row.problems) == ("invalid", [UNJUDGEABLE])


@pytest.mark.parametrize("example", ["starter/guess.txt", "private/grader/starter/guess.txt"])
def test_a_judge_that_can_no_longer_score_the_tasks_own_example_is_our_fault(submit, example):
    assert end(submit(f"{READS}import a_library_that_is_gone", "2", files={example: "1"})).state == "blocked"


def test_waiting_for_a_judge_that_is_at_work_uses_no_patience(rules, submit, disk, monkeypatch):
    monkeypatch.setattr(f"{GraderPlatform.__module__}._WAIT_SECONDS", 0)
    script = "import os, time\nopen('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.05)\njudge.score(1)"
    step = submit(script, "1")
    (begun,) = until(lambda: step() and glob.glob(f"{disk}/grader/judging/*/*/begun"))
    rules.pass_time(10 * 3600)
    assert step().state == "pending"
    Path(begun).with_name("go").touch()
    assert end(step).state == "scored"


def test_an_artifact_that_would_fill_the_graders_disk_is_invalid(submit):
    assert end(submit("judge.score(1)", os.urandom(MIB) * 70)).problems == [NO_ROOM]


def test_an_archive_that_would_fill_it_is_invalid(submit):
    assert end(submit("judge.score(1)", zipped({"a": "y" * 70 * MIB}), "guess.zip")).problems == [NO_ROOM]


def test_a_player_that_would_fill_it_is_stopped_at_its_room(submit):
    # The disk has 64 MiB, of which 16 are its reserve.
    code = "import time\nopen('big', 'wb', 0).write(b'y' * 54 * 2**20)\ntime.sleep(600)"
    assert end(submit(CALLS, code, "guess.py", tables=PLAYER)).problems == [NO_ROOM]
