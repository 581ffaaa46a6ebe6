"""A task from a labelled table or from a folder of classes, which stands in for a parent's training data."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import polars as pl

from mlproctor_catalog.builders.derive import class_folders, making
from mlproctor_catalog.builders.derive.parent import FILE_COLUMN
from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.derive.tables import SUFFIXES
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import id_from_name, write_folder
from mlproctor_catalog.format.config import SETTINGS, settings_text
from mlproctor_scoring import metrics

_ID_COLUMN = "id"
_LABEL = "label"
_LOPSIDED = 0.75


def derive(
    source: Path,
    recipe: Recipe,
    out: Path | None = None,
    *,
    reference: Path | None = None,
    draft: bool = False,
    tell: Callable[[str], None] = lambda _: None,
) -> making.Derived:
    """As `making.derive`. The task is named after `out`, which defaults to the source's name."""
    if recipe.train or recipe.test or recipe.join or recipe.include:
        raise TaskError("--train, --test, --join and --include name files of a task's folder, not of a table")
    if (recipe.target or "").casefold() == _ID_COLUMN:
        raise TaskError(
            f"the label cannot be called {recipe.target!r}, because the task's id column gets that name; rename it"
        )
    if recipe.files is not None and not Path(recipe.files).is_dir():
        raise TaskError(f"{recipe.files} is not a folder; --files names the folder of a table's files")
    notes: list[str] = []
    rows = None
    if source.is_dir():
        rows, recipe = _listed(source, recipe, notes)
        home, stem, suffix = source, source.resolve().name, ".parquet"
    else:
        known = next((each for each in SUFFIXES if source.name.lower().endswith(each)), None)
        home, stem = Path(recipe.files or source.parent), source.name[: -len(known)] if known else source.stem
        # Delimited text is told by its content, so a table of any other name is tried as that.
        suffix = known or ".csv"
    if recipe.target is None or recipe.metric is None:
        raise TaskError(
            f"to make a task from {source}, name its label with --target COLUMN, and pass --metric with "
            f"one of {', '.join(sorted(metrics.METRICS))}"
        )
    if out is None:
        out = Path(id_from_name(stem))
        if source.is_dir() or (out.exists() and not (out / SETTINGS).exists()):  # The data have that name.
            out = Path(f"{out}-task")
    metric = metrics.lookup(recipe.metric)
    targets = [recipe.target]
    if rows is not None and metric.cells is metrics.Cells.PROBABILITY:
        classes = rows[recipe.target].unique().sort()
        if len(classes) > 2 or metric.name == "multiclass_log_loss":
            targets = [f"{recipe.target}_{name}" for name in classes]
    settings = settings_text(
        {
            "id": id_from_name(stem),
            "tier": "easy",
            "metric": metric.name,
            "direction": metric.direction,
            "submission": {"id_column": _ID_COLUMN, "target_columns": targets},
        }
    )
    copy = f"data/train{suffix}"
    with tempfile.TemporaryDirectory(prefix="mlproctor-table-") as scratch:
        parent = Path(scratch)
        write_folder(parent, {SETTINGS: settings.encode(), "brief.md": b"", copy: b""})
        if rows is None:
            shutil.copyfile(source, parent / copy)
        else:
            rows.write_parquet(parent / copy)
        try:
            return making.derive(
                parent,
                recipe,
                out,
                task_id=id_from_name(out.resolve().name),
                reference=reference,
                draft=draft,
                home=home.resolve(),
                noted=notes,
                tell=tell,
            )
        except TaskError as error:
            raise TaskError(_naming(source, copy, problem) for problem in error.problems) from error


def _listed(folder: Path, recipe: Recipe, notes: list[str]) -> tuple[pl.DataFrame, Recipe]:
    label = recipe.target or _LABEL
    if label.casefold() in (FILE_COLUMN, class_folders.GROUP, "text"):
        raise TaskError(
            f"the label cannot be called {label!r}, because another column has that name; choose another --target"
        )
    if recipe.files is not None:
        raise TaskError("--files is for a table; the files of a folder of classes are in that folder")
    rows = class_folders.read(folder, label, notes)
    # Accuracy would rank a system that always names a dominant class among the good ones.
    lopsided = (rows[label].unique_counts() > _LOPSIDED * rows.height).any()
    metric = recipe.metric or ("mcc" if lopsided else "accuracy")
    drop = (*recipe.drop, class_folders.GROUP)
    return rows, recipe.model_copy(update={"target": label, "metric": metric, "drop": drop})


def _naming(table: Path, copy: str, problem: str) -> str:
    """Only these faults are of the copy. In admission's, the same path is the new task's own file."""
    is_of_the_copy = problem.startswith(
        tuple(f"{copy} {fault}" for fault in ("cannot be read", "has a row", "is larger"))
    )
    return problem.replace(copy, str(table), 1) if is_of_the_copy else problem
