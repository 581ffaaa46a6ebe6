"""Tasks with no reference board: a raw score, no task score, and the same provenance as any other."""

import json

import pytest

from mlproctor import operations as ops
from mlproctor._admin.audit import Search
from mlproctor._admin.experiments import Declaration
from mlproctor._admin.training import SuiteDeclaration
from mlproctor_catalog.format.grading import UNISOLATED
from mlproctor_cli.commands.audit.verify import print_verified
from mlproctor_cli.output.result_text import print_result
from mlproctor_controller.audit import amendments, integrity, receipts, search
from mlproctor_controller.errors import Refusal
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.experiments import plans, totals
from mlproctor_controller.lifecycle import begin
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.training import suites
from mlproctor_scoring.aggregate import aggregate_experiment
from mlproctor_scoring.audit import comparison, guarantees
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.report import report
from mlproctor_scoring.spec import Verdict
from tests.support.tasks import write_task


@pytest.fixture
def database():
    return "sqlite"


def verified(rules, document):
    return guarantees.verify_document(json.loads(json.dumps(document)), rules.vkeys())


def closed(rules, experiment):
    rules.in_experiment(experiment, totals.close)
    bundle = receipts.bundle(rules.controller, rules.operator, experiment)
    checked = verified(rules, bundle)
    return bundle, checked, report(checked.experiment_log, "closed", checked.history)


def test_a_run_has_a_raw_score_and_no_task_score_whether_it_succeeds_or_fails(rules, capsys):
    task = rules.new_boardless_task(baseline=4)
    experiment = rules.declare(task, seeds=[1, 2])
    good = rules.result(rules.scored(task, "2.5", seed=1, experiment=experiment))
    bad = rules.finish(rules.begin(task, seed=2, experiment=experiment))
    assert [(each.status, each.raw_score) for each in (good, bad)] == [("ok", "2.5"), ("agent_failure", None)]
    for result in (good, bad):
        assert (result.score, result.rank, result.snapshot_sha256, result.ranked) == (None, None, None, False)
        summary = guarantees.summary(verified(rules, rules.receipt(result.run)))
        assert (summary["score"], summary["not_ranked"]) == (None, "its task has no reference board")
    print_result(good)
    print_verified(verified(rules, rules.receipt(good.run)))
    shown = capsys.readouterr().out
    assert "beats the baseline, 4" in shown
    assert "never ranked" in shown
    assert "2.5 (rmse, lower is better)" in shown
    assert "none: the task has no board" in shown
    assert list(rules.do(search.results, rules.operator, Search(task=task))) == [
        good.log_index,
        bad.log_index,
    ]
    assert integrity.check(rules.controller).problems == []


def test_a_plain_table_may_declare_that_it_has_no_board(rules):
    folder = write_task(rules.root / "plain", "plain")
    (folder / "private/reference.csv").unlink()
    (folder / "task.toml").write_text("board = false\n" + (folder / "task.toml").read_text())
    task = rules.install(folder)
    experiment = rules.declare(task)
    result = rules.result(rules.scored(task, "2.5", experiment=experiment))
    assert (result.status, result.raw_score, result.score, result.benchmark) == ("ok", "2.5", None, None)
    assert closed(rules, experiment)[2].boardless_tasks == [task]
    assert integrity.check(rules.controller).problems == []


def test_a_run_with_no_job_is_unisolated_if_its_judge_was(rules):
    task = rules.new_task()
    run = rules.begin(task, experiment=rules.declare(task))
    rules.write(run, "an artifact")
    delivery = rules.do(deliveries.claim, rules.evaluate(run).id, "broker")
    rules.do(deliveries.record_submission, delivery, "sub-1")
    rules.do(deliveries.record_verdict, delivery, Verdict(valid=True, raw_score="2.5", repairs=(UNISOLATED,)))
    result = rules.finish(run)
    assert (result.ranked, result.conditions.unenforced_limits) == (False, ["isolation"])
    assert "unisolated" in result.flags
    assert guarantees.summary(verified(rules, rules.receipt(run)))["not_ranked"] == "it ran with no sandbox"
    assert integrity.check(rules.controller).problems == []


def test_a_receipt_of_a_task_with_a_board_cannot_be_passed_off_as_boardless(rules):
    receipt = rules.receipt(rules.scored(rules.new_task(), "19.5"))
    with pytest.raises(VerificationFailed, match="snapshot"):
        verified(rules, receipt | {"snapshot": None})
    bare = receipt["entry"] | {"snapshot_sha256": None, "score": None, "flags": ["no_board"]}
    with pytest.raises(VerificationFailed, match="proof"):
        verified(rules, receipt | {"snapshot": None, "entry": bare})


def test_a_signed_boardless_result_that_breaks_the_rules_does_not_verify(rules):
    sound = rules.receipt(rules.scored(rules.new_boardless_task(), "2.5"))["entry"]
    for change, fault in [
        ({"score": "50.0"}, "a task with no board gives"),
        ({"raw_score": "1"}, "the best evaluation"),
        ({"flags": []}, "no snapshot to rank against"),
        ({"track": "official"}, "track is 'official'"),
        ({"ranked": True, "experiment": "e"}, "never ranked"),
        ({"snapshot_sha256": "a" * 64}, "names a board"),
    ]:
        index = rules.do(log_entries.record, log_entries.Entry(**(entry := sound | change)))
        checkpoint = signing.checkpoint(rules.controller)
        proof = rules.do(receipts.inclusion_proof, index, checkpoint.size)
        receipt = {"entry": entry, "index": index, "proof": proof, "checkpoint": checkpoint.note}
        with pytest.raises(VerificationFailed, match=fault):
            verified(rules, receipt | {"snapshot": None})


@pytest.mark.parametrize(
    ("benchmark", "figures", "text"),
    [
        (
            {"name": "mlagentbench", "reference": 0.2},
            {"reference": 0.2, "improvement_percent": 50.0, "success": True},
            "a success, with an improvement of +50.0% on 0.2",
        ),
        (
            {"name": "airs", "sota": 0.01, "worst": 1},
            {"reference": 0.01, "normalised_score": 0.5, "normalised_score_identity": 0.9 / 0.99},
            "normalised score 0.500",
        ),
        (
            {"name": "mlebench", "board": [0.05, *range(1, 10)]},
            {"medal": "silver", "above_median": True},
            "a different test set",
        ),
        ({"name": "mlgym", "baseline": 0.1}, {"reference": 0.1, "beats_baseline": False}, "does not beat"),
    ],
)
def test_a_result_has_its_benchmarks_own_figures(rules, capsys, benchmark, figures, text):
    result = rules.result(rules.scored(rules.new_boardless_task(**benchmark), "0.1"))
    assert result.benchmark.model_dump(exclude_none=True, exclude={"name", "task"}) == pytest.approx(figures)
    assert ("board_of_another_test_set" in result.flags) == (benchmark["name"] == "mlebench")
    print_result(result)
    assert text in capsys.readouterr().out


def test_a_figure_that_needs_other_runs_is_not_made_up(rules):
    result = rules.result(rules.scored(rules.new_boardless_task(name="airs", sota=0.01), "0.1"))
    assert result.benchmark.normalised_score is None
    assert "'worst'" in result.benchmark.reason


def test_an_mle_bench_task_with_a_board_is_scored_and_says_whose_board_it_is(rules):
    folder = write_task(rules.root / "kaggled", "kaggled")
    with (folder / "task.toml").open("a") as settings:
        settings.write('[benchmark]\nname = "mlebench"\ntask = "theirs"\n')
    result = rules.result(rules.scored(rules.install(folder), "4"))
    assert (result.track, result.benchmark.medal) == ("offline", "silver")
    assert result.score > 0
    summary = guarantees.summary(verified(rules, rules.receipt(result.run)))
    assert any("another test set" in limit for limit in summary["cannot_prove"])


def test_nothing_is_learned_from_or_corrected_on_a_task_with_no_board(rules):
    task = rules.new_boardless_task()
    with pytest.raises(Refusal, match=r"no reference board.*reward signal"):
        rules.do(begin.begin, rules.operator, ops.Begin(task=task, purpose="reward"))
    with pytest.raises(Refusal, match=r"no reference board.*promotion signal"):
        rules.do(suites.declare, rules.operator, SuiteDeclaration(id="s", promotion=[task]))
    assert rules.do(suites.declare, rules.operator, SuiteDeclaration(id="s", final=[task])).id == "s"
    with pytest.raises(Refusal, match="no board to correct"):
        rules.do(amendments.correct, rules.operator, task, "a" * 64, {}, "why")


def test_an_experiment_with_no_board_has_no_overall_score(rules, capsys):
    task = rules.new_boardless_task()
    plan = rules.do(plans.for_declaration, rules.operator, Declaration(system="s", tasks=[task]))
    assert any("no overall score" in warning for warning in plan.warnings)
    experiment = rules.declare(task, seeds=[1, 2])
    rules.scored(task, "2.5", seed=1, experiment=experiment)
    _, checked, made = closed(rules, experiment)
    assert (made.overall, made.status, made.ranked) == (None, "no_task_has_a_board", False)
    assert [cell.score for cell in made.cells] == [None, None]
    assert (made.coverage.scored, made.coverage.never_started) == (1, 1)
    print_verified(checked)
    assert "no task that counts has a board" in capsys.readouterr().out
    with pytest.raises(comparison.Incomparable, match="experiment stats"):
        comparison.compare(made, made)


def test_a_mixed_experiment_is_scored_on_its_tasks_with_a_board(rules):
    bare, ranked = rules.new_boardless_task(), rules.new_task()
    experiment = rules.declare(bare, ranked)
    rules.scored(ranked, "10.5", experiment=experiment)
    rules.finish(rules.begin(bare, experiment=experiment))
    bundle, _, made = closed(rules, experiment)
    assert (made.overall, made.ranked, made.boardless_tasks) == (25.0, True, [bare])
    files = (bundle[name] for name in ("manifest", "tasks", "results"))
    assert aggregate_experiment(*files, partial_tiers=True)["overall"] == 25.0
    assert [pair.task for pair in comparison.compare(made, made).tasks] == [ranked]
    with pytest.raises(VerificationFailed, match="lacks the result"):
        verified(rules, bundle | {"receipts": bundle["receipts"][:1]})
    rules.do(amendments.withdraw, rules.operator, ranked, "leaked", None)
    assert closed(rules, experiment)[2].overall is None
    assert integrity.check(rules.controller).problems == []
