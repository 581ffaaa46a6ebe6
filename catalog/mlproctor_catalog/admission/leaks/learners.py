"""Three ways to learn a target from one feature, and how surely a guess is better than chance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mlproctor_catalog.admission.leaks.cells import Floats, Ints

MAX_BINS = 16
_NUMBER_BINS = 8
_MAX_DEPTH = 10
_FOLDS = 10
_STAGES = (0, 0.1, 0.25, 0.5, 1.01)


@dataclass(frozen=True)
class Target:
    """One thing to predict, for some rows."""

    values: Floats
    """Numbers, or the codes of classes."""
    bins: Ints
    """The values, coarsened to at most `MAX_BINS`."""
    width: int
    scale: Floats | None = None
    """The test rows' numbers in order. None for classes."""

    @classmethod
    def of_classes(cls, codes: Ints) -> Self:
        return cls(codes.astype(np.float64), codes % MAX_BINS, min(int(codes.max()) + 1, MAX_BINS))

    @classmethod
    def of_numbers(cls, values: Floats, tests: int) -> Self:
        scale = np.sort(values[:tests])
        bins = np.minimum(_quantiles(scale, values) * _NUMBER_BINS, _NUMBER_BINS - 1).astype(np.int64)
        return cls(values, bins, _NUMBER_BINS, scale)

    def __getitem__(self, rows: Ints | NDArray[np.bool_]) -> "Target":
        return Target(self.values[rows], self.bins[rows], self.width, self.scale)

    def distance(self, one: Floats, other: Floats | float) -> Floats:
        return (one != other).astype(np.float64) if self.scale is None else np.abs(one - other)

    def constant(self) -> float:
        if self.scale is None:
            return float(np.bincount(self.values.astype(np.int64)).argmax())
        return float(np.median(self.values))


@dataclass(frozen=True)
class Guess:
    values: Floats
    known: NDArray[np.bool_]
    """False where nothing had been learned, and a constant stands in."""
    shares: Floats
    """For classes, the probability of each bin. For numbers it has no columns."""

    @classmethod
    def constant(cls, target: Target, rows: int) -> Self:
        classes = target.scale is None
        prior = (
            np.bincount(target.bins, minlength=target.width) / len(target.bins) if classes else np.zeros(0)
        )
        return cls(np.full(rows, target.constant()), np.zeros(rows, bool), np.tile(prior, (rows, 1)))

    def __getitem__(self, rows: Ints | NDArray[np.bool_]) -> "Guess":
        return Guess(self.values[rows], self.known[rows], self.shares[rows])

    def put(self, rows: Ints | NDArray[np.bool_], part: "Guess") -> None:
        self.values[rows], self.known[rows], self.shares[rows] = part.values, part.known, part.shares


Learner = Callable[[Floats, Target, Floats], Guess]
"""Takes the feature and the target of the rows to learn from, and the feature of the rows to guess."""


def look_up(seen: Floats, target: Target, asked: Floats) -> Guess:
    """What the rows with the same value have."""
    keys, cells = np.unique(seen, return_inverse=True)
    places = np.minimum(np.searchsorted(keys, asked), len(keys) - 1)
    return _by_cell(cells, target, np.where(keys[places] == asked, places, len(keys)), len(keys))


def threshold(seen: Floats, target: Target, asked: Floats) -> Guess:
    """What the rows between the same thresholds have: a decision tree on one feature."""
    order = np.argsort(seen, kind="stable")
    values, bins = seen[order], target.bins[order]
    aims = np.eye(target.width)[bins] if target.scale is None else bins[:, np.newaxis].astype(np.float64)
    sums = np.cumsum(aims, axis=0)
    enough = (2 * np.log(len(seen)) + aims.shape[1]) * aims.var(axis=0).max()
    steps = np.flatnonzero(values[1:] != values[:-1]) + 1
    cuts, spans = [], [(0, len(seen), 0)]
    while spans:
        start, end, depth = spans.pop()
        inner = steps[np.searchsorted(steps, start, "right") : np.searchsorted(steps, end)]
        if not len(inner) or depth == _MAX_DEPTH:
            continue
        before, size, left = sums[start - 1] * bool(start), end - start, inner - start
        excess = sums[inner - 1] - before - np.outer(left / size, sums[end - 1] - before)
        gains = (excess**2).sum(axis=1) * size / (left * (size - left))
        best = int(inner[gains.argmax()])
        is_clean = bins[start] != bins[end - 1] and np.count_nonzero(np.diff(bins[start:end])) < size / 4
        if not depth or is_clean or gains.max() > enough:
            cuts.append((values[best - 1] + values[best]) / 2)
            spans += [(start, best, depth + 1), (best, end, depth + 1)]
    edges = np.sort(cuts)
    return _by_cell(np.searchsorted(edges, seen), target, np.searchsorted(edges, asked), len(edges) + 1)


def curve(seen: Floats, target: Target, asked: Floats) -> Guess:
    """A rising or a falling curve, for a number in another unit. It cannot follow a series' ups and downs."""
    order = np.argsort(seen, kind="stable")
    values = seen[order]
    starts = np.unique(np.searchsorted(values, values[:: max(1, int(np.sqrt(len(seen)) / 4))]))
    sizes = np.diff(starts, append=len(seen))
    xs, ys = (np.add.reduceat(each, starts) / sizes for each in (values, target.values[order]))
    half = len(ys) // 2
    ys = np.sort(ys)[:: 1 if ys[:half].sum() <= ys[len(ys) - half :].sum() else -1]
    slope = (ys[-1] - ys[0]) / (xs[-1] - xs[0]) if xs[-1] > xs[0] else 0
    guesses = np.interp(asked, xs, ys) + slope * (asked - np.clip(asked, xs[0], xs[-1]))
    return Guess(np.clip(guesses, -1e100, 1e100), np.ones(len(asked), bool), np.zeros((len(asked), 0)))


def _by_cell(cells: Ints, target: Target, asked: Ints, count: int) -> Guess:
    """The cell numbered `count` is that of the values that were never seen."""
    sizes = np.bincount(cells, minlength=count + 1)
    known = sizes[asked] > 0
    if target.scale is not None:
        means = np.bincount(cells, target.values, count + 1) / np.maximum(sizes, 1)
        return Guess(np.where(known, means[asked], target.values.mean()), known, np.zeros((len(asked), 0)))
    table = np.bincount(cells * target.width + target.bins, minlength=(count + 1) * target.width)
    table = table.reshape(count + 1, target.width)
    shares = (table[asked] + table.sum(axis=0) / len(cells) / 2) / (sizes[asked, np.newaxis] + 0.5)
    if target.values.max() < MAX_BINS:
        return Guess(shares.argmax(axis=1).astype(np.float64), known, shares)
    classes = int(target.values.max()) + 1
    pairs, votes = np.unique(cells * classes + target.values.astype(np.int64), return_counts=True)
    pairs = pairs[np.argsort(votes, kind="stable")]
    winners = np.full(count + 1, target.constant())
    winners[pairs // classes] = pairs % classes
    return Guess(winners[asked], known, shares)


def cross_validated(learn: Learner, feature: Floats, target: Target, fold_keys: Floats) -> Guess:
    """Each row is guessed from the other folds. Rows with the same key, a number below 1, share a fold."""
    guess, folds = Guess.constant(target, len(feature)), (fold_keys * _FOLDS).astype(np.int64)
    for fold in range(_FOLDS):
        if 0 < (held := folds == fold).sum() < len(held):
            guess.put(held, learn(feature[~held], target[~held], feature[held]))
    return guess


def evidence_within(learn: Learner, feature: Floats, target: Target, fold_keys: Floats) -> float:
    """Each row is guessed only from rows of lower keys. Folds would use each pair of rows twice, and overstate."""
    guess = Guess.constant(target, len(feature))
    for start, end in pairwise(_STAGES):
        earlier, next_up = fold_keys < start, (start <= fold_keys) & (fold_keys < end)
        if earlier.any() and next_up.any():
            guess.put(next_up, learn(feature[earlier], target[earlier], feature[next_up]))
    return evidence(guess, target)


def evidence(guess: Guess, target: Target) -> float:
    """In bits: shuffled labels would agree as well with the guess at most once in 2**bits.

    It is Chernoff's bound, which unlike a normal approximation holds for few rows and rare classes.
    """
    prior = np.bincount(target.bins, minlength=target.width) / len(target.bins)
    guess, bins = guess[guess.known], target.bins[guess.known]
    if len(bins) < 2:
        return 0
    if target.scale is None:
        stakes = guess.shares - guess.shares.mean(axis=0)
    else:
        places = _quantiles(target.scale, guess.values)
        stakes = np.outer(places - places.mean(), np.arange(target.width))
    stakes = stakes - (stakes @ prior)[:, np.newaxis]
    won, variance = stakes[np.arange(len(bins)), bins].sum(), (stakes**2 @ prior).sum()
    if variance < 1e-12 or won < 2 * np.sqrt(variance):
        return 0
    tilts = np.minimum(won / variance * np.array([0.1, 0.3, 1, 3]), 300 / np.abs(stakes).max())
    return float(max(tilt * won - np.log(np.exp(tilt * stakes) @ prior).sum() for tilt in tilts) / np.log(2))


def skill(guess: Guess, target: Target) -> float:
    """The share of the best constant's error that the guess removes, in the numbers or else in their ranks."""
    if target.scale is None:
        return _removed(guess.values, target)
    # The few largest numbers of a long tail are hard to learn even from an exact rule.
    ranks = replace(target, values=_quantiles(target.scale, target.values))
    return max(_removed(guess.values, target), _removed(_quantiles(target.scale, guess.values), ranks))


def _removed(guesses: Floats, target: Target) -> float:
    baseline = target.distance(target.values, target.constant()).sum() if len(target.values) else 0
    return float(1 - target.distance(target.values, guesses).sum() / baseline) if baseline else 0


def similarity(feature: Floats, target: Target, shuffle: Floats) -> float:
    """About 0 if rows with neighbouring values are no more alike than any two, and 1 if they are equal."""
    mixed = np.argsort(shuffle)
    near, far = (target.values[rows] for rows in (mixed[np.argsort(feature[mixed], kind="stable")], mixed))
    apart = target.distance(far[1:], far[:-1]).sum()
    return float(1 - target.distance(near[1:], near[:-1]).sum() / apart) if apart else 0


def _quantiles(scale: Floats, values: Floats) -> Floats:
    return (np.searchsorted(scale, values) + np.searchsorted(scale, values, "right")) / (2 * len(scale))
