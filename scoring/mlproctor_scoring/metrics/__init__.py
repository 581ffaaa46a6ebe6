"""The metrics by name: which way each points, what its cells hold, and what it asks of the labels."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from types import MappingProxyType

import numpy as np

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.metrics import formulas, masks, text
from mlproctor_scoring.metrics.formulas import Floats
from mlproctor_scoring.metrics.text import Texts
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.wording import quote


class Cells(Enum):
    """What a prediction is."""

    NUMBER = auto()
    NON_NEGATIVE = auto()
    RANKING = auto()
    """Any number, against labels of 0 and 1."""
    PROBABILITY = auto()
    LABEL = auto()
    RATING = auto()
    DISTRIBUTION = auto()
    """From 0 to 1, and a row's cells sum to 1. So do the labels'."""
    TEXT = auto()
    """Any text, or none."""
    LABEL_LIST = auto()
    """Labels with spaces between them, the likeliest first, or none."""
    ORDERING = auto()
    """A row's own items with spaces between them, each once."""
    MASK = auto()
    """Runs of pixels, as in `1 3 10 5`; `-` or nothing for no pixels."""


@dataclass(frozen=True)
class Metric:
    name: str
    direction: Direction
    description: str
    formula: Callable[..., float]
    cells: Cells = Cells.NUMBER
    whole_table: bool = False
    """The formula takes all target columns at once; otherwise the score is its mean over them."""
    needs_variety: bool = False
    """It is undefined on a column of labels that are all the same."""
    correlation: bool = False
    options: tuple[str, ...] = ()
    min_columns: int = 1
    max_columns: int | None = None

    @property
    def compares_labels(self) -> bool:
        return self.cells in (Cells.LABEL, Cells.RATING)

    @property
    def takes_text(self) -> bool:
        """A cell is neither a number nor one class, and the formula is given it as written."""
        return self.cells in (Cells.TEXT, Cells.LABEL_LIST, Cells.ORDERING, Cells.MASK)

    def compute(self, truth: Floats | Texts, predicted: Floats | Texts, **settings: object) -> float:
        """Score two arrays of rows by columns. What overflows a float becomes the worst finite score."""
        with np.errstate(all="ignore"):
            if self.whole_table:
                score = self.formula(truth, predicted, **settings)
            else:
                columns = [self.formula(a, b, **settings) for a, b in zip(truth.T, predicted.T, strict=True)]
                score = float(np.sum(np.divide(columns, len(columns))))
        if math.isfinite(score):
            return score + 0.0  # Never -0.0.
        return sys.float_info.max if self.direction is Direction.LOWER else -sys.float_info.max


_UP, _DOWN = Direction.HIGHER, Direction.LOWER

_ROC_AUC = Metric(
    "roc_auc",
    _UP,
    "Area under the ROC curve of your scores for class 1, averaged over the target columns.",
    formulas.roc_auc,
    Cells.RANKING,
    needs_variety=True,
)
_LOG_LOSS = Metric(
    "log_loss",
    _DOWN,
    "Mean negative natural logarithm of the probability given to the true class, clipped at 1e-15; "
    "one column is the probability of class 1, and several are rescaled to sum to 1.",
    formulas.log_loss,
    Cells.PROBABILITY,
    whole_table=True,
)
_ALL = (
    Metric("accuracy", _UP, "Share of predicted labels that are right.", formulas.accuracy, Cells.LABEL),
    _ROC_AUC,
    replace(_ROC_AUC, name="columnwise_roc_auc"),
    _LOG_LOSS,
    replace(_LOG_LOSS, name="binary_log_loss", max_columns=1),
    replace(_LOG_LOSS, name="multiclass_log_loss", min_columns=2),
    Metric("rmse", _DOWN, "Root mean squared error over all predictions.", formulas.rmse, whole_table=True),
    Metric("mcrmse", _DOWN, "Root mean squared error of each target column, averaged.", formulas.rmse),
    Metric(
        "rmsle",
        _DOWN,
        "Root mean squared error of log(1 + value); predictions must not be negative.",
        formulas.rmsle,
        Cells.NON_NEGATIVE,
    ),
    Metric("mae", _DOWN, "Mean absolute error.", formulas.mae),
    Metric("r2", _UP, "Coefficient of determination, R squared.", formulas.r2, needs_variety=True),
    Metric(
        "rmspe",
        _DOWN,
        "Root mean square of the error as a fraction of the true value, over rows where that is not 0.",
        formulas.rmspe,
    ),
    Metric("smape", _DOWN, "Symmetric mean absolute percentage error, from 0 to 200.", formulas.smape),
    Metric(
        "mase",
        _DOWN,
        "Mean of the absolute errors, each divided by a fixed scale such as a naive forecast's error.",
        formulas.mase,
        options=("scale", "scale_column"),
    ),
    Metric(
        "f1",
        _UP,
        "F1 score of the predicted labels; unless the task says otherwise, that of class 1 if the labels "
        "are 0 and 1, else the mean over the classes.",
        formulas.f1,
        Cells.LABEL,
        options=("average", "positive"),
        max_columns=1,
    ),
    Metric(
        "mcc",
        _UP,
        "Matthews correlation coefficient of the predicted labels.",
        formulas.mcc,
        Cells.LABEL,
        needs_variety=True,
    ),
    Metric(
        "quadratic_kappa",
        _UP,
        "Cohen's kappa of the predicted ratings, with disagreements weighted by their squared distance.",
        formulas.quadratic_kappa,
        Cells.RATING,
        needs_variety=True,
    ),
    Metric(
        "pearson",
        _UP,
        "Pearson correlation with the true values; constant predictions score 0.",
        formulas.pearson,
        needs_variety=True,
        correlation=True,
    ),
    Metric(
        "spearman",
        _UP,
        "Spearman rank correlation with the true values; constant predictions score 0.",
        formulas.spearman,
        needs_variety=True,
        correlation=True,
    ),
    Metric(
        "kendall_tau",
        _UP,
        "Kendall's tau with the true values, and 0 for constant predictions; where a cell is an ordering of "
        "items, the share of pairs in the right order less the share of the rest, over all rows.",
        formulas.kendall_tau,
        needs_variety=True,
        correlation=True,
        options=("orderings",),
    ),
    Metric(
        "map_at_k",
        _UP,
        "Mean average precision of each row's first k labels, written best first with spaces between them.",
        text.map_at_k,
        Cells.LABEL_LIST,
        options=("k",),
        max_columns=1,
    ),
    Metric(
        "lwlrap",
        _UP,
        "Label-weighted label-ranking average precision of your scores, with one column for each class.",
        formulas.lwlrap,
        Cells.RANKING,
        whole_table=True,
        min_columns=2,
    ),
    Metric(
        "kl_divergence",
        _DOWN,
        "Mean Kullback-Leibler divergence of your probabilities, clipped at 1e-15, from the true ones; "
        "each row must sum to 1.",
        formulas.kl_divergence,
        Cells.DISTRIBUTION,
        whole_table=True,
        min_columns=2,
    ),
    Metric(
        "word_jaccard",
        _UP,
        "Mean Jaccard similarity of the predicted and the true set of words, lower-cased and split at spaces.",
        text.word_jaccard,
        Cells.TEXT,
    ),
    Metric(
        "levenshtein",
        _DOWN,
        "Mean number of characters to insert, delete or replace to reach the true text.",
        text.levenshtein,
        Cells.TEXT,
    ),
    Metric(
        "dice_rle",
        _UP,
        "Dice coefficient of run-length masks ('start length ...', sorted, pixels counted from 1, '-' for "
        "none); unless the task says otherwise, over the pixels of all rows at once.",
        masks.dice,
        Cells.MASK,
        options=("average",),
    ),
    Metric(
        "mean_angular_error",
        _DOWN,
        "Mean angle between the predicted and the true direction, given as azimuth and zenith in radians.",
        formulas.mean_angular_error,
        whole_table=True,
        min_columns=2,
        max_columns=2,
    ),
    Metric(
        "grouped_log_mae",
        _DOWN,
        "Natural logarithm of each group's mean absolute error, with a floor of 1e-9, averaged over the groups.",
        formulas.grouped_log_mae,
        options=("group_column",),
    ),
)

METRICS: Mapping[str, Metric] = MappingProxyType({metric.name: metric for metric in _ALL})


def lookup(name: str, options: Mapping[str, object] | None = None) -> Metric:
    """Give the task's metric options too: they can change what a cell holds."""
    if name not in METRICS:
        raise ScoringError(f"unknown metric {quote(name)}; the metrics are {', '.join(sorted(METRICS))}")
    metric = METRICS[name]
    orderings = options.get("orderings", False) if options and "orderings" in metric.options else False
    if not isinstance(orderings, bool):
        raise ScoringError(f"the metric option orderings must be true or false, not {quote(orderings)}")
    if not orderings:
        return metric
    return replace(
        metric,
        formula=text.kendall_tau_of_orderings,
        cells=Cells.ORDERING,
        needs_variety=False,
        correlation=False,
    )
