"""Splitting the lines under a header into cells.

Polars reads blocks whose quoting is trivial and whose rows are all as wide as the header. From the first
block that is anything else, the csv module takes over: it is slower, but says exactly which line is at fault.
"""

import csv
from collections.abc import Iterator, Mapping
from itertools import chain, islice

import numpy as np
import polars as pl

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table.compact import SERIAL
from mlproctor_scoring.table.decode import MAX_LINE_BYTES, line_too_long, occurrences
from mlproctor_scoring.table.header import Header
from mlproctor_scoring.wording import counted, quote

Types = Mapping[int, type[pl.DataType]]
"""By a column's position."""
_Schema = dict[str, type[pl.DataType]]

LINE = "line"
_BLOCKS_AT_ONCE = 4  # Each call to Polars has a cost of its own.
_BATCH_CELLS = 200_000
_WIDEST_FOR_POLARS = 2_000


def row_batches(
    blocks: Iterator[bytes], header: Header, types: Types, repairs: list[str]
) -> Iterator[pl.DataFrame]:
    """Frames with each row's `LINE` and one column per header cell, named by position. No blank rows.

    A column is text, or has its type from `types` where reading it so can hide nothing of how it was written.
    """
    schema: _Schema = {str(at): pl.String for at in range(len(header.names))}
    # Only in the first column is a leading zero or sign quick to rule out.
    typed = schema | {str(at): dtype for at, dtype in types.items() if dtype is pl.Float64 or at == 0}
    line = header.line + 1
    blocks = filter(None, blocks)
    while block := b"".join(islice(blocks, _BLOCKS_AT_ONCE)):
        padded = b" " in block or b"\t" in block or not block.isascii()
        if (
            typed != schema
            and not padded
            and (frame := _typed_rows(block, header.separator, typed)) is not None
        ):
            yield frame.hstack([_line_numbers(line, frame.height)])
            line += frame.height
            continue
        frame = _plain_rows(block, header.separator, schema)
        if frame is None:
            for batch in _any_rows(chain([block], blocks), line, header, repairs):
                frame = pl.DataFrame(batch[1], schema=schema, orient="row")
                yield _tidy(frame, pl.Series(LINE, batch[0], pl.UInt32), True, repairs)
            return
        yield _tidy(frame, _line_numbers(line, frame.height), padded, repairs)
        line += frame.height


def _line_numbers(first: int, count: int) -> pl.Series:
    return pl.Series(LINE, np.arange(first, first + count, dtype=np.uint32))


def _typed_rows(block: bytes, separator: str, schema: _Schema) -> pl.DataFrame | None:
    if b'"' in block:
        return None
    if schema["0"] is SERIAL:
        codes = np.frombuffer(block, np.uint8)
        if codes[0] < ord("1") or ((codes[:-1] == ord("\n")) & (codes[1:] < ord("1"))).any():
            return None
    frame = _plain_rows(block, separator, schema)
    return None if frame is None or any(column.has_nulls() for column in frame) else frame


def _plain_rows(block: bytes, separator: str, schema: _Schema) -> pl.DataFrame | None:
    count = occurrences(block, "\n")
    if len(schema) > _WIDEST_FOR_POLARS or occurrences(block, separator) != count * (len(schema) - 1):
        return None
    # Polars gets a header of ours: it would take a block that starts with "x^" for zlib data, and unpack it.
    source = separator.join(schema).encode() + b"\n" + block
    try:
        frame = pl.read_csv(
            source, separator=separator, schema=schema, quote_char=None, empty_string_is_null=False
        )
    except pl.exceptions.PolarsError:
        return None
    if frame.height != count:
        return None
    if b'"' not in block:
        return frame
    if not frame.select(pl.all_horizontal(pl.all().str.contains(r'^([^"]*|"[^"]*")$').all())).item():
        return None
    return frame.select(pl.all().str.strip_chars('"'))


def _any_rows(
    blocks: Iterator[bytes], first_line: int, header: Header, repairs: list[str]
) -> Iterator[tuple[list[int], list[list[str]]]]:
    row_length = 0

    def lines() -> Iterator[str]:
        nonlocal row_length
        for block in blocks:
            for text in block.decode().split("\n")[:-1]:
                row_length += len(text) + 1
                if row_length > MAX_LINE_BYTES + 1:
                    raise line_too_long()
                # Strict parsing would refuse spaces after a row's last closing quotation mark.
                yield (text.rstrip(" ") if row_length == len(text) + 1 and _closed(text) else text) + "\n"

    reader = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True, strict=True)
    width, line, blank = len(header.names), first_line, False
    numbers: list[int] = []
    rows: list[list[str]] = []
    size = 0
    try:
        for row in reader:
            if len(row) == width:
                numbers.append(line)
                rows.append(row)
                size += width + row_length // 32
            elif "".join(row).strip():
                raise _ragged(line, row, header)
            elif not blank:
                blank = True
                repairs.append("skipped blank lines")
            line, row_length = first_line + reader.line_num, 0
            if size >= _BATCH_CELLS:
                yield numbers, rows
                numbers, rows, size = [], [], 0
    except csv.Error:
        raise ScoringError(
            f"the row on line {line} has a quotation mark that is not closed, or text after a closing one"
        ) from None
    yield numbers, rows


def _closed(line: str) -> bool:
    return line.endswith(" ") and line.count('"') % 2 == 0


def _ragged(line: int, row: list[str], header: Header) -> ScoringError:
    if row[0].startswith("```"):
        return ScoringError(f"line {line} is a Markdown code fence; remove it, and the one above the header")
    width = len(header.names)
    start = f"the row on line {line} has {counted(len(row), 'cell')} where the header has {width}"
    if len(row) < width:
        return ScoringError(
            f"{start}: column {quote(header.names[len(row)])} is missing after {quote(row[-1])}"
        )
    return ScoringError(
        f"{start}: {quote(row[width])} follows the last column, {quote(header.names[-1])}; "
        f"remove the extra {header.separator!r}, or quote the cell that holds it"
    )


def _tidy(frame: pl.DataFrame, lines: pl.Series, padded: bool, repairs: list[str]) -> pl.DataFrame:
    if padded:
        stripped = frame.select(pl.all().str.strip_chars())
        if not stripped.equals(frame):
            repairs.append("trimmed spaces around cells")
            frame = stripped
    if (frame.to_series() == "").any():
        filled = frame.select(pl.any_horizontal(pl.all() != "")).to_series()
        if not filled.all():
            repairs.append("skipped blank lines")
            frame, lines = frame.filter(filled), lines.filter(filled)
    return frame.with_columns(lines)
