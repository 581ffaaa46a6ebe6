"""The one reader of delimited files: submissions, labels, sample submissions and reference boards."""

import csv
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_scoring.archive.unpack import MAX_BYTES, unpacked_blocks
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table.compact import SERIAL, Column, TextNeeded
from mlproctor_scoring.table.decode import MAX_LINE_BYTES, line_blocks, occurrences
from mlproctor_scoring.table.header import HEADER_SEARCH_LINES, Header, find_header
from mlproctor_scoring.table.numbers import NotationError, may_group, plain_notation
from mlproctor_scoring.table.rows import LINE, Types, row_batches
from mlproctor_scoring.wording import counted, quote, some

_SPARE_CELLS = 5_000_000

# The limit is global to the process, and its default of 128 KiB is less than one line of ours may hold.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class Table:
    """Cells as text, without padding. An empty cell is "", never null. On request, some are held as numbers."""

    def __init__(
        self,
        frame: pl.DataFrame,
        lines: pl.Series,
        header: Header,
        repairs: list[str],
        as_text: Callable[[], "Table"],
    ) -> None:
        self.frame = frame
        self._as_text = as_text
        self.lines = lines
        """The line of the file on which each row begins."""
        self.header = header
        self._repairs = repairs

    @property
    def repairs(self) -> tuple[str, ...]:
        """What was forgiven so far. Reading a column as numbers may add to it."""
        return tuple(dict.fromkeys(self._repairs))

    def note(self, repair: str) -> None:
        self._repairs.append(repair)

    def texts(self, column: str) -> pl.Series:
        """The column as it was written, even if it is held as numbers."""
        if self.frame[column].dtype == pl.Float64:
            self.frame = self._as_text().frame
        return self.frame[column].cast(pl.String)

    def some_of(self, column: str, rows: pl.Series) -> "Table":
        """One column's marked rows, as a table of their own."""
        frame = self.texts(column).filter(rows).to_frame()
        return Table(frame, self.lines.filter(rows), self.header, self._repairs, self._as_text)

    def numbers(self, column: str, *, booleans: bool = False) -> NDArray[np.float64]:
        """Finite floats, or a refusal that names the first cell that is none. `booleans` reads True as 1."""
        if self.frame[column].dtype == pl.Float64:
            return self.frame[column].to_numpy()
        return self._numeric(column, booleans)[1]

    def number_texts(self, column: str) -> list[str]:
        """As `plain_numbers`, for a board, which is sealed for good: each is beyond doubt, and fits a `Decimal`."""
        if self._points_may_group(column):
            self._refuse_points(column)
        texts = self.plain_numbers(column)
        # A float takes 1e-99999999999999999999 for 0.
        self.refuse(
            column, texts.str.contains("[eE][-+]?0*[1-9][0-9]{4}"), "has an exponent that is out of range"
        )
        return texts.to_list()

    def plain_numbers(self, column: str, *, booleans: bool = False) -> pl.Series:
        """The same numbers with every digit as written, in the notation that `Decimal` reads."""
        return self._numeric(column, booleans)[0]

    def refuse(self, column: str, faulty: pl.Series | NDArray[np.bool_], reason: str) -> None:
        """If any cell is marked faulty, raise a refusal that places the first and counts the rest."""
        if not faulty.any():
            return
        rows = pl.Series(faulty).arg_true()
        cell = self.texts(column)[rows[0]]
        what = f"{quote(cell)} {reason}" if cell else "the cell is empty; every row needs a value"
        others = f" ({counted(len(rows) - 1, 'more row')} too)" if len(rows) > 1 else ""
        place = f"row {rows[0] + 1} (line {self.lines[rows[0]]}), column {quote(column)}"
        raise ScoringError(f"{place}: {what}{others}")

    def _numeric(self, column: str, booleans: bool) -> tuple[pl.Series, NDArray[np.float64]]:
        texts = self.texts(column)
        values = texts.cast(pl.Float64, strict=False)
        if self._points_may_group(column):
            self._doubt_points(column, texts)
        if values.has_nulls():
            try:
                texts = plain_notation(texts, self.header.separator, booleans, self._repairs)
            except NotationError as error:
                self.refuse(column, error.cells, str(error))
            values = texts.cast(pl.Float64, strict=False)
            self.refuse(column, values.is_null(), "is not a number")
        self.refuse(column, ~values.is_finite(), "is not a finite number")
        return texts, values.to_numpy()

    def _points_may_group(self, column: str) -> bool:
        """Where spreadsheets write semicolons they also write 1.350 for 1350, beside 900 and 0,5."""
        return self.header.separator == ";" and may_group(self.texts(column), ".")

    def _refuse_points(self, column: str) -> None:
        reason = "is ambiguous: its point may mark decimals or thousands; write it as 1,234 or 1234"
        self.refuse(column, self.texts(column).str.contains(".", literal=True), reason)

    def _doubt_points(self, column: str, texts: pl.Series) -> None:
        cells = (each for each in self.frame if each.dtype == pl.String)
        has_commas = any(each.str.contains(r"^[-+]?[0-9.]+,[0-9]+$").any() for each in cells)
        if has_commas or texts.str.contains(r"^[-+]?[0-9]{2,3}$|[.].*[.]").any():
            self._refuse_points(column)
        self.note(f"read the points in {quote(column)} as decimal points, not as thousands separators")


def read_table(
    path: Path,
    columns: Sequence[str] | None = None,
    *,
    max_bytes: int = MAX_BYTES,
    max_rows: int | None = None,
    floats: Collection[str] = (),
    serial: str | None = None,
) -> Table:
    """Read the named columns, or all named ones. A refusal names the cause but not the file.

    If the columns in `floats` hold only plain, finite numbers, their text is dropped as it is read, which saves
    most of the memory. The file is then read again if the text is needed after all. Likewise, the column `serial`
    is held as whole numbers if all its cells are written as such.
    """
    as_text = partial(read_table, path, columns, max_bytes=max_bytes, max_rows=max_rows)
    repairs: list[str] = []
    blocks = line_blocks(unpacked_blocks(path, min(max_bytes, MAX_BYTES), repairs), repairs)
    if max_rows is not None:
        blocks = _within_lines(blocks, max_rows)
    start = b""
    for block in blocks:
        start += block
        if start.count(b"\n") >= HEADER_SEARCH_LINES or len(start) > MAX_LINE_BYTES:
            break
    top = [line.decode() for line in start.split(b"\n", HEADER_SEARCH_LINES)[:-1]]
    header = find_header(top, columns, repairs)
    body: Iterator[bytes] = chain([start.split(b"\n", header.line)[-1]], blocks)
    if max_rows is not None:
        body = _within_cells(body, header, max_rows)

    floats = () if header.separator == ";" else floats  # Their points need a second look.
    types: Types = {
        at: pl.Float64 if name in floats else SERIAL if name == serial else pl.String
        for name, at in header.positions.items()
    }
    try:
        frame, lines = _gathered(row_batches(body, header, types, repairs), header, types, max_rows)
    except TextNeeded:
        pass
    else:
        return Table(frame, lines, header, repairs, as_text)
    return as_text()  # Outside the handler, whose traceback holds all that was read.


def _gathered(
    batches: Iterator[pl.DataFrame], header: Header, types: Types, max_rows: int | None
) -> tuple[pl.DataFrame, pl.Series]:
    columns = {LINE: Column(pl.UInt32)} | {str(at): Column(dtype) for at, dtype in types.items()}
    rows = 0
    for batch in batches:
        _refuse_spill(batch, header)
        rows += batch.height
        if max_rows is not None and rows > max_rows:
            raise _too_many_rows()
        for name, column in columns.items():
            column.extend(batch[name])
    if not rows:
        raise ScoringError("the file has a header but no rows")
    frame = pl.DataFrame({name: columns[str(at)].whole() for name, at in header.positions.items()})
    return frame, columns[LINE].whole()


def _within_lines(blocks: Iterator[bytes], max_rows: int) -> Iterator[bytes]:
    """Blank lines are not rows, so they need a bound of their own."""
    left = 2 * max_rows
    for block in blocks:
        left -= occurrences(block, "\n")
        if left < 0:
            raise _too_many_rows()
        yield block


def _within_cells(blocks: Iterator[bytes], header: Header, max_rows: int) -> Iterator[bytes]:
    """Extra columns are dropped, but splitting them still takes time, and an empty one costs only a byte."""
    left = _SPARE_CELLS + max_rows * (len(header.positions) + 1)
    extra = len(header.names) > len(header.positions) + 1
    for block in blocks:
        if extra:
            left -= occurrences(block, header.separator)
        if left < 0:
            raise ScoringError(
                f"the file has too many extra columns; write only {some(list(header.positions))}"
            )
        yield block


def _too_many_rows() -> ScoringError:
    return ScoringError("the file has far too many rows or blank lines; write one row for each id")


def _refuse_spill(batch: pl.DataFrame, header: Header) -> None:
    """Under the header `id,y,` the row `7,0,5` may hold a decimal comma: dropping the 5 would misread it."""
    at = max(at for at, name in enumerate(header.names) if name) + 1
    if at < len(header.names):
        spilled = batch.filter(batch[str(at)] != "")
        if spilled.height:
            raise ScoringError(
                f"the row on line {spilled[LINE][0]} has {quote(spilled[str(at)][0])} after the last named "
                f"column, {quote(header.names[at - 1])}; name that column or remove it"
            )
