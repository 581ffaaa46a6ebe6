"""Gathering a column from its batches. Text that numbers can stand for takes far less memory and time so.

So a column of plain numbers or whole-number ids is never held as text. Any other spelling sends it down the general
path, which must give the same result.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor._errors import Error

SERIAL = pl.UInt32
"""For whole numbers that print as they were written: 7, but not 007 or +7."""


class TextNeeded(Error):
    """A column of floats has a cell that is not a finite number in plain notation."""


class Column:
    """It is held as `dtype`. One of serials turns to text at the first cell that is no serial."""

    def __init__(self, dtype: type[pl.DataType]) -> None:
        self.dtype = dtype
        self._texts: list[pl.Series] = []
        self._numbers: NDArray[Any] = np.empty(0, np.float64 if dtype is pl.Float64 else np.uint32)
        self._count = 0

    def extend(self, cells: pl.Series) -> None:
        """The cells are text, or already of the column's type."""
        if self.dtype is not pl.String:
            values = cells.cast(self.dtype, strict=False)
            if self._stand_for(values, cells):
                self._append(values.to_numpy())
                return
            if self.dtype is pl.Float64:
                raise TextNeeded
            self._texts, self.dtype = [self.whole().cast(pl.String)], pl.String
        self._texts.append(cells.cast(pl.String))

    def whole(self) -> pl.Series:
        return pl.concat(self._texts) if self._texts else pl.Series(self._numbers[: self._count])

    def _stand_for(self, values: pl.Series, cells: pl.Series) -> bool:
        if values.has_nulls():
            return False
        if self.dtype is pl.Float64:
            return values.is_finite().all()
        # Any other way to write a whole number is longer than its digits.
        return cells.dtype != pl.String or text_bytes(cells) == text_bytes(values)

    def _append(self, values: NDArray[Any]) -> None:
        """NumPy's large arrays get huge pages, which are much quicker to fill than many small pieces."""
        end = self._count + len(values)
        if end > len(self._numbers):
            held, self._numbers = self._numbers, np.empty(2 * end, self._numbers.dtype)
            self._numbers[: self._count] = held[: self._count]
        self._numbers[self._count : end] = values
        self._count = end


def text_bytes(cells: pl.Series) -> int:
    """The length of all the cells together, whether they are held as text or as serials."""
    if cells.dtype == pl.String:
        return int(cells.str.len_bytes().to_numpy().sum(dtype=np.int64))
    values = cells.to_numpy()
    return len(values) + sum(int(np.count_nonzero(values >= 10**digits)) for digits in range(1, 10))
