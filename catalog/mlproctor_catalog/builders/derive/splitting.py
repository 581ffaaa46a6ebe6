"""Choosing the rows to hold out, and the ids and order under which all rows are published."""

import hashlib

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.starter.splits import stable_random
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.official import SplitKind
from mlproctor_scoring.wording import counted, quote

MIN_EXAMPLES = 20
MAX_TEST_EXAMPLES = 100_000

Integers = NDArray[np.int64]


def codes(cells: pl.Series) -> Integers:
    """Equal cells get equal numbers, counted from 0 in sorted order."""
    return cells.rank("dense").to_numpy().astype(np.int64) - 1


def instants(cells: pl.Series) -> pl.Series:
    """Seconds since 1970, or null. Only ISO 8601 counts, since 01/02/2020 could be either of two days."""
    dates = cells.zip_with(cells.str.contains(r"^\d{4}-\d\d"), pl.Series([""]))
    parsed = pd.to_datetime(pd.Series(dates.to_list()), format="ISO8601", utc=True, errors="coerce")
    seconds = (parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return pl.Series(cells.name, seconds.to_numpy(), nan_to_null=True)


def times(cells: pl.Series) -> Integers:
    """Each row's place in time. Rows of the same moment share one."""
    moments = cells.cast(pl.Int64, strict=False)
    if moments.has_nulls():
        moments = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if moments.null_count() > len(cells) / 2:
        moments = instants(cells)
    if moments.has_nulls():
        raise TaskError(
            f"column {quote(cells.name)} holds {quote(cells.filter(moments.is_null())[0])}; a chronological "
            "split needs a number or a date such as 2026-01-31 in every row"
        )
    return codes(moments)


def hold_out(
    recipe: Recipe, by: pl.Series | None, classes: pl.Series | None, count: int
) -> NDArray[np.bool_]:
    """Which of `count` examples go to the test set. `by` and `classes` have one cell for each."""
    random = stable_random(recipe.seed)
    wanted = min(round(recipe.test_fraction * count), MAX_TEST_EXAMPLES)
    if by is None:
        strata = np.zeros(count, np.int64) if classes is None else codes(classes)
        held = _stratified(strata, wanted, random)
    elif recipe.split is SplitKind.CHRONOLOGICAL:
        moments = times(by)
        held = _leading(moments.max() - moments, wanted)
    else:
        groups = codes(by)
        held = _leading(random.permutation(groups.max() + 1)[groups], wanted)
    if min(held.sum(), (~held).sum()) < MIN_EXAMPLES:
        raise TaskError(
            f"a {recipe.split} split leaves {counted(int((~held).sum()), 'training example')} and "
            f"{held.sum()} to test on; each side needs {MIN_EXAMPLES}, so change --test-fraction or the split"
        )
    return held


def lottery(seed: int, hidden: bytes) -> np.random.RandomState:
    """For new ids and names. From the seed alone, an agent could undo the draw and learn the old order."""
    return stable_random([seed, *hashlib.sha256(hidden).digest()])


def _stratified(strata: Integers, wanted: int, random: np.random.RandomState) -> NDArray[np.bool_]:
    """Each class gives its share, and keeps at least one example for training."""
    order = np.lexsort((random.permutation(len(strata)), strata))
    sizes = np.bincount(strata)
    place = np.empty(len(strata))
    place[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    share = (place + random.uniform(size=len(sizes))[strata]) / sizes[strata]
    spare = np.flatnonzero(place < sizes[strata] - 1)
    held = np.zeros(len(strata), np.bool_)
    held[spare[np.argsort(share[spare], kind="stable")[:wanted]]] = True
    return held


def _leading(ranks: Integers, wanted: int) -> NDArray[np.bool_]:
    """The lowest ranks, each whole, as near to `wanted` examples as they come."""
    last = np.abs(np.cumsum(np.bincount(ranks)) - wanted).argmin()
    return np.asarray(ranks <= last)
