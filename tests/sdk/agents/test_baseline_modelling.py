"""The bundled agent's modelling code, with no service."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from mlproctor.agents.baseline.modelling import process
from mlproctor.agents.baseline.modelling.__main__ import experiment
from mlproctor.agents.baseline.modelling.metrics import _FORMULAS, Metric, Output
from mlproctor.agents.baseline.modelling.tables import NotUnderstood
from mlproctor_scoring.metrics import METRICS
from tests.sdk.agents.tables import TEST, TRAIN, regression, table, thirds, write_data


def model(data, metric="rmse", targets=("y",), wide=False, seconds=600):
    plan = {
        "metric": metric,
        "metric_options": {},
        "direction": METRICS[metric].direction,
        "id_column": "id",
        "target_columns": list(targets),
        "sample": "sample_submission.csv",
        "wide": wide,
        "search_seconds": seconds,
    }
    return experiment(plan, data, seed=17)


@pytest.mark.parametrize("name", _FORMULAS)
def test_the_agent_measures_each_metric_as_the_grader_does(name):
    random = np.random.default_rng(0)
    metric = Metric(name, {"scale": 2} if name == "mase" else {}, higher_is_better=True)
    settings = {"mase": {"scale": 2}, "f1": {"average": "macro", "positive": None}}.get(name, {})
    if metric.output is Output.PROBABILITY:
        truth, predicted = random.integers(0, 2, 50), random.dirichlet([1, 1], 50)
    else:
        truth, predicted = random.integers(0, 4, (2, 50))
    graded = predicted.reshape(50, -1)[:, -1:]
    expected = METRICS[name].compute(truth[:, None] * 1.0, graded * 1.0, **settings)
    assert metric.score(truth, predicted, ["0", "1", "2", "3"]) == pytest.approx(expected)


@pytest.mark.parametrize("name", _FORMULAS)
def test_each_metric_gets_predictions_that_beat_a_constant(name, tmp_path):
    rows, _ = table()
    output = Metric(name, {}, higher_is_better=True).output
    if name == "multiclass_log_loss":
        answers = pd.get_dummies(thirds(rows.a, ["p", "q", "r"])) * 1
    elif output is Output.LABEL:
        answers = pd.DataFrame({"y": thirds(rows.a, [0, 1, 2])})
    else:
        answers = pd.DataFrame({"y": np.exp(rows.a) if output is Output.NUMBER else (rows.a > 0) * 1})
    write_data(tmp_path, rows, answers)
    predictions, _ = model(tmp_path, name, answers.columns)
    assert predictions.id.tolist() == rows.id[TRAIN:].tolist()
    settings = {"mase": {"scale": 1}, "f1": {"average": "macro", "positive": None}}.get(name, {})
    truth = answers[TRAIN:].to_numpy(float)
    constant = np.broadcast_to(answers.median() if output is Output.LABEL else answers.mean(), truth.shape)
    ours = METRICS[name].compute(truth, predictions[answers.columns].to_numpy(float), **settings)
    theirs = METRICS[name].compute(truth, constant, **settings)
    assert ours > theirs if METRICS[name].direction == "higher" else ours < theirs


def resave(**options):
    def rearrange(train, test):
        train.to_csv("train.csv", index=False, **options)
        test.to_csv("test.csv", index=False, **options)

    return rearrange


def unnamed_and_packed(train, test):
    train.rename(columns={"y": " Y"}).to_csv("known.tsv.gz", sep="\t")
    test[::-1].to_csv("wanted.csv")


def one_table(train, test):
    pd.concat([train, test]).to_csv("all.csv", index=False)


def labels_apart(train, test):
    train.drop(columns="y")[::-1].to_csv("train_features.csv", index=False)
    train[["id", "y"]].to_csv("train_labels.csv", index=False)
    test.to_csv("test_features.csv", index=False)


@pytest.mark.parametrize(
    "rearrange",
    [
        resave(sep=";", decimal=","),
        resave(encoding="utf-16", sep="\t"),
        resave(encoding="utf-8-sig", lineterminator="\r\n"),
        unnamed_and_packed,
        one_table,
        labels_apart,
    ],
)
def test_the_same_rows_give_the_same_predictions_however_they_were_saved(rearrange, tmp_path, monkeypatch):
    rows, answers = regression()
    write_data(tmp_path, rows, answers)
    expected, _ = model(tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("train.csv").unlink()
    Path("test.csv").unlink()
    rearrange(rows.join(answers)[:TRAIN], rows[TRAIN:])
    assert model(tmp_path)[0].equals(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_accented_labels_are_predicted_as_they_are_spelled(encoding, tmp_path):
    rows, _ = table()
    names = ["thé", "café", "„Spaß“"]
    write_data(tmp_path, rows, pd.DataFrame({"y": thirds(rows.a, names)}), sample="thé")
    for file in tmp_path.iterdir():
        file.write_text(file.read_text(encoding="utf-8"), encoding=encoding)
    assert set(model(tmp_path, "accuracy")[0].y) == set(names)


def test_a_row_with_a_surplus_field_is_refused_and_not_shifted(tmp_path):
    write_data(tmp_path, *regression())
    header, first, rest = (tmp_path / "train.csv").read_text().split("\n", 2)
    (tmp_path / "train.csv").write_text(f"{header}\n{first},9\n{rest}")
    with pytest.raises(NotUnderstood, match=r"train\.csv cannot be read as a table.*line 2"):
        model(tmp_path)


def test_a_feature_that_looks_like_the_classes_is_not_taken_for_the_label(tmp_path):
    rows, _ = table()
    rows["flag"] = (rows.b > 0) * 1
    labels = pd.DataFrame({"kind": thirds(rows.a, ["0", "1", "2"])})
    write_data(tmp_path, rows, pd.get_dummies(labels.kind) * 1, 0.3, labels)
    predictions, _ = model(tmp_path, "log_loss", "012")
    called = predictions[list("012")].astype(float).idxmax(axis=1).to_numpy()
    assert np.mean(called == labels.kind[TRAIN:]) > 0.9


@pytest.mark.parametrize(
    ("column", "folds"),
    [
        (np.arange(TRAIN + TEST) % 7, "5 shuffled folds"),
        (np.arange(TRAIN + TEST), "3 forward folds along `extra`"),
        ([f"site{row // 4}" for row in range(TRAIN + TEST)], "keep together rows with the same `extra`"),
    ],
)
def test_the_folds_are_split_as_the_test_rows_are(column, folds, tmp_path):
    rows, answers = regression()
    write_data(tmp_path, rows.assign(extra=column), answers)
    assert folds in model(tmp_path)[1]["folds"]


def test_none_is_a_class_among_words_and_a_gap_among_numbers(tmp_path):
    rows, _ = table()
    write_data(tmp_path, rows, pd.DataFrame({"y": thirds(rows.a, ["None", "Mild", "Severe"])}))
    assert set(model(tmp_path, "accuracy")[0].y) == {"None", "Mild", "Severe"}
    write_data(tmp_path, rows, pd.DataFrame({"y": thirds(rows.a, ["None", "2", "10"])}))
    assert set(model(tmp_path, "accuracy")[0].y) == {"2", "10"}


def test_the_same_seed_gives_the_same_predictions(tmp_path):
    write_data(tmp_path, *regression())
    assert model(tmp_path, wide=True)[0].equals(model(tmp_path, wide=True)[0])


def test_a_search_with_no_time_keeps_its_first_model_and_lists_the_rest(tmp_path):
    write_data(tmp_path, *regression())
    (target,) = model(tmp_path, wide=True, seconds=0)[1]["targets"]
    assert target["weights"] == {"ridge regression": 1}
    assert target["left_out"]["gradient boosting"] == "time ran short"


def test_the_gaussian_process_follows_the_true_gradient():
    random = np.random.default_rng(0)
    x, y, logs = random.normal(size=(30, 3)), random.normal(size=30), random.normal(size=5)
    numeric = approx_fprime(logs, lambda logs: process._negative_log_likelihood(logs, x, y)[0])
    assert process._negative_log_likelihood(logs, x, y)[1] == pytest.approx(numeric, abs=1e-4)
