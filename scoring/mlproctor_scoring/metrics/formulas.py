"""The arithmetic of the metrics. Each takes the truth, then the predictions, already checked and aligned.

Values are divided by a power of two before squaring, which is exact and keeps 1e200 from overflowing.
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

PROBABILITY_CLIP = 1e-15
MAE_FLOOR = 1e-9
_BLOCK_CELLS = 2**18


def _unit(values: Floats) -> float:
    """A power of two near the largest magnitude."""
    return math.ldexp(1.0, math.frexp(float(np.abs(values).max()))[1] - 1)


def _mean(values: Floats) -> float:
    unit = _unit(values)
    return float(np.mean(values / unit)) * unit


def _root_mean_square(values: Floats) -> float:
    unit = _unit(values)
    return math.sqrt(np.mean(np.square(values / unit))) * unit


def rmse(truth: Floats, predicted: Floats) -> float:
    return _root_mean_square(predicted - truth)


def rmsle(truth: Floats, predicted: Floats) -> float:
    return rmse(np.log1p(truth), np.log1p(predicted))


def mae(truth: Floats, predicted: Floats) -> float:
    return _mean(np.abs(predicted - truth))


def mase(truth: Floats, predicted: Floats, scale: Floats | float) -> float:
    return _mean(np.abs(predicted - truth) / scale)


def r2(truth: Floats, predicted: Floats) -> float:
    ratio = np.divide(rmse(truth, predicted), _root_mean_square(truth - _mean(truth)))
    return float(1 - ratio * ratio)


def rmspe(truth: Floats, predicted: Floats) -> float:
    counted = truth != 0
    return _root_mean_square((predicted[counted] - truth[counted]) / truth[counted])


def smape(truth: Floats, predicted: Floats) -> float:
    larger = np.maximum(np.abs(truth), np.abs(predicted))
    counted = larger > 0
    a, b = truth[counted] / larger[counted], predicted[counted] / larger[counted]
    return float(200 * np.sum(np.abs(a - b) / (np.abs(a) + np.abs(b))) / truth.size)


def pearson(truth: Floats, predicted: Floats) -> float:
    # Tested on the values themselves: subtracting a rounded mean leaves noise that would correlate.
    if predicted.min() == predicted.max():
        return 0.0
    a, b = _centred(truth), _centred(predicted)
    return float(np.clip(np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b)), -1, 1))


def _centred(values: Floats) -> Floats:
    shifted = values / _unit(values)
    shifted -= shifted[0]
    return shifted - float(shifted.mean())


def spearman(truth: Floats, predicted: Floats) -> float:
    return pearson(_midranks(truth), _midranks(predicted))


def _midranks(values: Floats) -> Floats:
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(sizes) - (sizes - 1) / 2)[group]
    return ranks


def roc_auc(truth: Floats, predicted: Floats) -> float:
    """The share of positive-negative pairs in the right order, a tie counting half."""
    positives, negatives = (np.sort(predicted.compress(truth == label)) for label in (1, 0))
    below = np.searchsorted(negatives, positives, "left")
    ties = negatives.take(below, mode="clip") == positives
    tied = np.searchsorted(negatives, positives[ties], "right") - below[ties]
    return (2 * int(below.sum()) + int(tied.sum())) / (2 * len(positives) * len(negatives))


def log_loss(truth: Floats, predicted: Floats) -> float:
    """Over whole tables: one column is the probability of 1; several are one column per class."""
    if truth.shape[1] == 1:
        given = np.where(truth == 1, predicted, 1 - predicted)
    else:
        largest = predicted.max(axis=1, keepdims=True)
        weights = np.divide(predicted, largest, out=np.ones_like(predicted), where=largest > 0)
        given = (weights * truth).sum(axis=1) / weights.sum(axis=1)
    return float(-np.mean(np.log(np.clip(given, PROBABILITY_CLIP, 1 - PROBABILITY_CLIP))))


def accuracy(truth: Floats, predicted: Floats) -> float:
    return int(np.count_nonzero(truth == predicted)) / truth.size


def _tallies(truth: Floats, predicted: Floats) -> tuple[Floats, Floats, Floats]:
    """Per class: hits, true rows and predicted rows. A confusion matrix would grow with labels squared."""
    size = int(max(truth.max(), predicted.max())) + 1
    hits, actual, called = (
        np.bincount(codes.astype(np.intp), minlength=size).astype(np.float64)
        for codes in (truth[truth == predicted], truth, predicted)
    )
    return hits, actual, called


def f1(truth: Floats, predicted: Floats, average: str, positive: int | None) -> float:
    if average == "micro":
        return accuracy(truth, predicted)
    hits, actual, called = _tallies(truth, predicted)
    if average == "binary":
        return float(2 * hits[positive] / (actual[positive] + called[positive]))
    seen = actual + called > 0
    scores = 2 * hits[seen] / (actual + called)[seen]
    return float(np.average(scores, weights=actual[seen] if average == "weighted" else None))


def mcc(truth: Floats, predicted: Floats) -> float:
    hits, actual, called = _tallies(truth, predicted)
    rows = float(truth.size)
    spread = (rows**2 - np.sum(actual**2)) * (rows**2 - np.sum(called**2))
    return float((hits.sum() * rows - np.sum(actual * called)) / np.sqrt(spread)) if spread > 0 else 0.0


def quadratic_kappa(truth: Floats, predicted: Floats) -> float:
    """With squared weights, the disagreement expected by chance follows from two means and two variances."""
    by_chance = truth.var() + predicted.var() + (truth.mean() - predicted.mean()) ** 2
    return float(1 - np.mean(np.square(truth - predicted)) / by_chance)


def kendall_tau(truth: Floats, predicted: Floats) -> float:
    """Tau-b, which allows for ties."""
    from scipy.stats import kendalltau  # Only this metric pays for the import.

    if predicted.min() == predicted.max():
        return 0.0
    return float(kendalltau(_midranks(truth), _midranks(predicted)).statistic)


def kl_divergence(truth: Floats, predicted: Floats) -> float:
    """Over whole tables, with a distribution in each row. A class that the truth rules out adds nothing."""
    counted = truth > 0
    given = np.clip(predicted[counted], PROBABILITY_CLIP, 1 - PROBABILITY_CLIP)
    return float(np.sum(truth[counted] * (np.log(truth[counted]) - np.log(given))) / len(truth))


def lwlrap(truth: Floats, predicted: Floats) -> float:
    """Over whole tables: for each true label, the share of true ones among those scored at least as high."""
    total, width = 0.0, truth.shape[1]
    step = 1 + _BLOCK_CELLS // width
    for start in range(0, len(truth), step):
        block = predicted[start : start + step]
        order = np.argsort(block, axis=1)
        scores = np.take_along_axis(block, order, axis=1)
        true = np.take_along_axis(truth[start : start + step], order, axis=1)
        rises = np.ones(scores.shape, bool)
        rises[:, 1:] = scores[:, 1:] > scores[:, :-1]
        lower = np.maximum.accumulate(rises * np.arange(width), axis=1)
        true_from = np.cumsum(true[:, ::-1], axis=1)[:, ::-1]
        total += float(np.sum(true * np.take_along_axis(true_from, lower, axis=1) / (width - lower)))
    return total / float(truth.sum())


def mean_angular_error(truth: Floats, predicted: Floats, azimuth: int = 0) -> float:
    """Over whole tables of two angles; `azimuth` says which column is not the zenith."""
    a, b = (_direction(angles[:, azimuth], angles[:, 1 - azimuth]) for angles in (truth, predicted))
    # The arc cosine of the dot product would lose half the digits of a small angle.
    return float(np.mean(2 * np.arctan2(np.linalg.norm(a - b, axis=0), np.linalg.norm(a + b, axis=0))))


def _direction(azimuth: Floats, zenith: Floats) -> Floats:
    return np.stack([np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)])


def grouped_log_mae(truth: Floats, predicted: Floats, groups: NDArray[np.intp]) -> float:
    """`groups` numbers each row's group, from 0 and without gaps."""
    errors = np.bincount(groups, np.abs(predicted - truth) / np.bincount(groups)[groups])
    return float(np.mean(np.log(np.maximum(errors, MAE_FLOOR))))
