"""The limits on a task's folder, as `proctor task check` meets them."""

import re

import pytest

from mlproctor_controller.limits import GIB, MIB
from tests.limits.capping import assert_command_refuses, command
from tests.limits.excess import bomb, sparse
from tests.limits.rows import case, limit
from tests.support.tasks import LABELS, write_task

BOARD = "id,score\n" + "".join(f"s{number},{number}\n" for number in range(19))
SOURCE = "Zanzibar Widgets 2020"


def holding(name, text):
    return lambda task: (task / name).write_text(text)


def long_answer(task):
    (task / "task.toml").write_text((task / "task.toml").read_text().replace("rmse", "levenshtein"))
    (task / "private/answers.csv").write_text("id,y\n" + "".join(f"{row},{'a' * 10_001}\n" for row in LABELS))


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        case(
            "`task.toml` and `brief.md`",
            lambda task: sparse(task / "task.toml"),
            "task.toml.*1 MiB",
            part="settings",
        ),
        case(
            "`task.toml` and `brief.md`",
            lambda task: sparse(task / "brief.md"),
            "brief.md.*1 MiB",
            part="brief",
        ),
        case("Reference systems", holding("private/reference.csv", BOARD), "at least 20"),
        case(
            "A score",
            holding("private/reference.csv", f"{BOARD}x,0.{'1' * 1000}\n"),
            "1,?000 characters",
            part="length",
        ),
        case(
            "A score", holding("private/reference.csv", f"{BOARD}x,1e-401\n"), "-400 to 308", part="exponent"
        ),
        case(
            "Columns of a table",
            holding("data/sample_submission.csv", "id,y" + ",c" * 20_000 + "\n"),
            "20,000",
        ),
        case("A label under `levenshtein`", long_answer, "10,000 characters"),
        case(
            "A file, packed or unpacked",
            lambda task: (task / "private/answers.csv").write_bytes(bomb(b"id,y\n", b"r1,1\n")),
            "4,096 MiB",
            thorough=True,
        ),
    ],
)
def test_a_folder_beyond_a_limit_is_refused(tmp_path, prepare, cause):
    prepare(write_task(tmp_path / "task", "task"))
    assert_command_refuses(tmp_path, ["task", "check", "task"], cause)


@limit("The search for leaked labels")
def test_tables_that_were_not_searched_are_named(tmp_path):
    task = write_task(tmp_path / "task", "task", data={f"more/{n}.csv": f"a\n{n}\n" for n in range(200)})
    sparse(task / "data/large.parquet", size=512 * MIB + 1)
    status, said = command(tmp_path, "task", "check", "task")
    assert status == 0, said
    assert "large.parquet was not searched for labels: it is larger than 512 MiB" in said
    assert "only 200 files were searched for labels; left out: 4" in said


@limit("The search for leaked labels")
@pytest.mark.thorough
def test_a_table_that_unpacks_to_too_much_is_named(tmp_path):
    task = write_task(tmp_path / "task", "task")
    (task / "data/extra.csv.gz").write_bytes(bomb(b"a,b\n", b"1,2\n", 3 * GIB))
    assert re.search("extra.csv.gz was not searched.*512 MiB", command(tmp_path, "task", "check", "task")[1])


@limit("The scan for the source's name")
def test_the_scan_stops_at_its_limits(tmp_path):
    documents = {f"{number:04}.md": "Plain." for number in range(999)} | {
        "last.md": SOURCE,
        "next.md": SOURCE,
    }
    starter = {"early.py": "\n" * (MIB - 100) + f"# {SOURCE}", "late.py": "\n" * MIB + f"# {SOURCE}"}
    write_task(tmp_path / "task", "task", data=documents, starter=starter)
    said = command(tmp_path, "task", "check", "task")[1]
    found = [name for name in ("last.md", "next.md", *starter) if f"{name} line " in said]
    assert found == ["last.md", "early.py"]
