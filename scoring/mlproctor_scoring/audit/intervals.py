"""Intervals for a weighted mean over tasks. Each says what it covers, or why there is none."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import mean, variance

from pydantic import BaseModel

from mlproctor_scoring.wording import counted

ALPHA = 0.05
FEWEST_FLIPPED_TASKS = 6
"""With n tasks no two-sided p-value is below 2 / 2^n, which first falls under ALPHA here."""
_FEWEST_RESAMPLED_TASKS, _ENOUGH_RESAMPLED_TASKS = 5, 30
_MOST_ENUMERATED_TASKS, _RANDOM_FLIPS = 14, 19_999
TIE = 1e-9
"""Scores lie in 0 to 100, so a smaller difference is rounding."""


class Interval(BaseModel):
    """A 95% interval. `bounds` is null, and `withheld` says why, where one would mislead."""

    method: str
    covers: str
    bounds: tuple[float, float] | None = None
    withheld: str | None = None
    caution: str | None = None

    def without(self, reason: str) -> "Interval":
        return Interval(method=self.method, covers=self.covers, withheld=reason)

    def between(self, low: float, high: float, caution: str | None = None) -> "Interval":
        return Interval(method=self.method, covers=self.covers, bounds=(low, high), caution=caution)


OVER_TASKS = Interval(
    method="bootstrap of tasks within each tier",
    covers="the choice of tasks: how the score would move with other tasks like these",
)
OVER_SEEDS = Interval(
    method="summed per-task variances, with Student's t at Satterthwaite's degrees of freedom",
    covers="run-to-run variation on these same tasks, and says nothing about other tasks",
)
OVER_PAIRS = Interval(
    method="sign-flip test of the per-task differences, inverted",
    covers="the choice of tasks and run-to-run variation together",
)


def weights(tiers: Sequence[str]) -> list[float]:
    """Each task's share of the overall score, given each task's tier."""
    sizes = Counter(tiers)
    return [1 / (len(sizes) * sizes[tier]) for tier in tiers]


def over_tasks(bootstrap: Callable[[], Sequence[float]], tier_sizes: Mapping[str, int]) -> Interval:
    """The protocol's bootstrap, where there are tasks enough for it to mean something."""
    if thin := [f"{tier} has {size}" for tier, size in tier_sizes.items() if size < _FEWEST_RESAMPLED_TASKS]:
        return OVER_TASKS.without(
            f"it needs {_FEWEST_RESAMPLED_TASKS} tasks in a tier, and {', '.join(thin)}"
        )
    low, high = bootstrap()
    if high - low < TIE:
        return OVER_TASKS.without(
            "the tasks of each tier all scored the same, so the interval would have no width"
        )
    few = sum(tier_sizes.values()) < _ENOUGH_RESAMPLED_TASKS
    return OVER_TASKS.between(low, high, "with so few tasks a bootstrap is too narrow" if few else None)


def over_seeds(
    scores: Sequence[Sequence[float]], shares: Sequence[float], limits: tuple[float, float] = (0, 100)
) -> Interval:
    """`scores` has a row for each task and a column for each seed. Runs are taken to be independent."""
    seeds = len(scores[0])
    if seeds < 2:
        return OVER_SEEDS.without("one seed shows no run-to-run variation; declare two or more")
    parts = [share**2 * variance(row) / seeds for row, share in zip(scores, shares, strict=True)]
    error = math.sqrt(sum(parts))
    if error < TIE:
        return OVER_SEEDS.without("every seed gave the same figure, so the interval would have no width")

    from scipy.special import stdtrit

    freedom = (seeds - 1) * sum(parts) ** 2 / sum(part**2 for part in parts)
    reach = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    centre = sum(share * mean(row) for row, share in zip(scores, shares, strict=True))
    return OVER_SEEDS.between(max(limits[0], centre - reach), min(limits[1], centre + reach))


def over_pairs(differences: Sequence[float], shares: Sequence[float]) -> tuple[float, Interval]:
    """The two-sided p-value of no difference, and the shifts that the same test would not reject.

    Flipping the signs of some tasks raises the weighted sum exactly when their own weighted mean is below the
    shift under test. So the means of subsets give both answers, and the two always agree.
    """
    import numpy as np

    tasks = len(differences)
    if tasks <= _MOST_ENUMERATED_TASKS:
        flips = 2**tasks - 1
        columns = ((np.arange(1, flips + 1) >> task) & 1 for task in range(tasks))
    else:
        flips, generator = _RANDOM_FLIPS, np.random.Generator(np.random.PCG64(0))
        columns = (generator.integers(2, size=flips) for _ in range(tasks))
    sums, masses = np.zeros(flips), np.zeros(flips)
    for flipped, difference, share in zip(columns, differences, shares, strict=True):
        sums += flipped * (share * difference)
        masses += flipped * share
    means = np.sort(sums[masses > 0] / masses[masses > 0])
    means[np.abs(means) < TIE] = 0
    unflipped = 1 + flips - len(means)
    tail = unflipped + min(int((means <= 0).sum()), int((means >= 0).sum()))
    p_value = min(1.0, 2 * tail / (flips + 1))

    cut = math.floor((flips + 1) * ALPHA / 2) - unflipped
    if cut < 0:
        return p_value, OVER_PAIRS.without(
            f"{counted(tasks, 'task')} cannot show a difference, however large; at least "
            f"{FEWEST_FLIPPED_TASKS} are needed"
        )
    low, high = float(means[cut]), float(means[-1 - cut])
    if high - low < TIE:
        return p_value, OVER_PAIRS.without(
            "the tasks differ by the same amount, so the interval would have no width"
        )
    return p_value, OVER_PAIRS.between(low, high)
