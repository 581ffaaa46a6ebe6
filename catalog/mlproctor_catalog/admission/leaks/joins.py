"""Pair a table's rows with the examples by a key, whole or in part, however often it occurs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_catalog.admission.leaks import cells
from mlproctor_catalog.admission.leaks.cells import CELL, WORD, Ints, Parts, header

Hashes = NDArray[np.uint64]
"""0 stands for a missing value."""

MIN_MATCHES = 5
_MAX_JOINS = 3
_NARROW = 4
_MIN_CUT = 5

_PLAIN = CELL.str.strip_chars().str.to_lowercase().str.replace(r"^(\d+)\.0+$", "${1}")
_STEM = _PLAIN.str.replace(r"^.*[/\\]", "").str.replace(r"(\.[a-z]\w{0,4})+$", "")
_FORMS: Parts = {
    "whole": _PLAIN,
    "stem": _STEM,
    "without punctuation": _STEM.str.replace_all(r"[\W_]", ""),
    "without its last word": _STEM.str.replace(r"[\W_]+[^\W_]+$", ""),
    "without its first word": _STEM.str.replace(r"^[^\W_]+[\W_]+", ""),
    "first number": _STEM.str.extract(r"(\d+)"),
    "last number": _STEM.str.extract(r"(\d+)\D*$"),
    **{f"word {at}": _PLAIN.str.extract_all(WORD).list.get(at, null_on_oob=True) for at in range(-3, 6)},
}


@dataclass(frozen=True)
class Join:
    """Examples and rows meet in slots, one for each value of the key."""

    column: str | None
    examples: Ints
    example_slots: Ints
    rows: Ints
    row_slots: Ints

    @classmethod
    def on(cls, column: str | None, ours: Hashes, theirs: Hashes) -> "Join":
        rows = np.flatnonzero(_among(theirs, ours))
        keys, row_slots = np.unique(theirs[rows], return_inverse=True)
        examples = np.flatnonzero(_among(ours, keys))
        return cls(column, examples, np.searchsorted(keys, ours[examples]), rows, row_slots)

    @property
    def counts(self) -> Ints:
        return np.bincount(self.row_slots)[self.example_slots]

    def one_row(self, among: NDArray[np.bool_] | None = None, *, last: bool = False) -> tuple[Ints, Ints]:
        """The examples that have a row among those marked, and the first such row of each."""
        kept = (np.arange(len(self.rows)) if among is None else np.flatnonzero(among))[:: 1 if last else -1]
        chosen = np.full(len(self.rows), -1)
        chosen[self.row_slots[kept]] = self.rows[kept]
        rows = chosen[self.example_slots]
        return self.examples[rows >= 0], rows[rows >= 0]


class Key:
    """A column of the examples by which other tables may know them."""

    def __init__(self, values: pl.Series, tests: int, *, is_name: bool) -> None:
        self.values, self.is_name, self._tests = values, is_name, tests
        self._hashed: dict[str, Hashes] = {}

    def joins(self, frame: pl.DataFrame, of_training: bool | NDArray[np.bool_]) -> Iterator[Join]:
        """The best way to join each of the few columns that match most test rows."""
        found = [best for each in frame if self._may_be_in(each, frame.width) and (best := self._best(each))]
        for _, name, ours, form in sorted(found, key=lambda each: -each[0])[:_MAX_JOINS]:
            theirs = _hashed(frame[name], form)
            if self._counts_each_side_apart:
                ours = ours + ((np.arange(len(ours)) >= self._tests) & (ours != 0))
                theirs = theirs + (of_training & (theirs != 0))
            yield Join.on(name, ours, theirs)

    @cached_property
    def _counts_each_side_apart(self) -> bool:
        whole = self._ours("whole", _PLAIN)
        return self.is_name and _among(whole[: self._tests], whole[self._tests :]).mean() > 0.5

    @cached_property
    def _is_numeric(self) -> bool:
        return cells.is_numeric(self.values)

    @cached_property
    def _forms(self) -> Parts:
        """Those that tell the rows apart about as well as the whole does."""
        if not self.is_name or self._is_numeric:
            return {"whole": _PLAIN}
        seen = _distinct_forms(cells.spread_sample(self.values[: self._tests]), _FORMS)
        least = 0.9 * len(np.unique(seen["whole"]))
        return {name: _FORMS[name] for name, hashes in seen.items() if len(np.unique(hashes)) >= least}

    def _may_be_in(self, theirs: pl.Series, width: int) -> bool:
        if header(theirs.name) == header(self.values.name):
            return True
        if not cells.is_numeric(theirs):
            return self.is_name or not self._is_numeric
        # A count or a pixel overlaps small ids by accident.
        if not (self.is_name or cells.is_named_as_key(self.values.name)) or not cells.is_whole_numbers(
            theirs
        ):
            return False
        if width <= _NARROW or cells.is_named_as_key(theirs.name):
            return True
        if theirs.n_unique() < 0.9 * self._tests:
            return False
        tested = self._ours("whole", _PLAIN)[: self._tests]
        return not self._is_numeric or bool(_among(tested, _hashed(theirs, _PLAIN)).mean() >= 0.9)

    def _best(self, theirs: pl.Series) -> tuple[int, str, Hashes, pl.Expr] | None:
        """The forms are chosen on a sample of a long column, but its whole cells are all compared."""
        seen, ours = cells.spread_sample(theirs), self._forms
        forms = _FORMS if self.is_name and not cells.is_numeric(theirs) else {"whole": _PLAIN}
        if self.is_name:
            our_size, their_size = _stem_size(cells.spread_sample(self.values)), _stem_size(seen)
            ours = ours | _ends(their_size if their_size < our_size else 0)
            forms = forms | _ends(our_size if our_size < their_size else 0)
        glanced = _distinct_forms(seen, forms)
        matches = {
            (our_name, name): self._matches(self._ours(our_name, our_form), hashes)
            for our_name, our_form in ours.items()
            for name, hashes in glanced.items()
        }
        our_name, name = max(matches, key=matches.__getitem__)
        hashes, count = self._ours(our_name, ours[our_name]), matches[our_name, name]
        if len(seen) < len(theirs):
            count = self._matches(hashes, _hashed(theirs, forms[name]))
        return (count, theirs.name, hashes, forms[name]) if count >= MIN_MATCHES else None

    def _matches(self, ours: Hashes, theirs: Hashes) -> int:
        """A table of training rows counts too, since their content is compared with the test rows'."""
        return len(np.unique(theirs[_among(theirs, ours)]))

    def _ours(self, name: str, form: pl.Expr) -> Hashes:
        if name not in self._hashed:
            self._hashed[name] = _hashed(self.values, form)
        return self._hashed[name]


def contents(columns: list[pl.Series]) -> Hashes:
    """A hash of each row that no case, spacing, punctuation or rounding to single precision changes."""
    words = CELL.str.to_lowercase().str.replace_all(r"[\W_]+", " ").str.strip_chars()
    hashes = np.ones(len(columns[0]), np.uint64)
    for each in columns:
        numbers = each.cast(pl.Float64, strict=False).to_numpy()
        part = (np.nan_to_num(numbers) + 0.0).view(np.uint64)
        rounded = (
            np.nan_to_num(numbers).clip(-1e38, 1e38).astype(np.float32).astype(np.float64).view(np.uint64)
        )
        part = np.where(numbers == np.floor(numbers), part, rounded)
        if (is_text := np.isnan(numbers)).any():
            part = np.where(is_text, _hashed(each.fill_null(""), words), part)
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ part ^ (part >> np.uint64(32))) * np.uint64(
            0x9E3779B97F4A7C15
        )
    return hashes | np.uint64(1)


def _among(values: Hashes, others: Hashes) -> NDArray[np.bool_]:
    ordered = np.sort(np.append(others, np.uint64(0)))
    return np.asarray((ordered[np.searchsorted(ordered, values, "right") - 1] == values) & (values != 0))


def _hashed(values: pl.Series, form: pl.Expr) -> Hashes:
    return cells.cut(values, {"hash": _hash(form)})[0].to_numpy()


def _hash(form: pl.Expr) -> pl.Expr:
    return pl.when(form != "").then(form.str.strip_chars_start("0").hash()).otherwise(0).cast(pl.UInt64)


def _distinct_forms(values: pl.Series, forms: Parts) -> dict[str, Hashes]:
    found: dict[bytes, tuple[str, Hashes]] = {}
    for each in cells.cut(values, {name: _hash(form) for name, form in forms.items()}):
        found.setdefault(each.to_numpy().tobytes(), (each.name, each.to_numpy()))
    return dict(found.values())


def _stem_size(values: pl.Series) -> int:
    sizes = cells.cut(values, {"size": _STEM.str.len_chars()})[0].to_numpy()
    return int(np.median(sizes)) if len(sizes) else 0


def _ends(size: int) -> Parts:
    """One side may hold only the start or the end of the other's key."""
    if size < _MIN_CUT:
        return {}
    return {f"first {size}": _STEM.str.slice(0, size), f"last {size}": _STEM.str.slice(-size)}
