import hashlib
import os
import shutil

import pytest

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.folder import load
from mlproctor_catalog.format.protocol import TIER_BUDGETS
from mlproctor_scoring.snapshot import Snapshot
from mlproctor_scoring.spec import Tier
from tests.support.tasks import write_judged_task


def refusal(toy):
    with pytest.raises(TaskError) as caught:
        load(toy.root)
    return str(caught.value)


def test_a_minimal_folder_takes_the_documented_defaults(toy):
    folder = load(toy.root)
    task, snapshot = folder.task, Snapshot.parse(folder.task.snapshot)
    assert (task.track, task.kind, task.artifact_path) == ("offline", "file", "submission.csv")
    assert task.budget == TIER_BUDGETS[Tier.EASY]
    assert task.answers_sha256 == hashlib.sha256(folder.answers.read_bytes()).hexdigest()
    assert snapshot.test_set_id == f"answers-{task.answers_sha256[:16]}"
    assert (snapshot.split, snapshot.score_decimals, len(snapshot.scores)) == ("private", 5, 25)
    assert task.snapshot["source_url"] == "mlproctor:task/toy"
    assert task.spec.classes is None


def test_our_own_words_in_the_settings_may_be_typed_in_any_case(toy):
    before = load(toy.root).task
    toy.settings('track = "Offline"', 'kind = "File"', metric="RMSE", direction="Lower")
    toy.write("task.toml", (toy.root / "task.toml").read_text().replace("easy", "EASY"))
    assert load(toy.root).task == before


def test_a_metric_that_a_platform_or_a_judge_computes_keeps_its_spelling(official, tmp_path):
    official.settings('track = "official"', tables=official.SOURCE, metric="RMSE")
    settings = 'id = "t"\ntier = "easy"\nmetric = "RMSE"\ndirection = "lower"\n[grading]\n'
    judged = write_judged_task(tmp_path / "judged", "t", files={"task.toml": settings})
    assert [load(root).task.spec.metric for root in (official.root, judged)] == ["RMSE", "RMSE"]


def test_public_files_are_listed_by_hash_without_litter(toy):
    toy.write("starter/bin/run.sh", "echo hi\n").chmod(0o755)
    for litter in (".DS_Store", "a/Thumbs.db", "__pycache__/x.pyc", "._train.csv"):
        toy.write(f"data/{litter}", "x")
    folder = load(toy.root)
    assert [file.path for file in folder.task.data] == ["sample_submission.csv", "test.csv", "train.csv"]
    assert [(file.path, file.size, file.executable) for file in folder.task.starter] == [
        ("bin/run.sh", 8, True)
    ]
    assert len(folder.files) == 4
    for sha256, path in folder.files.items():
        assert hashlib.sha256(path.read_bytes()).hexdigest() == sha256


def test_a_folder_always_seals_the_same_snapshot_and_a_copy_is_the_same_task(toy, tmp_path):
    os.utime(toy.root / "private/reference.csv", (0, 86400))
    task = load(toy.root).task
    assert task.snapshot["frozen_at"] == "1970-01-02T00:00:00Z"
    copy = shutil.copytree(toy.root, tmp_path / "copy", copy_function=shutil.copyfile)
    assert load(copy).task.sha256() == task.sha256()


@pytest.mark.parametrize("value", ["2026-01-31", '"2026-01-31T00:00:00Z"', "2026-01-31T02:00:00+02:00"])
def test_a_declared_freezing_time_is_sealed_in_utc(toy, value):
    toy.settings(top=f"frozen_at = {value}")
    assert load(toy.root).task.snapshot["frozen_at"] == "2026-01-31T00:00:00Z"


def test_the_order_of_the_board_file_does_not_change_the_task(toy):
    before = load(toy.root).task.sha256()
    header, *rows = (toy.root / "private/reference.csv").read_text().splitlines()
    toy.write("private/reference.csv", "\n".join([header, *reversed(rows)]))
    assert load(toy.root).task.sha256() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_settings_and_brief_read_the_same_however_they_were_saved(toy, encoding, newline):
    toy.write("brief.md", "Predict the café's takings.\nUse x.\n")
    before = load(toy.root).task
    for name in ("task.toml", "brief.md"):
        text = (toy.root / name).read_text(encoding="utf-8")
        toy.write(name, text.replace("\n", newline).encode(encoding))
    assert load(toy.root).task == before


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_mark_is_refused_with_the_cause(toy, encoding):
    toy.write("brief.md", "Predict the takings.".encode(encoding))
    assert "UTF-16 with no byte-order mark" in refusal(toy)


def test_an_unmarked_legacy_encoding_is_refused_with_its_line(toy):
    toy.write("brief.md", "Predict\nthe café".encode("cp1252"))
    assert "brief.md line 2 is not valid UTF-8" in refusal(toy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top": "score_decimal = 3"}, "did you mean 'score_decimals'?"),
        ({"tables": "[budget]\nwall_second = 5"}, "did you mean 'wall_seconds'?"),
        ({"submission": 'track = "offline"'}, "belongs at the top of the file"),
        ({"top": "score_decimals = 16"}, "score_decimals must be less than or equal to 15"),
        ({"top": "frozen_at = 'yesterday'"}, "frozen_at must be a date"),
        ({"top": "budget = 3"}, "budget must be a table"),
        ({"top": "id = "}, "not valid TOML"),
        ({"top": "test_set_id = 'unknown'"}, "known test set"),
        ({"tables": "[budget]\ncores = true"}, "budget.cores must be a whole number"),
        ({"tables": "[budget]\nwall_seconds = 0"}, "budget.wall_seconds must be greater"),
        ({"tables": "[budget]\nmemory_mib = 64\nshm_mib = 128"}, "lower it to 64"),
        ({"tables": "[source]\nnames = 'Toy'"}, "source.names must be a list"),
        ({"tables": "[metric_options]\nscale = nan"}, "nan or inf"),
        ({"submission": "path = '../out.csv'"}, "submission.path must name a file under /work"),
        ({"submission": "path = '/etc/out.csv'"}, "submission.path must name a file under /work"),
        ({"submission": "classes = [0, 1]"}, "rmse takes numbers"),
        ({"metric": "rsme"}, "unknown metric"),
        ({"direction": "higher"}, "lower is better for rmse"),
        ({"direction": "down"}, "direction must be 'higher' or 'lower'"),
    ],
)
def test_a_fault_in_the_settings_is_named(toy, change, message):
    toy.settings(**change)
    assert message in refusal(toy)


def test_a_smaller_memory_budget_takes_shared_memory_down_with_it(toy):
    toy.settings(tables='[budget]\nmemory_mib = 1024\nsubmissions = 5\nfeedback = "none"')
    budget = load(toy.root).task.budget
    assert (budget.memory_mib, budget.shm_mib, budget.submissions, budget.feedback) == (1024, 1024, 5, "none")


def test_what_a_sandbox_cannot_be_given_is_refused_by_name(toy):
    (toy.root / "data/link.csv").symlink_to("../private/answers.csv")
    (toy.root / "starter").symlink_to("private")
    os.mkfifo(toy.root / "data/pipe")
    toy.write(os.fsdecode(b"data/caf\xe9.csv"), "x")
    toy.write("data/" + "/".join(["d" * 250] * 5), "x")
    message = refusal(toy)
    for part in (
        "link.csv is a symbolic",
        "starter/ is a symbolic",
        "pipe is a pipe",
        r"caf\xe9",
        "1024 bytes",
    ):
        assert part in message


@pytest.mark.parametrize(
    "name",
    ["task.toml", "brief.md", "data/sample_submission.csv", "private/answers.csv", "private/reference.csv"],
)
def test_a_missing_file_is_named(toy, name):
    (toy.root / name).unlink()
    assert name in refusal(toy)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([], "no rows"),
        ([0] * 25, "equal"),
        ([1 + at * 1e-9 for at in range(25)], "equal once rounded"),
        (range(19), "has 19 rows"),
        ([*range(24), "n/a"], "not a number"),
        ([*range(24), "inf"], "not a finite number"),
    ],
)
def test_a_board_that_cannot_rank_is_not_frozen(toy, scores, message):
    toy.board(scores)
    assert message in refusal(toy)


def test_a_board_with_repeated_ids_is_not_frozen(toy):
    toy.table("private/reference.csv", "id,score", [(f"s{at % 24}", at) for at in range(25)])
    assert "repeated ids (s0)" in refusal(toy)


def test_an_official_task_seals_a_board_of_teams(toy):
    toy.make_official()
    folder = load(toy.root)
    assert (folder.answers, folder.task.answers_sha256) == (None, None)
    sealed = [folder.task.snapshot[key] for key in ("competition_id", "track", "unit", "split")]
    assert sealed == ["toy-prices-2020", "official", "team", "private"]


def test_an_official_task_keeps_its_tiers_budget(toy):
    toy.make_official("[budget]\nwall_seconds = 600")
    assert "only an offline task may depart" in refusal(toy)


def test_an_official_task_names_its_source_and_holds_no_answers(toy):
    toy.settings(top='track = "official"')
    message = refusal(toy)
    assert "needs source.score_field" in message
    assert "remove private/answers.csv" in message


@pytest.mark.parametrize(
    ("train", "test", "declared", "classes"),
    [
        (["b", "a"], ["a", "b"], 'classes = ["b", "c", "a"]', ("b", "c", "a")),
        ([0, 1], [0, 1], "classes = [0, 1]", ("0", "1")),
        (["a", "b", "c"], ["b", "a"], "", ("a", "b", "c")),
        (["1.0", "0.0"], [0, 1], "", ("0", "1")),
        (["a"], ["a", "b", "b"], "", ("a", "b")),
        (["a", "b"], ["a", "b", "secret"], "", None),
        (["a", "b"], [f"word{at // 2}" for at in range(60)], "", None),
    ],
)
def test_classes_come_from_public_knowledge_and_never_single_out_an_answer(
    toy, train, test, declared, classes
):
    toy.classify(train, test, submission=declared)
    assert load(toy.root).task.spec.classes == classes


def test_ratings_in_words_need_their_order_declared(toy):
    toy.classify(["low", "high", "medium"], ["low", "high"], metric="quadratic_kappa")
    assert "from lowest to highest" in refusal(toy)


def test_a_spreadsheets_closing_row_is_not_taken_for_a_system(toy):
    rows = [(f"s{at}", at) for at in range(1, 26)]
    for closing in (("Total", 325), ("Average", 13)):
        toy.table("private/reference.csv", "id,score", [*rows, closing])
        assert "is a summary of the others" in refusal(toy)
    toy.table("private/reference.csv", "id,score", [*rows, ("mean", 30)])
    assert len(load(toy.root).task.snapshot["rows"]) == 26
