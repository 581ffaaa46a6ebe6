"""Search an official task's public tables for its labels, which we do not hold.

With no answers to compare, a leak is known by its shape: rows that are the test's, and a column that is named as
the target, that repeats the target in the training table, or that no training table has and is spread like it.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from mlproctor_catalog.admission.answer_leaks import Leak
from mlproctor_catalog.admission.public_tables import SAMPLE, Survey, class_column, column
from mlproctor_catalog.format.tables import INDEX, PublicTable, is_named_as_test_labels
from mlproctor_scoring.spec import SubmissionSpec

_MIN_ROWS = 20
_FEW_VALUES = 50
_KOLMOGOROV_AT_ONE_IN_A_THOUSAND = 1.95


class ExposureSearch:
    """Has to `learn` every table before it can `examine` one."""

    def __init__(self, spec: SubmissionSpec, sample: pl.DataFrame, survey: Survey, *, rerun: bool) -> None:
        """`rerun`: the code meets hidden rows, and the public test rows may be copies of training rows."""
        self._rerun = rerun
        self._spec, self._sample, self._survey = spec, sample, survey
        self._ids = sample[spec.id_column]
        self._test: pl.DataFrame | None = None
        self._known = {spec.id_column.casefold()}
        """The columns that some table has for other rows than the test's."""

    def learn(self, table: PublicTable) -> None:
        key = self._key(table.frame)
        if key is None or len(key) > len(self._ids) or "train" in table.name.lower():
            self._known.update(name.strip().casefold() for name in table.frame.columns)
        elif self._test is None and table.name != SAMPLE and not self._named_targets(table.frame):
            self._test = table.frame.with_columns(key.alias(self._spec.id_column))

    def examine(self, table: PublicTable) -> Leak | None:
        if table.name == SAMPLE:
            return None
        if is_named_as_test_labels(table.name):
            return Leak(f"{table.name} has a name that suggests test labels", "leave it out", certain=True)
        return max(self._leaks(table), key=lambda leak: leak.certain, default=None)

    def _leaks(self, table: PublicTable) -> Iterator[Leak]:
        frame, key = table.frame, self._key(table.frame)
        training = "train" in table.name.lower()
        if key is None:
            width = len(set(frame.columns) - {INDEX})
            bare = frame.height == len(self._ids) and width <= len(self._spec.target_columns)
            if bare and not training:
                for cells in self._named_targets(frame):
                    yield _leak(
                        table, cells, "is named like the target, and has as many rows as the test set"
                    )
            return
        rows = frame.filter(ours := key.is_in(self._ids.implode()))
        same = self._same_features(rows, key.filter(ours))
        if same is False:
            return
        # Training and test rows may both be counted from 1, and with no features nothing tells them apart.
        counted = not self._ids.cast(pl.Int64, strict=False).has_nulls()
        certain = not training or (not self._rerun and (bool(same) or not counted))
        for cells in self._named_targets(rows):
            if not self._is_the_samples(cells, key.filter(ours)):
                yield _leak(table, cells, f"holds the target for {rows.height} test ids", certain)
        for cells in rows:
            why = cells.name != key.name and _varies(cells) and self._disguise(cells)
            if why and not self._is_the_samples(cells, key.filter(ours)):
                yield _leak(table, cells, why, certain)

    def _key(self, frame: pl.DataFrame) -> pl.Series | None:
        """The id column if it has some test ids; a column of another name must have nearly all, and little else."""
        named, count = column(frame, self._spec.id_column), len(self._ids)
        if named is not None:
            return named if named.is_in(self._ids.implode()).sum() >= min(_MIN_ROWS, count / 4) else None
        if not 0.9 * count <= frame.height <= 1.1 * count:
            return None
        return next((c for c in frame if c.unique().is_in(self._ids.implode()).sum() >= 0.9 * count), None)

    def _named_targets(self, frame: pl.DataFrame) -> list[pl.Series]:
        found = [column(frame, name) for name in self._spec.target_columns] + [
            class_column(frame, self._spec)
        ]
        return [cells for cells in found if cells is not None and _varies(cells)]

    def _same_features(self, rows: pl.DataFrame, key: pl.Series) -> bool | None:
        """Whether these are the test's rows, and not others with the same ids. None if nothing shows it."""
        name = self._spec.id_column
        if self._test is None:
            return None
        shared = [
            each for each in rows.columns if each in self._test.columns and each not in (name, key.name)
        ]
        if not shared:
            return None
        theirs = rows.select(shared).with_columns(key.alias(name)).unique(name, keep="first")
        pairs = theirs.join(self._test.select(name, *shared).unique(name, keep="first"), on=name, suffix="\0")
        differing = [pairs[each].ne_missing(pairs[f"{each}\0"]).sum() > pairs.height / 2 for each in shared]
        return sum(differing) < len(shared) / 2

    def _is_the_samples(self, cells: pl.Series, key: pl.Series) -> bool:
        """A second copy of the sample, under the name that the platform gave it."""
        return key.equals(self._ids) and any(cells.equals(own) for own in self._sample)

    def _disguise(self, cells: pl.Series) -> str | None:
        training, labels = self._survey.training, self._survey.labels
        name = cells.name.strip().casefold()
        if training is None or labels is None or name in map(str.casefold, self._spec.target_columns):
            return None
        twin = column(training.frame, name)
        for target in self._named_targets(training.frame):
            if twin is not None and len(twin) >= _MIN_ROWS and _equal(twin, target):
                return f"repeats the target {target.name!r} in {training.name}"
            if name not in self._known and _spread_alike(cells, target):
                return f"is in no training table, and is distributed like the target {target.name!r}"
        return None


def _leak(table: PublicTable, cells: pl.Series, why: str, certain: bool = True) -> Leak:
    remedy = "remove it from the public files" if certain else "check that these are not the test rows"
    return Leak(f"{table.name}: column {cells.name!r} {why}", remedy, certain)


def _filled(cells: pl.Series) -> pl.Series:
    return cells.filter(cells.fill_null("") != "")


def _varies(cells: pl.Series) -> bool:
    return _filled(cells).n_unique() > 1


def _values(cells: pl.Series) -> pl.Series:
    """As numbers if they all are."""
    numbers = cells.cast(pl.Float64, strict=False)
    return cells if numbers.has_nulls() else numbers


def _equal(one: pl.Series, other: pl.Series) -> bool:
    return _values(one).equals(_values(other))


def _spread_alike(cells: pl.Series, target: pl.Series) -> bool:
    ours, theirs = _values(_filled(cells)), _values(_filled(target))
    if min(len(ours), len(theirs)) < _MIN_ROWS or ours.dtype != theirs.dtype:
        return False
    if theirs.dtype == pl.String or theirs.n_unique() <= min(_FEW_VALUES, len(theirs) / 5):
        return bool(ours.is_in(theirs.unique().implode()).sum() >= 0.95 * len(ours))
    a, b = np.sort(ours.to_numpy()), np.sort(theirs.to_numpy())
    both = np.concatenate([a, b])
    gap = np.abs(
        np.searchsorted(a, both, "right") / len(a) - np.searchsorted(b, both, "right") / len(b)
    ).max()
    return bool(gap <= _KOLMOGOROV_AT_ONE_IN_A_THOUSAND * np.sqrt(1 / len(a) + 1 / len(b)))
