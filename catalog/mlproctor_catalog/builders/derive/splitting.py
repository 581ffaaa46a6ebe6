"""Choosing the rows to hold out, and the ids and order under which all rows are published."""

import hashlib

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mlproctor_catalog.builders.derive.dates import instants
from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.starter.splits import stable_random
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.official import SplitKind
from mlproctor_scoring.wording import counted

MIN_EXAMPLES = 20
MAX_TEST_EXAMPLES = 100_000

Integers = NDArray[np.int64]


def codes(cells: pl.Series) -> Integers:
    """Equal cells get equal numbers, counted from 0 in sorted order."""
    return cells.rank("dense").to_numpy().astype(np.int64) - 1


def times(cells: pl.Series) -> Integers:
    """Each row's place in time, from `dates.standard`. Rows of the same moment share one."""
    moments = cells.cast(pl.Int64, strict=False)
    if moments.has_nulls():
        moments = cells.cast(pl.Float64, strict=False)
    return codes(instants(cells) if moments.has_nulls() else moments)


def hold_out(
    recipe: Recipe, by: pl.Series | None, classes: pl.Series | None, units: Integers
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which examples go to the test set, and which are kept at all. Each argument has a cell for each example.

    The examples of a unit are never on both sides. Time cannot be bent to that, so later copies are left out.
    """
    random, count = stable_random(recipe.seed), len(units)
    wanted = min(round(recipe.test_fraction * count), MAX_TEST_EXAMPLES)
    kept = np.ones(count, np.bool_)
    if by is None:
        strata = np.zeros(count, np.int64) if classes is None else codes(classes)
        _, first, weights = np.unique(units, return_index=True, return_counts=True)
        held = _stratified(strata[first], weights, wanted, random)[units]
    elif recipe.split is SplitKind.CHRONOLOGICAL:
        moments = times(by)
        held = _leading(moments.max() - moments, wanted)
        kept = ~(held & np.isin(units, units[~held]))
    else:
        # Numbered by their groups' names, so that the order of the rows does not matter.
        groups = np.full(units.max() + 1, count)
        np.minimum.at(groups, units, codes(by))
        groups = codes(pl.Series(groups[units]))
        held = _leading(random.permutation(groups.max() + 1)[groups], wanted)
    if min((held & kept).sum(), (~held).sum()) < MIN_EXAMPLES:
        copies = ", with the copies of an example on one side" * (int(units.max()) + 1 < count and by is None)
        raise TaskError(
            f"a {recipe.split} split leaves {counted(int((~held).sum()), 'training example')} and "
            f"{(held & kept).sum()} to test on{copies}; each side needs {MIN_EXAMPLES}, so change "
            "--test-fraction or the split"
        )
    return held, kept


def hidden_rng(seed: int, hidden: bytes) -> np.random.RandomState:
    """For new ids and names. From the seed alone, an agent could undo the draw and learn the old order."""
    return stable_random([seed, *hashlib.sha256(hidden).digest()])


def _stratified(
    strata: Integers, weights: Integers, wanted: int, random: np.random.RandomState
) -> NDArray[np.bool_]:
    """Each class gives its share, and keeps at least one unit for training, and any that would swamp the test."""
    order = np.lexsort((random.permutation(len(strata)), strata))
    sizes = np.bincount(strata)
    place = np.empty(len(strata))
    place[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    share = (place + random.uniform(size=len(sizes))[strata]) / sizes[strata]
    spare = np.flatnonzero((place < sizes[strata] - 1) & (weights <= max(1, wanted // 2)))
    spare = spare[np.argsort(share[spare], kind="stable")]
    held = np.zeros(len(strata), np.bool_)
    held[spare[np.cumsum(weights[spare]) - weights[spare] < wanted]] = True
    return held


def _leading(ranks: Integers, wanted: int) -> NDArray[np.bool_]:
    """The lowest ranks, each whole, as near to `wanted` examples as they come."""
    last = np.abs(np.cumsum(np.bincount(ranks)) - wanted).argmin()
    return np.asarray(ranks <= last)
