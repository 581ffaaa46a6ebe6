"""What a spreadsheet leaves in a table: a closing row of totals, and numbers or dates in a format for display."""

import math

import polars as pl

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import Table
from mlproctor_scoring.wording import quote

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
NEARLY_ALL = 0.95

_TOTALS = ("total", "totals", "grand total")
_MEANS = ("mean", "average")
_FEWEST_SUMMANDS = 10
_FORMATS = {
    "dates; write them as 2026-01-31": r"^(\d{1,2}[/.-](\d{1,2}|\p{L}{3})[/.-]\d{2,4}|\d{4}[/.]\d{1,2}[/.]\d{1,2})\b",
    "numbers; write them with no thousands separator, unit or currency sign": (
        r"^[-+(]?\p{Sc}?\s?[-+]?\d[\d\s.,'’]*[\p{Sc}%]?\)?$"  # noqa: RUF001
    ),
}


def is_missing(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().is_in(MISSING)


def with_decimal_points(table: Table, cells: pl.Series) -> pl.Series:
    """The new tables are separated by commas, where a decimal comma could no longer be told for one."""
    # A plain space alone is no sign of a number: it also separates a list of labels.
    if not cells.str.contains("[,\u00a0\u202f]").any():
        return cells
    filled = ~is_missing(cells)
    if not cells.filter(filled).str.contains(r"^[-+\d\s.,eE]+$").all():
        return cells
    try:
        plain = table.some_of(cells.name, filled).number_texts(cells.name)
    except ScoringError:
        return cells
    return cells.clone().scatter(filled.arg_true(), plain)


def closing_row(rows: pl.DataFrame) -> str | None:
    """What the last row is, if it sums up the others and so is no example."""
    first = rows.to_series()
    label = first[-1].casefold().strip(" :") if (first == first[-1]).sum() == 1 else ""
    if label in _TOTALS:
        return f"a row called {first[-1]!r}"
    for name in rows.columns:
        if not (last := rows[name].tail(1).cast(pl.Float64, strict=False)[0]):
            continue
        others = rows[name].head(-1).cast(pl.Float64, strict=False).drop_nulls()
        total = float(others.sum())
        # A sum of a few, or one no larger than its parts, may be chance.
        stands_out = (others != 0).sum() >= _FEWEST_SUMMANDS and (others.abs() < abs(last)).all()
        if stands_out and math.isclose(last, total, rel_tol=1e-4):
            return f"a row whose {quote(name)} is the sum of the others"
        if label in _MEANS and len(others) and math.isclose(last, total / len(others), rel_tol=1e-2):
            return f"a row called {first[-1]!r}"
    return None


def display_format(cells: pl.Series) -> str | None:
    """What a column that is not read as numbers or dates seems to hold, and the remedy."""
    filled = cells.filter(~is_missing(cells))
    for what, pattern in _FORMATS.items():
        if len(filled) and filled.str.contains(pattern).sum() >= NEARLY_ALL * len(filled):
            return f"{quote(cells.name)} holds cells such as {quote(filled[0])}, which look like {what}"
    return None
