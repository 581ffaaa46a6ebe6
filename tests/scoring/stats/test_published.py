"""The benchmarks' own figures, recomputed through the command and its CSV."""

import csv
import json

import pytest
from typer.testing import CliRunner

from mlproctor_cli.commands.experiment.stats import app
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.stats.mlebench import medal_thresholds
from tests.support.repository import VECTORS, needs_vectors

pytestmark = needs_vectors


def vector(name):
    return json.loads((VECTORS / f"{name}.json").read_text())


def direction(task):
    return "lower" if task["lower_is_better"] else "higher"


@pytest.fixture
def stats(tmp_path):
    def run(kind, rows, constants=None):
        with open(tmp_path / "runs.csv", "w", newline="") as file:
            csv.writer(file).writerows(
                [["system", "task", "direction", "seed", "step", "score"], *rows[::-1]]
            )
        (tmp_path / "tasks.json").write_text(json.dumps(constants or {}))
        words = [kind, str(tmp_path / "runs.csv"), "--constants", str(tmp_path / "tasks.json")]
        return json.loads(
            CliRunner().invoke(app, [*words, "--json", "--draws=100"], catch_exceptions=False).stdout
        )

    return run


def mlgym_rows(tasks):
    return [
        (model, name, direction(task), seed, step, score)
        for name, task in tasks.items()
        for model, runs in task["runs"].items()
        for seed, run in enumerate(runs)
        for step, score in list(enumerate(run)) or [(None, None)]
    ]


def test_mlgyms_26_areas_and_338_cells_come_from_its_624_runs(stats):
    data = vector("mlgym_runs_and_aup")
    rows = mlgym_rows(data["tasks"])
    rows += [("baseline", name, direction(t), 0, None, t["baseline"]) for name, t in data["tasks"].items()]
    result = stats("aup", rows)
    areas = cells = 0
    for view in ("best_attempt", "best_submission"):
        assert result[view] == {system: both[view] for system, both in data["published"]["aup"].items()}
        areas += len(result[view])
        for task, published in data["published"][view].items():
            ours = {system: cell["score"] for system, cell in result["views"][view]["tasks"][task].items()}
            assert ours == pytest.approx(published, abs=0.000501)
            cells += len(ours)
    assert (areas, cells, result["tau_max"]) == (26, 338, 1.5)
    assert stats("mlgym", rows)["failure_modes"]["overall"]["runs"] == 624


def test_elo_matches_the_airs_analysis_code(stats):
    tasks = vector("mlgym_runs_and_aup")["tasks"]
    result = stats(
        "elo", mlgym_rows(tasks), {name: {"sota": task["baseline"]} for name, task in tasks.items()}
    )
    assert result["elo"] == pytest.approx(vector("airs_reference_outputs_derived")["elo"], abs=0.001)
    assert not result["regularised"]


def test_normalised_scores_match_the_airs_analysis_code_except_at_a_perfect_lower_is_better_score(stats):
    tasks = vector("airs_tasks_and_leaderboard")["tasks"]
    cases = vector("airs_reference_outputs_derived")["normalized"]
    rows = [
        (f"s{at % 6}", c["task"], direction(tasks[c["task"]]), 0, None, c["score"])
        for at, c in enumerate(cases)
    ]
    constants = {name: {"sota": t["sota"], "worst": t["estimated_worst"]} for name, t in tasks.items()}
    systems = stats("airs", rows, constants)["systems"]
    corrected = {}
    for (system, task, way, _, _, score), case in zip(rows, cases, strict=True):
        assert systems[system]["identity"]["tasks"][task] == pytest.approx(case["identity"], abs=1e-12)
        nines = systems[system]["march_of_nines"]["tasks"][task]
        if way == "lower" and score == 0:
            corrected[task] = nines
            assert nines > max(1, case["march_of_nines"])
        else:
            assert nines == pytest.approx(case["march_of_nines"], abs=1e-12)
    assert (len(cases), len(corrected)) == (120, 8)
    assert corrected["GraphRegressionZincMae"] == pytest.approx(1.4464, abs=1e-4)


@pytest.mark.parametrize("name", ["denoising-dirty-documents", "leaf-classification"])
def test_medal_thresholds_of_real_boards_match_the_mle_bench_grader(name):
    data, board = vector("mlebench_grading_reports"), vector(f"leaderboards/{name}")
    [report] = [report for report in data["competition_reports"] if report["competition_id"] == name]
    ours = vars(medal_thresholds([float(score) for score in board["scores"]], Direction(direction(board))))
    assert ours == pytest.approx(data["recomputed_from_mle_dojo_boards"][name]["thresholds"], abs=1e-12)
    assert all(ours[medal] == report[f"{medal}_threshold"] for medal in ("gold", "silver", "bronze"))


def test_grades_match_the_mle_bench_graders_reports(stats):
    reports = {r["competition_id"]: r for r in vector("mlebench_grading_reports")["competition_reports"]}
    rows = [
        ("a", n, "lower" if r["is_lower_better"] else "higher", 0, None, r["score"])
        for n, r in reports.items()
    ]
    marks = ("gold", "silver", "bronze", "median")
    constants = {name: {mark: r[f"{mark}_threshold"] for mark in marks} for name, r in reports.items()}
    grades = stats("mlebench", rows, constants)["systems"]["a"]["tasks"]
    assert {name: (bool(g["medal"]), g["above_median"]) for name, [g] in grades.items()} == {
        name: (report["any_medal"], report["above_median"]) for name, report in reports.items()
    }


def test_mle_benchs_means_and_errors_come_from_whole_medal_counts(stats):
    data = vector("mlebench_readme_leaderboard")
    cells = [
        (split, row[split])
        for row in data["rows"]
        for split in data["split_sizes"]
        if row[split].get("derived_three_seed_medal_counts")
    ]
    assert len(cells) >= 80
    for split, size in data["split_sizes"].items():
        published = {str(at): cell for at, (name, cell) in enumerate(cells) if name == split}
        rows = [
            (system, f"t{task}", "higher", seed, None, int(task < medals))
            for system, cell in published.items()
            for seed, medals in enumerate(cell["derived_three_seed_medal_counts"])
            for task in range(size)
        ]
        systems = stats("mlebench", rows, {f"t{task}": {"board": [1, 0.5]} for task in range(size)})[
            "systems"
        ]
        for system, cell in published.items():
            expected = {"mean": cell["mean"], "sem": cell["sem"]}
            assert systems[system]["any_medal"] == pytest.approx(expected, abs=0.0101)


def test_mlagentbenchs_averages_come_from_runs_that_give_its_cells(stats):
    """No runs are published, so these are made to fit each cell: only the averaging is checked."""
    data = vector("mlagentbench_constants")
    constants = {task: {"reference": 100} for task in data["tasks"]}

    def averages(table, figure, scores):
        rows = [
            (system, task, "higher", seed, None, score)
            for task, cells in data[table]["per_task"].items()
            for system, cell in zip(data["columns"], cells, strict=True)
            for seed, score in enumerate(scores(cell))
        ]
        systems = {
            name.casefold(): own for name, own in stats("mlagentbench", rows, constants)["systems"].items()
        }
        return [systems[name.casefold()][figure] for name in data["columns"]], data[table][
            "published_average"
        ]

    def successes(percent):
        runs = {40.0: 5, 42.9: 7}.get(percent, 8)
        return [200 if seed < round(percent * runs / 100) else None for seed in range(runs)]

    ours, published = averages(
        "average_improvement_percent", "average_improvement", lambda cell: [100 + cell]
    )
    assert ours == pytest.approx(published, abs=0.051)
    ours, published = averages("success_percent", "success_rate", successes)
    # The control's average is printed as 10.4, which its own cells do not give.
    assert ours == pytest.approx([*published[:-1], 6.4], abs=0.051)
