import uuid

from tests.support.tasks import write_manuscript_task


def test_correcting_a_task_with_no_board_says_that_it_has_none(service, tmp_path):
    task = f"bare-{uuid.uuid4().hex[:8]}"
    service.add_task(write_manuscript_task(tmp_path / task, task))
    (board := tmp_path / "board.csv").write_text("id,score\na,1\n")
    ended = service.proctor("task", "correct", task, board, "--reason", "a typo")
    assert ended.returncode == 2
    assert "has no board to correct" in ended.stderr
