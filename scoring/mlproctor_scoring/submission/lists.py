"""Cells that hold several items with spaces between them: ranked labels, orderings and masks."""

import numpy as np
import polars as pl

from mlproctor_scoring.table import Table
from mlproctor_scoring.wording import quote

_PRINTED_LIST = r"(?s)^(\[.*\]|(tensor|array)\(.*\))$"
_FLOATS = r"^-?[0-9]+\.0+( -?[0-9]+\.0+)*$"


def read_lists(table: Table, column: str) -> pl.Series:
    """The cells, with one space between items."""
    cells = table.frame[column]
    table.refuse(
        column,
        cells.str.contains(_PRINTED_LIST),
        "looks like a printed Python object; write the bare items with spaces between them",
    )
    if cells.str.contains(r"[^\S ]|  ").any():
        table.note("read other white space between items as one space")
        cells = cells.str.replace_all(r"\s+", " ")
    floats = cells.str.contains(_FLOATS)
    if floats.any():
        table.note("read items such as 7.0 as whole numbers")
        cells = cells.str.replace_all(r"\.0+", "").zip_with(floats, cells)
    return cells


def refuse_repeats(table: Table, column: str, cells: pl.Series) -> None:
    for row, cell in enumerate(cells):
        seen = set()
        for item in cell.split(" "):
            if item in seen:
                reason = f"has {quote(item)} twice; an ordering names each item once"
                table.refuse(column, np.arange(len(cells)) == row, reason)
            seen.add(item)
