"""Artifacts that were never submitted, scored after their run."""

from datetime import timedelta

import pytest

from mlproctor_broker.broker import Broker
from mlproctor_broker.platforms.grader import GraderPlatform
from mlproctor_controller.audit import integrity
from mlproctor_controller.errors import Refusal
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.experiments import attempts, totals
from mlproctor_controller.maintenance import gc
from mlproctor_controller.storage.tables import Role
from mlproctor_scoring.spec import Verdict
from tests.support.tasks import write_judged_task


@pytest.fixture
def database(request):
    return getattr(request, "param", "sqlite")


def with_drafts(rules, task, *drafts, final="5", **options):
    """A finished run that wrote the drafts, and submitted only what came after them."""
    run = rules.begin(task, **options)
    for text in (*drafts, f"final {final}"):
        rules.write(run, text)
    rules.judge(rules.evaluate(run), final)
    rules.finish(run)
    return run


def offered(rules):
    rules.published.clear()
    rules.sweep()
    return [subject for subject in rules.published if subject.startswith("attempt_")]


def score_next(rules, raw_score):
    (attempt,) = offered(rules)
    delivery = rules.do(deliveries.claim, attempt, "broker")
    rules.do(deliveries.record_verdict, delivery, Verdict(valid=True, raw_score=raw_score))


def states(rules, run):
    return [step.state for step in rules.on(run, attempts.view).steps]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
def test_attempts_change_no_result_and_the_teams_later_results_count_them(rules):
    task = rules.new_task()
    run = with_drafts(rules, task, "a", "b", "a")
    earlier = rules.scored(task, "7")
    before = rules.result(run)
    rules.as_operator(run, attempts.request)
    logged = len(rules.entries())
    rules.as_operator(run, attempts.request)
    assert len(rules.entries()) == logged
    score_next(rules, "2")
    score_next(rules, "9")
    seen = rules.on(run, attempts.view)
    assert [(step.raw_score, step.slot) for step in seen.steps] == [("2", None), ("9", None), ("5", 1)]
    assert (seen.best_attempt, seen.best_submission) == ("2", "5")
    assert (rules.result(run), offered(rules)) == (before, [])

    later, foreign = rules.scored(task, "7"), rules.scored(task, "7", caller=rules.caller(Role.TEAM, "red"))
    counts = [rules.receipt(each)["entry"]["outside_evaluations"] for each in (earlier, later, foreign)]
    assert counts == [1, 4, 0]
    assert integrity.check(rules.controller).problems == []


def test_attempts_go_one_at_a_time_and_after_real_evaluations(rules):
    task = rules.new_task()
    run, live = with_drafts(rules, task, "a", "b"), rules.begin(task)
    rules.write(live, "urgent")
    evaluation = rules.evaluate(live)
    rules.as_operator(run, attempts.request)
    assert offered(rules) == []
    rules.judge(evaluation, "1")
    assert len(offered(rules)) == 1
    assert offered(rules) == []


def test_an_attempt_outlives_its_broker_and_is_blocked_in_the_end_until_it_is_asked_for_again(rules):
    run = with_drafts(rules, rules.new_task(), "a")
    rules.as_operator(run, attempts.request)
    (attempt,) = offered(rules)
    lost = rules.do(deliveries.claim, attempt, "broker")
    assert rules.do(deliveries.claim, attempt, "another") is None
    rules.pass_time(deliveries.LEASE_SECONDS + 1)
    assert offered(rules) == [attempt]
    with pytest.raises(Refusal, match="taken this evaluation over"):
        rules.do(deliveries.record_verdict, lost, Verdict(valid=True, raw_score="0"))
    rules.pass_time(3600)
    assert (offered(rules), states(rules, run)) == ([], ["blocked", "scored"])
    rules.as_operator(run, attempts.request)
    assert integrity.check(rules.controller).problems == []
    score_next(rules, "3")
    assert states(rules, run) == ["scored", "scored"]


def test_of_too_many_versions_some_are_spread_over_the_run_and_asking_again_adds_none(rules, monkeypatch):
    monkeypatch.setattr(attempts, "MOST_PER_RUN", 3)
    run = with_drafts(rules, rules.new_task(), *"abcde")
    for _ in range(2):
        rules.as_operator(run, attempts.request)
        assert states(rules, run) == ["pending", "unscored", "pending", "unscored", "pending", "scored"]


def test_attempts_are_refused_where_someone_could_still_learn_from_them(new_rules):
    rules = new_rules(platforms={"grader", "kaggle"})
    task = rules.new_task()
    experiment = rules.declare(task)
    refused = {
        "not finished": rules.begin(task),
        "official task": with_drafts(rules, rules.new_task(official=True), "a"),
        "is open": with_drafts(rules, task, "a", experiment=experiment),
    }
    for reason, run in refused.items():
        with pytest.raises(Refusal, match=reason):
            rules.as_operator(run, attempts.request)
    rules.in_experiment(experiment, totals.close)
    rules.as_operator(refused["is open"], attempts.request)
    assert states(rules, refused["is open"]) == ["pending", "scored"]


def test_collection_keeps_an_overwritten_draft_and_a_lost_one_is_blocked_and_not_invalid(rules):
    run = with_drafts(rules, rules.new_task(), "a")
    draft = rules.on(run, attempts.view).steps[0].artifact_sha256
    for _ in range(2):
        rules.pass_time(2 * gc.HELD.total_seconds())
        gc.collect(rules.controller, timedelta())
    assert rules.controller.blobs.size(draft) == 1

    (rules.root / "blobs" / draft[:2] / draft).unlink()
    rules.as_operator(run, attempts.request)
    platform = GraderPlatform(rules.controller.settings.grader_url, "never sent")
    Broker(rules.controller, {"grader": platform}, "broker").process(*offered(rules))
    platform.close()
    assert states(rules, run) == ["blocked", "scored"]


def test_a_slow_judge_and_its_player_are_given_their_own_time_on_top_of_our_patience(rules):
    player = "[grading.player]\nseconds = 7200\n"
    run = rules.begin(rules.install(write_judged_task(rules.root / "slow", "slow", tables=player)))
    rules.write(run, "1", "guess.txt")
    delivery = rules.do(deliveries.claim, rules.evaluate(run).id, "broker")
    rules.do(deliveries.record_submission, delivery, "sub")
    rules.pass_time(3600 + 7200 + delivery.task.grading.seconds / 2)
    rules.do(deliveries.postpone, delivery, "still scoring")
    assert rules.evaluations(run)[0].state == "pending"
