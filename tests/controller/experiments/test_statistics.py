"""The benchmarks' statistics, from experiments' own records."""

import json
import uuid

import pytest

from mlproctor import Client
from mlproctor_cli.commands.experiment.report_text import print_report
from mlproctor_controller.audit import amendments
from mlproctor_controller.experiments import declarations, totals
from mlproctor_controller.experiments import statistics as experiment_statistics
from mlproctor_scoring.audit.report import ExperimentReport
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats import export, files
from mlproctor_scoring.stats.experiments import pool, statistics
from mlproctor_scoring.stats.inputs import Kind, Row
from mlproctor_scoring.stats.report import one_benchmark
from tests.support.tasks import submission, write_boardless_task


@pytest.fixture
def database():
    return "sqlite"


def observed(rules, experiment):
    return rules.do(
        lambda tx: experiment_statistics.of(tx, declarations.find(tx, rules.operator, experiment))
    )


def played(rules, system, scores):
    experiment = rules.declare(*scores, system=system)
    for task, score in scores.items():
        rules.scored(task, score, experiment=experiment)
    rules.in_experiment(experiment, totals.close)
    return observed(rules, experiment)


def test_each_benchmark_is_computed_on_its_own_tasks(rules):
    agent = rules.new_boardless_task(name="mlagentbench", reference=4)
    gym = rules.new_boardless_task(name="mlgym", baseline=4)
    airs = rules.new_boardless_task(name="airs", sota=0.01, worst=1)
    kaggle = rules.new_boardless_task(name="mlebench", board=list(range(1, 11)))
    found = statistics(pool([played(rules, "ours", {agent: "3", gym: "2", airs: "0.1", kaggle: "1"})]))
    ours = found.mlagentbench.statistics.systems["ours"]
    assert (list(ours.tasks), ours.success_rate, ours.average_improvement) == ([agent], 100, 25)
    assert found.mlgym.statistics.views["best_submission"].tasks[gym]["baseline"].ratio == 2
    assert found.airs.statistics.systems["ours"].march_of_nines.mean == pytest.approx(0.5)
    assert found.mlebench.statistics.systems["ours"].gold.mean == 100
    assert "at least two experiments" in found.elo.reason


def test_an_infra_failure_is_left_out_and_a_run_never_started_fails_once_it_is_closed(rules):
    task, gone = rules.new_boardless_task(name="mlagentbench", reference=4), rules.new_boardless_task()
    experiment = rules.declare(task, gone, seeds=[1, 2, 3])
    rules.do(amendments.withdraw, rules.operator, gone, "it leaks", None)
    rules.scored(task, "1", seed=1, experiment=experiment)
    rules.lost(task, seed=2, experiment=experiment)
    found = statistics(pool([observed(rules, experiment)]))
    assert found.mlagentbench.statistics.systems["ours"].success_rate == 100
    assert any("1 infra_failure left out" in note for note in found.notes)
    rules.scored(task, "1", seed=2, experiment=experiment)
    rules.in_experiment(experiment, totals.close)
    found = statistics(pool([observed(rules, experiment)]))
    assert found.mlagentbench.statistics.systems["ours"].success_rate == pytest.approx(200 / 3)
    assert found.mlgym.statistics.failure_modes.overall.statuses == {"finished": 2, "never_started": 1}


def test_a_control_gives_any_task_a_baseline_and_the_export_gives_the_same_figures(rules, tmp_path):
    task = rules.new_task()
    control, formula = played(rules, "baseline", {task: "8"}), played(rules, '=1+1,"é"', {task: "6"})
    twins = [played(rules, "twin", {task: score}) for score in ("2", "4")]
    pooled = pool([*twins, formula, control])
    found, best = statistics(pooled), f"twin ({twins[0].experiment})"
    assert found.systems["baseline"] == control.experiment
    assert found.mlagentbench.statistics.systems[best].average_improvement == 75
    assert max(found.elo.statistics.elo.items(), key=lambda item: item[1])[0] == best
    assert "sota" in found.airs.reason

    for name, text in export.files(pooled).items():
        (tmp_path / name).write_bytes(text.encode())
    rows, constants = files.read_rows(tmp_path / "runs.csv", []), tmp_path / "constants.json"
    again = one_benchmark(Kind.AUP, rows, files.read_constants(constants, [])).best_submission
    assert again.pop("'" + formula.system) == found.mlgym.statistics.best_submission.pop(formula.system)
    assert again == found.mlgym.statistics.best_submission


def test_experiments_that_do_not_belong_side_by_side_are_refused(rules):
    def version(baseline):
        folder = write_boardless_task(rules.root / f"v{baseline}", "same", benchmark={"baseline": baseline})
        return played(rules, f"s{baseline}", {rules.install(folder): "1"})

    old, new, other = version(3), version(4), played(rules, "s", {rules.new_task(): "1"})
    for arguments, reason in (
        (([old, new],), "different versions"),
        (([old], old), "its own control"),
        (([old], other), "shares no task"),
        (([old, other],), "shares no task"),
    ):
        with pytest.raises(ScoringError, match=reason):
            pool(*arguments)


def test_a_failed_runs_attempt_is_not_taken_for_its_submission():
    rows = [
        Row("baseline", "t", "lower", 0, None, 4),
        Row("s", "t", "lower", 0, 1, 2),
        Row("s", "t", "lower", 0, 2, None, "budget_exceeded"),
    ]
    views = one_benchmark(Kind.AUP, rows).views
    assert [views[view].tasks["t"]["s"].score for view in ("best_attempt", "best_submission")] == [2, None]


def test_attempts_are_scored_by_the_real_grader_and_reach_the_report(service, tmp_path, capsys):
    task, team = f"gym-{uuid.uuid4().hex[:8]}", service.new_token("team")
    service.add_task(write_boardless_task(tmp_path / task, task, benchmark={"baseline": 4}))
    declared = service.request("POST", "/v1/experiments", team, json={"system": "s", "tasks": [task]})
    experiment = declared.json()["id"]
    begun = service.op("begin", team, task=task, experiment=experiment).json()["result"]
    with Client(service.url, begun["token"]) as client:
        run = client.run(begun["run"])
        run.job(["sh", "-c", "cd /work && python3 -V"]).wait()
        for text in ("half a fi", submission(1), submission(5)):
            run.write("submission.csv", text)
        run.evaluate().wait()
        run.finish()
    service.finished(run)
    assert service.request("POST", f"/v1/experiments/{experiment}/close", team).is_success
    assert "no verdict on 2 versions" in service.request("GET", f"/v1/experiments/{experiment}/report").text

    scored = service.proctor("experiment", "attempts", experiment, "--score", "--json", token=team)
    assert scored.returncode == 0, scored.stderr
    assert {state: n for state, n in json.loads(scored.stdout)["versions"].items() if n} == {
        "scored": 2,
        "invalid": 1,
    }
    for route in (f"runs/{run.id}/attempts", f"experiments/{experiment}/observations"):
        assert service.request("GET", f"/v1/{route}", begun["token"]).status_code == 403

    report = ExperimentReport.model_validate(
        service.request("GET", f"/v1/experiments/{experiment}/report", team).json()
    )
    gym, agent = report.benchmarks.mlgym.statistics, report.benchmarks.mlagentbench.statistics.systems["s"]
    assert [view.tasks[task]["s"].score for view in gym.views.values()] == pytest.approx([1, 5])
    assert (agent.success_rate, agent.success_rate_any_step) == (0, 100)
    done = {name: count for name, count in gym.actions.overall.counts.items() if count}
    assert done == {"python": 1, "edit": 3, "validate": 1, "submit": 1}
    print_report(report)
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("no task has a board", "raw 5", "Best attempt", "Actions (%)"))

    stats = service.proctor("experiment", "stats", experiment, "--out", str(tmp_path / "out"), token=team)
    assert "Area under the performance profile" in stats.stdout, stats.stderr
    assert len(files.read_actions(tmp_path / "out/actions.csv", [])) == 6
