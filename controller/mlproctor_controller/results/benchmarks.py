"""What the benchmarks that tasks come from make of their runs."""

import math
from dataclasses import replace
from typing import Any

from mlproctor_catalog.format.benchmark import BenchmarkName
from mlproctor_catalog.format.task import Task
from mlproctor_controller.storage.tables import TaskVersion
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import snapshots
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.entries import Resulted
from mlproctor_scoring.spec import Track
from mlproctor_scoring.stats.inputs import Constants, Kind
from mlproctor_scoring.stats.mlebench import medal_thresholds
from mlproctor_scoring.stats.single import of_one_run


def has_foreign_board(task: Task) -> bool:
    """MLE-bench carves its test set out of a competition's training data, and keeps the competition's board."""
    return task.benchmark is not None and task.benchmark.name is BenchmarkName.MLEBENCH


def of_run(tx: Transaction, version: TaskVersion, result: Resulted) -> dict[str, Any] | None:
    benchmark = tx.definition(version).benchmark
    if benchmark is None:
        return None
    figures: dict[str, Any] = {"reason": "an infra_failure says nothing of the agent"}
    if result.status is not RunStatus.INFRA_FAILURE:
        known, score = constants(tx, version), number(result.raw_score)
        figures = of_one_run(Kind(benchmark.name), result.task, known, benchmark.baseline, score)
    return {"name": benchmark.name.value, "task": benchmark.task, **figures}


def constants(tx: Transaction, version: TaskVersion) -> Constants:
    """A board of people sets medals too, where the task gives none. A board of reference systems does not."""
    task = tx.definition(version)
    known = (
        task.benchmark.constants(task.direction) if task.benchmark else Constants(direction=task.direction)
    )
    board = known.board
    of_people = task.track is Track.OFFICIAL or has_foreign_board(task)
    if version.snapshot_sha256 and of_people and not (board or known.thresholds):
        scores = (number(str(score)) for score in snapshots.parsed(tx, version.snapshot_sha256).scores)
        board = tuple(score for score in scores if score is not None)
    return replace(known, board=None, thresholds=medal_thresholds(board, task.direction)) if board else known


def number(raw_score: str | None) -> float | None:
    """A score beyond the range of a float is no more use to a statistic than none."""
    return float(raw_score) if raw_score and math.isfinite(float(raw_score)) else None
