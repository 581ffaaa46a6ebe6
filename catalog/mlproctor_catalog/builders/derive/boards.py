"""A derived task's board: systems fitted here, or the operator's own. Files are scored as an agent's are."""

import warnings
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from mlproctor_catalog.admission.public_tables import SAMPLE
from mlproctor_catalog.builders.derive import features, fitting, labels, media
from mlproctor_catalog.builders.derive.cutting import Cut
from mlproctor_catalog.builders.derive.recipe import Board
from mlproctor_catalog.builders.starter.scores import raw_score
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.board import MIN_ROWS
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.metrics import Cells, Metric
from mlproctor_scoring.spec import Direction, SubmissionSpec
from mlproctor_scoring.table import read_table
from mlproctor_scoring.wording import counted

_OWN_BOARD = (
    f"write the task with --draft, run at least {MIN_ROWS} systems of your own on it, and derive it again "
    "with --reference; or pass --no-board, for raw scores alone"
)


def learning_problem(cut: Cut, spec: SubmissionSpec, metric: Metric) -> fitting.Problem:
    """Raises if the reference systems would have nothing to learn from."""
    id_column = spec.id_column
    if not fitting.can_fit(metric, cut.train_labels.drop(id_column)):
        raise TaskError(
            f"no built-in reference system can write the texts that {metric.name} scores; {_OWN_BOARD}"
        )
    chosen = cut.train_labels[np.random.RandomState(cut.recipe.seed).permutation(cut.train_labels.height)]
    chosen = chosen.head(cut.recipe.fit_rows)
    train = chosen.select(id_column).join(cut.train, on=id_column, maintain_order="left_right")
    table = features.encode(train, cut.test.drop(cut.file_columns), id_column, id_is_time=cut.id_is_time)
    views = [*filter(None, [table]), *_file_views(cut, chosen[id_column])]
    if not views:
        where = "its columns are constant or unique"
        if cut.files:
            where = "the information is in files, and those systems can read only one picture or sound for each row"
        raise TaskError(
            f"the test table has no features for reference systems to learn from: {where}; {_OWN_BOARD}"
        )
    return fitting.Problem(metric, features.together(views), chosen.drop(id_column), listed(spec))


def _file_views(cut: Cut, train_ids: pl.Series) -> list[features.Views]:
    ids, views = pl.concat([train_ids, cut.answers[train_ids.name]]), []
    for cells, contents in cut.media:
        values = media.describe(contents, [cells[each] for each in ids])
        look = features.of_pixels if contents.kind is media.Kind.PICTURE else features.of_measures
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # A measure may be constant.
            views.append(look(values, len(train_ids)))
    return views


def listed(spec: SubmissionSpec) -> int:
    k = spec.metric_options.get("k")
    return k if isinstance(k, int) else 1


def fitted(
    folder: Path, spec: SubmissionSpec, problem: fitting.Problem, ids: pl.Series, tell: Callable[[str], None]
) -> Board:
    """A system that does no better than a constant stays off the board, unless it is needed to fill it."""
    file = folder / "private/prediction.csv"
    scores, left_out = {}, {}
    systems = fitting.candidates(problem.metric)
    for number, (name, system) in enumerate(systems.items(), 1):
        tell(f"fitting {name} ({number} of {len(systems)})")
        try:
            fitting.predict(problem, system).with_columns(ids).write_csv(file)
            scores[name] = raw_score(spec, folder, file)
        except (ValueError, np.linalg.LinAlgError) as error:  # Too few rows or columns for this system.
            left_out[name] = f"failed: {str(error).strip().partition(chr(10))[0]:.200}"
    constants = [raw_score(spec, folder, folder / SAMPLE)]
    if problem.metric.cells in (Cells.NUMBER, Cells.NON_NEGATIVE):
        medians = np.median(labels.numbers(problem.labels), axis=0)
        columns = (pl.lit(float(m)).alias(name) for name, m in zip(spec.target_columns, medians, strict=True))
        ids.to_frame().with_columns(columns).write_csv(file)
        constants.append(raw_score(spec, folder, file))
    file.unlink(missing_ok=True)

    sign = 1 if problem.metric.direction is Direction.LOWER else -1
    bar = min(sign * round(float(score), 9) for score in constants)
    ranked = sorted(scores, key=lambda name: (sign * float(scores[name]), name))
    learned = sum(sign * round(float(scores[name]), 9) < bar for name in ranked)
    if learned < MIN_ROWS * 0.7 or len(ranked) < MIN_ROWS:
        raise TaskError(
            f"only {learned} of {len(systems)} reference systems beat a constant on this split "
            f"({len(left_out)} failed), so the board would reward guessing; try another split, or {_OWN_BOARD}"
        )
    kept = ranked[: max(learned, MIN_ROWS)]
    left_out |= {name: f"no better than a constant: {scores[name]}" for name in ranked[len(kept) :]}
    return Board(
        origin="fitted",
        scores={name: scores[name] for name in kept},
        left_out=left_out,
        fitted_rows=problem.labels.height,
    )


def supplied(folder: Path, spec: SubmissionSpec, metric: Metric, reference: Path) -> Board:
    """A folder with one submission for each system, or a table of `id,score`."""
    if reference.is_dir():
        files = [path for path in sorted(reference.iterdir()) if path.is_file() and path.name[0] != "."]
        pairs = [(path.stem, raw_score(spec, folder, path)) for path in files]
    else:
        try:
            table = read_table(reference, ["id", "score"])
            pairs = list(zip(table.frame["id"], table.number_texts("score"), strict=True))
        except ScoringError as error:
            raise TaskError(f"{reference}: {error}") from error
    if len(dict(pairs)) < max(len(pairs), MIN_ROWS):
        raise TaskError(
            f"{reference} has {counted(len(pairs), 'system')} under {counted(len(dict(pairs)), 'name')}; a "
            f"board needs at least {MIN_ROWS}, each with its own name"
        )
    pairs.sort(key=lambda pair: Decimal(pair[1]), reverse=metric.direction is Direction.HIGHER)
    return Board(origin="predictions" if reference.is_dir() else "scores", scores=dict(pairs))
