"""The models to try. The list depends on the data's shape and never on the clock, so a seed repeats."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, linear_model
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from .features import Array, Features
from .process import GaussianProcess
from .targets import Target

_PENALTIES = np.logspace(-6, 4, 21)
_PROCESS_ROWS = 2_500
_FOREST_CELLS = 2_000_000
_FEW_COLUMNS = 60
_COMPONENTS = 15


@dataclass(frozen=True)
class Candidate:
    name: str
    matrix: Any
    build: Callable[[], Any]
    logarithmic: bool = False
    """It learns log(1 + target)."""

    def estimate(self, target: Target, fit: Array, wanted: Array) -> Array:
        """Learn from the rows `fit`, and estimate the rows `wanted`."""
        x, y = self.matrix[fit], target.values[fit]
        if not target.classes:
            model = self.build().fit(x, np.log1p(y) if self.logarithmic else y)
            estimates: Array = model.predict(self.matrix[wanted])
            # An exponential turns a mild extrapolation into a wild one.
            return np.expm1(np.minimum(estimates, np.log1p(y.max()) + 1)) if self.logarithmic else estimates
        # A fold can lack a rare class, which must not become impossible.
        chances = np.full((len(wanted), len(target.classes)), 0.1 / len(fit) / len(target.classes))
        seen = np.unique(y)
        chances[:, seen] += self.build().fit(x, y).predict_proba(self.matrix[wanted]) if len(seen) > 1 else 1
        chances /= chances.sum(axis=1, keepdims=True)
        return chances


def candidates(features: Features, target: Target, seed: int) -> list[Candidate]:
    """The simple model first, then the others, likeliest to help first."""
    return (_classifiers if target.classes else _regressors)(features, target, seed)


def _regressors(features: Features, target: Target, seed: int) -> list[Candidate]:
    plain, unskewed, wide = features.plain, features.unskewed, features.wide
    values = target.values[target.known]
    rows, width = len(values), plain.shape[1]
    positive = bool(values.min() >= 0)
    relative = positive and target.metric.name in ("rmsle", "rmspe", "smape")
    found: list[Candidate] = []

    def add(name: str, matrix: Any, build: Callable[[], Any], logarithmic: bool = relative) -> None:
        found.append(Candidate(name + " on the log target" * logarithmic, matrix, build, logarithmic))

    def ridge() -> Any:
        return linear_model.RidgeCV(_PENALTIES)

    def boosting(leaves: int, **settings: Any) -> Any:
        return ensemble.HistGradientBoostingRegressor(**_boosting(rows, leaves, seed), **settings)

    add("ridge regression", wide, linear_model.Ridge if sparse.issparse(wide) else ridge)
    add("gradient boosting", plain, lambda: boosting(6 if rows < 2_000 else 24))
    if positive and not relative and values.mean() > np.median(values) + 0.1 * values.std():
        add("gradient boosting", plain, lambda: boosting(6 if rows < 2_000 else 16), logarithmic=True)
    if target.metric.name in ("mae", "mase"):
        add("gradient boosting of the median", plain, lambda: boosting(12, loss="absolute_error"))
    if rows <= _PROCESS_ROWS and width <= _FEW_COLUMNS:
        add("Gaussian process", unskewed, lambda: GaussianProcess(seed))
    if rows <= _PROCESS_ROWS and min(width, rows // 3) > _COMPONENTS:
        components = PCA(_COMPONENTS, whiten=True, random_state=seed).fit(plain[: len(target.values)])
        add(
            "Gaussian process on principal components",
            components.transform(plain),
            lambda: GaussianProcess(seed),
        )
    if rows * width <= _FOREST_CELLS:
        share = 0.7 if width <= _FEW_COLUMNS else 0.2
        add(
            "extra trees",
            plain,
            lambda: ensemble.ExtraTreesRegressor(max_features=share, **_forest(rows, seed)),
        )
    if width <= _FEW_COLUMNS and rows * width <= _FOREST_CELLS:
        add("additive splines", unskewed, lambda: make_pipeline(SplineTransformer(n_knots=6), ridge()))
        add("lasso", plain, lambda: linear_model.LassoLarsCV(cv=3))
    if sparse.issparse(wide):
        add("ridge regression, strongly penalised", wide, lambda: linear_model.Ridge(10))
    return found


def _classifiers(features: Features, target: Target, seed: int) -> list[Candidate]:
    plain, unskewed, wide = features.plain, features.unskewed, features.wide
    rows, width = int(target.known.sum()), plain.shape[1]

    def logistic(c: float) -> Any:
        return linear_model.LogisticRegression(C=c, max_iter=300)

    def boosting() -> Any:
        settings = _boosting(rows, 6 if rows < 2_000 else 24, seed) | {"l2_regularization": 3.0}
        if rows < 2_000:
            settings["max_iter"] = 60
        return ensemble.HistGradientBoostingClassifier(**settings)

    def kernel() -> Any:
        basis = Nystroem(gamma=0.5 / (unskewed.var(axis=0).sum() or 1), n_components=200, random_state=seed)
        return make_pipeline(basis, logistic(20))

    found = [
        Candidate("logistic regression", wide, lambda: logistic(1)),
        Candidate("gradient boosting", plain, boosting),
        Candidate("logistic regression, lightly penalised", wide, lambda: logistic(20)),
        Candidate("logistic regression, strongly penalised", wide, lambda: logistic(0.05)),
        Candidate("kernel logistic regression", unskewed, kernel),
    ]
    if rows * width <= _FOREST_CELLS:
        found.append(
            Candidate("extra trees", plain, lambda: ensemble.ExtraTreesClassifier(**_forest(rows, seed)))
        )
    return found


def _boosting(rows: int, leaves: int, seed: int) -> dict[str, Any]:
    return {
        "max_iter": 150 if rows < 20_000 else 400,
        "max_leaf_nodes": leaves,
        "min_samples_leaf": min(20, max(2, rows // 60)),
        "early_stopping": False,
        "random_state": seed,
    }


def _forest(rows: int, seed: int) -> dict[str, Any]:
    return {"n_estimators": 60, "min_samples_leaf": 2 if rows < 20_000 else 5, "random_state": seed}
