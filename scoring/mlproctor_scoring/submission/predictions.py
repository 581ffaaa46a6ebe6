"""The label-free judgement of a submission. It is given the spec and the expected ids, and nothing else."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from mlproctor_scoring.errors import ScoringError, UnreadableFile
from mlproctor_scoring.metrics import Cells, lookup, masks
from mlproctor_scoring.spec import Check, SubmissionSpec
from mlproctor_scoring.submission.ids import ExpectedIds, Mismatch
from mlproctor_scoring.submission.labels import Classes, rating_scale, read_labels
from mlproctor_scoring.submission.lists import read_lists, refuse_repeats
from mlproctor_scoring.table import Table, read_table
from mlproctor_scoring.wording import counted, quote

MAX_PROBLEMS = 10
MAX_REPAIRS = 20
MAX_TEXT_BYTES = 2**30
_SPARE_BYTES = 16 * 2**20
SPARE_ROWS = 10_000
CELL_BYTES = 64
_OPEN_LABEL_BYTES = 256
_TEXT_CELL_BYTES = 2**20
_SUM_TOLERANCE = 1.001e-5  # That of numpy.allclose, which Kaggle's metric uses.
_MAX_K = 1_000_000


def named_columns(spec: SubmissionSpec) -> tuple[str, ...]:
    columns = (spec.id_column, *spec.target_columns)
    if len(set(columns)) != len(columns) or not all(name.strip() for name in columns):
        raise ScoringError("the id column and the target columns need names, all different")
    return columns


class Targets:
    """How a spec's target columns are read. Labels and predictions obey the same rules."""

    def __init__(self, spec: SubmissionSpec) -> None:
        self.spec = spec
        self.metric = metric = lookup(spec.metric, spec.metric_options)
        self.columns = named_columns(spec)
        count = len(spec.target_columns)
        if count < metric.min_columns:
            raise ScoringError(f"{metric.name} needs at least {counted(metric.min_columns, 'target column')}")
        if metric.max_columns and count > metric.max_columns:
            raise ScoringError(
                f"{metric.name} takes {counted(metric.max_columns, 'target column')}, not {count}"
            )
        self.floats = frozenset(() if metric.compares_labels or metric.takes_text else spec.target_columns)
        self.k = _cutoff(spec) if metric.cells is Cells.LABEL_LIST else None
        self.classes = None
        if spec.classes is not None and metric.compares_labels:
            if not spec.classes:
                raise ScoringError("the list of classes is empty; fill it or leave it out")
            self.classes = Classes(
                rating_scale(spec.classes) if metric.cells is Cells.RATING else spec.classes
            )

    def read(self, table: Table, column: str) -> pl.Series:
        cells = self.metric.cells
        if self.metric.compares_labels:
            return read_labels(table, column, self.classes, cells is Cells.RATING)
        if self.metric.takes_text:
            return self._texts(table, column)
        values = table.numbers(column, booleans=cells in (Cells.RANKING, Cells.PROBABILITY))
        if cells is Cells.NON_NEGATIVE:
            table.refuse(column, values < 0, f"is negative, which {self.metric.name} does not allow")
        elif cells in (Cells.PROBABILITY, Cells.DISTRIBUTION):
            # With a column per class, log loss rescales the rows, so any weight will do.
            top = 1 if len(self.spec.target_columns) == 1 or cells is Cells.DISTRIBUTION else np.inf
            table.refuse(column, (values < 0) | (values > top), "is not a probability from 0 to 1")
        return pl.Series(column, values)

    def refuse_faulty_rows(self, table: Table) -> None:
        """The rules that span columns, once every column has been read."""
        if self.metric.cells is not Cells.DISTRIBUTION:
            return
        sums = np.sum([table.numbers(column) for column in self.spec.target_columns], axis=0)
        off = np.abs(sums - 1) > _SUM_TOLERANCE
        reason = (
            f"has probabilities that sum to {sums[off.argmax()]:.7g}, not 1; "
            "divide each row by its sum, and write every digit"
        )
        table.refuse(self.spec.id_column, off, reason)

    def _texts(self, table: Table, column: str) -> pl.Series:
        if self.metric.cells is Cells.TEXT:
            return table.frame[column]
        cells = read_lists(table, column)
        if self.metric.cells is Cells.MASK:
            masks.refuse_faulty(table, column, cells)
        elif self.metric.cells is Cells.ORDERING:
            table.refuse(column, cells == "", "")
            refuse_repeats(table, column, cells)
        return cells


def _cutoff(spec: SubmissionSpec) -> int:
    k = spec.metric_options.get("k")
    if isinstance(k, bool) or not isinstance(k, int) or not 1 <= k <= _MAX_K:
        given = "" if k is None else f", not {quote(k)}"
        raise ScoringError(
            f"{spec.metric} needs the metric option k, a whole number from 1 to {_MAX_K:,}{given}"
        )
    return k


@dataclass(frozen=True)
class Predictions:
    check: Check
    columns: list[pl.Series] = field(default_factory=list)
    """One per target, in the order of the expected ids; none if the file is invalid."""
    table: Table | None = None
    rows: pl.Series | None = None
    """The row of `table` that each of the columns' values came from."""


def read_predictions(targets: Targets, expected: ExpectedIds, path: Path) -> Predictions:
    try:
        table = read_table(
            path,
            targets.columns,
            max_bytes=_largest_size(targets, expected),
            max_rows=2 * expected.count + SPARE_ROWS,
            floats=targets.floats,
            serial=targets.spec.id_column,
        )
    except UnreadableFile:
        raise
    except ScoringError as error:
        return Predictions(Check(valid=False, problems=(str(error),)))

    problems: list[str] = []
    rows = pl.Series(dtype=pl.UInt32)
    try:
        rows = expected.rows_in(table)
    except ScoringError as error:
        problems += error.problems if isinstance(error, Mismatch) else [str(error)]
    columns = []
    for column in targets.spec.target_columns:
        try:
            columns.append(_taken(targets.read(table, column), rows))
        except ScoringError as error:
            problems.append(str(error))
        if len(problems) >= MAX_PROBLEMS:
            break
    if not problems:
        try:
            targets.refuse_faulty_rows(table)
        except ScoringError as error:
            problems.append(str(error))
    if not problems:
        _note_conventions(targets, table, columns)
    check = Check(valid=not problems, problems=tuple(problems), repairs=table.repairs[:MAX_REPAIRS])
    return Predictions(check) if problems else Predictions(check, columns, table, rows)


def _taken(column: pl.Series, rows: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column.gather(rows)
    return pl.Series(column.name, column.to_numpy().take(rows.to_numpy()))  # Quicker than Polars on millions.


def _largest_size(targets: Targets, expected: ExpectedIds) -> int:
    """Room for every cell at full float precision in UTF-16, and for one more column such as an index."""
    cell = CELL_BYTES
    if targets.classes:
        cell += 2 * max(len(name.encode()) for name in targets.classes.names)
    elif targets.metric.cells is Cells.LABEL:
        cell = _OPEN_LABEL_BYTES
    row = CELL_BYTES + cell * len(targets.spec.target_columns)
    spare = _SPARE_BYTES
    if targets.metric.takes_text:
        spare += min(MAX_TEXT_BYTES, _TEXT_CELL_BYTES * len(targets.spec.target_columns) * expected.count)
    return spare + 2 * expected.total_bytes + row * expected.count


def _note_conventions(targets: Targets, table: Table, columns: list[pl.Series]) -> None:
    """Say so wherever a convention stands in for a value that the metric leaves undefined."""
    if targets.metric.correlation:
        for column in columns:
            if column.min() == column.max():
                table.note(f"counted the correlation of {quote(column.name)} as 0, since it is constant")
    elif targets.k is not None:
        if (columns[0].str.count_matches(" ", literal=True) >= targets.k).any():
            table.note(f"counted only the first {counted(targets.k, 'label')} of each row")
    elif targets.metric.cells is Cells.PROBABILITY and len(columns) > 1:
        with np.errstate(over="ignore"):
            sums = np.sum([column.to_numpy() for column in columns], axis=0)
        if (sums == 0).any():
            table.note("read rows of zeros as an equal probability for every class")
        if (np.abs(sums[sums > 0] - 1) > 1e-3).any():
            table.note("rescaled rows of probabilities to sum to 1")
