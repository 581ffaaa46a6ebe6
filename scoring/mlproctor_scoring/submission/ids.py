"""Pairing a submission's rows with the expected ids. Ids are text: 007, 7 and NA are three ids."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import Table
from mlproctor_scoring.table.compact import text_bytes
from mlproctor_scoring.wording import EXAMPLES, counted, some

_PIECE_ROWS = 2**18
_DATE = r"^([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4})\b"
_FLOAT_FORM = r"^-?(0|[1-9][0-9]*)([.,][0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)$"


class Mismatch(ScoringError):
    """The ids are not the expected ones, in one or more ways."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


class ExpectedIds:
    def __init__(self, table: Table, column: str) -> None:
        self._column = column
        self._held = _in_one_piece(table, column)
        self.count, self.total_bytes = len(self._held), text_bytes(self._held)
        if self._held.dtype == pl.String:
            table.refuse(column, self._held == "", "")
        self._order, repeats = _order(self._held)
        if repeats:
            table.refuse(column, ~self._held.is_first_distinct(), "is a repeated id")

    @cached_property
    def ids(self) -> pl.Series:
        return self._held.cast(pl.String)

    def rows_in(self, table: Table) -> pl.Series:
        """For each expected id, in order, the row of `table` that holds it."""
        held = _in_one_piece(table, self._column)
        if len(held) == self.count and held.dtype == self._held.dtype:
            # Sorting numbers is several times faster than a join on text. The comparison makes it exact.
            order = np.empty(self.count, np.uint32)
            order[self._order] = _order(held)[0]
            rows = pl.Series(order)
            if all(
                held.gather(rows.slice(at, _PIECE_ROWS)).equals(self._held.slice(at, _PIECE_ROWS))
                for at in range(0, self.count, _PIECE_ROWS)
            ):
                return rows
        if held.dtype == self._held.dtype != pl.String:  # Serials have only one spelling.
            raise Mismatch(_differences(self._held, held))
        given = table.texts(self._column)
        table.refuse(self._column, given == "", "")
        if len(given) <= len(self.ids):  # With more rows than ids, no respelling could save the file.
            given = _respelled(self.ids, given, table)
        if problems := _differences(self.ids, given):
            raise Mismatch(problems)
        order = np.empty(len(given), np.uint32)
        order[self.ids.arg_sort().to_numpy()] = given.arg_sort().to_numpy()
        return pl.Series(order)


class FreeIds:
    """For a task that takes any number of rows for an id: only a file about other things is refused."""

    def __init__(self, table: Table, column: str) -> None:
        self._column = column
        ids = table.frame[column]
        self._known = ids.filter(ids != "").unique()

    def rows_in(self, table: Table) -> pl.Series:
        """Every row, in the file's order. The table's ids are given the sample's spelling."""
        if len(self._known):
            given = _respelled(self._known, table.frame[self._column], table, repeats=True)
            if not given.is_in(self._known.implode()).any():
                raise ScoringError(
                    f"none of the file's ids ({_few(given.unique())}) is in the sample submission, "
                    f"which has {_few(self._known)}"
                )
            table.frame = table.frame.with_columns(given)
        return pl.int_range(table.frame.height, dtype=pl.UInt32, eager=True)


def _in_one_piece(table: Table, column: str) -> pl.Series:
    """The table lets go of the pieces, so that the ids are not held twice."""
    table.frame = table.frame.with_columns(table.frame[column].rechunk())
    return table.frame[column]


def _order(ids: pl.Series) -> tuple[NDArray[np.uint32], bool]:
    """The rows in an order that depends only on their ids, and whether any id is repeated."""
    # NumPy sorts values several times faster than indices, so each row's number rides in its key's low bits.
    low = np.uint64(2 ** len(ids).bit_length() - 1)
    if ids.dtype == pl.String:
        keys = ids.hash().to_numpy() & ~low
    else:
        serials = ids.to_numpy()
        if (serials[1:] > serials[:-1]).all():
            return np.arange(len(ids), dtype=np.uint32), False
        keys = np.left_shift(serials, 32, dtype=np.uint64)
    keys |= np.arange(len(ids), dtype=np.uint32)
    keys.sort()
    order = keys.astype(np.uint32)
    order &= np.uint32(low)
    keys |= low
    tied = np.flatnonzero(keys[1:] == keys[:-1])
    if not tied.size:
        return order, False
    # The few whose hashes agree that far are put in order by their text.
    places = np.union1d(tied, tied + 1)
    colliding = pl.DataFrame({"key": keys[places], "id": ids.gather(order[places]), "row": order[places]})
    order[places] = colliding.sort("key", "id")["row"].to_numpy()
    return order, not colliding["id"].is_unique().all()


def _differences(ids: pl.Series, given: pl.Series) -> list[str]:
    repeated = given.filter(~given.is_first_distinct()).unique().cast(pl.String)
    missing = ids.filter(~ids.is_in(given.implode())).cast(pl.String)
    unknown = given.filter(~given.is_in(ids.implode())).unique().cast(pl.String)
    problems = []
    if len(repeated):
        problems.append(f"the file has {counted(len(repeated), 'repeated id')} ({_few(repeated)})")
    if len(missing):
        problems.append(
            f"the file is missing {len(missing):,} of {counted(len(ids), 'id')} ({_few(missing)}); "
            "start from the sample submission"
        )
    if len(unknown):
        lost_zeros = unknown.str.strip_chars_start("0").is_in(missing.str.strip_chars_start("0").implode())
        hint = "; ids are text, so leading zeros count" if lost_zeros.any() else ""
        if unknown.str.contains(_DATE).any() or missing.str.contains(_DATE).any():
            hint = hint or "; ids are text, and a spreadsheet may have rewritten these dates"
        problems.append(f"the file has {counted(len(unknown), 'unknown id')} ({_few(unknown)}){hint}")
    return problems


def _respelled(ids: pl.Series, given: pl.Series, table: Table, repeats: bool = False) -> pl.Series:
    """Give 7.0 the id 7, and the reverse, where exactly one id fits that may take another row."""
    unknown = given.filter(~given.is_in(ids.implode())).unique()
    missing = ids if repeats else ids.filter(~ids.is_in(given.implode()))
    # Normalising can make text many times longer; what is far longer than any id cannot become one.
    longest = int(ids.str.len_bytes().to_numpy().max())
    unknown = unknown.filter(unknown.str.len_bytes() <= 32 + 3 * longest)
    targets = pl.DataFrame({"key": _meaning(missing), "id": missing}).unique("key", keep="none")
    pairs = pl.DataFrame({"key": _meaning(unknown), "given": unknown}).join(targets, on="key").sort("id")
    if pairs.is_empty():
        return given
    example = f"{some([pairs['given'][0]])} as {some([pairs['id'][0]])}"
    table.note(f"matched {counted(pairs.height, 'id')} written another way, such as {example}")
    return given.replace(pairs["given"], pairs["id"])


def _meaning(ids: pl.Series) -> pl.Series:
    """An id without the traces of a trip through a float, or through another Unicode form."""
    number = ids.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    whole = ids.str.contains(_FLOAT_FORM) & (number == number.floor()) & (number.abs() < 2**53)
    digits = number.cast(pl.Int64, strict=False).cast(pl.String)
    return digits.zip_with(whole.fill_null(False), ids.str.normalize("NFC"))


def _few(ids: pl.Series) -> str:
    # Sorted, because the order of the rows could give away their labels.
    frame = pl.DataFrame({"length": ids.str.len_bytes(), "id": ids})
    first = frame.bottom_k(EXAMPLES, by=["length", "id"]).sort("length", "id")
    return some(first["id"].to_list(), len(ids))
