"""Our speed task and game task, and a judge that crashes, through the whole service."""

import csv
import shutil
import uuid

import pytest

from mlproctor_cli.services.local_grader import admit_here
from mlproctor_grader import boards
from tests.support.files import write_dedented
from tests.support.repository import JUDGED_TASKS

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("bubblewrap")]


def board(task):
    with (JUDGED_TASKS / task / "private/reference.csv").open() as file:
        return {row["id"].replace("-", "_"): float(row["score"]) for row in csv.DictReader(file)}


def begin(service, folder, task):
    """Under an id of its own, since the service is shared."""
    settings = folder / "task.toml"
    settings.write_text(settings.read_text().replace(f'"{task}"', f'"task-{uuid.uuid4().hex[:12]}"'))
    report = admit_here(folder)
    assert report.admitted, report.problems
    return service.operator.begin(service.operator.install(report.folder)["id"])


@pytest.mark.parametrize("task", ["near-points", "outguess"])
def test_each_row_of_a_board_is_a_shipped_program_and_the_judge_has_the_agents_starter(task):
    folder = JUDGED_TASKS / task
    assert board(task).keys() == boards.programs(folder).keys()
    assert len(board(task)) >= 20
    (copy,) = (folder / "private/grader/starter").glob("*.py")
    assert copy.read_bytes() == (folder / "starter" / copy.name).read_bytes()


def test_the_game_gives_a_reference_program_the_score_on_its_board(service, tmp_path):
    folder = shutil.copytree(JUDGED_TASKS / "outguess", tmp_path / "task")
    run = begin(service, folder, "outguess")
    run.write("strategy.py", boards.programs(folder)["markov_on_both"])
    assert "copies you: +0." in run.job(["python3", "spar.py"], seconds=120).wait().stdout
    run.finish()
    result = service.finished(run)
    expected = board("outguess")["markov_on_both"]
    assert (result.status, float(result.raw_score)) == ("ok", pytest.approx(expected, abs=1e-5))
    beaten = sum(score < expected for score in board("outguess").values())
    assert result.score == pytest.approx(100 * ((beaten + 0.5) / len(board("outguess"))) ** 2)


def test_the_speed_task_scores_right_counts_and_refuses_wrong_ones(service, tmp_path):
    folder = shutil.copytree(JUDGED_TASKS / "near-points", tmp_path / "task")
    settings = folder / "task.toml"
    settings.write_text(settings.read_text().replace("repeats = 5", "repeats = 1"))
    run = begin(service, folder, "near-points")
    run.write("solution.py", "def count_near(points, radius): return [0] * len(points)")
    assert "wrong result" in run.evaluate().wait().error
    run.write("solution.py", boards.programs(folder)["tree_lengths"])
    run.finish()
    result = service.finished(run)
    assert (result.status, result.score is not None) == ("ok", True)
    assert float(result.raw_score) > 0


def test_an_artifact_that_crashes_its_judge_earns_no_rerun_and_learns_no_label(service, tmp_path):
    settings = """
        id = "crash"
        tier = "easy"
        metric = "length"
        direction = "higher"
        [submission]
        path = "word.txt"
        [grading]
    """
    judge = """
        import proctor_judge as judge
        word = judge.SUBMISSION.read_bytes()
        assert word != b"crash", "secret-label"
        judge.score(len(word)) if word.startswith(b"word") else judge.invalid("no")
    """
    files = {"brief.md": "Write a long word.", "starter/word.txt": "word", "private/grader/judge.py": judge}
    write_dedented(tmp_path, {"task.toml": settings, **files})
    run = begin(service, tmp_path, "crash")
    run.write("word.txt", "crash")
    evaluation = run.evaluate().wait()
    assert (evaluation.state, "secret-label" in str(evaluation.error)) == ("invalid", False)
    run.finish()
    result = service.finished(run)
    assert (result.status, result.score) == ("invalid_submission", None)
