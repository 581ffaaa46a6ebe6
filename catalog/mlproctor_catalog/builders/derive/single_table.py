"""A task from one labelled table, which stands in for a parent's training data."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from mlproctor_catalog.builders.derive import making
from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.derive.tables import SUFFIXES
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import id_from_name, write_folder
from mlproctor_catalog.format.config import SETTINGS, settings_text
from mlproctor_scoring import metrics

_ID_COLUMN = "id"


def derive(
    table: Path,
    recipe: Recipe,
    out: Path | None = None,
    *,
    reference: Path | None = None,
    draft: bool = False,
    tell: Callable[[str], None] = lambda _: None,
) -> making.Derived:
    """As `making.derive`. The task is named after `out`, which defaults to the table's name."""
    if recipe.target is None or recipe.metric is None:
        raise TaskError(
            f"to make a task from {table}, name its label with --target COLUMN, and pass --metric with "
            f"one of {', '.join(sorted(metrics.METRICS))}"
        )
    if recipe.train or recipe.test or recipe.join or recipe.include:
        raise TaskError("--train, --test, --join and --include name files of a task's folder, not of a table")
    if recipe.target.casefold() == _ID_COLUMN:
        raise TaskError(f"the label cannot be called {recipe.target!r}, as the new ids are; rename it")
    suffix = next((each for each in SUFFIXES if table.name.lower().endswith(each)), None)
    stem = table.name[: -len(suffix)] if suffix else table.stem
    out = Path(id_from_name(stem)) if out is None else out
    metric = metrics.lookup(recipe.metric)
    settings = settings_text(
        {
            "id": id_from_name(stem),
            "tier": "easy",
            "metric": metric.name,
            "direction": metric.direction,
            "submission": {"id_column": _ID_COLUMN, "target_columns": [recipe.target]},
        }
    )
    # Delimited text is told by its content, so a table of any other name is tried as that.
    copy = f"data/train{suffix or '.csv'}"
    with tempfile.TemporaryDirectory(prefix="mlproctor-table-") as scratch:
        parent = Path(scratch)
        write_folder(parent, {SETTINGS: settings.encode(), "brief.md": b"", copy: b""})
        shutil.copyfile(table, parent / copy)
        task_id = id_from_name(out.resolve().name)
        try:
            return making.derive(
                parent, recipe, out, task_id=task_id, reference=reference, draft=draft, tell=tell
            )
        except TaskError as error:
            raise TaskError(_naming(table, copy, problem) for problem in error.problems) from error


def _naming(table: Path, copy: str, problem: str) -> str:
    """Only these faults are of the copy. In admission's, the same path is the new task's own file."""
    is_of_the_copy = problem.startswith(
        tuple(f"{copy} {fault}" for fault in ("cannot be read", "has a row", "is larger"))
    )
    return problem.replace(copy, str(table), 1) if is_of_the_copy else problem
