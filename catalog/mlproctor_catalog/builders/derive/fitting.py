"""Fitting one reference system, and putting its predictions into the submission's form."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from mlproctor_catalog.builders.derive import labels
from mlproctor_catalog.builders.derive.features import Views
from mlproctor_catalog.builders.derive.systems import System, classifiers, regressors
from mlproctor_scoring.metrics import Cells, Metric

# Metrics of relative error, for which a model of the logarithm is the usual start.
_RELATIVE = ("rmsle", "rmspe", "smape")
# Metrics that give no credit for always naming the commonest class.
_BALANCED = ("f1", "mcc", "quadratic_kappa")
_PRIOR_WEIGHT = 0.02


@dataclass(frozen=True)
class Problem:
    metric: Metric
    views: Views
    labels: pl.DataFrame
    """In a random order, so that the first rows are a fair sample."""
    listed: int
    """How many labels a ranked list may hold."""


def can_fit(metric: Metric, targets: pl.DataFrame) -> bool:
    return not metric.takes_text or labels.classes(targets, metric) is not None


def candidates(metric: Metric) -> dict[str, System]:
    return regressors() if metric.cells in (Cells.NUMBER, Cells.NON_NEGATIVE) else classifiers()


def predict(problem: Problem, system: System) -> pl.DataFrame:
    # One thread, so that sums are taken in the same order on any number of cores. A weak system may not converge.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        metric, targets = problem.metric, problem.labels
        if metric.cells in (Cells.PROBABILITY, Cells.DISTRIBUTION) and targets.width > 1:
            return _class_probabilities(problem, system)
        return pl.DataFrame({cells.name: _FORMS[metric.cells](problem, system, cells) for cells in targets})


def _probabilities(
    problem: Problem, system: System, classes: pl.Series
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The classes, their shares in training, and each test row's probabilities, none of which is 0."""
    names, coded = np.unique(classes.head(system.max_rows or len(classes)).to_numpy(), return_inverse=True)
    train, test = problem.views.train[system.view][: len(coded)], problem.views.test[system.view]
    prior = np.bincount(coded) / len(coded)
    if len(names) == 1:
        return list(names), prior, np.ones((test.shape[0], 1))
    found = clone(system.estimator).fit(train, coded).predict_proba(test)
    return list(names), prior, (1 - _PRIOR_WEIGHT) * found + _PRIOR_WEIGHT * prior


def _class_probabilities(problem: Problem, system: System) -> pl.DataFrame:
    columns = problem.labels.columns
    largest = pl.Series(columns).gather(labels.numbers(problem.labels).argmax(axis=1))
    names, _, found = _probabilities(problem, system, largest)
    table = np.full((len(found), len(columns)), 1e-6)
    table[:, [columns.index(name) for name in names]] = found
    return pl.DataFrame(table / table.sum(axis=1, keepdims=True), schema=columns, orient="row")


def _chance_of_one(problem: Problem, system: System, cells: pl.Series) -> pl.Series:
    names, _, found = _probabilities(problem, system, cells)
    return pl.Series(found[:, names.index("1")].clip(0, 1) if "1" in names else np.zeros(len(found)))


def _label(problem: Problem, system: System, cells: pl.Series) -> pl.Series:
    names, prior, found = _probabilities(problem, system, cells)
    if problem.metric.name in _BALANCED:
        found = found / np.sqrt(prior)
    return pl.Series(names).gather(found.argmax(axis=1))


def _label_list(problem: Problem, system: System, cells: pl.Series) -> pl.Series:
    names, _, found = _probabilities(problem, system, cells)
    best = np.argsort(-found, axis=1, kind="stable")[:, : problem.listed]
    return pl.Series([" ".join(names[at] for at in row) for row in best])


def _number(problem: Problem, system: System, cells: pl.Series) -> pl.Series:
    values = cells.head(system.max_rows or len(cells)).cast(pl.Float64).to_numpy()
    logarithmic = problem.metric.name in _RELATIVE and values.min() >= 0
    # rmspe's targets may all be far below 1, where log(1 + value) is no logarithm at all.
    unit = values.mean() / 100 if problem.metric.name == "rmspe" and values.mean() > 0 else 1
    fitted = np.log1p(values / unit) if logarithmic else values
    mean, spread = fitted.mean(), fitted.std() or 1
    train, test = problem.views.train[system.view][: len(values)], problem.views.test[system.view]
    found = (
        np.ravel(clone(system.estimator).fit(train, (fitted - mean) / spread).predict(test)) * spread + mean
    )
    return pl.Series(np.expm1(found.clip(0, fitted.max() + 1)) * unit if logarithmic else found)


_FORMS: dict[Cells, Callable[[Problem, System, pl.Series], pl.Series]] = {
    Cells.NUMBER: _number,
    Cells.NON_NEGATIVE: _number,
    Cells.RANKING: _chance_of_one,
    Cells.PROBABILITY: _chance_of_one,
    Cells.LABEL: _label,
    Cells.RATING: _label,
    Cells.LABEL_LIST: _label_list,
}
