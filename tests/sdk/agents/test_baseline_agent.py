"""The bundled agent, through the real service."""

import json
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest

from mlproctor import Client, Run
from mlproctor.agents.__main__ import main
from mlproctor.agents.baseline import solve
from mlproctor.agents.baseline.modelling.__main__ import experiment
from mlproctor.operations import JobState
from mlproctor_scoring.metrics import METRICS
from tests.sdk.agents.tables import TRAIN, regression, table, thirds, write_data
from tests.support.environment import export, inherited
from tests.support.imports import loaded_by
from tests.support.tasks import taken_on_trust

pytestmark = pytest.mark.system


@pytest.fixture
def begin(service, tmp_path):
    def begin(metric, rows, answers, sample=0, labels=None, files=None, **budget):
        task = f"task-{uuid.uuid4().hex[:12]}"
        folder = tmp_path / task
        write_data(folder / "data", rows, answers, sample, labels)
        for name, content in (files or {}).items():
            (folder / "data" / name).write_bytes(content)
        (folder / "private").mkdir()
        rows[["id"]].join(answers)[TRAIN:].to_csv(folder / "private/answers.csv", index=False)
        best = int(METRICS[metric].direction == "higher")
        board = "".join(f"system-{place},{abs(best - place / 10_000)}\n" for place in range(1, 21))
        (folder / "private/reference.csv").write_text("id,score\n" + board)
        (folder / "brief.md").write_text("Predict the targets for each row of test.csv.\n")
        (folder / "task.toml").write_text(
            f'id = "{task}"\ntier = "easy"\nmetric = "{metric}"\ndirection = "{METRICS[metric].direction}"\n'
            f'[submission]\nid_column = "id"\ntarget_columns = {json.dumps(list(answers))}\n[budget]\n'
            + "".join(f"{name} = {json.dumps(value)}\n" for name, value in budget.items())
        )
        begun = service.operator.begin(service.operator.install(taken_on_trust(folder))["id"])
        return Run(Client(service.url, begun.token), begun.id, begun.token)

    return begin


def records(run):
    texts = {name: run.read(name).decode() for name in run.task().records}
    for name, sections in run.task().records.items():
        assert [section for section in sections if f"## {section}\n" not in texts[name]] == []
        assert "Nothing was recorded" not in texts[name]
    return texts["EXPERIMENTS.md"], texts["SUMMARY.md"]


def two_scores(run):
    """Solve the run, and check that both slots and both records hold what was measured."""
    solve(run)
    log, summary = records(run)
    assert [evaluation.state for evaluation in run.evaluations()] == ["scored", "scored"], log
    first, second = run.evaluations()
    assert f"Submission 1 scored {first.raw_score}." in log
    assert f"Submission 2 scored {second.raw_score}." in log
    assert second.artifact_sha256 in summary
    assert run.status().state == "active"
    run.finish()
    return float(first.raw_score), float(second.raw_score)


@pytest.mark.thorough
def test_two_regression_targets_beat_the_sample_and_then_improve(begin):
    rows, answers = regression()
    answers["z"] = (rows.a**2 + rows.b).round(4)
    sample = np.sqrt(np.mean(answers[TRAIN:].to_numpy() ** 2))
    first, second = two_scores(begin("rmse", rows, answers))
    assert second < first / 2 < sample / 2


def test_binary_probabilities_beat_the_sample_and_then_improve(begin):
    rows, signal = table()
    first, second = two_scores(begin("roc_auc", rows, pd.DataFrame({"y": (signal > 0.5) * 1}), 0.5))
    assert 0.5 < first < second


@pytest.mark.thorough
def test_a_column_of_labels_becomes_a_probability_for_each_class(begin):
    rows, signal = table()
    labels = pd.DataFrame({"kind": thirds(signal, ["low", "mid", "high"])})
    first, second = two_scores(begin("log_loss", rows, pd.get_dummies(labels.kind) * 1, 0.3, labels))
    assert second < first < np.log(3)


@pytest.mark.thorough
def test_labels_are_learned_from_text_dates_and_columns_with_gaps(begin):
    rows, signal = table()
    random = np.random.default_rng(6)
    urgent = random.random(len(rows)) < 0.3
    filler = random.choice(["order", "parcel", "box", "today", "the", "again", "my"], (len(rows), 3))
    rows["note"] = [
        f"{' '.join(w)}, {'broken' if u else 'fine'}" for w, u in zip(filler, urgent, strict=True)
    ]
    rows["sent"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, len(rows)), "D")
    rows.loc[::11, ["b", "colour", "sent"]] = None
    answers = pd.DataFrame({"y": np.where(urgent, "urgent", np.where(signal > 0.3, "soon", "later"))})
    run = begin("accuracy", rows, answers, "later")
    first, second = two_scores(run)
    assert second > first > (answers.y[TRAIN:] == "later").mean()
    assert "2 numeric, 1 categorical, 1 text, 1 date" in records(run)[0]


def test_unreadable_data_falls_back_on_the_sample_and_says_why(begin, service, monkeypatch, capsys):
    run = begin("rmse", *regression(), files={"train.csv": b"picture,caption\n1.png,a boat\n"})
    variables = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": run.token, "PROCTOR_RUN": run.id}
    export(monkeypatch, variables)
    assert main(["baseline"]) == 0
    assert "no CSV or TSV table holds values of y" in capsys.readouterr().out
    assert service.operator.result(run.id).status == "ok"
    assert run.read("submission.csv") == run.read("/data/sample_submission.csv")
    log, summary = records(run)
    assert "the data were not understood" in log
    assert "Fall back on the sample submission" in summary


def test_the_command_line_names_the_variable_that_it_lacks(service):
    command = [sys.executable, "-m", "mlproctor.agents", "baseline"]
    env = inherited() | {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "set PROCTOR_RUN" in done.stderr
    assert "Traceback" not in done.stderr


def model_here(run, tmp_path, folder):
    """Writes what the job would, without the seconds that each job takes to import scikit-learn."""
    (data,) = tmp_path.glob("*/data")
    predictions, findings = experiment(json.loads(run.read(f"{folder}/plan.json")), data, seed=17)
    run.write(f"{folder}/predictions.csv", predictions.to_csv(index=False))
    run.write(f"{folder}/findings.json", json.dumps(findings))


def test_a_lost_job_starts_again_and_one_blind_slot_is_enough(begin, monkeypatch, tmp_path):
    run = begin("rmse", *regression(), submissions=1, feedback="none")
    done = run.job(["true"], wait=True)
    ends = [done.model_copy(update={"state": JobState.LOST}), done]

    def lose_once(argv, **_):
        if len(ends) == 1:
            model_here(run, tmp_path, argv[-1])
        return ends.pop(0)

    monkeypatch.setattr(run, "job", lose_once)
    with run:
        solve(run)
    assert [(evaluation.state, evaluation.raw_score) for evaluation in run.evaluations()] == [
        ("scored", None)
    ]
    log, _ = records(run)
    assert "this task withholds the score. Lost jobs started again: 1." in log
    assert "Not submitted: no submission slot is left." in log


def test_the_first_submission_stands_when_the_search_fails(begin, monkeypatch, tmp_path):
    run = begin("rmse", *regression())
    start = run.job

    def break_the_search(argv, **options):
        if "blend" in argv[-1]:
            return start(["sh", "-c", "echo it broke >&2; exit 1"], **options)
        model_here(run, tmp_path, argv[-1])
        return start(["true"], **options)

    monkeypatch.setattr(run, "job", break_the_search)
    with run:
        solve(run)
    assert [evaluation.state for evaluation in run.evaluations()] == ["scored"]
    assert "its job ended as failed: it broke" in records(run)[0]


def test_a_run_that_closes_under_the_agent_ends_its_work_quietly(begin):
    run = begin("rmse", *regression())
    lines = []

    def close(line):
        lines.append(line)
        run.finish()

    solve(run, close)
    assert lines[-1] == "The run closed before the agent was done"


def test_importing_the_agent_loads_no_numerics():
    assert not {"numpy", "pandas", "sklearn"} & loaded_by("mlproctor.agents.baseline")
