import os

import pytest
import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor._admin.experiments import Declaration
from mlproctor_catalog.format import folder
from mlproctor_controller.audit import amendments, receipts
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.experiments import declarations, plans, totals
from mlproctor_controller.lifecycle import begin, finish
from mlproctor_controller.lifecycle.retry import retry_blocked
from mlproctor_controller.log import signing
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.tasks import registry, snapshots
from mlproctor_scoring.audit.bundles import verify_bundle
from mlproctor_scoring.audit.feedback import feedback
from mlproctor_scoring.audit.receipts import verify_receipt
from mlproctor_scoring.snapshot import seal
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.tasks import submission, write_task


def history(rules, experiment):
    """The totals of each closing and amendment, as a stranger gets them from the bundle."""
    bundle = receipts.bundle(rules.controller, rules.operator, experiment)
    return [each.totals for each in verify_bundle(bundle, rules.vkeys()).history]


def plan(rules, *roster, caller=None, **fields):
    declaration = Declaration(system="ours", tasks=roster, **fields)
    return rules.do(plans.for_declaration, caller or rules.operator, declaration)


def test_a_plan_adds_up_the_budgets_and_stores_nothing(rules):
    roster = [rules.new_task(tier=tier) for tier in ("easy", "medium", "hard")]
    before = rules.entries()
    made = plan(rules, *roster, seeds=[1, 2])
    assert (made.runs, made.wall_hours, made.cpu_hours, made.gpu_hours) == (6, 84, 2 * (24 + 48 + 192), 32)
    assert (made.uploads, made.blockers, len(made.warnings)) == ({"grader": 12}, [], 2)
    assert rules.entries() == before


def test_a_plan_names_every_blocker_at_once(rules):
    official, offline, withdrawn = rules.new_task(official=True), rules.new_task(), rules.new_task()
    rules.do(amendments.withdraw, rules.operator, withdrawn, "it leaks", None)
    rules.pass_time(120)
    roster = (official, offline, withdrawn, "no-such-task")
    said = " | ".join(plan(rules, *roster, seeds=[1, 1], protocol_sha256="0" * 64).blockers)
    for cause in ("given twice", "withdrawn", "no task", "mix", "protocol is", "Kaggle token", "no worker"):
        assert cause in said
    assert "grant" in plan(rules, official, caller=rules.caller(Role.TEAM, "red")).blockers[0]
    with refused("bad_request", "no-such-task"):
        rules.declare(offline, "no-such-task")


def test_an_experiment_takes_one_agent_even_on_a_live_run(rules):
    task = rules.new_task()
    experiment = rules.declare(task, seeds=[1, 2])

    def begun(seed, sha256):
        request = ops.Begin(task=task, seed=seed, experiment=experiment, agent_id="a", agent_sha256=sha256)
        return rules.do(begin.begin, rules.operator, request).run

    run = begun(1, "a" * 64)
    for seed in (1, 2):
        with refused("conflict", "another agent"):
            begun(seed, "b" * 64)
    assert begun(1, "a" * 64) == run
    rules.finish(run)
    logged = [entry["agent"] for entry in rules.entries() if entry["kind"] in ("begin", "result")]
    assert logged == [{"mode": "external", "id": "a", "sha256": "a" * 64, "files_sha256": None}] * 2
    assert check(rules.controller).problems == []


def test_a_repeated_declaration_is_one_experiment_and_a_different_one_is_refused(rules):
    task = rules.new_task()
    assert rules.declare(task, id="trial") == rules.declare(task, id="trial")
    assert [entry["kind"] for entry in rules.entries()].count("experiment_declared") == 1
    for change in ({"seeds": [18]}, {"caller": rules.caller(Role.TEAM, "red")}):
        with refused("conflict"):
            rules.declare(task, id="trial", **change)


def test_only_declared_runs_can_join_and_each_only_once(rules):
    task, other = rules.new_task(), rules.new_task()
    experiment = rules.declare(task, profile={"model": "m-1"})
    for stranger, seed in ((other, 17), (task, 18)):
        with refused("conflict", "did not declare"):
            rules.begin(stranger, seed=seed, experiment=experiment)
    with refused("not_found"):
        rules.begin(task, rules.caller(Role.TEAM, "red"), experiment=experiment)
    with refused("conflict", "m-1"):
        rules.do(begin.begin, rules.operator, ops.Begin(task=task, experiment=experiment, model="m-2"))
    run = rules.begin(task, experiment=experiment)
    assert rules.begin(task, experiment=experiment) == run
    assert (rules.finish(run).status, rules.result(run).ranked) == ("agent_failure", True)
    with refused("conflict", "only an infra_failure"):
        rules.begin(task, experiment=experiment)


def test_an_experiment_keeps_the_task_version_that_it_declared(rules, tmp_path):
    task = rules.install(write_task(tmp_path / "old", "moving"))
    experiment, declared = rules.declare(task), rules.do(registry.current, task).sha256
    rules.install(write_task(tmp_path / "new", "moving", data={"hint.txt": "more"}))
    assert rules.result(rules.begin(task, experiment=experiment)).task_sha256 == declared
    assert rules.result(rules.begin(task)).task_sha256 != declared


@on_both
def test_closing_refuses_unresolved_runs_keeps_reruns_visible_and_zeroes_the_unstarted(rules):
    task = rules.new_task()
    experiment = rules.declare(task, seeds=[1, 2])
    failed = rules.lost(task, seed=1, experiment=experiment)
    with refused("conflict", f"{failed}.*needs a rerun"):
        rules.in_experiment(experiment, totals.close)
    assert rules.in_experiment(experiment, declarations.remaining_plan).runs == 2
    rerun = rules.begin(task, seed=1, experiment=experiment)
    with refused("conflict", f"{rerun}.*not finished"):
        rules.in_experiment(experiment, totals.close)
    rules.scored(task, "10.5", seed=1, experiment=experiment)
    for _ in range(2):
        rules.in_experiment(experiment, totals.close)
    assert [rules.result(run).ranked for run in (failed, rerun)] == [False, True]
    (final,) = history(rules, experiment)
    assert (final.overall, final.missing_runs, final.status) == (
        "12.5",
        1,
        "complete_with_missing_as_zero",
    )
    assert [(each["run"], each["experiment_attempt"]) for each in rules.entries()[-1]["runs"]] == [
        (failed, 1),
        (rerun, 2),
    ]
    with refused("conflict", "closed"):
        rules.begin(task, seed=2, experiment=experiment)


@on_both
def test_a_run_that_was_rerun_cannot_also_be_retried(rules):
    task = rules.new_task()
    experiment = rules.declare(task)
    blocked = rules.begin(task, experiment=experiment)
    rules.write(blocked, submission())
    rules.evaluate(blocked)
    rules.pass_time(3700)
    assert rules.finish(blocked).status == "infra_failure"
    rerun = rules.begin(task, experiment=experiment)
    with refused("conflict", rerun):
        rules.as_operator(blocked, retry_blocked)


@on_both
def test_an_abandoned_experiment_stays_listed_and_counted(rules):
    task = rules.new_task()
    first = rules.declare(task)
    rules.in_experiment(first, declarations.abandon, "a bug in the prompt")
    second = rules.declare(task)
    assert rules.entries()[-1]["earlier_experiments"] == 1
    listed = rules.do(declarations.listing, rules.operator, None, 10)
    assert [(each.id, each.state) for each in listed] == [(second, "open"), (first, "abandoned")]
    for step in (
        lambda: rules.begin(task, experiment=first),
        lambda: rules.in_experiment(first, totals.close),
    ):
        with refused("conflict", "abandoned"):
            step()


def test_an_unisolated_run_is_never_ranked(rules):
    rules.report_node(unenforced=["isolation"])
    task = rules.new_task()
    run = rules.begin(task, experiment=rules.declare(task))
    rules.commit(rules.start_job(run))
    assert rules.finish(run).ranked is False


@pytest.fixture
def closed(rules):
    """Two tasks, with the scores 25 and 100."""
    first, second = rules.new_task(), rules.new_task()
    experiment = rules.declare(first, second)
    made = [
        rules.scored(task, raw, experiment=experiment) for task, raw in ((first, "10.5"), (second, "0.5"))
    ]
    rules.in_experiment(experiment, totals.close)
    return experiment, (first, second), made


@on_both
def test_a_withdrawal_adds_new_totals_and_overwrites_nothing(rules, closed):
    experiment, (first, leaking), (_, run) = closed
    before = rules.entries()
    amended = rules.do(amendments.withdraw, rules.operator, leaking, "the target is a column", None)
    assert [(each.old_overall, each.overall) for each in amended.experiments] == [("62.5", "25.0")]
    assert [(each.overall, each.withdrawn) for each in history(rules, experiment)] == [
        ("62.5", []),
        ("25.0", [leaking]),
    ]
    assert rules.entries()[: len(before)] == before
    result = rules.result(run)
    assert (result.score, result.ranked, "task_withdrawn" in result.flags) == (100, False, True)
    with refused("not_found", "withdrawn"):
        rules.begin(leaking)
    with refused("conflict", "withdrawn"):
        rules.install(rules.root / leaking)
    rules.do(amendments.withdraw, rules.operator, first, "so does this", None)
    assert history(rules, experiment)[-1].overall is None


def test_a_correction_ranks_finished_and_live_runs_again_and_keeps_the_old_results(rules, closed):
    experiment, (task, _), (run, _) = closed
    live, old = rules.begin(task), rules.result(run)
    amended = rules.correct(task, [1, 20, 30, 40])
    assert (amended.runs, [each.overall for each in history(rules, experiment)]) == (1, ["62.5", "78.125"])
    new = rules.result(run)
    assert (new.score, new.finished_at, new.rank.reference_count) == (56.25, old.finished_at, 4)
    assert [(each.score, each.snapshot_sha256) for each in new.superseded] == [(25, old.snapshot_sha256)]
    for index in (old.log_index, None):
        verify_receipt(rules.receipt(run, index), rules.vkeys())
    assert rules.finish(live).snapshot_sha256 == new.snapshot_sha256 != old.snapshot_sha256


def test_amendments_before_the_closing_are_in_its_bundle(rules):
    corrected, withdrawn = rules.new_task(), rules.new_task()
    experiment = rules.declare(corrected, withdrawn, seeds=[1, 2])
    rules.scored(corrected, "10.5", seed=1, experiment=experiment)
    rules.lost(withdrawn, seed=1, experiment=experiment)
    rules.correct(corrected, [1, 20])
    rules.correct(corrected, [1, 20, 30, 40])
    rules.scored(corrected, "10.5", seed=2, experiment=experiment)
    rules.do(amendments.withdraw, rules.operator, withdrawn, "it leaks", None)
    rules.in_experiment(experiment, totals.close)
    assert [each.overall for each in history(rules, experiment)] == ["56.25"]


@pytest.mark.parametrize(
    ("change", "code", "cause"),
    [
        ({}, "conflict", "nothing to correct"),
        ({"direction": "higher"}, "bad_request", "direction"),
        ({"rows": []}, "bad_request", "two rows"),
    ],
)
def test_a_correction_must_be_a_sound_snapshot_of_the_same_contest(new_rules, change, code, cause):
    rules = new_rules()
    version = rules.do(registry.current, task := rules.new_task())
    sealed = seal(rules.do(lambda tx: tx.definition(version)).snapshot | change)
    with refused(code, cause):
        rules.do(amendments.correct, rules.operator, task, version.snapshot_sha256, sealed, "why not")


@on_both
def test_feedback_taken_while_a_run_is_live_is_counted_and_stays_as_it_was(rules):
    task = rules.new_task()
    experiment = rules.declare(task, seeds=[1, 2])
    run = rules.begin(task, seed=1, experiment=experiment)
    rules.scored(task, "9.5", seed=2, experiment=experiment)
    rules.scored(task, "8.5")
    rules.scored(task, "7.5", experiment=rules.declare(task))
    rules.scored(task, "6.5", caller=rules.caller(Role.TEAM, "red"))
    rules.scored(rules.new_task(), "6.5")
    idle = rules.begin(task)
    rules.on(run, finish.close, ops.StopReason.FINISHED)
    rules.pass_time(1)
    rules.write(idle, submission())
    rules.evaluate(idle)
    rules.begin(task)
    rules.sweep()
    rules.in_experiment(experiment, totals.close)
    rules.declare(task)
    rules.scored(task, "5.5")
    rules.correct(task, [1, 20])

    entry = rules.receipt(run)["entry"]
    assert (entry["attempt"], entry["other_runs"], entry["other_evaluations"]) == (1, 4, 3)
    verified = verify_bundle(receipts.bundle(rules.controller, rules.operator, experiment), rules.vkeys())
    found = feedback(verified.experiment_log, verified.history)
    assert (found.outside_runs, found.outside_evaluations, found.other_experiments) == (3, 2, 1)
    assert check(rules.controller).problems == []


def test_what_commits_after_a_result_is_not_counted_whatever_its_time(rules):
    task = rules.new_task()
    other = rules.begin(task)
    run = rules.scored(task, "10.5")
    rules.pass_time(-60)
    rules.write(other, submission())
    rules.evaluate(other)
    rules.begin(task)
    rules.correct(task, [1, 20])
    entry = rules.receipt(run)["entry"]
    assert (entry["other_runs"], entry["other_evaluations"]) == (1, 0)


def test_a_bundles_checkpoint_ends_at_its_totals_and_is_never_the_logs_head(rules, closed):
    size = len(rules.entries())
    rules.do(signing.rotate, "olga")
    bundle = receipts.bundle(rules.controller, rules.operator, closed[0])
    assert verify_bundle(bundle, rules.vkeys()[-1:]).checkpoint.size == size
    assert signing.checkpoint(rules.controller).size == size + 1


def test_a_past_that_the_latest_checkpoint_does_not_extend_is_not_signed(rules, closed):
    rules.new_task()
    signing.checkpoint(rules.controller)
    forgery = sa.text("UPDATE log_nodes SET hash = :forged")
    rules.do(lambda tx: tx.session.execute(forgery, {"forged": bytes(32)}))
    with refused("unavailable", "audit check"):
        receipts.bundle(rules.controller, rules.operator, closed[0])


def test_the_runs_of_an_abandoned_experiment_are_not_ranked(rules):
    task = rules.new_task()
    run = rules.scored(task, "10.5", experiment=(experiment := rules.declare(task)))
    assert rules.result(run).ranked
    rules.in_experiment(experiment, declarations.abandon, "a bug in the prompt")
    assert not rules.result(run).ranked


def test_a_new_version_cannot_bring_back_a_board_that_was_corrected_away(rules, tmp_path):
    path = write_task(tmp_path / "task", "moving")
    board, task = path / "private/reference.csv", rules.install(path)
    first, second, third = (range(start, start + 20) for start in (1, 2, 3))

    def add_with(scores):
        board.write_text("id,score\n" + "".join(f"r{score},{score}.0\n" for score in reversed(scores)))
        rules.install(path)
        assert rules.do(registry.current, task).sha256 == folder.load(path).task.sha256()

    rules.correct(task, second)
    rules.correct(task, third)
    corrected = rules.do(registry.current, task).snapshot_sha256
    rules.install(path)
    (path / "brief.md").write_text("Predict y. Good luck.\n")
    os.utime(board, (1e9, 1e9))
    for step in (lambda: rules.install(path), lambda: add_with(first), lambda: add_with(second)):
        with refused("conflict", "correction replaced.*private/reference.csv"):
            step()
    assert rules.do(registry.current, task).snapshot_sha256 == corrected
    add_with(third)
    rules.correct(task, second)
    add_with(second)


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else 1


def test_what_is_accepted_is_never_too_deep_for_its_bundle(rules):
    version = rules.do(registry.current, task := rules.new_task())
    board = rules.do(snapshots.document, version.snapshot_sha256)
    deepest, too_deep = (seal(board | {"notes": [nested(depth)]}) for depth in (30, 31))
    definition = rules.do(lambda tx: tx.definition(version)).model_copy(update={"snapshot": too_deep})
    for step in (
        lambda: rules.declare(task, profile=nested(33)),
        lambda: rules.do(registry.install, rules.operator, definition, None),
        lambda: rules.do(amendments.correct, rules.operator, task, board["sha256"], too_deep, "notes"),
    ):
        with refused("bad_request", "nested more than 32 deep"):
            step()
    rules.do(amendments.correct, rules.operator, task, board["sha256"], deepest, "notes")
    experiment = rules.declare(task, profile=nested(32))
    rules.scored(task, "10.5", experiment=experiment)
    rules.in_experiment(experiment, totals.close)
    assert history(rules, experiment)[0].overall == "25.0"
