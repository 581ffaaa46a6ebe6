"""The limits on a competition's download, its leaderboard, and a task derived from it."""

import shutil
import tarfile

import pytest

from mlproctor_controller.limits import GIB
from tests.catalog.builders.kaggle.material import DIGITS, accuracies, digit_files, dojo_file
from tests.limits.capping import assert_command_refuses, command, python
from tests.limits.excess import bomb, crowd, sparse, zipped
from tests.limits.rows import case, limit
from tests.support.kaggle import StandIn
from tests.support.kaggle.competitions import Competitions
from tests.support.tasks import write_task

PREPARE = ["task", "prepare", DIGITS.id, "--dir", "shelf", "--archive", "download", "--board", "board.csv"]
FREEZE = ["task", "freeze", DIGITS.id, "--dir", "shelf"]


def holding(content):
    return lambda path: path.write_bytes(content())


def nested(depth):
    return zipped({f"{depth}.zip": nested(depth - 1)} if depth else {"core.txt": "x"})


def tar_bomb(kind):
    member = tarfile.TarInfo("name")
    member.type, member.size = kind, 5 * GIB
    return bomb(member.tobuf(tarfile.GNU_FORMAT), b"\0")


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        case(
            "A download's unpacked size",
            holding(lambda: zipped({"a": ""}, 10**9 + 1)),
            "more than 1.0 GB",
            part="size",
        ),
        case(
            "A download's unpacked size",
            holding(lambda: tar_bomb(tarfile.REGTYPE)),
            "more than 1.0 GB",
            part="a tar",
        ),
        case(
            "A download's contents",
            holding(lambda: tar_bomb(tarfile.GNUTYPE_LONGNAME)),
            "header is larger than 1 MiB",
            part="a tar's header",
        ),
        case(
            "A download's unpacked size",
            holding(lambda: bomb(b"", b"\0")),
            "more than 1.0 GB",
            part="undeclared",
            thorough=True,
        ),
        case(
            "A download's contents",
            lambda path: crowd(path, 10_001),
            "more than 10,000,000 files",
            part="files",
        ),
        case("A download's contents", holding(lambda: nested(5)), "at most 4", part="depth"),
    ],
)
def test_a_download_beyond_a_limit_is_refused(tmp_path, prepare, cause):
    dojo_file(tmp_path / "board.csv", accuracies())
    prepare(tmp_path / "download")
    assert_command_refuses(tmp_path, PREPARE, cause)
    (tmp_path / "download").unlink()


@limit("A download's unpacked size")
def test_a_download_that_would_fill_the_disk_is_refused(tmp_path):
    dojo_file(tmp_path / "board.csv", accuracies())
    (tmp_path / "download").write_bytes(zipped({"a": ""}, shutil.disk_usage(tmp_path).total))
    assert_command_refuses(tmp_path, [*PREPARE, "--max-unpacked-gb", 10**6], "unpacking needs .* of disk")


@pytest.mark.parametrize(
    "prepare",
    [
        case("A competition's board", lambda path: sparse(path, "rank,score\n"), part="plain"),
        case("A competition's board", holding(lambda: bomb(b"rank,score\n", b"1,1\n")), part="packed"),
        case("A competition's board", lambda path: crowd(path, 3000), part="a zip of many files"),
    ],
)
def test_a_large_leaderboard_is_not_frozen(tmp_path, prepare):
    prepare(tmp_path / "board.csv")
    assert_command_refuses(tmp_path, [*FREEZE, "--board", "board.csv"], "64 MiB")


@limit("A competition's board")
@pytest.mark.thorough
def test_a_leaderboard_whose_pages_never_end_is_not_frozen(tmp_path):
    rows = [{"teamId": team, "score": "0.5"} for team in range(200)]
    with StandIn() as kaggle:
        Competitions(kaggle).add(DIGITS.id, {}, accuracies())
        kaggle.handlers["GetLeaderboard"] = lambda body: {
            "submissions": rows,
            "nextPageToken": str(int(body.get("pageToken") or 0) + 1),
        }
        assert_command_refuses(tmp_path, FREEZE, "has no last page", kaggle.environment)
        assert kaggle.count("GetLeaderboard") == 5000


@limit("Rows read to describe a table")
def test_a_long_table_is_described_from_its_start(tmp_path):
    dojo_file(tmp_path / "board.csv", accuracies())
    files = digit_files()
    files["train.csv"] += b"1,20\n" * (50_000 - 40) + b"1,7654321\n"
    (tmp_path / "download").write_bytes(zipped(files))
    status, said = command(tmp_path, *PREPARE)
    assert status == 0, said
    (brief,) = (path.read_text() for path in tmp_path.glob("shelf/**/brief.md"))
    assert "50,001 rows and 2 columns (described from the first 50,000)" in brief
    assert "7654321" not in brief.replace(",", "")


@pytest.mark.parametrize(
    ("table", "prepare", "cause"),
    [
        case(
            "The training table of `task derive`",
            "train.csv",
            lambda path: sparse(path, "id,x,y\n", 4096 * GIB),
            "larger than 4 GiB",
            part="CSV",
        ),
        case(
            "The training table of `task derive`",
            "train.json",
            lambda path: sparse(path, "[", 4 * GIB + 1),
            "larger than 4 GiB",
            part="JSON",
        ),
        case(
            "The training table of `task derive`",
            "train.csv.gz",
            holding(lambda: bomb(b"id,x,y\n", b"1,1,1\n")),
            "4,096 MiB",
            part="packed",
            thorough=True,
        ),
        case(
            "The training table of `task derive`",
            "train.csv",
            lambda _: None,
            "each side needs 20",
            part="too few",
        ),
    ],
)
def test_a_training_table_beyond_a_limit_is_refused(tmp_path, table, prepare, cause):
    prepare(write_task(tmp_path / "parent", "parent") / "data" / table)
    assert_command_refuses(tmp_path, ["task", "derive", "parent", "--train", table, "--draft"], cause)


FITTED_ON = """
from pathlib import Path
from mlproctor_catalog.builders.derive import boards, cutting, parent, recipe
from mlproctor_scoring import metrics, spec

opened, metric = parent.open_parent(Path("parent")), metrics.lookup("rmse")
columns = spec.SubmissionSpec(metric="rmse", id_column="id", target_columns=("y",))
sides = cutting.cut(opened, parent.with_hints(opened, recipe.Recipe()), columns, metric, {}, [], Path.cwd())
print(boards.learning_problem(sides, columns, metric).labels.height)
"""


@limit("A derived task's examples")
@pytest.mark.thorough
def test_a_long_training_table_is_sampled(tmp_path):
    rows = "".join(f"t{row},{row % 997},{row % 997 + row % 13}\n" for row in range(600_000))
    write_task(tmp_path / "parent", "parent", data={"train.csv": "id,x,y\n" + rows})
    status, said = command(tmp_path, "task", "derive", "parent", "--out", "out", "--draft")
    assert status == 0, said
    assert (tmp_path / "out/private/answers.csv").read_text().count("\n") == 1 + 100_000
    assert python(tmp_path, "-c", FITTED_ON) == "20000\n"
