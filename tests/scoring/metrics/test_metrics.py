import math
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.metrics import METRICS, lookup
from mlproctor_scoring.snapshot import rounded_score
from mlproctor_scoring.spec import SubmissionSpec
from mlproctor_scoring.submission import answer_problems, score

random = np.random.default_rng(0)
REALS = random.gamma(2, size=(2, 200, 3)).round(1)
BITS = random.integers(0, 2, size=(2, 200, 3))
GRADES = random.integers(0, 5, size=200), random.integers(0, 6, size=200)
CHANCES = random.uniform(0.01, 0.99, size=(200, 3)).round(2)
ONE_HOT = np.eye(3)[random.integers(0, 3, size=200)]
REAL, BIT = REALS[:, :, 0], BITS[:, :, 0]
SHARES = random.dirichlet([1, 1, 1], size=(2, 200))


def weighted_lrap(truth, scores):
    return sk.label_ranking_average_precision_score(truth, scores, sample_weight=truth.sum(axis=1))


def great_circle(truth, predicted):
    a, b = (np.stack([np.pi / 2 - angles[:, 1], angles[:, 0]], axis=1) for angles in (truth, predicted))
    return sk.pairwise.haversine_distances(a, b).diagonal().mean()


def table(values):
    rows = np.array(values).reshape(len(values), -1)
    names = tuple(f"y{n}" for n in range(rows.shape[1]))
    lines = [",".join(map(str, [n, *row])) for n, row in enumerate(rows)]
    return "\n".join([",".join(["id", *names]), *lines]), names


@pytest.fixture
def measure(judge):
    def run(metric, truth, predicted, classes=None, **options):
        answers, names = table(truth)
        verdict = judge(answers, table(predicted)[0], metric, names, metric_options=options, classes=classes)
        assert verdict.problems == ()
        return float(verdict.raw_score)

    return run


@pytest.mark.parametrize(
    ("metric", "data", "reference"),
    [
        ("accuracy", GRADES, sk.accuracy_score),
        ("roc_auc", (BIT[0], CHANCES[:, 0]), sk.roc_auc_score),
        ("columnwise_roc_auc", (BITS[0], CHANCES), sk.roc_auc_score),
        ("log_loss", (BIT[0], CHANCES[:, 0]), sk.log_loss),
        ("binary_log_loss", (BIT[0], CHANCES[:, 0]), sk.log_loss),
        ("multiclass_log_loss", (ONE_HOT, CHANCES), lambda a, b: sk.log_loss(a, b / b.sum(1, keepdims=True))),
        ("rmse", REAL, sk.root_mean_squared_error),
        ("rmse", REALS, lambda a, b: sk.mean_squared_error(a, b) ** 0.5),
        ("mcrmse", REALS, sk.root_mean_squared_error),
        ("rmsle", REALS, sk.root_mean_squared_log_error),
        ("mae", REALS, sk.mean_absolute_error),
        ("r2", REALS, sk.r2_score),
        ("f1", BIT, sk.f1_score),
        ("f1", GRADES, partial(sk.f1_score, average="macro")),
        ("mcc", BIT, sk.matthews_corrcoef),
        ("mcc", GRADES, sk.matthews_corrcoef),
        ("quadratic_kappa", GRADES, partial(sk.cohen_kappa_score, weights="quadratic")),
        ("pearson", REAL, lambda a, b: stats.pearsonr(a, b).statistic),
        ("spearman", REAL, lambda a, b: stats.spearmanr(a, b).statistic),
        ("kl_divergence", SHARES, lambda a, b: stats.entropy(a, b, axis=1).mean()),
        ("kl_divergence", (ONE_HOT, SHARES[1]), sk.log_loss),
        ("lwlrap", (BITS[0], CHANCES), weighted_lrap),
        ("lwlrap", BITS, weighted_lrap),
        ("lwlrap", (BITS[0], -REALS[0].round()), weighted_lrap),
        ("mean_angular_error", REALS[:, :, :2] / 7, great_circle),
    ],
)
def test_a_metric_agrees_with_scikit_learn_or_scipy(measure, metric, data, reference):
    assert measure(metric, *data) == pytest.approx(reference(*data), rel=1e-12, abs=1e-14)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_f1_averages_as_asked(measure, average):
    assert measure("f1", *GRADES, average=average) == pytest.approx(sk.f1_score(*GRADES, average=average))


def test_f1_takes_a_named_positive_class(measure):
    assert measure("f1", ["spam", "ham", "spam"], ["spam", "ham", "ham"], positive="spam") == 2 / 3


def test_kappa_orders_its_classes_by_value_and_refuses_words(measure):
    scale, truth, predicted = [2, 5, 10, 40], GRADES[0] % 4, (GRADES[0] + GRADES[1] // 4) % 4
    found = measure(
        "quadratic_kappa", np.take(scale, truth), np.take(scale, predicted), ["10", "2", "40", "5"]
    )
    assert found == pytest.approx(sk.cohen_kappa_score(truth, predicted, weights="quadratic"))
    with pytest.raises(ScoringError, match="ratings must be numbers"):
        measure("quadratic_kappa", ["low", "high"], ["low", "high"], ["high", "low"])


def test_a_class_that_no_answer_has_does_not_change_the_default_f1(measure):
    assert measure("f1", *BIT, classes=["-1", "0", "1"]) == pytest.approx(sk.f1_score(*BIT))


def test_metrics_that_the_libraries_lack_match_worked_values(measure, judge):
    assert measure("rmspe", [10, 0, 20], [13, 5, 12]) == pytest.approx(math.sqrt((0.09 + 0.16) / 2))
    assert measure("smape", [0, 1, -1, 30], [0, 3, 1, 30]) == pytest.approx((0 + 100 + 200 + 0) / 4)
    assert measure("mase", [1, 2], [2, 5], scale=4) == 0.5
    options = {"scale_column": "s"}
    file = "id,y\n2,5\n1,2"
    assert judge("id,y,s\n1,1,2\n2,2,3", file, "mase", metric_options=options).raw_score == "0.75"


def test_log_loss_clips_certainty_and_takes_a_row_of_zeros_as_uniform(measure):
    assert measure("log_loss", [0, 1], [1, 0]) == pytest.approx(-math.log(1e-15))
    assert measure("log_loss", np.eye(3), np.zeros((3, 3))) == pytest.approx(math.log(3))
    assert measure("log_loss", np.eye(3), np.full((3, 3), 1e308)) == pytest.approx(math.log(3))


@pytest.mark.parametrize("name", [name for name, metric in METRICS.items() if not metric.takes_text])
def test_wild_predictions_are_invalid_or_finite_and_worse_than_good_ones(judge, name):
    metric, columns = METRICS[name], METRICS[name].min_columns
    truth = np.eye(2)[[0, 1, 1, 0], :columns]
    answers, names = table(truth)
    options = {"mase": {"scale": 1e-3}, "grouped_log_mae": {"group_column": "g"}}.get(name, {})
    if name == "grouped_log_mae":
        answers = "\n".join(f"{line},g" for line in answers.splitlines())
    perfect = float(judge(answers, answers, name, names, metric_options=options).raw_score)
    for wild in ([1e200] * 4, [1.7e308, -1.7e308] * 2, [5e-324] * 4, [0.1] * 4, [0] * 4):
        verdict = judge(answers, table(np.tile(wild, (columns, 1)).T)[0], name, names, metric_options=options)
        if verdict.valid:
            found = float(rounded_score(verdict.raw_score, 15, "the score"))
            assert math.isfinite(found), wild
            assert found > perfect if metric.direction == "lower" else found < perfect, wild


def test_huge_errors_keep_their_value_where_a_float_can_hold_it(measure):
    assert measure("rmse", [1, 2], [1e200, 1e200]) == pytest.approx(1e200)
    assert measure("pearson", [1, 2, 4], [1e307, 2e307, 4e307]) == pytest.approx(1)
    assert measure("r2", [1, 2], [1e200, 1e200]) < -1e308


@pytest.mark.parametrize("metric", ["pearson", "spearman", "kendall_tau"])
def test_constant_predictions_have_no_correlation_and_are_told_so(judge, metric):
    verdict = judge("id,y\n1,1\n2,2\n3,4", "id,y\n1,0.1\n2,0.1\n3,0.1", metric)
    assert verdict.raw_score == "0.0"
    assert "constant" in verdict.repairs[0]


@pytest.mark.parametrize(
    ("metric", "answers", "options", "cause"),
    [
        ("roc_auc", [1, 1], {}, "only one class"),
        ("roc_auc", [1, 2], {}, "not 0 or 1"),
        ("rmsle", [1, -2], {}, "negative"),
        ("rmse", ["1", ""], {}, "row 2 .*empty"),
        ("r2", [3, 3], {}, "only one value"),
        ("rmspe", [0, 0], {}, "all zeros"),
        ("log_loss", [[1, 1], [0, 1]], {}, "one-hot"),
        ("binary_log_loss", np.eye(2), {}, "takes 1 target column"),
        ("rmse", [1, 2], {"squared": True}, "unknown metric option 'squared'"),
        ("mase", [1, 2], {}, "needs one metric option"),
        ("mase", [1, 2], {"scale": 0}, "positive number"),
        ("mase", [1, 2], {"scale_column": "s"}, "lacks 1 column: 's'"),
        ("f1", [0, 1], {"average": "mean"}, "average must be"),
        ("f1", ["a", "b"], {"average": "binary"}, "positive class"),
        ("quadratic_kappa", ["low", "high"], {}, "rating"),
        ("lwlrap", np.zeros((2, 2)), {}, "no label is 1"),
        ("kl_divergence", [[0.5, 0.4], [0, 1]], {}, "row 1 .*sum to 0.9,"),
        ("mean_angular_error", [1, 2], {}, "at least 2 target columns"),
        ("grouped_log_mae", [1, 2], {}, "needs the metric option group_column"),
        ("grouped_log_mae", [1, 2], {"group_column": "id"}, "group_column must name an extra column"),
        ("map_at_k", ["a", "b"], {}, "needs the metric option k"),
        ("map_at_k", ["a", "b"], {"k": 0}, "whole number .*not 0"),
        ("map_at_k", ["", ""], {"k": 3}, "only empty cells"),
        ("dice_rle", ["-", ""], {}, "only empty masks"),
        ("dice_rle", ["1 2", "1 3 2 1"], {}, "row 2 .*overlap"),
        ("dice_rle", ["1 2"], {"average": "macro"}, "one of global, image"),
        ("kendall_tau", ["a", "b"], {"orderings": True}, "no row with two items"),
        ("kendall_tau", [1, 2], {"orderings": "yes"}, "true or false"),
        ("levenshtein", ["x" * 10_001], {}, "longer than the 10,000 characters"),
        ("auk", [0, 1], {}, "unknown metric 'auk'.*roc_auc"),
    ],
)
def test_answers_that_cannot_be_scored_are_the_tasks_fault(blob, metric, answers, options, cause):
    text, names = table(answers)
    spec = SubmissionSpec(id_column="id", target_columns=names, metric=metric, metric_options=options)
    (problem,) = answer_problems(spec, blob(text))
    with pytest.raises(ScoringError, match=cause) as refusal:
        score(spec, blob(text), blob(text))
    assert problem in str(refusal.value)


def test_only_metrics_of_classes_compare_labels():
    assert {name for name in METRICS if lookup(name).compares_labels} == {
        "accuracy",
        "f1",
        "mcc",
        "quadratic_kappa",
    }


def test_kendall_tau_of_numbers_counts_pairs_and_allows_for_ties(measure):
    signs = np.sign([a - b for a, b in combinations(np.stack(GRADES, axis=1), 2)])
    expected = signs.prod(axis=1).sum() / math.sqrt(np.abs(signs).sum(axis=0).prod())
    assert measure("kendall_tau", *GRADES) == pytest.approx(expected, rel=1e-12)
    assert measure("kendall_tau", [1, 2, 3], [1, 3, 2]) == pytest.approx(1 / 3)
    assert measure("kendall_tau", [1, 2], [1.7e308, -1.7e308]) == pytest.approx(-1)


def test_lwlrap_weighs_each_true_label_alike_and_gives_a_tie_its_lowest_place(measure):
    found = measure("lwlrap", [[1, 0, 1], [0, 1, 0], [0, 0, 0]], [[3, 2, 1], [5, 5, 5], [1, 2, 3]])
    assert found == pytest.approx((1 + 2 / 3 + 1 / 3) / 3)


def test_lwlrap_is_the_same_for_a_table_of_many_blocks():
    copies = [np.tile(values, (500, 1)) * 1.0 for values in (BITS[0], CHANCES)]
    assert METRICS["lwlrap"].compute(*copies) == pytest.approx(weighted_lrap(BITS[0], CHANCES))


def test_kl_divergence_clips_zeros_and_needs_rows_that_sum_to_one(measure, judge):
    assert measure("kl_divergence", [[0.5, 0.5]], [[0.25, 0.75]]) == pytest.approx(math.log(4 / 3) / 2)
    assert measure("kl_divergence", [[1, 0]], [[0, 1]]) == pytest.approx(-math.log(1e-15))
    assert measure("kl_divergence", [[1, 0, 0]], [[0.333333] * 3]) == pytest.approx(-math.log(0.333333))
    answers = "id,a,b\n1,1,0\n2,0,1"
    (problem,) = judge(answers, "id,a,b\n2,1,1\n1,1,0", "kl_divergence", ("a", "b")).problems
    assert "row 1 (line 2)" in problem
    assert "'2' has probabilities that sum to 2, not 1" in problem
    assert (
        "not a probability"
        in judge(answers, "id,a,b\n1,2,-1\n2,0,1", "kl_divergence", ("a", "b")).problems[0]
    )


def test_angular_error_wraps_around_and_finds_its_columns_by_name(measure, judge):
    flat = math.pi / 2
    assert measure("mean_angular_error", [[0.1, flat]], [[2 * math.pi - 0.1, flat]]) == pytest.approx(0.2)
    assert measure("mean_angular_error", [[0, 0], [1, 1]], [[3, math.pi], [1, 1]]) == pytest.approx(flat)
    at_the_pole = "id,zenith,azimuth\n1,0,{}".format
    assert (
        judge(at_the_pole(1), at_the_pole(2), "mean_angular_error", ("zenith", "azimuth")).raw_score == "0.0"
    )


def test_grouped_log_mae_weighs_groups_alike_and_has_a_floor(judge):
    def measure(groups, truth, predicted):
        rows = "".join(f"{n},{y},{g}\n" for n, (y, g) in enumerate(zip(truth, groups, strict=True)))
        file = table(predicted)[0].replace("y0", "y")
        verdict = judge("id,y,g\n" + rows, file, "grouped_log_mae", metric_options={"group_column": "g"})
        return float(verdict.raw_score)

    assert measure("aab", [0, 0, 5], [1, -3, 5]) == pytest.approx((math.log(2) + math.log(1e-9)) / 2)
    errors = [sk.mean_absolute_error(*REAL[:, GRADES[0] == group]) for group in range(5)]
    assert measure(GRADES[0], *REAL) == pytest.approx(np.log(errors).mean(), rel=1e-12)
