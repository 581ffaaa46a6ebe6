"""The reference systems that learn from examples: a derived task's, some more, and the better ones on other views."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import polars as pl
from sklearn import linear_model
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.naive_bayes import GaussianNB

from mlproctor_catalog.builders.derive import fitting
from mlproctor_catalog.builders.derive.features import View, Views
from mlproctor_catalog.builders.derive.systems import System
from mlproctor_catalog.builders.practice.views import Public
from mlproctor_catalog.builders.starter.systems import scaled
from mlproctor_scoring import metrics
from mlproctor_scoring.spec import SubmissionSpec

Systems = Mapping[str, Callable[[], pl.DataFrame]]
"""Each gives the targets for the rows of test.csv, in their order."""

_ON_EVERY_VIEW = (
    *("ridge-cross-validated", "support-vectors-c-1", "wide-ridge-alpha-1"),
    *("logistic-c-1", "wide-logistic-c-3", "wide-logistic-c-30", "smooth-kernel-logistic", "extra-trees"),
)


def learners(
    look: Callable[[Public], dict[str, Views]], fit_rows: int, data: Path, spec: SubmissionSpec
) -> Systems:
    train = pl.read_csv(data / "train.csv", infer_schema=False).head(fit_rows).fill_null("")
    test = pl.read_csv(data / "test.csv", infer_schema=False).fill_null("")
    labels = train.select(train.columns[-1])
    if len(spec.target_columns) > 1:
        labels = labels.to_dummies().select(spec.target_columns).cast(pl.String)
    metric = metrics.lookup(spec.metric)
    candidates = fitting.candidates(metric)
    candidates |= _more_classifiers() if "logistic-c-1" in candidates else _more_regressors()
    return {
        f"{view}-{name}".lstrip("-"): partial(
            fitting.predict, fitting.Problem(metric, views, labels, 1), system
        )
        for view, views in look(Public(data, train, test)).items()
        for name, system in candidates.items()
        if not view or name in _ON_EVERY_VIEW
    }


def _more_classifiers() -> dict[str, System]:
    kernel = Nystroem(n_components=400, gamma=0.01, random_state=0)
    dense = {
        "gaussian-naive-bayes": GaussianNB(),
        "quadratic-discriminant": scaled(QuadraticDiscriminantAnalysis(reg_param=0.2)),
        "smooth-kernel-logistic": scaled(kernel, linear_model.LogisticRegression(C=100)),
    }
    wide = System(linear_model.LogisticRegression(C=30, max_iter=200), View.WIDE, None)
    return {name: System(model, View.DENSE, None) for name, model in dense.items()} | {
        "wide-logistic-c-30": wide
    }


def _more_regressors() -> dict[str, System]:
    return {
        "bayesian-ridge": System(scaled(linear_model.BayesianRidge()), View.DENSE, None),
        **{
            f"matching-pursuit-{k}": System(
                scaled(linear_model.OrthogonalMatchingPursuit(n_nonzero_coefs=k)), View.DENSE, None
            )
            for k in (5, 10)
        },
        **{
            f"{kernel}-kernel-ridge": System(scaled(KernelRidge(alpha, kernel=kernel)), View.DENSE, 2500)
            for kernel, alpha in (("laplacian", 0.3), ("rbf", 1))
        },
    }
