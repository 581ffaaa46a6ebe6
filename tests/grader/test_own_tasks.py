"""Our speed task and game task, through the whole service."""

import csv
import shutil
import uuid

import pytest

from mlproctor_cli.services.local_grader import admit_here
from mlproctor_grader import boards
from tests.support.repository import JUDGED_TASKS
from tests.support.tasks import taken_on_trust

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("bubblewrap")]


def board(task):
    with (JUDGED_TASKS / task / "private/reference.csv").open() as file:
        return {row["id"].replace("-", "_"): float(row["score"]) for row in csv.DictReader(file)}


def copy_of(task, parent):
    """Under an id of its own, since the service is shared."""
    folder = shutil.copytree(JUDGED_TASKS / task, parent / "task")
    replace(folder / "task.toml", f'"{task}"', f'"task-{uuid.uuid4().hex[:12]}"')
    return folder


def replace(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


@pytest.mark.parametrize("task", ["near-points", "outguess"])
def test_each_row_of_a_board_is_a_shipped_program_and_the_judge_has_the_agents_starter(task):
    folder = JUDGED_TASKS / task
    assert board(task).keys() == boards.programs(folder).keys()
    assert len(board(task)) >= 20
    (copy,) = (folder / "private/grader/starter").glob("*.py")
    assert copy.read_bytes() == (folder / "starter" / copy.name).read_bytes()


def test_the_game_gives_a_reference_program_the_score_on_its_board(service, tmp_path):
    run = service.operator.begin(service.add_task(folder := copy_of("outguess", tmp_path)))
    run.write("strategy.py", boards.programs(folder)["markov_on_both"])
    assert "copies you: +0." in run.job(["python3", "spar.py"], seconds=120).wait().stdout
    run.finish()
    result = service.finished(run)
    expected = board("outguess")["markov_on_both"]
    assert (result.status, float(result.raw_score)) == ("ok", pytest.approx(expected, abs=1e-5))
    beaten = sum(score < expected for score in board("outguess").values())
    assert result.score == pytest.approx(100 * ((beaten + 0.5) / len(board("outguess"))) ** 2)


def test_the_speed_task_scores_right_counts_and_refuses_wrong_ones(service, tmp_path):
    folder = copy_of("near-points", tmp_path)
    replace(folder / "task.toml", "repeats = 5", "repeats = 1")
    replace(folder / "private/grader/judge.py", "2000)", "200)")
    # Admission would rank one timing of the starter, which a stall can make anything.
    run = service.operator.begin(service.operator.install(taken_on_trust(folder))["id"])
    run.write("solution.py", "def count_near(points, radius): return [0] * len(points)")
    assert "wrong result" in run.evaluate().wait().error
    run.write("solution.py", boards.programs(folder)["tree_lengths"])
    run.finish()
    result = service.finished(run)
    assert (result.status, result.score is not None) == ("ok", True)
    assert float(result.raw_score) > 0


@pytest.mark.thorough
def test_the_speed_task_is_admitted(tmp_path):
    report = admit_here(copy_of("near-points", tmp_path))
    assert report.admitted, report.problems
