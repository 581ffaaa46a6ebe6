"""The check of a table whose metric only the platform has: its columns and ids, and nothing of its cells."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from mlproctor_scoring.errors import ScoringError, UnreadableFile
from mlproctor_scoring.spec import Check, SubmissionSpec
from mlproctor_scoring.submission.ids import ExpectedIds, FreeIds, Mismatch
from mlproctor_scoring.submission.predictions import (
    CELL_BYTES,
    MAX_REPAIRS,
    MAX_TEXT_BYTES,
    SPARE_ROWS,
    Predictions,
    named_columns,
)
from mlproctor_scoring.table import Table, read_table
from mlproctor_scoring.wording import quote

FREE_ROWS = "free_rows"
"""The metric option by which a task takes any number of rows for an id, or none."""

_MAX_FREE_ROWS = 10_000_000
_NUMERAL = r"^[-+]?[0-9.,]+([eE][-+]?[0-9]+)?$"


def has_free_rows(spec: SubmissionSpec) -> bool:
    free = spec.metric_options.get(FREE_ROWS, False)
    if not isinstance(free, bool):
        raise ScoringError(f"the metric option {FREE_ROWS} must be true or false, not {quote(free)}")
    return free


class Shape:
    def __init__(self, spec: SubmissionSpec, sample: Table) -> None:
        self._spec = spec
        self._sample = sample
        ids = sample.frame[spec.id_column]
        self.free = has_free_rows(spec) or (ids == "").any() or not ids.is_unique().all()
        self._expected = (FreeIds if self.free else ExpectedIds)(sample, spec.id_column)

    def read(self, path: Path) -> Predictions:
        sample = self._sample.frame
        try:
            table = read_table(
                path,
                named_columns(self._spec),
                max_bytes=MAX_TEXT_BYTES + CELL_BYTES * sample.height * sample.width,
                max_rows=2 * sample.height + (_MAX_FREE_ROWS if self.free else SPARE_ROWS),
            )
            rows = self._expected.rows_in(table)
        except UnreadableFile:
            raise
        except ScoringError as error:
            problems = error.problems if isinstance(error, Mismatch) else [str(error)]
            return Predictions(Check(valid=False, problems=tuple(problems)))
        columns = [self._cells(table, name).gather(rows) for name in self._spec.target_columns]
        return Predictions(Check(valid=True, repairs=table.repairs[:MAX_REPAIRS]), columns, table, rows)

    def _cells(self, table: Table, name: str) -> pl.Series:
        """As written, but for decimal commas in a column where the sample has numbers."""
        cells = table.frame[name]
        if (
            cells.str.contains(",", literal=True).any()
            and cells.str.contains(_NUMERAL).all()
            and not self._sample.frame[name].cast(pl.Float64, strict=False).has_nulls()
        ):
            with suppress(ScoringError):
                return table.plain_numbers(name)
        return cells
