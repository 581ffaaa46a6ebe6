"""Search public tables for copies of the test labels, which need no learning and so show in a handful of rows.

A table's rows are paired with the test rows by an id column of any name, by position, and by equal features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_catalog.admission.leaks.cells import canonical, header
from mlproctor_catalog.format.tables import PublicTable

_NEARLY_ALL = 0.99
# Part of the answers counts as leaked when guessing it would succeed less than once in 2**20 tries.
_BEYOND_CHANCE_BITS = 20
_MIN_ROWS_FOR_A_PATTERN = 20
_GLANCE_ROWS = 10_000

_Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Leak:
    what: str
    remedy: str
    certain: bool
    column: str = ""

    @property
    def message(self) -> str:
        return f"{self.what}; {self.remedy}"


class _Pairing(Enum):
    ID = auto()
    POSITION = auto()
    FEATURES = auto()
    COARSE_FEATURES = auto()
    """Features with few values, which distinct samples may share."""


class LeakSearch:
    """Holds the answers and the test features, and examines one public table at a time."""

    def __init__(self, answers: pl.DataFrame, id_column: str, sample_ids: pl.Series | None) -> None:
        self._id_column = header(id_column)
        self._ids = canonical(answers[id_column])
        self._targets = {name: canonical(answers[name]) for name in answers.columns if name != id_column}
        self._reserved = {self._id_column, *map(header, self._targets)}
        self._features: dict[str, pl.Series] = {}
        self._orders = [np.arange(len(self._ids)), self._ids.arg_sort().to_numpy().astype(np.int64)]
        numbers = self._ids.cast(pl.Float64, strict=False)
        if not numbers.null_count():
            self._orders.append(numbers.arg_sort().to_numpy().astype(np.int64))
        if sample_ids is not None:
            self._learn_order(canonical(sample_ids))

    def learn_test_table(self, table: PublicTable) -> bool:
        """Take this table as the test rows' features, if it has exactly their ids and no target."""
        columns = {header(column.name): column for column in table.frame.iter_columns()}
        if columns.keys() & self._reserved != {self._id_column} or len(columns) < 2:
            return False
        order = self._learn_order(canonical(columns.pop(self._id_column)))
        if order is None:
            return False
        self._features = {
            name: canonical(column).gather(np.argsort(order)) for name, column in columns.items()
        }
        return True

    def examine(self, table: PublicTable) -> Leak | None:
        """The worst that the table gives away."""
        return max(self.copies(table), key=lambda leak: leak.certain, default=None)

    def copies(self, table: PublicTable) -> list[Leak]:
        columns = {column.name: canonical(column) for column in table.frame.iter_columns()}
        leaks = list(self._leaks(table.name, columns))
        if table.frame.height == len(self._ids) - 1:
            # A bare list of labels has no header, so its first row was read as one.
            whole = {
                f"number {number}": pl.concat([canonical(pl.Series([name])), cells])
                for number, (name, cells) in enumerate(columns.items(), 1)
            }
            if not self._reserved & set(map(header, columns)):
                leaks = list(self._leaks(table.name, whole)) or leaks
        return leaks

    def _learn_order(self, ids: pl.Series) -> _Rows | None:
        if len(ids) != len(self._ids):
            return None
        answers, rows = _join([self._ids], [ids])
        if len(rows) != len(ids):
            return None
        self._orders.append(answers[np.argsort(rows)])
        return self._orders[-1]

    def _leaks(self, name: str, columns: dict[str, pl.Series]) -> Iterator[Leak]:
        for pairing, keys, answers, rows in self._pairings(columns):
            if not len(rows) or self._describes_other_rows(columns, keys, answers, rows):
                continue
            for number, (column, cells) in enumerate(columns.items(), 1):
                if column in keys:
                    continue
                for target, labels in self._targets.items():
                    if _is_plainly_unrelated(cells, rows, labels, answers):
                        continue
                    # A table with no header has a label in its place, which the report must not hold.
                    shown = f"number {number}" if canonical(pl.Series([column]))[0] in labels else column
                    where = f"{name}: column {shown!r}"
                    if leak := _compare(where, cells.gather(rows), target, labels, answers, pairing):
                        yield replace(leak, column=shown)
                        if leak.certain:
                            break

    def _pairings(self, columns: dict[str, pl.Series]) -> Iterator[tuple[_Pairing, set[str], _Rows, _Rows]]:
        """Each gives the columns that it paired by, row numbers in the answers, and those in the table."""
        for name, cells in columns.items():
            if header(name) in self._features:
                continue
            answers, rows = _join([self._ids], [cells])
            # A counter or a price overlaps numeric ids by accident, so an unnamed id column must cover most.
            if header(name) == self._id_column or len(rows) >= 0.9 * len(self._ids):
                yield _Pairing.ID, {name}, answers, rows
        if columns and len(next(iter(columns.values()))) == len(self._ids):
            for order in {order.tobytes(): order for order in self._orders}.values():
                yield _Pairing.POSITION, set(), order, np.arange(len(order))
        shared = [name for name in columns if header(name) in self._features]
        if shared and len(shared) < len(columns):
            theirs = [columns[name] for name in shared]
            distinct = any(cells.n_unique() >= 0.9 * len(cells) for cells in theirs)
            fine = distinct and (len(shared) > 1 or len(theirs[0]) == len(self._ids))
            answers, rows = _join([self._features[header(name)] for name in shared], theirs)
            if fine or len(rows) >= len(self._ids) / 2:
                yield _Pairing.FEATURES if fine else _Pairing.COARSE_FEATURES, set(shared), answers, rows

    def _describes_other_rows(
        self, columns: dict[str, pl.Series], keys: set[str], answers: _Rows, rows: _Rows
    ) -> bool:
        """Training and test rows may both be counted from 1; their features tell them apart."""
        differing = [
            (cells.gather(rows).ne_missing(self._features[header(name)].gather(answers))).sum()
            > len(rows) / 2
            for name, cells in columns.items()
            if header(name) in self._features and name not in keys
        ]
        return bool(differing) and sum(differing) >= len(differing) / 2


def _is_plainly_unrelated(cells: pl.Series, rows: _Rows, labels: pl.Series, answers: _Rows) -> bool:
    """A glance at numbers, or at some rows of a long table. Whatever `_compare` would report passes it."""
    step = len(rows) // _GLANCE_ROWS
    if step < 2:
        found, expected = _numbers(cells)[rows], _numbers(labels)[answers]
        with np.errstate(all="ignore"):
            return bool((np.abs(found - expected) > 1e-5 * np.abs(expected)).mean() > 0.5)
    cells, labels = cells.gather(rows[::step]), labels.gather(answers[::step])
    cells, labels = cells.drop_nulls(), labels.filter(cells.is_not_null())
    if len(cells) < _GLANCE_ROWS / 10:
        return False
    enough = 0.4 if labels.n_unique() >= len(labels) / 3 else 0.95
    return _equal(cells, labels).sum() < enough * len(cells)


def _compare(
    where: str, cells: pl.Series, target: str, all_labels: pl.Series, answers: _Rows, pairing: _Pairing
) -> Leak | None:
    filled = cells.is_not_null()
    cells, labels = cells.filter(filled), all_labels.gather(answers).filter(filled)
    if cells.n_unique() < 2 or labels.n_unique() < 2:
        return None
    equal = _equal(cells, labels)
    count, total = int(equal.sum()), len(all_labels)
    # Under a very common label, a nearly constant column agrees on most rows and reveals nothing.
    rare = labels.ne_missing(labels.mode().sort()[0])
    agreement = min(count / len(cells), int(equal.filter(rare).sum()) / int(rare.sum()))
    repeats = f"{where} holds the labels for {target!r} in {count} of {total} test rows"
    if count == total or (
        agreement >= _NEARLY_ALL and _bits(labels.filter(equal), all_labels) >= _BEYOND_CHANCE_BITS
    ):
        if pairing is _Pairing.COARSE_FEATURES or (pairing is _Pairing.FEATURES and count < total / 2):
            return Leak(f"{repeats}, in rows with the same features", "check for duplicates", certain=False)
        return Leak(repeats, "remove them from the public files", certain=True)
    if len(cells) < max(_MIN_ROWS_FOR_A_PATTERN, total / 2):
        return None
    if agreement >= 0.5 and labels.n_unique() >= len(labels) / 2:
        return Leak(repeats, "check that an agent is meant to have it", certain=False)
    return None


def _join(ours: list[pl.Series], theirs: list[pl.Series]) -> tuple[_Rows, _Rows]:
    """Row numbers on both sides, for each of our rows whose key is on their side exactly once."""
    keys = [f"key{number}" for number in range(len(ours))]
    left, right = (pl.DataFrame(dict(zip(keys, side, strict=True))) for side in (ours, theirs))
    # A join on text is slow, and most tables either list the same keys or share hardly any.
    our_hashes, their_hashes = left.hash_rows(), right.hash_rows()
    if left.equals(right) and not ours[0].has_nulls() and our_hashes.n_unique() == left.height:
        return np.arange(left.height), np.arange(left.height)
    shared = their_hashes.is_in(our_hashes.implode())
    left = left.with_row_index("ours").filter(our_hashes.is_in(their_hashes.filter(shared).implode()))
    right = right.with_row_index("theirs").filter(shared)
    pairs = left.join(right.unique(keys, keep="none"), on=keys, nulls_equal=len(keys) > 1)
    return pairs["ours"].to_numpy().astype(np.int64), pairs["theirs"].to_numpy().astype(np.int64)


def _numbers(cells: pl.Series) -> NDArray[np.float64]:
    return cells.cast(pl.Float64, strict=False).to_numpy()


def _equal(cells: pl.Series, labels: pl.Series) -> pl.Series:
    """Equal as text, or as numbers that went through single precision."""
    found, expected = _numbers(cells), _numbers(labels)
    with np.errstate(all="ignore"):
        tolerance = np.minimum(1e-6 * np.abs(expected), 1e-4 * np.std(expected))
        close = np.abs(found - expected) <= tolerance
    return cells.eq_missing(labels) | pl.Series(close)


def _bits(revealed: pl.Series, labels: pl.Series) -> float:
    counts = labels.alias("label").value_counts()
    frequency = revealed.alias("label").to_frame().join(counts, on="label")["count"].to_numpy() / len(labels)
    return float(-np.log2(frequency).sum())
