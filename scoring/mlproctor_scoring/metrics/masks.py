"""Run-length masks: pairs of a first pixel, counted from 1, and a length. They are never turned into pixels."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_scoring.metrics.text import Texts
from mlproctor_scoring.table import Table

EMPTY = ("", "-")
_NUMBER = "[0-9]{1,15}"  # So that no sum over a sorted mask overflows 64 bits.

_Pixels = NDArray[np.int64]


def refuse_faulty(table: Table, column: str, cells: pl.Series) -> None:
    filled = ~cells.is_in(EMPTY)
    table.refuse(
        column,
        filled & ~cells.str.contains(f"^{_NUMBER}( {_NUMBER})*$"),
        "is not a run-length mask; write whole numbers, 'start length start length', or '-' for no pixels",
    )
    table.refuse(
        column,
        filled & (cells.str.count_matches(" ", literal=True) % 2 == 0),
        "has an odd count of numbers; each run needs a start and a length",
    )
    for row, cell in enumerate(cells):
        if cell not in EMPTY and (fault := _fault(*_runs(cell))):
            table.refuse(column, np.arange(len(cells)) == row, fault)


def _runs(cell: str) -> tuple[_Pixels, _Pixels]:
    """Each run's first pixel, and the one after its last."""
    numbers = np.fromstring("" if cell in EMPTY else cell, np.int64, sep=" ")
    return numbers[::2], numbers[::2] + numbers[1::2]


def _fault(starts: _Pixels, ends: _Pixels) -> str | None:
    if starts[0] == 0:
        return "starts at pixel 0; pixels are counted from 1"
    if (hollow := ends == starts).any():
        return f"has a run of length 0 at pixel {starts[hollow.argmax()]}"
    if not (early := starts[1:] < ends[:-1]).any():
        return None
    before, after = starts[early.argmax() :][:2]
    if after < before:
        return f"has runs out of order: {after} follows {before}; sort them by their start"
    return f"has runs that overlap: those at {before} and {after}; merge them"


def dice(truth: Texts, predicted: Texts, average: str) -> float:
    counts = list(map(_overlap_and_area, truth, predicted))
    if average == "global":
        return 2 * sum(overlap for overlap, _ in counts) / sum(area for _, area in counts)
    return math.fsum(2 * overlap / area if area else 1.0 for overlap, area in counts) / len(counts)


def _overlap_and_area(truth: str, predicted: str) -> tuple[int, int]:
    """The pixels that two masks share, and the sum of their sizes."""
    if truth in EMPTY and predicted in EMPTY:
        return 0, 0
    (starts, ends), (given_starts, given_ends) = _runs(truth), _runs(predicted)
    covered = np.concatenate([[0], np.cumsum(ends - starts)])
    last_ends = np.concatenate([[0], ends])

    def true_pixels_before(pixels: _Pixels) -> _Pixels:
        begun = np.searchsorted(starts, pixels)
        counts: _Pixels = covered[begun] - np.maximum(last_ends[begun] - pixels, 0)
        return counts

    overlap = (true_pixels_before(given_ends) - true_pixels_before(given_starts)).sum()
    return int(overlap), int(covered[-1] + (given_ends - given_starts).sum())
