"""A task's labels, checked against its metric and options, and the score of predictions against them."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.metrics import Cells, masks
from mlproctor_scoring.metrics.formulas import Floats
from mlproctor_scoring.metrics.text import share_an_item
from mlproctor_scoring.submission.ids import ExpectedIds
from mlproctor_scoring.submission.labels import Classes, canonical_label, encode
from mlproctor_scoring.submission.predictions import MAX_PROBLEMS, Targets
from mlproctor_scoring.table import Table, read_table
from mlproctor_scoring.wording import quote

_AVERAGES = ("binary", "macro", "micro", "weighted")
_DICE_AVERAGES = ("global", "image")
_COLUMN_OPTIONS = ("scale_column", "group_column")
_MAX_EDITED_CHARACTERS = 10_000


class UnfitAnswers(ScoringError):
    """The problems may quote labels: they are for the task's author, never for an agent."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("the labels cannot be used: " + "; ".join(problems))
        self.problems = problems


class Answers:
    def __init__(self, targets: Targets, path: Path) -> None:
        self._targets = targets
        self._metric = targets.metric
        self._options = targets.spec.metric_options
        try:
            self._refuse_unknown_options()
            table = read_table(
                path,
                (*targets.columns, *self._extra_column()),
                floats=targets.floats,
                serial=targets.spec.id_column,
            )
        except ScoringError as error:
            raise UnfitAnswers([str(error)]) from None

        problems, columns = [], []
        try:
            self.expected = ExpectedIds(table, targets.spec.id_column)
        except ScoringError as error:
            problems.append(str(error))
        for name in targets.spec.target_columns:
            try:
                columns.append(self._column(table, name))
            except ScoringError as error:
                problems.append(str(error))
        if problems:
            raise UnfitAnswers(problems[:MAX_PROBLEMS])

        seen = pl.concat(columns).unique().sort().to_list() if self._metric.compares_labels else []
        self._classes = targets.classes or Classes(seen)
        self._truth = self._matrix(columns)
        try:
            self._require_one_hot(table)
            targets.refuse_faulty_rows(table)
            self._settings = self._formula_settings(table, seen)
        except ScoringError as error:
            raise UnfitAnswers([str(error)]) from None

    def score(self, predictions: list[pl.Series]) -> float:
        return self._metric.compute(self._truth, self._matrix(predictions), **self._settings)

    def shares_no_label_with(self, predictions: list[pl.Series]) -> bool:
        """True only for an open set of classes, where no label-free check could have told."""
        if self._metric.cells in (Cells.LABEL_LIST, Cells.ORDERING):
            return not share_an_item(self._truth.ravel(), self._matrix(predictions).ravel())
        if self._metric.cells is not Cells.LABEL or self._targets.classes is not None:
            return False
        return all(self._classes.code(label) is None for column in predictions for label in column.unique())

    def _matrix(self, columns: list[pl.Series]) -> NDArray[Any]:
        if self._metric.takes_text:
            return np.stack([column.to_numpy() for column in columns]).T
        by_value = self._metric.cells is Cells.RATING and self._targets.classes is None
        if self._metric.compares_labels and not by_value:
            return np.stack([encode(column, self._classes) for column in columns]).T
        if len(columns) == 1:  # Without a copy.
            return columns[0].cast(pl.Float64).to_numpy()[:, np.newaxis]
        return np.stack([column.cast(pl.Float64).to_numpy() for column in columns]).T

    def _column(self, table: Table, name: str) -> pl.Series:
        metric = self._metric
        column = self._targets.read(table, name)
        if metric.cells in (Cells.RANKING, Cells.PROBABILITY):
            table.refuse(name, (column != 0) & (column != 1), f"is not 0 or 1, as {metric.name} needs")
        if metric.needs_variety and column.min() == column.max():
            kind = "value" if metric.cells is Cells.NUMBER else "class"
            raise ScoringError(f"column {quote(name)} has only one {kind}, so {metric.name} is undefined")
        if metric.name == "rmspe" and (column == 0).all():
            raise ScoringError(f"column {quote(name)} is all zeros, so rmspe is undefined")
        if metric.takes_text:
            self._require_scorable_texts(table, name, column)
        return column

    def _require_scorable_texts(self, table: Table, name: str, column: pl.Series) -> None:
        metric, lack = self._metric, None
        if metric.name == "levenshtein":
            reason = f"is longer than the {_MAX_EDITED_CHARACTERS:,} characters that levenshtein allows"
            table.refuse(name, column.str.len_chars() > _MAX_EDITED_CHARACTERS, reason)
        if metric.cells is Cells.ORDERING and not column.str.contains(" ", literal=True).any():
            lack = "no row with two items"
        elif metric.cells is Cells.MASK and column.is_in(masks.EMPTY).all():
            lack = "only empty masks"
        elif (column == "").all():
            lack = "only empty cells"
        if lack:
            raise ScoringError(f"column {quote(name)} has {lack}, so {metric.name} has nothing to measure")

    def _require_one_hot(self, table: Table) -> None:
        if self._metric.cells is Cells.PROBABILITY and self._truth.shape[1] > 1:
            reason = "must have a 1 in exactly one target column (one-hot) for a multiclass log loss"
            table.refuse(self._targets.spec.id_column, self._truth.sum(axis=1) != 1, reason)

    def _refuse_unknown_options(self) -> None:
        for key in self._options:
            if key not in self._metric.options:
                known = " and ".join(self._metric.options) or "no options"
                raise ScoringError(f"unknown metric option {quote(key)}; {self._metric.name} takes {known}")

    def _extra_column(self) -> tuple[str, ...]:
        for option in _COLUMN_OPTIONS:
            name = self._options.get(option)
            if name is None:
                continue
            if not isinstance(name, str) or name in self._targets.columns:
                raise ScoringError(f"{option} must name an extra column of the labels, not {quote(name)}")
            return (name,)
        return ()

    def _formula_settings(self, table: Table, seen: list[str]) -> dict[str, object]:
        if self._metric.name == "mase":
            return {"scale": self._scale(table)}
        if self._metric.name == "f1":
            return self._f1_settings(seen)
        if self._metric.name == "map_at_k":
            return {"k": self._targets.k}
        if self._metric.name == "dice_rle":
            return {"average": self._average(_DICE_AVERAGES, "global")}
        if self._metric.name == "grouped_log_mae":
            return {"groups": self._groups(table)}
        if self._metric.name == "mean_angular_error":
            first, second = (name.lower() for name in self._targets.spec.target_columns)
            return {"azimuth": int("zenith" in first or "azimuth" in second)}
        if self._metric.name == "lwlrap" and not self._truth.any():
            raise ScoringError("no label is 1, so lwlrap is undefined")
        return {}

    def _average(self, known: tuple[str, ...], default: str) -> str:
        average = self._options.get("average", default)
        if average not in known:
            raise ScoringError(f"average must be one of {', '.join(known)}, not {quote(average)}")
        return str(average)

    def _groups(self, table: Table) -> NDArray[np.intp]:
        for name in self._extra_column():
            table.refuse(name, table.frame[name] == "", "")
            return table.frame[name].rank("dense").to_numpy().astype(np.intp) - 1
        raise ScoringError(
            "grouped_log_mae needs the metric option group_column, an extra column of the labels"
        )

    def _scale(self, table: Table) -> Floats | float:
        if len(self._options) != 1:
            raise ScoringError(
                "mase needs one metric option: scale (a number) or scale_column (an extra column of the labels)"
            )
        for name in self._extra_column():
            scales = table.numbers(name)
            table.refuse(name, scales <= 0, "is not a positive scale")
            return scales
        scale = self._options.get("scale")
        if (
            isinstance(scale, bool)
            or not isinstance(scale, int | float)
            or not 0 < scale <= sys.float_info.max
        ):
            raise ScoringError(
                f"scale must be a positive number, not {quote(scale)}; for a column, use scale_column"
            )
        return float(scale)

    def _f1_settings(self, seen: list[str]) -> dict[str, object]:
        zero_and_one = {canonical_label(name) for name in seen} <= {"0", "1"}
        average = self._average(
            _AVERAGES, "binary" if zero_and_one or "positive" in self._options else "macro"
        )
        if average != "binary":
            if "positive" in self._options:
                raise ScoringError(f"the option positive goes with a binary average, not with {average}")
            return {"average": average, "positive": None}
        label = str(self._options.get("positive", 1))
        positive = self._classes.code(label)
        if positive is None or self._classes.names[positive] not in seen:
            raise ScoringError(
                f"no label is the positive class {quote(label)}; name it with the metric option positive"
            )
        return {"average": average, "positive": positive}
