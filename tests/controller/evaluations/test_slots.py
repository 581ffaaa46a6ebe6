import pytest

from mlproctor.operations import EntryType
from mlproctor_controller import limits
from mlproctor_controller.evaluations import deliveries, submissions
from mlproctor_controller.runs import descriptions, workspaces
from mlproctor_controller.schemas.worker import DIRECTORY, FileEntry
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.tasks import submission

pytestmark = pytest.mark.usefixtures("steady_clock")


def left(rules, run):
    return rules.on(run, descriptions.status).submissions_left


def test_a_third_artifact_finds_no_slot(rules):
    run = rules.begin()
    for error in (1, 2):
        rules.write(run, submission(error))
        assert rules.evaluate(run).slot == error
    rules.write(run, submission(3))
    with refused("no_submissions_left"):
        rules.evaluate(run)


def test_identical_artifact_reuses_its_evaluation_even_with_no_slot_left(rules):
    run = rules.begin()
    made = []
    for error in (1, 1, 2, 1):
        rules.write(run, submission(error))
        made.append(rules.evaluate(run).id)
    assert made[0] == made[1] == made[3] != made[2]


def test_a_repeated_request_gets_its_evaluation_whatever_happened_since(rules):
    run = rules.begin()
    rules.write(run, submission(1))
    first = rules.evaluate(run, "a")
    assert rules.evaluate(run, "alias").id == first.id
    rules.write(run, submission(2))
    assert {rules.evaluate(run, name).id for name in ("a", "alias")} == {first.id}
    assert left(rules, run) == 1
    rules.finish(run)
    assert rules.evaluate(run, "a").id == first.id
    with refused("run_closed"):
        rules.evaluate(run, "b")


@pytest.mark.parametrize(
    "entry", [None, DIRECTORY, FileEntry(type=EntryType.SYMLINK, target="/data/sample_submission.csv")]
)
def test_anything_but_a_file_is_no_artifact_and_uses_no_slot(rules, entry):
    run = rules.begin()
    rules.commit(rules.start_job(run), put={"submission.csv": entry} if entry else {})
    with refused("no_artifact"):
        rules.evaluate(run, "a")
    assert left(rules, run) == 2


def test_an_invalid_artifact_uses_a_slot(rules):
    run = rules.begin()
    rules.write(run, "nonsense")
    rules.judge(rules.evaluate(run), None)
    assert left(rules, run) == 1


def test_an_oversized_artifact_is_invalid_without_being_carried(rules, monkeypatch):
    monkeypatch.setattr(limits, "ARTIFACT_BYTES", 10)
    run = rules.begin()
    rules.write(run, submission())
    assert rules.evaluate(run).state == "invalid"
    assert rules.published == []


def test_an_offline_task_may_change_its_slots_feedback_and_artifact(rules):
    run = rules.begin(submissions=3, feedback="none", path="out/guess.csv")
    for error in (3, 1, 2):
        rules.write(run, submission(error), "out/guess.csv")
        rules.judge(rules.evaluate(run), str(error))
    assert [rules.on(run, submissions.view, each).raw_score for each in rules.evaluations(run)] == [None] * 3
    assert rules.result(run).raw_score is None
    assert rules.finish(run).raw_score == "1"


@on_both
def test_a_change_that_would_commit_after_the_deadline_is_undone(rules):
    run = rules.begin(wall_seconds=100)
    rules.write(run, submission())

    def slowly(tx, run):
        submissions.freeze(tx, run, None)
        workspaces.write(tx, run, "late.txt", rules.stored("late"))
        rules.step_clock(101)

    with refused("run_closed"):
        rules.on(run, slowly)
    assert (left(rules, run), rules.published) == (2, [])
    with refused("not_found"):
        rules.on(run, workspaces.file, None, "late.txt")


@on_both
def test_only_one_broker_holds_an_evaluation_and_a_replaced_one_cannot_record(rules):
    run = rules.begin()
    rules.write(run, submission())
    evaluation = rules.evaluate(run).id
    first = rules.do(deliveries.claim, evaluation, "one")
    assert rules.do(deliveries.claim, evaluation, "two") is None
    rules.pass_time(deliveries.LEASE_SECONDS + 1)
    rules.sweep()
    assert rules.do(deliveries.claim, evaluation, "two")
    with refused("lease_lost"):
        rules.do(deliveries.record_intent, first)
