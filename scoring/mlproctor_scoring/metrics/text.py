"""Metrics on free text and on lists of labels. Each takes a column of true cells, then the predicted ones."""

import math
from bisect import bisect

import numpy as np
from numpy.typing import NDArray

Texts = NDArray[np.object_]

_SHORT_ORDER = 1024


def word_jaccard(truth: Texts, predicted: Texts) -> float:
    return math.fsum(map(_shared_words, truth, predicted)) / len(truth)


def _shared_words(truth: str, predicted: str) -> float:
    a, b = set(truth.lower().split()), set(predicted.lower().split())
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared) if a or b else 1.0


def levenshtein(truth: Texts, predicted: Texts) -> float:
    """A row takes time in proportion to its two lengths multiplied, which is why a label's length is bounded."""
    from rapidfuzz.distance import Levenshtein  # Only this metric pays for the import.

    return sum(map(Levenshtein.distance, truth, predicted)) / len(truth)


def map_at_k(truth: Texts, predicted: Texts, k: int) -> float:
    scores = [_average_precision(a, b, k) for a, b in zip(truth, predicted, strict=True) if a]
    return math.fsum(scores) / len(scores)


def _average_precision(truth: str, predicted: str, k: int) -> float:
    unfound = set(truth.split(" "))
    most, hits, total = min(len(unfound), k), 0, 0.0
    for place, label in enumerate(predicted.split(" ", k)[:k], 1):
        if label in unfound:
            unfound.remove(label)
            hits += 1
            total += hits / place
    return total / most


def share_an_item(truth: Texts, predicted: Texts) -> bool:
    known = {item for cell in truth if cell for item in cell.split(" ")}
    return any(not known.isdisjoint(cell.split(" ")) for cell in predicted)


def kendall_tau_of_orderings(truth: Texts, predicted: Texts) -> float:
    """Pairs are pooled over the rows. A pair with an item that the prediction leaves out is wrong."""
    pairs = right = 0
    for wanted, given in zip(truth, predicted, strict=True):
        places = {item: place for place, item in enumerate(wanted.split(" "))}
        order = [places[item] for item in given.split(" ") if item in places]
        pairs += math.comb(len(places), 2)
        right += math.comb(len(order), 2) - _inversions(order)
    return (2 * right - pairs) / pairs


def _inversions(order: list[int]) -> int:
    if len(order) > _SHORT_ORDER:  # Inserting into one long list would take quadratic time.
        left, right = order[: len(order) // 2], order[len(order) // 2 :]
        in_order = int(np.searchsorted(np.sort(left), np.sort(right)).sum())
        return _inversions(left) + _inversions(right) + len(left) * len(right) - in_order
    count = 0
    seen: list[int] = []
    for place in order:
        at = bisect(seen, place)
        count += len(seen) - at
        seen.insert(at, place)
    return count
