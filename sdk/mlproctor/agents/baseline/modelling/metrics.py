"""The task's metric for one target, so that models are chosen by what will be scored."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics

from .features import Array
from .tables import NotUnderstood


class Output(Enum):
    NUMBER = auto()
    PROBABILITY = auto()
    LABEL = auto()


def _rmse(truth: Array, predicted: Array) -> float:
    return float(np.sqrt(np.mean((truth - predicted) ** 2)))


def _mae(truth: Array, predicted: Array) -> float:
    return float(np.mean(np.abs(truth - predicted)))


def _rmspe(truth: Array, predicted: Array) -> float:
    counted = truth != 0
    return _rmse(np.ones(counted.sum()), predicted[counted] / truth[counted])


def _smape(truth: Array, predicted: Array) -> float:
    size = np.abs(truth) + np.abs(predicted)
    return float(200 * np.mean(np.abs(truth - predicted) / np.where(size > 0, size, 1)))


def _pearson(truth: Array, predicted: Array) -> float:
    return float(np.corrcoef(truth, predicted)[0, 1]) if np.ptp(truth) and np.ptp(predicted) else 0.0


def log_loss(truth: Array, chances: Array) -> float:
    return float(-np.mean(np.log(np.clip(chances[np.arange(len(truth)), truth], 1e-15, 1 - 1e-15))))


def _roc_auc(truth: Array, chances: Array) -> float:
    return float(metrics.roc_auc_score(truth, chances[:, 1])) if np.ptp(truth) else 0.5


def _kappa(truth: Array, predicted: Array) -> float:
    by_chance = truth.var() + predicted.var() + (truth.mean() - predicted.mean()) ** 2
    return float(1 - np.mean((truth - predicted) ** 2) / by_chance) if by_chance else 0.0


_FORMULAS: dict[str, tuple[Output, Callable[[Array, Array], float]]] = {
    "rmse": (Output.NUMBER, _rmse),
    "mcrmse": (Output.NUMBER, _rmse),
    "rmsle": (Output.NUMBER, lambda truth, predicted: _rmse(np.log1p(truth), np.log1p(predicted))),
    "mae": (Output.NUMBER, _mae),
    "mase": (Output.NUMBER, _mae),
    "r2": (Output.NUMBER, metrics.r2_score),
    "rmspe": (Output.NUMBER, _rmspe),
    "smape": (Output.NUMBER, _smape),
    "pearson": (Output.NUMBER, _pearson),
    "spearman": (Output.NUMBER, lambda *columns: _pearson(*map(stats.rankdata, columns))),
    "roc_auc": (Output.PROBABILITY, _roc_auc),
    "columnwise_roc_auc": (Output.PROBABILITY, _roc_auc),
    "log_loss": (Output.PROBABILITY, log_loss),
    "binary_log_loss": (Output.PROBABILITY, log_loss),
    "multiclass_log_loss": (Output.PROBABILITY, log_loss),
    "accuracy": (Output.LABEL, metrics.accuracy_score),
    "f1": (Output.LABEL, metrics.f1_score),
    "mcc": (Output.LABEL, metrics.matthews_corrcoef),
    "quadratic_kappa": (Output.LABEL, _kappa),
}


@dataclass(frozen=True)
class Metric:
    name: str
    options: Mapping[str, Any]
    higher_is_better: bool

    def __post_init__(self) -> None:
        if self.name not in _FORMULAS:
            raise NotUnderstood(f"the metric {self.name!r} is not one that this agent can compute")

    @property
    def output(self) -> Output:
        return _FORMULAS[self.name][0]

    @property
    def measured(self) -> str:
        """What `score` really gives. MASE's scales may be kept with the labels."""
        return "mae" if self.name == "mase" and "scale" not in self.options else self.name

    def score(self, truth: Array, predicted: Array, classes: Sequence[str] = ()) -> float:
        """Labels are given as positions among `classes`, and probabilities as a column for each class."""
        if self.name == "f1":
            return self._f1(truth, predicted, classes)
        scale = self.options.get("scale", 1)
        return float(_FORMULAS[self.name][1](truth, predicted) / scale)

    def loss(self, score: float) -> float:
        return -score if self.higher_is_better else score

    def overall(self, scores: Sequence[float]) -> float:
        """The score of all targets together. RMSE pools their errors; the others take the mean."""
        return float(np.sqrt(np.mean(np.square(scores))) if self.name == "rmse" else np.mean(scores))

    def _f1(self, truth: Array, predicted: Array, classes: Sequence[str]) -> float:
        binary = "positive" in self.options or set(classes) <= {"0", "1"}
        average = self.options.get("average", "binary" if binary else "macro")
        if average != "binary":
            return float(metrics.f1_score(truth, predicted, average=average, zero_division=0))
        positive = plain_label(str(self.options.get("positive", 1)))
        if positive not in classes:
            raise NotUnderstood(f"the positive class {positive!r} does not occur in the training table")
        code = classes.index(positive)
        return float(metrics.f1_score(truth == code, predicted == code, zero_division=0))


def plain_label(label: str) -> str:
    """One spelling for 1, 1.0 and True."""
    whole = re.fullmatch(r"(-?\d+)\.0*", label)
    return whole[1] if whole else {"true": "1", "false": "0"}.get(label.lower(), label)
