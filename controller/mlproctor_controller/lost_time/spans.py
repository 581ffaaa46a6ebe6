"""Sets of moments, as lists of spans."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

Span = tuple[datetime, datetime]


def covered(spans: Iterable[Span], times: int = 1) -> list[Span]:
    """The moments that lie in at least so many of the spans, in order and each once."""
    steps = Counter[datetime]()
    for since, until in spans:
        if since < until:
            steps[since] += 1
            steps[until] -= 1
    found, depth, opened = [], 0, None
    for moment in sorted(steps):
        depth += steps[moment]
        if depth >= times:
            opened = opened or moment
        elif opened:
            found.append((opened, moment))
            opened = None
    return found


def within(spans: Iterable[Span], bounds: Iterable[Span]) -> list[Span]:
    return covered([*covered(spans), *covered(bounds)], times=2)


def without(spans: Iterable[Span], removed: Iterable[Span]) -> list[Span]:
    if not (kept := covered(spans)):
        return []
    first, last = kept[0][0], kept[-1][1]
    edges = [first, *(edge for span in within(removed, [(first, last)]) for edge in span), last]
    return within(kept, zip(edges[::2], edges[1::2], strict=True))


def seconds(spans: Iterable[Span]) -> float:
    return sum((until - since).total_seconds() for since, until in covered(spans))
