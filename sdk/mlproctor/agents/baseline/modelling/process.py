"""Gaussian process regression with a length scale for each feature.

scikit-learn's builds a gradient of rows by rows by features, which is too slow to repeat in every fold.
"""

from typing import Self

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from .features import Array

_TUNING_ROWS = 350
_TUNING_STEPS = 30


class GaussianProcess:
    """A Matérn 5/2 kernel, tuned by marginal likelihood on a sample of the rows."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def fit(self, x: Array, y: Array) -> Self:
        self._mean, self._spread = y.mean(), y.std() or 1
        y = (y - self._mean) / self._spread
        sample = np.random.default_rng(self._seed).permutation(len(x))[:_TUNING_ROWS]
        width = x.shape[1]
        logs = optimize.minimize(
            _negative_log_likelihood,
            np.r_[np.full(width, np.log(2 * np.sqrt(width))), 0, -2],
            args=(x[sample], y[sample]),
            method="L-BFGS-B",
            jac=True,
            bounds=[(-2, 7)] * width + [(-4, 7), (-9, 1)],
            options={"maxfun": _TUNING_STEPS},
        ).x
        self._lengths = np.exp(logs[:-2])
        self._x = x / self._lengths
        kernel = _matern(self._x, self._x)[0] + np.exp(logs[-1] - logs[-2]) * np.eye(len(x))
        self._weights = linalg.cho_solve(linalg.cho_factor(kernel), y)
        return self

    def predict(self, x: Array) -> Array:
        chunks = np.array_split(x / self._lengths, len(x) // 2_000 + 1)
        standard = np.concatenate([_matern(chunk, self._x)[0] @ self._weights for chunk in chunks])
        predictions: Array = standard * self._spread + self._mean
        return predictions


def _matern(a: Array, b: Array) -> tuple[Array, Array]:
    """The kernel, and minus twice its derivative by the squared distance."""
    distance = np.sqrt(5) * cdist(a, b)
    decay = np.exp(-distance)
    near = (1 + distance) * decay
    return near + distance * distance * decay / 3, 5 / 3 * near


def _negative_log_likelihood(logs: Array, x: Array, y: Array) -> tuple[float, Array]:
    """The negative log marginal likelihood and its gradient, at log lengths, log signal and log noise."""
    scaled, (signal, noise) = x / np.exp(logs[:-2]), np.exp(logs[-2:])
    kernel, slope = _matern(scaled, scaled)
    factor = linalg.cholesky(signal * kernel + noise * np.eye(len(x)), lower=True)
    half = linalg.lapack.dpotri(factor, lower=True)[0]
    inverse = half + np.tril(half, -1).T
    weights = inverse @ y
    excess = inverse - np.outer(weights, weights)
    pull = signal * excess * slope
    by_length = pull.sum(axis=1) @ scaled**2 - np.sum(scaled * (pull @ scaled), axis=0)
    gradient = np.r_[by_length, signal * np.sum(excess * kernel) / 2, noise * np.trace(excess) / 2]
    return float(y @ weights / 2 + np.log(np.diag(factor)).sum()), gradient
