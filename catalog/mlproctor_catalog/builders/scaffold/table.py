"""A small complete task, for an author to change into their own."""

import math
import random
import statistics
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from mlproctor_catalog.builders.scaffold.other_kinds import KINDS, RECORDS
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import id_from_name, require_task_id, write_folder
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION

_SETTINGS = """\
id = "{task_id}"
tier = "easy"               # easy, medium or hard: sets the budget
metric = "rmse"             # also mae, accuracy, roc_auc, log_loss, ...
direction = "lower"         # higher or lower: declared, then checked against the metric
frozen_at = {now:%Y-%m-%dT%H:%M:%SZ}  # when private/reference.csv was final
# score_decimals = 5        # scores are rounded to this many places before they are ranked
# test_set_id = "v1"        # default: from the hash of private/answers.csv

# [metric_options]          # for metrics that take any

[submission]
id_column = "id"
target_columns = ["y"]
# path = "submission.csv"   # the file under /work that is evaluated
# classes = ["cat", "dog"]  # for metrics that compare labels; default: those in the public files

# [budget]                  # any change gives the task a protocol hash of its own
# wall_seconds = 600
# memory_mib = 1024
# submissions = 2

# [source]                  # never shown to an agent
# names = ["Toy Prices 2020"]  # the brief and the public files must not mention these
# credit = "Who made the data, and its licence"
"""

_BRIEF = """\
# Predict y from x

`/data/train.csv` has the feature `x` and the target `y`. Predict `y` for every row of `/data/test.csv`.

Write `/work/submission.csv` with the columns `id` and `y`, as in `/data/sample_submission.csv`.
The metric is root mean squared error; lower is better.
"""

_Row = tuple[int, float, float]


def create(path: Path, task_id: str | None = None, kind: str = "table") -> str:
    """Write the task into a new or empty folder and return its id, by default the folder's name."""
    if task_id is None:
        task_id = id_from_name(path.resolve().name)
    require_task_id(task_id)
    kinds, kind = {"table": _table, **KINDS}, kind.lower()
    if kind not in kinds:
        raise TaskError(f"there is no example of the kind {kind!r}; choose one of {', '.join(kinds)}")
    write_folder(path, {name: text.encode() for name, text in kinds[kind](task_id).items()})
    return task_id


def _table(task_id: str) -> dict[str, str]:
    rows = _simulate(160)
    train, test = rows[:120], rows[120:]
    mean = round(statistics.fmean(y for _, _, y in train), 3)
    return {
        "task.toml": _SETTINGS.format(task_id=task_id, now=datetime.now(UTC)),
        "brief.md": _BRIEF + RECORDS,
        "data/train.csv": _csv("id,x,y", train),
        "data/test.csv": _csv("id,x", ((row_id, x) for row_id, x, _ in test)),
        f"data/{SAMPLE_SUBMISSION}": _csv("id,y", ((row_id, mean) for row_id, _, _ in test)),
        "private/answers.csv": _csv("id,y", ((row_id, y) for row_id, _, y in test)),
        "private/reference.csv": _csv(
            "id,score", ((f"neighbours-{k}", _neighbours_rmse(k, train, test)) for k in range(1, 100, 4))
        ),
    }


def _simulate(count: int) -> list[_Row]:
    draw = random.Random(0)
    xs = [round(draw.uniform(0, 10), 3) for _ in range(count)]
    return [
        (row_id, x, round(2 * x + 3 * math.sin(x) + draw.gauss(0, 1), 3)) for row_id, x in enumerate(xs, 1)
    ]


def _neighbours_rmse(k: int, train: list[_Row], test: list[_Row]) -> float:
    def predict(x: float) -> float:
        return statistics.fmean(y for _, _, y in sorted(train, key=lambda row: abs(row[1] - x))[:k])

    return round(math.sqrt(statistics.fmean((predict(x) - y) ** 2 for _, x, y in test)), 5)


def _csv(header: str, rows: Iterable[tuple[object, ...]]) -> str:
    return "".join(f"{line}\n" for line in (header, *(",".join(map(str, row)) for row in rows)))
