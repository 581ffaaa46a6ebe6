"""The reference systems behind each starter board, from a stump to what a practitioner would try.

All are seeded and none is tuned on the answers. Neural networks are left out, because their fits
differ too much between CPUs for a board to be rebuilt.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import savgol_filter
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

Estimator = Any
"""scikit-learn ships no types."""

_SEED = 0


def reference_systems(task_id: str) -> dict[str, Estimator]:
    """Unfitted estimators by their id on the board. Each takes a frame of numeric features."""
    return general_regressors() | _SPECIAL[task_id]()


def scaled(*steps: Estimator) -> Estimator:
    return make_pipeline(StandardScaler(), *steps)


def _ridge() -> Estimator:
    return linear_model.RidgeCV(alphas=np.logspace(-4, 3, 15))


def _svr(c: float, gamma: float | str = "scale") -> Estimator:
    return TransformedTargetRegressor(SVR(C=c, gamma=gamma, epsilon=0.05), transformer=StandardScaler())


def _forest(**options: float) -> Estimator:
    return ensemble.RandomForestRegressor(n_estimators=60, random_state=_SEED, **options)


def _extra_trees() -> Estimator:
    return ensemble.ExtraTreesRegressor(n_estimators=60, random_state=_SEED)


def _boosting(trees: int, depth: int, rate: float = 0.1) -> Estimator:
    return ensemble.GradientBoostingRegressor(
        n_estimators=trees, max_depth=depth, learning_rate=rate, random_state=_SEED
    )


def histogram_boosting(**options: float | str) -> Estimator:
    return ensemble.HistGradientBoostingRegressor(early_stopping=False, random_state=_SEED, **options)


def general_regressors() -> dict[str, Estimator]:
    return {
        "least-squares": scaled(linear_model.LinearRegression()),
        "least-squares-best-2-features": scaled(
            SelectKBest(f_regression, k=2), linear_model.LinearRegression()
        ),
        "least-squares-best-4-features": scaled(
            SelectKBest(f_regression, k=4), linear_model.LinearRegression()
        ),
        "ridge-alpha-100": scaled(linear_model.Ridge(alpha=100)),
        "ridge-cross-validated": scaled(_ridge()),
        "lasso-alpha-0.3": scaled(linear_model.Lasso(alpha=0.3, max_iter=50_000)),
        "elastic-net-alpha-1": scaled(linear_model.ElasticNet(alpha=1, max_iter=50_000)),
        "partial-least-squares-2": PLSRegression(2),
        "splines-ridge": make_pipeline(SplineTransformer(n_knots=5), _ridge()),
        **{f"neighbours-{k}": scaled(KNeighborsRegressor(k)) for k in (3, 10, 30)},
        **{f"tree-depth-{d}": DecisionTreeRegressor(max_depth=d, random_state=_SEED) for d in (2, 4, 8)},
        "support-vectors-c-1": scaled(_svr(1)),
        "random-forest": _forest(max_features=0.5),
        "random-forest-depth-4": _forest(max_depth=4),
        "extra-trees": _extra_trees(),
        "boosting-50-stumps": _boosting(50, 1),
        "boosting-100-depth-3": _boosting(100, 3),
        "histogram-boosting": histogram_boosting(),
    }


def _quadratic() -> Estimator:
    return scaled(PolynomialFeatures(2), _ridge())


def _synthetic_linear() -> dict[str, Estimator]:
    return {
        "least-squares-best-feature": scaled(SelectKBest(f_regression, k=1), linear_model.LinearRegression()),
        "least-squares-best-3-features": scaled(
            SelectKBest(f_regression, k=3), linear_model.LinearRegression()
        ),
        "lasso-cross-validated": scaled(linear_model.LassoCV()),
        "huber": scaled(linear_model.HuberRegressor()),
        "quadratic-ridge": _quadratic(),
        "cubic-ridge": scaled(PolynomialFeatures(3), _ridge()),
        "kernel-ridge": scaled(KernelRidge(kernel="rbf", alpha=0.1, gamma=0.05)),
        "neighbours-1": scaled(KNeighborsRegressor(1)),
        "stump": DecisionTreeRegressor(max_depth=1, random_state=_SEED),
        "boosting-400-stumps": _boosting(400, 1),
    }


def _mix_ratios(mix: pd.DataFrame) -> pd.DataFrame:
    """Strength follows the water-to-binder ratio and the logarithm of age."""
    binder = mix.cement + mix.slag + mix.fly_ash
    return mix.assign(
        age=np.log(mix.age),
        binder=binder,
        water_binder=mix.water / binder,
        water_cement=mix.water / mix.cement,
    )


def _concrete() -> dict[str, Estimator]:
    on_ratios = {
        "ridge": scaled(_ridge()),
        "quadratic-ridge": _quadratic(),
        "splines-ridge": make_pipeline(SplineTransformer(n_knots=5), _ridge()),
        "support-vectors": scaled(_svr(10, 0.05)),
        "extra-trees": _extra_trees(),
        "boosting": _boosting(400, 4, 0.05),
        "blend": ensemble.VotingRegressor(
            [("boosting", _boosting(400, 4, 0.05)), ("support", scaled(_svr(10, 0.05)))]
        ),
    }
    return {
        "quadratic-ridge": _quadratic(),
        "support-vectors-c-10": scaled(_svr(10)),
        "boosting-400-depth-4": _boosting(400, 4, 0.05),
        **_after("ratios", _mix_ratios, on_ratios),
    }


def _without_calendar(hours: pd.DataFrame) -> pd.DataFrame:
    """The test months lie outside the training months, and trees do not extrapolate."""
    return hours.drop(columns=["day", "month"])


def _with_shift(hours: pd.DataFrame) -> pd.DataFrame:
    return _without_calendar(hours).assign(shift=hours.hour + 24 * hours.working_day)


def _bikeshare() -> dict[str, Estimator]:
    def by_shift(model: Estimator) -> Estimator:
        encoder = OneHotEncoder(sparse_output=False)
        columns = make_column_transformer((encoder, ["shift", "season"]), remainder=StandardScaler())
        return make_pipeline(FunctionTransformer(_with_shift), columns, model)

    def on_logs(model: Estimator) -> Estimator:
        return TransformedTargetRegressor(model, func=np.log1p, inverse_func=np.expm1)

    on_weather = {
        "random-forest": _forest(min_samples_leaf=2),
        "extra-trees": _extra_trees(),
        "histogram-boosting": histogram_boosting(),
        "poisson-boosting": histogram_boosting(loss="poisson", max_iter=200),
    }
    return {
        "hourly-ridge": by_shift(_ridge()),
        "hourly-log-ridge": by_shift(on_logs(_ridge())),
        "hourly-poisson": by_shift(linear_model.PoissonRegressor(alpha=0.01, solver="newton-cholesky")),
        "log-histogram-boosting": on_logs(histogram_boosting()),
        "poisson-boosting": histogram_boosting(loss="poisson", max_iter=200),
        "boosting-200-depth-5": _boosting(200, 5),
        **_after("no-calendar", _without_calendar, on_weather),
    }


def _normalised(spectra: pd.DataFrame) -> np.ndarray:
    """Standard normal variate: removes each spectrum's own offset and scale, which come from scatter."""
    values = spectra.to_numpy()
    return np.asarray((values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True))


def _second_derivative(spectra: pd.DataFrame) -> np.ndarray:
    return np.asarray(savgol_filter(spectra.to_numpy(), 11, 2, deriv=2, axis=1))


def _tecator() -> dict[str, Estimator]:
    def models() -> dict[str, Estimator]:
        return {
            "partial-least-squares": PLSRegression(10),
            "neighbours": scaled(KNeighborsRegressor(3)),
            "support-vectors": scaled(_svr(30, 0.002)),
            "extra-trees": _extra_trees(),
        }

    return {
        **{f"partial-least-squares-{k}": PLSRegression(k) for k in (5, 13)},
        "components-quadratic-ridge": make_pipeline(PCA(8, svd_solver="full"), _quadratic()),
        **_after("normalised", _normalised, models()),
        **_after("derivative", _second_derivative, models()),
    }


def _after(
    name: str, prepare: Callable[[pd.DataFrame], object], models: dict[str, Estimator]
) -> dict[str, Estimator]:
    return {
        f"{name}-{key}": make_pipeline(FunctionTransformer(prepare), model) for key, model in models.items()
    }


_SPECIAL = {
    "synthetic-linear": _synthetic_linear,
    "concrete": _concrete,
    "bikeshare": _bikeshare,
    "tecator": _tecator,
}
