import uuid

import pytest

from tests.support.tasks import write_manuscript_task

pytestmark = pytest.mark.system


def test_correcting_a_task_with_no_board_says_that_it_has_none(service, tmp_path):
    task = f"bare-{uuid.uuid4().hex[:8]}"
    service.add_task(write_manuscript_task(tmp_path / task, task))
    (board := tmp_path / "board.csv").write_text("id,score\na,1\n")
    ended = service.proctor("task", "correct", task, board, "--reason", "a typo")
    assert ended.returncode == 2
    assert "has no board to correct" in ended.stderr


def test_a_board_on_which_a_blind_guess_would_score_is_no_correction(service, tmp_path):
    (board := tmp_path / "board.csv").write_text(
        "id,score\n" + "".join(f"s{n},{100 + n}\n" for n in range(20))
    )
    ended = service.proctor("task", "correct", "concrete", board, "--reason", "another metric's scores")
    assert ended.returncode == 2
    assert "gets a task score of 100.0" in ended.stderr
