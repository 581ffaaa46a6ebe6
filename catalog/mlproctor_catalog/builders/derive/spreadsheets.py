"""What a spreadsheet leaves in a table: a row of totals, and numbers or dates in a format for display."""

import math

import polars as pl

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import Table
from mlproctor_scoring.table.numbers import may_group
from mlproctor_scoring.wording import quote

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
NEARLY_ALL = 0.95

_TOTALS = ("total", "totals", "grand total")
_MEANS = ("mean", "average")
_FEWEST_SUMMANDS = 10
_CLOSING_ROWS = 5
_MARKS = {".": "point", ",": "comma"}
_FORMATS = {
    "dates; write them as 2026-01-31": r"^(\d{1,2}[/.-](\d{1,2}|\p{L}{3})[/.-]\d{2,4}|\d{4}[/.]\d{1,2}[/.]\d{1,2})\b",
    "numbers; write them with no thousands separator, unit or currency sign": (
        r"^[-+(]?\p{Sc}?\s?[-+]?\d[\d\s.,'’]*[\p{Sc}%]?\)?$"  # noqa: RUF001
    ),
}


def is_missing(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().is_in(MISSING)


def with_decimal_points(table: Table) -> pl.DataFrame:
    """The new tables are separated by commas, where a decimal comma could no longer be told for one."""
    numeric = {}
    for cells in table.frame:
        filled = ~is_missing(cells)
        if cells.filter(filled).str.contains(r"^[-+\d\s.,eE]+$").all():
            numeric[cells.name] = table.some_of(cells.name, filled)
    _require_one_reading(numeric, table.header.separator)
    return table.frame.with_columns(_plain(table.frame[name], numbers) for name, numbers in numeric.items())


def _require_one_reading(numeric: dict[str, Table], separator: str) -> None:
    """2.019 and 1,050 are read as decimals only if the table's other numbers, or else its separator, agree."""
    doubtful, decimal = [], set()
    for name, numbers in numeric.items():
        texts = numbers.texts(name)
        for mark in _MARKS:
            if may_group(texts, mark):
                doubtful.append((name, mark))
            elif texts.str.contains(rf"^[-+]?\d*[{mark}](\d{{1,2}}|\d{{4,}})$|^[-+]?0[{mark}]\d+$").any():
                decimal.add(mark)
    decimal = decimal or {"," if separator == ";" else "."}
    for name, mark in doubtful:
        # With any other separator, 1,050 stays text.
        if decimal != {mark} and (mark == "." or separator == ";"):
            numeric[name].refuse(
                name,
                numeric[name].texts(name).str.contains(mark, literal=True),
                f"is ambiguous: its {_MARKS[mark]} may mark decimals or thousands; save the table with commas "
                "between cells, decimal points and no thousands separator",
            )


def _plain(cells: pl.Series, numbers: Table) -> pl.Series:
    # A plain space alone is no sign of a number: it also separates a list of labels.
    if not cells.str.contains("[,\u00a0\u202f]").any():
        return cells
    try:
        plain = numbers.number_texts(cells.name)
    except ScoringError:
        return cells
    return cells.clone().scatter((~is_missing(cells)).arg_true(), plain)


def summary_row(rows: pl.DataFrame) -> str | None:
    """What a row is that sums up the others, and so is no example. It is the first, or only notes follow it."""
    numbers = rows.cast(pl.Float64, strict=False)
    first = rows.to_series()
    places = [(at, numbers[:at]) for at in range(max(1, rows.height - _CLOSING_ROWS), rows.height)]
    for at, others in (*places, (0, numbers[1:])):
        label = first[at].casefold().strip(" :") if (first == first[at]).sum() == 1 else ""
        values = {name: value for name, value in numbers.row(at, named=True).items() if value is not None}
        sums = [name for name, value in values.items() if _is_sum(value, others[name])]
        is_mean = label in _MEANS and any(_is_mean(value, others[name]) for name, value in values.items())
        if label in _TOTALS or is_mean:
            return f"a row called {first[at]!r}"
        if sums and 10 * len(sums) >= len(values):  # Among many columns of counts, one may be chance.
            return f"a row whose {quote(sums[0])} is the sum of the others"
    return None


def _is_sum(value: float, others: pl.Series) -> bool:
    """A sum of a few, or one no larger than its parts, may be chance."""
    return (
        math.isclose(value, others.sum(), rel_tol=1e-4)
        and (others != 0).sum() >= _FEWEST_SUMMANDS
        and (others.abs() < abs(value)).all()
    )


def _is_mean(value: float, others: pl.Series) -> bool:
    return bool(value and others.count()) and math.isclose(value, others.sum() / others.count(), rel_tol=1e-2)


def display_format(cells: pl.Series) -> str | None:
    """What a column that is not read as numbers or dates seems to hold, and the remedy."""
    filled = cells.filter(~is_missing(cells))
    for what, pattern in _FORMATS.items():
        if len(filled) and filled.str.contains(pattern).sum() >= NEARLY_ALL * len(filled):
            return f"{quote(cells.name)} holds cells such as {quote(filled[0])}, which look like {what}"
    return None
