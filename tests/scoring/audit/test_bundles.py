import pytest

from mlproctor_controller.audit import receipts
from mlproctor_controller.experiments import totals
from mlproctor_scoring.audit.bundles import verify_bundle
from mlproctor_scoring.audit.errors import VerificationFailed
from tests.scoring.audit.forgery import KEYS, Experiment, closed


def faults(bundle):
    with pytest.raises(VerificationFailed) as caught:
        verify_bundle(bundle, KEYS)
    return str(caught.value)


def test_a_rerun_replaces_an_infra_failure_and_a_run_never_started_is_zero():
    verified = verify_bundle(closed().bundle(), KEYS)
    assert verified.experiment_log.aggregate()["overall"] == 32.8125
    assert (verified.never_started(), verified.unisolated()) == ([("b", 2)], [])
    assert len(verified.experiment_log.results) == 4


def test_the_controllers_bundle_verifies_with_a_rerun_between_two_corrections(rules):
    task = rules.new_task()
    experiment = rules.declare(task)
    rules.lost(task, experiment=experiment)
    rules.correct(task, [1, 2])
    rules.scored(task, "1.5", experiment=experiment)
    rules.in_experiment(experiment, totals.close)
    rules.correct(task, [2, 3])
    verified = verify_bundle(receipts.bundle(rules.controller, rules.operator, experiment), rules.vkeys())
    assert [each.totals.overall for each in verified.history] == ["25.0", "100.0"]
    assert [result.status for result in verified.experiment_log.results] == ["infra_failure", "ok"]


def test_amendments_keep_the_old_totals():
    experiment = closed()
    experiment.correct("a")
    experiment.total()
    experiment.withdraw("b")
    experiment.total()
    experiment.withdraw("a")
    experiment.total()
    history = verify_bundle(experiment.bundle(), KEYS).history
    assert [each.totals.overall for each in history] == ["32.8125", "40.625", "78.125", None]


def test_an_unisolated_run_is_named():
    experiment = Experiment()
    experiment.run("a", 1, "2.5", flags=["unisolated"], ranked=False)
    experiment.total()
    assert verify_bundle(experiment.bundle(), KEYS).unisolated() == ["run-0"]


def test_only_an_infra_failure_may_be_rerun():
    experiment = Experiment()
    experiment.run("a", 1, status="agent_failure")
    experiment.run("a", 1, "0.5")
    experiment.total()
    assert "run 'run-1' (task 'a', seed 1) repeats run 'run-0'" in faults(experiment.bundle())


def test_an_infra_failure_cannot_be_left_unresolved_unless_its_task_is_withdrawn():
    for withdrawn in (False, True):
        experiment = Experiment()
        experiment.run("a", 1, status="infra_failure")
        if withdrawn:
            experiment.withdraw("a")
        experiment.total()
        if withdrawn:
            assert verify_bundle(experiment.bundle(), KEYS).experiment_log.withdrawn == {"a"}
        else:
            assert "with no rerun" in faults(experiment.bundle())


def test_a_first_attempt_cannot_be_kept_out_of_the_closing_and_the_bundle():
    experiment = Experiment()
    experiment.run("a", 1, "3.5")
    experiment.run("a", 1, "0.5")
    del experiment.runs[0]
    experiment.total()
    bundle = experiment.bundle()
    assert "runs leaves out run 'run-0'" in faults(bundle)
    del bundle["log"][1], bundle["receipts"][0]
    assert "log[1].entry.experiment_attempt is 2" in faults(bundle)


def test_a_run_cannot_be_listed_twice():
    experiment = Experiment()
    experiment.run("a", 1, "0.5")
    experiment.runs *= 2
    experiment.total()
    assert "runs repeats run 'run-0'" in faults(experiment.bundle())


def test_a_run_cannot_begin_before_the_declaration():
    experiment = Experiment()
    experiment.run("a", 1, "0.5")
    experiment.entries[1:3] = experiment.entries[2:0:-1]
    experiment.declaration, experiment.runs[0]["begin"] = 2, 1
    experiment.total()
    assert "began before the experiment was declared" in faults(experiment.bundle())


@pytest.mark.parametrize(
    ("index", "changes", "fault"),
    [
        (1, {"protocol_sha256": "f" * 64}, "log[0].entry.protocol_sha256"),
        (1, {"seeds": [1, 2, 2]}, "log[0].entry.seeds"),
        (2, {"system_id": "other"}, "log[1].entry.system_id is 'other', but the declaration"),
        (2, {"task_sha256": "f" * 64}, "log[1].entry.task_sha256"),
        (2, {"snapshot_sha256": "f" * 64}, "log[1].entry.snapshot_sha256"),
        (2, {"seed": 3}, "log[1].entry.seed is 3, which was not declared"),
        (2, {"task": "c"}, "log[1].entry.task is 'c', which was not declared"),
        (3, {"protocol_sha256": "f" * 64}, "receipts[0].entry.protocol_sha256"),
        (3, {"tier": "hard"}, "receipts[0].entry.tier"),
        (10, {"kind": "experiment_amended"}, "log[5].entry.kind"),
        (10, {"declaration": 0}, "log[5].entry.declaration"),
    ],
)
def test_signed_entries_must_agree_with_each_other(index, changes, fault):
    experiment = closed()
    experiment.entries[index] |= changes
    assert fault in faults(experiment.bundle())


def test_signed_totals_are_recomputed():
    experiment = closed()
    experiment.entries[-1]["totals"]["overall"] = "90.0"
    assert faults(experiment.bundle()) == "log[5].entry.totals.overall is '90.0', but its runs give '32.8125'"


def test_a_task_cannot_be_dropped_without_a_withdrawal():
    experiment = closed()
    experiment.withdrawn.add("b")
    experiment.total()
    assert "totals.withdrawn has 1 items" in faults(experiment.bundle())


def test_a_snapshot_cannot_change_without_a_correction():
    experiment = closed()
    experiment.correct("a")
    experiment.entries[experiment.causes.pop()] = {"kind": "key_added"}
    experiment.total()
    assert "but the task's snapshot is" in faults(experiment.bundle())


def test_a_withdrawal_of_another_version_of_the_task_is_no_cause():
    experiment = closed()
    experiment.withdraw("b")
    experiment.entries[-1]["task_sha256s"] = ["f" * 64]
    experiment.total()
    assert "no declared version" in faults(experiment.bundle())


def test_a_correction_cannot_change_a_raw_score():
    experiment = closed()
    evaluation = experiment.entries[experiment.runs[2]["result"]]["evaluations"][0] | {"raw_score": "0.5"}
    experiment.correct("b", raw_score="0.5", evaluations=[evaluation])
    experiment.total()
    assert "raw_score is '0.5', but the result that it replaces" in faults(experiment.bundle())


def test_an_amendment_cannot_be_dropped_while_its_cause_stays():
    experiment = closed()
    experiment.withdraw("b")
    assert "log[6].entry did not lead to any totals" in faults(experiment.bundle())


@pytest.mark.parametrize("amend", [Experiment.withdraw, Experiment.correct])
def test_an_amendment_cannot_be_taken_out_with_its_cause_and_results(amend):
    experiment = closed()
    old, size = experiment.bundle(), len(experiment.entries)
    amend(experiment, "b")
    experiment.total()
    new = experiment.bundle()
    stripped = old | {"checkpoint": new["checkpoint"]}
    stripped |= {part: [each for each in new[part] if each["index"] < size] for part in ("log", "receipts")}
    assert "an amendment may have been taken out" in faults(stripped)
    assert verify_bundle(old, KEYS).checkpoint.size == size


def test_an_amendment_cannot_change_the_counts_of_feedback():
    experiment = closed()
    experiment.correct("b", outside_runs=9)
    experiment.total()["other_experiments"] = 0
    found = faults(experiment.bundle())
    assert "outside_runs is 9, but the result that it replaces" in found
    assert "other_experiments is 0, but log[5].entry has 3" in found
