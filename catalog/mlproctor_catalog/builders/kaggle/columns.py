"""A table's columns in Markdown: their types, how often they are empty, and what values they take."""

import re
from collections.abc import Iterator
from itertools import groupby

import polars as pl

from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.format.task import Source
from mlproctor_scoring.wording import counted

_UNLISTED = {pl.Struct: "object", pl.Binary: "bytes", pl.Duration: "duration"}
_MAX_LISTED = 12
_MAX_COLUMN_LINES = 60


def as_code(text: str) -> str:
    """Markdown code that stays on one line and in one table cell."""
    text = re.sub(r"\s", " ", text[:120]).replace("|", "\\|")
    return f"`` {text} ``" if "`" in text else f"`{text or ' '}`"


def describe_columns(
    frame: pl.DataFrame, earlier: dict[tuple[str, ...], str], source: Source
) -> Iterator[str]:
    names = frame.columns
    for other, path in earlier.items():
        lacking, extra = [n for n in other if n not in names], [n for n in names if n not in other]
        if len(lacking) + len(extra) <= min(_MAX_LISTED, len(names) / 2):
            changes = [
                f"{word} {', '.join(map(as_code, these))}"
                for word, these in (("without", lacking), ("with", extra))
                if these
            ]
            yield f"Those of {as_code(path)}{''.join(f', {change}' for change in changes)}."
            if not extra:
                return
            yield ""
            names = extra
            break
    yield "| Column | Type | Empty | Values |"
    yield "|---|---|---|---|"
    runs = list(_runs(frame.select(pl.nth([frame.columns.index(name) for name in names]))))
    # The target is often last, so a long list loses its middle.
    left_out = runs[_MAX_COLUMN_LINES - 10 : -10] if len(runs) > _MAX_COLUMN_LINES else []
    for at, run in enumerate(runs):
        if not left_out or not _MAX_COLUMN_LINES - 10 <= at < len(runs) - 10:
            yield _column_line(run, source)
        elif at == _MAX_COLUMN_LINES - 10:
            yield f"| {counted(sum(map(len, left_out)), 'more column')} | | | |"


def _runs(frame: pl.DataFrame) -> Iterator[list[pl.Series]]:
    """Neighbours such as `margin1` to `margin64` share a line."""
    for _, alike in groupby(frame, lambda c: (re.sub(r"\d+", "#", c.name), c.dtype.is_numeric() or c.dtype)):
        run = list(alike)
        yield from [run] if len(run) > 4 else ([column] for column in run)


def _column_line(run: list[pl.Series], source: Source) -> str:
    name = as_code(run[0].name)
    if len(run) > 1:
        name = f"{name} to {as_code(run[-1].name)} ({len(run):,} columns)"
    if all(column.dtype.is_integer() for column in run):
        run = [column.cast(pl.Int128) for column in run]
    elif run[0].dtype.is_numeric():
        run = [column.cast(pl.Float64).fill_nan(None) for column in run]
    cells = pl.concat(run)
    share = cells.null_count() / max(1, len(cells))
    empty = "none" if not share else "under 1%" if share < 0.01 else f"{share:.0%}"
    kind, values = _values(cells.drop_nulls(), source)
    return f"| {name} | {kind} | {empty} | {values} |"


def _values(cells: pl.Series, source: Source) -> tuple[str, str]:
    if cells.is_empty():
        return "", ""
    if cells.dtype.is_nested() or cells.dtype.base_type() in _UNLISTED:
        return _UNLISTED.get(cells.dtype.base_type(), "list"), ""
    distinct = f"{cells.n_unique():,} distinct"
    if cells.dtype.is_integer():
        return "integer", f"{cells.min()!s} to {cells.max()!s}, {distinct}"
    if cells.dtype.is_float():
        return "number", _span(cells)
    texts = cells.cast(pl.String).unique().sort()
    if texts.str.contains(r"^\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]+)?$").all():
        return "date", f"{texts[0]} to {texts[-1]}"
    if len(texts) <= _MAX_LISTED and len(texts) < len(cells) and (texts.str.len_chars() <= 30).all():
        listed = ", ".join(map(as_code, texts))
        if not source_scan.scan_text("", listed, source, source_scan.Reading.PROSE):
            return "text", listed
    return "text", distinct


def _span(numbers: pl.Series) -> str:
    ordered = numbers.sort()
    return f"{ordered[0]:.6g} to {ordered[-1]:.6g}"
