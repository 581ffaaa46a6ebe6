"""The geometry of charts. Places are percentages, so a chart fits any width while its text keeps its size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

_FEWEST_BINS, _MOST_BINS = 10, 40
_FENCE = 3
_LARGEST = 1e300  # so that a difference is still a float


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    def share(self, value: float) -> float:
        """What lies beyond an end is put at that end."""
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))

    def x(self, value: float) -> str:
        return _percent(self.share(value))

    def y(self, value: float) -> str:
        return _percent(1 - self.share(value))

    def span(self, start: float, end: float, least: float = 0) -> str:
        return _percent(max(least, self.share(end) - self.share(start)))

    def ticks(self, about: int = 4) -> list[tuple[float, str]]:
        """At multiples of 1, 2 or 5 times a power of ten."""
        rough = (self.high - self.low) / about
        power = math.floor(math.log10(rough))
        multiple = next(each for each in (1, 2, 5, 10) if each * 10.0**power >= rough * 0.75)
        step = Decimal(multiple).scaleb(power)
        first, last = math.ceil(self.low / float(step) - 1e-9), math.floor(self.high / float(step) + 1e-9)
        values = [float(at * step) for at in range(first, last + 1)]
        return [(value, f"{value:.6g}" if abs(value) >= 1e7 else f"{value:,.10g}") for value in values]


def axis(values: Iterable[float], margin: float = 0.05) -> Axis:
    """Wide enough for all of them, and never of no width."""
    low, high = min(listed := list(values)), max(listed)
    least = max(abs(low), abs(high)) * 1e-9
    room = (high - low) * margin if high - low > max(least, 1e-300) else max(abs(low) / 10, 1.0)
    return Axis(low - room, high + room)


def from_zero(high: float) -> Axis:
    return Axis(0, high if high > 1e-9 else 1)


@dataclass(frozen=True)
class Histogram:
    axis: Axis
    bins: list[tuple[float, float, int]]
    heights: Axis
    outliers: int
    """Too far out to draw, and so counted in the bin at their end."""


def histogram(scores: Sequence[Decimal], marks: Iterable[str]) -> Histogram:
    """`scores` ascend. Real boards hold entries near 1e25, which would squeeze all the others into one bar."""
    values = [finite(score) for score in scores]
    lower, upper = values[len(values) // 4], values[3 * len(values) // 4]
    reach = _FENCE * (upper - lower) or math.inf
    near = [value for value in (*values, *map(finite, marks)) if lower - reach <= value <= upper + reach]
    along = axis(near, 0.02)
    counts = [0] * max(_FEWEST_BINS, min(_MOST_BINS, 3 * math.isqrt(len(values))))
    for value in values:
        counts[min(len(counts) - 1, int(along.share(value) * len(counts)))] += 1
    width = (along.high - along.low) / len(counts)
    bins = [(along.low + at * width, along.low + (at + 1) * width, n) for at, n in enumerate(counts) if n]
    outliers = sum(not along.low <= value <= along.high for value in values)
    return Histogram(along, bins, from_zero(max(counts)), outliers)


def finite(value: Decimal | str) -> float:
    return max(-_LARGEST, min(_LARGEST, float(value)))


def stairs(steps: Sequence[tuple[float, float]], end: float) -> list[tuple[float, float, float, float]]:
    """The segments of a line that holds each step's height until the next."""
    segments = []
    for (x, y), (next_x, next_y) in zip(steps, [*steps[1:], (end, steps[-1][1])], strict=True):
        segments += [(x, y, next_x, y), (next_x, y, next_x, next_y)]
    return [each for each in segments if each[:2] != each[2:]]


def shade(score: float | str) -> int:
    """One of five, for a task score."""
    return min(4, int(float(score) // 20))


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"
