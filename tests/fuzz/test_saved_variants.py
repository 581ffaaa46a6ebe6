"""Files as spreadsheets and Windows save them give the clean file's result, or a message that names the cause."""

import re

import pytest

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.leaderboard_csv import read_board_file
from mlproctor_catalog.format.folder import load
from mlproctor_scoring import submission
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import SubmissionSpec
from mlproctor_scoring.stats import files
from tests.support import tasks
from tests.support.files import as_bytes


def continental(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";")).replace("\n", "\r\n")


SAVES = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "German Excel": lambda text: continental(text).encode("cp1252"),
    "Unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "sep hint": lambda text: ("sep=;\r\n" + continental(text)).encode(),
    "title and gaps": lambda text: ("Export,\n,\n" + text + ",\n\n").encode(),
    "spare columns": lambda text: text.replace("\n", ",,\n").encode(),
    "all quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode(),
}
saves = pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)


def written(path, content):
    path.write_bytes(as_bytes(content))
    return path


def judged(tmp_path, answers, given, metric="mae"):
    spec = SubmissionSpec(id_column="id", target_columns=("y",), metric=metric)
    return submission.score(spec, written(tmp_path / "answers", answers), written(tmp_path / "given", given))


@saves
def test_a_task_and_a_submission_give_the_same_score_and_board(tmp_path, save):
    root = tasks.write_task(tmp_path / "task", "toy")
    written(
        root / "private/reference.csv", "id,score\n" + "".join(f"caf\u00e9 {n},{n}.25\n" for n in range(20))
    )
    clean = load(root).task
    for name in ("private/answers.csv", "private/reference.csv", "data/sample_submission.csv"):
        written(root / name, save((root / name).read_text()))
    folder, given = load(root), written(tmp_path / "given", save(tasks.submission(2)))
    assert folder.task.snapshot["rows"] == clean.snapshot["rows"]
    assert submission.check(clean.spec, root / "data/sample_submission.csv", given).valid
    assert submission.score(clean.spec, folder.answers, given).raw_score == "2.0"


@saves
def test_a_leaderboard_and_a_table_of_runs_give_the_same_rows(tmp_path, save):
    board = written(
        tmp_path / "board.csv", save("Rank,TeamId,TeamName,Score\n1,71,\u00e9,0.925\n2,72,b,0.5\n")
    )
    assert read_board_file(board, "toy").rows == [("71", "0.925"), ("72", "0.5")]
    runs = save("system,task,direction,seed,step,score\n\u00e9,t,higher,1,2,0.925\n\u00e9,t,higher,2,2,\n")
    rows = files.read_rows(written(tmp_path / "runs.csv", runs), [])
    assert [(row.system, row.seed, row.score) for row in rows] == [
        ("\u00e9", "1", 0.925),
        ("\u00e9", "2", None),
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (
            "id;y\n2024-03-06;900\n2024-03-07;1.350\n",
            "'1.350' is ambiguous: its point may mark decimals or thousands",
        ),
        ("id,y\n06.03.2024,900\n07.03.2024,1350\n", "a spreadsheet may have rewritten these dates"),
        ("id,y\n45357,900\n45358,1350\n", "a spreadsheet may have rewritten these dates"),
        ("```csv\nid,y\n2024-03-06,900\n2024-03-07,1350\n```\n", "line 5 is a Markdown code fence"),
    ],
)
def test_a_submission_that_cannot_be_read_one_way_is_refused_with_the_cause(tmp_path, given, cause):
    assert cause in judged(tmp_path, "id,y\n2024-03-06,900\n2024-03-07,1350\n", given).problems[-1]


def test_three_decimals_between_semicolons_are_read_so_and_it_is_said(tmp_path):
    verdict = judged(tmp_path, "id,y\n1,1\n2,2\n", "id;y\n1;1.250\n2;2.250\n")
    assert verdict.raw_score == "0.25"
    assert "as decimal points" in verdict.repairs[-1]


def test_a_board_whose_points_may_separate_thousands_is_never_sealed(tmp_path):
    root = tasks.write_task(tmp_path, "toy")
    board = written(
        root / "private/reference.csv", "id;score\n" + "".join(f"s{n};1.{n}\n" for n in range(350, 371))
    )
    for read in (lambda: load(root), lambda: read_board_file(board, "toy")):
        with pytest.raises(TaskError, match=r"'1\.350' is ambiguous"):
            read()
    written(board, board.read_text().replace(".", ","))
    assert load(root).task.snapshot["rows"][0] == {"id": "s350", "score": "1.350"}


def test_a_point_is_not_taken_for_a_decimal_one_beside_a_column_of_decimal_commas(tmp_path):
    runs = written(tmp_path / "runs.csv", "system;task;direction;seed;step;score\na;t;higher;1;2.000;0,5\n")
    with pytest.raises(ScoringError, match=r"'2\.000' is ambiguous"):
        files.read_rows(runs, [])


def test_a_label_typed_in_full_width_letters_is_its_class(tmp_path):
    given = "id,y\n1,\uff44\uff4f\uff47\n2,dog\n"
    assert judged(tmp_path, "id,y\n1,dog\n2,cat\n", given, "accuracy").raw_score == "0.5"


def test_a_total_under_a_board_is_not_taken_for_a_team(tmp_path):
    written(
        tmp_path / "board.csv", "team,score\n" + "".join(f"t{n},{n}\n" for n in range(1, 7)) + "Total,21\n"
    )
    with pytest.raises(ScoringError, match="line 8 is a summary of the others"):
        files.read_constants(written(tmp_path / "constants.csv", "task,board\nt,board.csv\n"), [])


def test_two_teams_that_tie_on_a_huge_error_are_not_taken_for_a_total(tmp_path):
    scores = [1, 2, 3, 4, 5, 1e12, 1e12]
    written(tmp_path / "board.csv", "team,score\n" + "".join(f"t,{score}\n" for score in scores))
    constants = files.read_constants(written(tmp_path / "constants.csv", "task,board\nt,board.csv\n"), [])
    assert list(constants["t"].board) == scores


def test_an_unseen_character_in_the_settings_is_shown(tmp_path):
    root = tasks.write_task(tmp_path, "toy")
    written(root / "task.toml", (root / "task.toml").read_text().replace("tier = ", "tier =\u00a0"))
    with pytest.raises(TaskError, match=r"the line is 'tier =\\xa0"):
        load(root)


def test_answers_that_differ_only_in_case_get_a_warning_that_quotes_none(tmp_path):
    root = tasks.write_task(tmp_path, "toy")
    settings = (root / "task.toml").read_text().replace("rmse", "accuracy").replace("lower", "higher")
    written(root / "task.toml", settings)
    labels = zip(tasks.LABELS, ["Dog", *["dog", "cat"] * 10], strict=False)
    written(root / "private/answers.csv", "id,y\n" + "".join(f"{row},{label}\n" for row, label in labels))
    (warning,) = (each for each in admit(root).warnings if "only in their case" in each)
    assert "dog" not in warning.lower()
