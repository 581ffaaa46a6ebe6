"""The reference systems of a derived task. All are seeded, and none is tuned on the answers."""

from dataclasses import dataclass

from sklearn import ensemble, linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, SelectPercentile, f_classif
from sklearn.kernel_approximation import Nystroem
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

from mlproctor_catalog.builders.derive.features import View
from mlproctor_catalog.builders.starter.systems import (
    Estimator,
    general_regressors,
    histogram_boosting,
    scaled,
)

_SEED = 0
# Kernels take time by the square of the rows, and neighbours by the rows of both sides.
_FEW_ROWS = 4000
_COSTLY = ("support-vectors", "neighbours", "wide-neighbours", "boosting")


@dataclass(frozen=True)
class System:
    estimator: Estimator
    view: View
    max_rows: int | None


def regressors() -> dict[str, System]:
    """They expect a target of mean 0 and variance 1."""
    dense = general_regressors() | {
        "lasso-alpha-0.02": scaled(linear_model.Lasso(alpha=0.02)),
        "huber": scaled(linear_model.HuberRegressor()),
        "histogram-boosting-small": histogram_boosting(max_leaf_nodes=6, min_samples_leaf=5),
        "histogram-boosting-slow": histogram_boosting(max_iter=250, learning_rate=0.04, max_features=0.5),
        "histogram-boosting-absolute": histogram_boosting(loss="absolute_error"),
    }
    wide = {
        **{f"wide-ridge-alpha-{a}": linear_model.Ridge(alpha=a, solver="lsqr") for a in (1, 10, 100)},
        "wide-neighbours-15": KNeighborsRegressor(15, metric="cosine"),
    }
    return _systems(dense, wide)


def classifiers() -> dict[str, System]:
    def logistic(c: float) -> Estimator:
        return linear_model.LogisticRegression(C=c, max_iter=300)

    def forest(kind: Estimator, **options: float) -> Estimator:
        return kind(n_estimators=50, random_state=_SEED, **options)

    def boosting(**options: float) -> Estimator:
        return ensemble.HistGradientBoostingClassifier(
            early_stopping=False, l2_regularization=1, random_state=_SEED, **options
        )

    def tree(depth: int) -> Estimator:
        return DecisionTreeClassifier(max_depth=depth, min_samples_leaf=10, random_state=_SEED)

    dense = {
        **{f"logistic-c-{c}": scaled(logistic(c)) for c in (0.001, 0.01, 0.1, 1)},
        **{
            f"logistic-best-{k}-features": scaled(SelectKBest(f_classif, k=k), logistic(1)) for k in (1, 2, 4)
        },
        "logistic-best-half": scaled(SelectPercentile(f_classif, percentile=50), logistic(0.3)),
        "kernel-logistic": scaled(Nystroem(n_components=200, random_state=_SEED), logistic(10)),
        "linear-discriminant": scaled(LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2)),
        **{f"neighbours-{k}": scaled(KNeighborsClassifier(k)) for k in (5, 15, 40)},
        **{f"tree-depth-{depth}": tree(depth) for depth in (2, 4, 8)},
        "random-forest": forest(ensemble.RandomForestClassifier, min_samples_leaf=2),
        "random-forest-depth-4": forest(ensemble.RandomForestClassifier, max_depth=4),
        "extra-trees": forest(ensemble.ExtraTreesClassifier, min_samples_leaf=2),
        "extra-trees-depth-6": forest(ensemble.ExtraTreesClassifier, max_depth=6),
        "histogram-boosting-stumps": boosting(max_iter=50, max_depth=1),
        "histogram-boosting-small": boosting(max_iter=50, max_leaf_nodes=6),
        "histogram-boosting": boosting(max_iter=100, learning_rate=0.06, max_features=0.5),
    }
    wide = {
        **{f"wide-logistic-c-{c}": logistic(c) for c in (0.03, 0.3, 3)},
        **{f"wide-naive-bayes-alpha-{a}": MultinomialNB(alpha=a) for a in (0.1, 1)},
        "wide-neighbours-25": KNeighborsClassifier(25, metric="cosine"),
    }
    return _systems(dense, wide)


def _systems(dense: dict[str, Estimator], wide: dict[str, Estimator]) -> dict[str, System]:
    return {
        name: System(estimator, view, _FEW_ROWS if name.startswith(_COSTLY) else None)
        for view, estimators in ((View.DENSE, dense), (View.WIDE, wide))
        for name, estimator in estimators.items()
    }
