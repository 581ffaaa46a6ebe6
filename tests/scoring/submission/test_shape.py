"""Checking under a metric that only the platform has, and writing a repaired file for it."""

import gzip

import pytest

from mlproctor_scoring import submission
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.isolated import repair_isolated
from mlproctor_scoring.spec import SubmissionSpec

SAMPLE = "id,y\n1,1 1\n2,\n"
FREE = {"free_rows": True}


def spec(metric="theirs", targets=("y",), options=None, classes=None):
    return SubmissionSpec(
        id_column="id", target_columns=targets, metric=metric, metric_options=options or {}, classes=classes
    )


@pytest.mark.parametrize(
    ("sample", "options", "file"),
    [
        (SAMPLE, {}, "id,y\n2,\n1,\n"),
        (SAMPLE, {}, 'id,y\n2,nan\n1,"[a, b]"\n'),
        (SAMPLE, FREE, "id,y\n1,a\n1,b\n1,b\n9,c\n"),
        (SAMPLE, FREE, "id,y\n" + "1,a\n" * 30_000),
        ("id,y\n1,a\n1,b\n2,c\n", {}, "id,y\n2,a\n2,a\n"),
        ("id,y\n,a\n,b\n", {}, "id,y\n,a\nx,b\n,c\n"),
    ],
    ids=range(6),
)
def test_any_cells_will_do_and_rows_are_as_free_as_the_sample_or_the_option_says(blob, sample, options, file):
    check = submission.check(spec(options=options), blob(sample), blob(file))
    assert (check.valid, check.problems, check.repairs) == (True, (), ())


@pytest.mark.parametrize(
    ("options", "file", "cause"),
    [
        ({}, "id,y\n1,a\n", "missing 1 of 2 ids"),
        ({}, "id,y\n1,a\n1,a\n2,a", "1 repeated id"),
        ({}, "id,y\n1,a\n2,a\n3,a", "1 unknown id"),
        (FREE, "id,z\n1,a\n2,a", "lacks 1 column"),
        (FREE, "id,y\n1,a,b\n2,a", "3 cells"),
        (FREE, "id,y\nx,a\n", "none of the file's ids ('x') is in the sample"),
    ],
)
def test_a_wrong_shape_is_refused_and_nothing_is_written(blob, tmp_path, options, file, cause):
    check = submission.repair(spec(options=options), blob(SAMPLE), blob("\ufeff" + file), tmp_path / "out")
    assert cause in check.problems[0]
    assert not (tmp_path / "out").exists()


def test_a_faulty_option_is_the_tasks_fault(blob):
    with pytest.raises(ScoringError, match="free_rows must be true or false"):
        submission.check(spec(options={"free_rows": "no"}), blob(SAMPLE), blob(SAMPLE))


def test_hundreds_of_columns_and_long_cells_pass(blob):
    names = tuple(f"class {n}" for n in range(600))
    head = ",".join(["id", *names]) + "\n"
    sample = head + "".join(f"{n}{',' * 600}\n" for n in range(10))
    file = head + "".join(f"{n}{(',' + 'x' * 4000) * 600}\n" for n in range(10))
    assert submission.check(spec(targets=names), blob(sample), blob(file)).valid


DIGITS = "0.1234567890123456789012"


@pytest.mark.parametrize(
    ("task", "sample", "file", "plain"),
    [
        (
            spec("mae"),
            "y,id\n0,2\n0,1",
            f"ID;y;z\n1.0;{DIGITS.replace('.', ',')};\n2;1e-30;",
            f"y,id\n1e-30,2\n{DIGITS},1\n",
        ),
        (spec("roc_auc"), "id,y\n1,0\n2,0", ",id,y\n0,2,True\n1,1,0.50", "id,y\n1,0.50\n2,1\n"),
        (spec("f1", classes=("Cat", "1")), "id,y\n1,1\n2,1", "id,y\n1,cat\n2,1.0", "id,y\n1,Cat\n2,1\n"),
        (
            spec("accuracy"),
            "id,y\na,True\nb,True\nc,True",
            "id,y\na,007\nb,1\nc,3.0",
            "id,y\na,007\nb,True\nc,3\n",
        ),
        (spec("dice_rle"), SAMPLE, "id,y\n2,-\n1,1.0  300.0", "id,y\n1,1 300\n2,-\n"),
        (spec("word_jaccard"), SAMPLE, 'id\ty\n2\t\n1\t"é, ""b""\nc"', 'id,y\n1,"é, ""b""\nc"\n2,\n'),
        (spec(), "id,part,y\n1,a,0\n2,b,0", "id;y\n2;0,5\n1;2", "id,part,y\n1,a,2\n2,b,0.5\n"),
        (spec(), SAMPLE, "id;y\n2;1,5\n1;1 100", 'id,y\n1,1 100\n2,"1,5"\n'),
        (spec(options=FREE), SAMPLE, "y,id\nb,2.0\n,2\na,1", "id,y\n2,b\n2,\n1,a\n"),
    ],
)
def test_a_repaired_file_is_plain_keeps_its_digits_and_follows_the_sample(
    blob, tmp_path, task, sample, file, plain
):
    check = submission.repair(task, blob(sample), blob(file), tmp_path / "out")
    assert check == submission.check(task, blob(sample), blob(file))
    assert (tmp_path / "out").read_bytes() == plain.encode()


def test_a_file_that_needs_no_repair_is_not_written_again(blob, tmp_path):
    assert submission.repair(spec(), blob(SAMPLE), blob("y,id\na,2\nb,1"), tmp_path / "out").valid
    assert not (tmp_path / "out").exists()


def test_a_child_repairs_a_packed_file_of_another_encoding(blob, tmp_path):
    file = blob(gzip.compress("id,y\r\n2,ü\r\n1,\r\n".encode("utf-16")))
    assert len(repair_isolated(spec(), blob(SAMPLE), file, tmp_path / "out").repairs) == 3
    assert (tmp_path / "out").read_bytes() == "id,y\n1,\n2,ü\n".encode()
