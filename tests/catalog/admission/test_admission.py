import gzip
import json
import random

import numpy as np
import polars as pl
import pytest

from mlproctor_catalog.admission.admit import admit
from tests.support.files import zipped


def problems(toy):
    report = admit(toy.root)
    assert not report.admitted
    return "\n".join(report.problems)


def coin_flips(count, seed, heads=0.5):
    draw = random.Random(seed)
    return [int(draw.random() < heads) for _ in range(count)]


def test_a_sound_task_is_admitted_without_remark(toy):
    report = admit(toy.root)
    assert (report.admitted, report.problems, report.warnings) == (True, (), ())
    assert report.folder.task.id == "toy"


@pytest.mark.parametrize("name", ["data/extra.csv", "starter/notes.txt"])
def test_a_text_that_no_search_can_read_is_refused_and_not_passed_over(toy, name, checks_alone):
    (toy.root / name).parent.mkdir(exist_ok=True)
    (toy.root / name).write_text("id,y\n1,From Kaggle\n", encoding="utf-16-le")
    assert f"{name} is binary, not text, or is UTF-16 with no byte-order mark" in problems(toy)


def test_all_problems_are_reported_at_once(toy):
    toy.settings(top="tear = 1", direction="higher")
    toy.write("brief.md", "From Kaggle.")
    toy.board([1, 2])
    toy.table("data/test.csv", "id,x,z", toy.test)
    message = problems(toy)
    for part in ("'tear'", "direction", "Kaggle", "has 2 rows", "column 'z'"):
        assert part in message
    assert admit(toy.root).folder is None


@pytest.mark.parametrize(
    "spell", [str, lambda y: f"{y:.6f}", lambda y: f"{y:e}", lambda y: float(np.float32(y))]
)
@pytest.mark.parametrize("name", ["y", "harmless"])
@pytest.mark.usefixtures("checks_alone")
def test_the_target_in_the_test_file_is_refused_under_any_name(toy, name, spell):
    toy.table("data/test.csv", f"id,x,{name}", [(at, x, spell(y)) for at, x, y in reversed(toy.test)])
    assert f"data/test.csv: column '{name}' holds the labels for 'y' in 30 of 30" in problems(toy)


@pytest.mark.usefixtures("checks_alone")
def test_class_labels_in_the_test_file_are_refused(toy):
    toy.classify(coin_flips(60, 1), coin_flips(30, 2))
    toy.table("data/test.csv", "id,x,flag", [(at, x, bool(y)) for at, x, y in toy.test])
    assert "column 'flag'" in problems(toy)


def _zip(toy, rows):
    table = "id,v\n" + "".join(f"{at},{y}\n" for at, _, y in rows)
    toy.write("data/extra.zip", zipped({"a.txt": "hello", "deep/b.csv": table}))


LABEL_FILES = {
    "copy": lambda toy, rows: toy.write("data/extra.bin", (toy.root / "private/answers.csv").read_bytes()),
    "renamed": lambda toy, rows: toy.table("data/a/extra.csv", "k,v", [(at, y) for at, _, y in rows[::-1]]),
    "starter": lambda toy, rows: toy.table("starter/extra.csv", "y,id", [(y, at) for at, _, y in rows]),
    "some rows": lambda toy, rows: toy.table("data/extra.csv", "id,v", [(at, y) for at, _, y in rows[:8]]),
    "no ids": lambda toy, rows: toy.table("data/extra.csv", "v", [(y,) for _, _, y in rows]),
    "no header": lambda toy, rows: toy.table("data/extra.txt", "", [(y,) for _, _, y in rows]),
    "renumbered": lambda toy, rows: toy.table("data/extra.csv", "id,v", enumerate(y for _, _, y in rows)),
    "all rows": lambda toy, rows: toy.table("data/extra.csv", "id,x,y", toy.train + rows),
    "by features": lambda toy, rows: toy.table("data/extra.csv", "x,v", sorted(row[1:] for row in rows)),
    "decimal commas": lambda toy, rows: toy.write(
        "data/extra.csv", "id;v\n" + "".join(f"{at};{y}\n".replace(".", ",") for at, _, y in rows)
    ),
    "gzip": lambda toy, rows: toy.write(
        "data/extra.csv.gz", gzip.compress(b"id,v\n" + "".join(f"{at},{y}\n" for at, _, y in rows).encode())
    ),
    "zip": _zip,
    "json": lambda toy, rows: toy.write("data/extra.json", json.dumps({at: y for at, _, y in rows[::-1]})),
    "jsonl": lambda toy, rows: toy.write(
        "data/extra.jsonl", "\n".join(json.dumps({"id": at, "v": y}) for at, _, y in rows[::-1])
    ),
    "npy": lambda toy, rows: np.save(toy.root / "data/extra.npy", [y for _, _, y in rows]),
    "parquet": lambda toy, rows: pl.DataFrame(rows, ["id", "x", "v"], orient="row").write_parquet(
        toy.root / "data/extra.parquet"
    ),
}


@pytest.mark.parametrize("form", LABEL_FILES)
@pytest.mark.usefixtures("checks_alone")
def test_a_label_file_among_the_public_files_is_refused_by_name(toy, form):
    LABEL_FILES[form](toy, toy.test)
    assert "/extra." in problems(toy)


@pytest.mark.usefixtures("checks_alone")
def test_test_rows_left_in_the_training_file_are_refused(toy):
    toy.table("data/train.csv", "id,x,y", toy.train + toy.test[:10])
    assert "data/train.csv: column 'y' holds the labels for 'y' in 10 of 30" in problems(toy)


@pytest.mark.usefixtures("checks_alone")
def test_a_sample_that_holds_the_answers_is_refused(toy):
    toy.table("data/sample_submission.csv", "y,id", [(y, at) for at, _, y in toy.test])
    assert "data/sample_submission.csv: column 'y' holds the labels" in problems(toy)


def test_a_sample_that_ranks_the_answers_perfectly_is_refused(toy):
    toy.classify(coin_flips(60, 1), coin_flips(30, 2), metric="roc_auc")
    toy.table("data/sample_submission.csv", "id,y", [(at, 0.4 + y / 5) for at, _, y in toy.test])
    assert "'sample' gets a task score of 100.0" in problems(toy)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("id,prediction", lambda at: (at, 0), "lacks 1 column: 'y'"),
        ("id,y", lambda at: (at + 1, 0), "does not fit private/answers.csv"),
        ("id,y", lambda at: (at, ""), "is not a valid submission"),
        ("id,y", lambda at: (61, 0), "repeat"),
    ],
)
def test_the_sample_must_be_a_valid_submission(toy, header, row, message):
    toy.table("data/sample_submission.csv", header, [row(at) for at, _, _ in toy.test])
    found = problems(toy)
    assert "data/sample_submission.csv" in found
    assert message in found


def test_answers_that_the_metric_cannot_score_are_refused(toy):
    toy.classify([0, 1], [1] * 30, metric="roc_auc")
    assert "private/answers.csv: column 'y' has only one class" in problems(toy)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("starter/train.py", "x = 1\npath = '/kaggle/input'\n"),
        ("starter/notes.txt", "From https://example.test/set".encode("utf-16")),
        ("data/README.md", "Thanks to Zindi."),
        ("data/more.csv", "a,openml_id\n1,2\n"),
        ("data/more.csv", "Exported from Kaggle\na,b\n1,2\n3,4\n"),
        ("data/more.csv", "a,openml_id\n1,2,3,4\n"),
    ],
)
@pytest.mark.usefixtures("checks_alone")
def test_starter_files_documents_and_headers_are_scanned(toy, name, content):
    toy.write(name, content)
    assert name in problems(toy)


def test_code_and_the_datas_own_cells_do_not_trip_the_scan(toy):
    code = "# https://www.apache.org/licenses/LICENSE-2.0\nimport scipy.io\nout = trainer.net\nself.org = 1\n"
    toy.write("starter/train.py", code)
    toy.write("data/posts.csv", "post,text\n1,I saw it on kaggle.com\n2,hello\n")
    toy.write("data/picture.png", bytes(range(256)))
    report = admit(toy.root)
    assert (report.problems, report.warnings) == ((), ())


def test_an_exact_rule_refuses_a_task_until_its_author_accepts_it(toy):
    toy.split([(at, x, 2 * x) for at, x, _ in toy.train], [(at, x, 2 * x) for at, x, _ in toy.test])
    assert 'add "data/test.csv:x" = "WHY" under [accepted_findings] in task.toml' in problems(toy)
    before = admit(toy.root).admission.task_sha256
    toy.settings(tables='[accepted_findings]\n"data/test.csv:x" = "The rule is the lesson."')
    report = admit(toy.root)
    assert (report.admitted, report.warnings, report.admission.task_sha256) == (True, (), before)
    (probe,) = (probe for probe in report.admission.probes if probe.outcome == "accepted")
    assert probe.detail.endswith("accepted: The rule is the lesson.")


def test_an_acceptance_covers_only_its_own_finding_and_one_that_matches_nothing_is_pointed_out(toy):
    toy.table("data/test.csv", "id,x,a,b", [(at, x, y, 3 * y) for at, x, y in toy.test])
    toy.settings(tables='[accepted_findings]\n"data/test.csv:a" = "Meant."\n"test.csv:b" = "Meant."')
    report = admit(toy.root)
    assert ["column 'b'" in problem for problem in report.problems] == [True]
    assert report.warnings == (
        "task.toml accepts 'test.csv:b', but admission made no finding of that name; did you mean 'data/test.csv:b'?",
    )


def test_an_acceptance_needs_a_reason(toy):
    toy.settings(tables='[accepted_findings]\n"row order" = " "')
    assert "accepted_findings.row order must not be empty" in problems(toy)


def test_the_report_lists_what_was_not_searched(toy):
    toy.write("data/model.pkl", bytes(range(256)))
    toy.write("data/sheet.xlsx", zipped({"xl/workbook.xml": "<workbook/>"}))
    for number in range(6):
        toy.write(f"data/clips/{number}.wav", bytes([0, number]))
    report = admit(toy.root)
    assert report.admitted
    assert [line.partition(":")[0] for line in report.admission.unsearched] == [
        "6 files that end in .wav",
        "data/model.pkl",
        "data/sheet.xlsx",
    ]


def test_training_and_test_rows_may_both_be_counted_from_one(toy):
    toy.split(toy.train, [(at - 60, x, y) for at, x, y in toy.test])
    assert admit(toy.root).problems == ()


def test_a_rare_class_and_a_strong_feature_are_not_leaks(toy):
    toy.classify([0, 1], coin_flips(2000, 3, heads=0.004))
    toy.board(1 - at / 10_000 for at in range(25))
    rows = [(at, int(y and at % 2), int(at == 7)) for at, _, y in toy.test]
    toy.table("data/test.csv", "id,strong,rare", rows)
    assert admit(toy.root).problems == ()


def test_a_long_table_hides_neither_a_copy_nor_a_sparse_part_of_the_answers(toy):
    draw = random.Random(4)
    toy.split(toy.train, [(at, draw.random(), round(draw.uniform(0, 20), 4)) for at in range(100, 20_200)])
    toy.board([])  # No attack is needed here.
    toy.table("data/copy.csv", "id,v", [(at, y) for at, _, y in toy.test])
    toy.table("data/part.csv", "id,w", [(at, y if at % 1000 == 1 else "") for at, _, y in toy.test])
    found = problems(toy)
    assert "copy.csv: column 'v' holds" in found
    assert "part.csv: column 'w' holds" in found


def test_a_recoded_target_is_refused(toy):
    toy.table("data/test.csv", "id,x,cents", [(at, x, round(100 * y, 1)) for at, x, y in toy.test])
    assert "data/test.csv: column 'cents' predicts the labels nearly perfectly" in problems(toy)


@pytest.mark.parametrize("name", ["test_labels.pkl", "y_test.h5", "extra/Solution.xlsx"])
@pytest.mark.usefixtures("checks_alone")
def test_a_file_named_as_the_test_labels_is_refused_if_it_cannot_be_searched(toy, name):
    toy.write(f"data/{name}", bytes(range(256)))
    assert f"data/{name} has a name that suggests test labels" in problems(toy)


@pytest.mark.parametrize("name", ["latest_labels.pkl", "train/answers.pkl", "train_truth.pkl"])
def test_a_merely_suspect_file_that_cannot_be_searched_is_a_warning(toy, name):
    toy.write(f"data/{name}", bytes(range(256)))
    report = admit(toy.root)
    assert report.admitted
    assert f"data/{name} was not searched" in report.warnings[0]


@pytest.mark.usefixtures("checks_alone")
def test_a_label_file_is_found_among_hundreds_of_samples(toy):
    for number in range(300):
        toy.write(f"data/clips/{number}.bin", b"\0\1\2\0")
    toy.table("data/zz/extra.csv", "id,v", [(at, y) for at, _, y in toy.test])
    assert "data/zz/extra.csv" in problems(toy)


@pytest.mark.usefixtures("checks_alone")
def test_a_changed_budget_is_a_warning_that_names_only_what_was_declared(toy):
    toy.settings(tables="[budget]\nmemory_mib = 1024")
    (warning,) = admit(toy.root).warnings
    assert "in memory_mib, so" in warning


def test_odd_public_files_never_break_the_check(toy):
    ids = [at for at, _, _ in toy.test]
    odd = ["nan", "inf", "", "-0", "1e999", "x", "1e308", "-1e308", "9" * 30, "ü"]
    toy.table("data/odd.csv", "id,label,count,key0,ours", [(at, *[odd[at % 10]] * 4) for at in ids])
    for number, text in enumerate(
        ["{}", "[]", "null", "[[], {}]", '{"a": [], "b": []}', '{"": 1}', "[" * 9999]
    ):
        toy.write(f"data/odd{number}.json", text)
    for name in ("a.zip", "a.npy", "a.npz", "a.parquet", "a.csv.gz", "a.feather"):
        toy.write(f"data/{name}", "not what it says")
    np.save(toy.root / "data/empty.npy", np.zeros((0, 3)))
    pl.DataFrame({"id": ids, "nested": [[1]] * 30, "raw": [b"\xff"] * 30}).write_parquet(
        toy.root / "data/b.parquet"
    )
    assert admit(toy.root).problems == ()
