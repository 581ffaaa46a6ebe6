"""The limits on a table of predictions."""

import gzip
import re

import pytest

from mlproctor_controller.limits import GIB, MIB
from mlproctor_scoring.archive.unpack import unpacked_blocks
from tests.limits.capping import assert_command_refuses, python, sql
from tests.limits.excess import bomb, sparse, zipped
from tests.limits.rows import case, limit
from tests.support.tasks import submission, write_task


def with_extra_columns(count):
    extra = "".join(f",c{at}" for at in range(count))
    return "".join(f"{line}{extra}\n" for line in submission().splitlines())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        case(
            "A table's unpacked size",
            lambda: bomb(b"id,y\n", b"r1," + b"1" * MIB + b"\n"),
            "16 MiB",
            part="gzip",
        ),
        case(
            "A table's unpacked size",
            lambda: zipped({"a.csv": submission()}, 17 * MIB),
            "16 MiB",
            part="zip",
        ),
        case("A table's unpacked size", lambda: submission() + " " * 17 * MIB, "16 MiB", part="plain"),
        case(
            "Rows",
            lambda: "id,y\n" + "".join(f"x{row},1\n" for row in range(10_041)),
            "too many rows",
            part="one more",
        ),
        case("Rows", lambda: bomb(b"id,y\n", b"r1,1\n"), "too many rows", part="a billion"),
        case("One row", lambda: submission() + "r0," + "1" * (9 * MIB) + "\n", "4 MiB", part="long"),
        case("One row", lambda: bomb(b"id,y\nr1,", b"1"), "4 MiB", part="endless"),
        case("Extra columns", lambda: with_extra_columns(1001), "more than 1,002 columns"),
        case("Lines above the header", lambda: "a note\n" * 50 + submission(), "header"),
    ],
)
def test_a_submission_beyond_a_limit_is_invalid(capped, content, cause):
    capped.run.write("submission.csv", content())
    check = capped.run.validate()
    assert not check.valid
    assert re.search(cause, " ".join(check.problems)), check.problems


@limit("A file, packed or unpacked")
def test_the_service_refuses_a_huge_file_by_its_recorded_size(capped, run):
    run.write("submission.csv", submission())
    sql(capped, "UPDATE tree_entries SET size = ? WHERE tree = ?", 4 * GIB + 1, run.id)
    assert f"the limit is {4 * GIB}" in run.validate().problems[0]
    evaluation = run.evaluate()
    assert (evaluation.state, f"the limit is {4 * GIB}" in evaluation.error) == ("invalid", True)


@limit("A file, packed or unpacked")
def test_the_command_refuses_a_huge_file_unread(tmp_path):
    """Hashing it would outlast the test."""
    write_task(tmp_path / "task", "task")
    sparse(tmp_path / "f.csv", "id,y\n", 4096 * GIB)
    assert_command_refuses(tmp_path, ["score", "file", "task", "f.csv"], f"the limit is {4 * GIB}")


def test_a_gzip_file_that_swells_within_the_limit_is_read_whole_after_it_is_measured(tmp_path):
    (path := tmp_path / "f.gz").write_bytes(bomb(b"head", b"0123456789", 64 * MIB) + gzip.compress(b"tail"))
    whole = gzip.decompress(path.read_bytes())
    assert b"".join(unpacked_blocks(path, len(whole), [])) == whole


# The service's own checker, on tasks that would be slow to install or need a platform.
CHECK = """
import sys
from pathlib import Path
from mlproctor_scoring.isolated import check_until_valid
from mlproctor_scoring.spec import SubmissionSpec

spec = SubmissionSpec(metric=sys.argv[1], id_column="id", target_columns=("y",))
print(check_until_valid(spec, Path("sample.csv"), [Path("f.csv")])[0].problems)
"""


def labels(texts):
    return ("id,y\n" + "".join(f"{row},{text}\n" for row, text in enumerate(texts))).encode()


def texts():
    return bomb(b"id,y\n", b"1," + b"word " * 20_000 + b"\n", 2 * GIB)


@pytest.mark.parametrize(
    ("metric", "sample", "content", "cause"),
    [
        case(
            "Class labels",
            "accuracy",
            lambda: labels("ab"),
            lambda: labels(["a", "b" * 1001]),
            "too long for a label",
            part="length",
        ),
        case(
            "Class labels",
            "accuracy",
            lambda: labels("a" * 100_001),
            lambda: labels(f"c{row}" for row in range(100_001)),
            "100,000 different labels",
            part="distinct",
        ),
        case(
            "A table of texts, or one whose metric only the platform has",
            "levenshtein",
            lambda: labels("a" * 10_000),
            texts,
            "the limit is 1,041 MiB",
            part="texts",
        ),
        case(
            "A table of texts, or one whose metric only the platform has",
            "platform",
            lambda: labels("a" * 10_000),
            texts,
            "the limit is 1,025 MiB",
            part="unknown metric",
        ),
        case(
            "A table of texts, or one whose metric only the platform has",
            "platform",
            lambda: b"id,y\n1,a\n1,b\n",
            lambda: bomb(b"id,y\n", b"1,a\n", 512 * MIB),
            "too many rows",
            part="free rows",
        ),
    ],
)
def test_labels_and_texts_beyond_a_limit_are_invalid(tmp_path, metric, sample, content, cause):
    (tmp_path / "sample.csv").write_bytes(sample())
    (tmp_path / "f.csv").write_bytes(content())
    assert cause in python(tmp_path, "-c", CHECK, metric)
