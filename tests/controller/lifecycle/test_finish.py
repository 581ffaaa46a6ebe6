import pytest

from mlproctor_controller.evaluations import deliveries, validation
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lifecycle.retry import retry_blocked
from mlproctor_controller.runs import descriptions
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_scoring.errors import CheckCrashed
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.tasks import submission, write_task

pytestmark = pytest.mark.usefixtures("steady_clock")


def evaluated(rules, run, *raw_scores):
    hashes = []
    for at, raw_score in enumerate(raw_scores):
        hashes.append(rules.write(run, submission(at)))
        rules.judge(rules.evaluate(run), raw_score)
    return hashes


@pytest.mark.parametrize(
    ("raw_scores", "standing"),
    [
        (("12.5", "10.5"), 1),
        (("10.5", "12.5"), 0),
        (("10.5", "10.50"), 0),
        (("10.5000002", "10.5000001"), 1),
        (("10.5", None), 0),
        ((None, "10.5"), 1),
    ],
)
def test_the_better_unrounded_score_stands_and_the_earlier_on_a_tie(rules, raw_scores, standing):
    run = rules.begin()
    hashes = evaluated(rules, run, *raw_scores)
    result = rules.finish(run)
    assert (result.status, result.score, result.stop_reason) == ("ok", 25.0, "finished")
    assert (result.raw_score, result.artifact_sha256) == (raw_scores[standing], hashes[standing])
    assert result.submission_id == f"sub-{standing + 1}"
    assert [(each.artifact_sha256, each.snapshot_sha256) for each in result.evaluations] == [
        (sha256, result.snapshot_sha256) for sha256 in hashes
    ]


def test_higher_scores_stand_where_higher_is_better(rules, tmp_path):
    folder = write_task(tmp_path / "r2", "r2")
    settings = folder / "task.toml"
    settings.write_text(settings.read_text().replace("rmse", "r2").replace("lower", "higher"))
    run = rules.begin(rules.install(folder))
    evaluated(rules, run, "9", "10.5")
    assert rules.finish(run).raw_score == "10.5"


@on_both
def test_the_latest_valid_artifact_is_submitted_at_the_finish(rules):
    run = rules.begin()
    rules.write(run, submission(1))
    good = rules.write(run, submission(2))
    rules.write(run, "id,y\nr0,")
    rules.commit(rules.start_job(run), deleted=["submission.csv"])
    assert rules.finish(run).status is None
    (automatic,) = rules.evaluations(run)
    assert (automatic.artifact_sha256, automatic.automatic) == (good, True)


def test_nothing_is_submitted_when_the_latest_valid_artifact_was_evaluated(rules):
    run = rules.begin()
    rules.write(run, submission(9))
    evaluated(rules, run, "3")
    rules.write(run, "nonsense")
    assert len(rules.finish(run).evaluations) == 1


def test_a_latest_table_that_the_grader_has_scored_is_not_checked_again(rules, monkeypatch):
    checked = []
    monkeypatch.setattr(validation, "check_until_valid", lambda *files: checked.append(files) or [])
    run = rules.begin()
    rules.write(run, submission(9))
    evaluated(rules, run, "3")
    assert len(rules.finish(run).evaluations) == 1
    assert checked == []


def test_nothing_is_submitted_with_no_slot_left(rules):
    run = rules.begin()
    evaluated(rules, run, "3", "4")
    rules.write(run, submission(9))
    assert len(rules.finish(run).evaluations) == 2


def test_a_draft_counts_unless_the_job_put_the_earlier_bytes_back(rules):
    run = rules.begin()
    earlier = rules.write(run, submission(1))
    job = rules.start_job(run)
    rules.heartbeat(job, artifact=rules.stored(submission(2)))
    rules.commit(job)
    rules.finish(run)
    assert [each.artifact_sha256 for each in rules.evaluations(run)] == [earlier]


def test_a_crash_of_our_checker_leaves_the_judgement_to_the_platform(rules, monkeypatch):
    def crash(*_):
        raise CheckCrashed("out of memory")

    monkeypatch.setattr(validation, "check_until_valid", crash)
    run = rules.begin()
    latest = rules.write(run, submission())
    rules.finish(run)
    assert [each.artifact_sha256 for each in rules.evaluations(run)] == [latest]


def test_the_deadline_closes_a_run_before_any_sweep(rules):
    run = rules.begin(wall_seconds=10)
    rules.pass_time(10)
    status = rules.on(run, descriptions.status)
    assert (status.state, status.stop_reason, status.seconds_left) == ("finalizing", "deadline", 0)
    for change in (lambda: rules.write(run, "x"), lambda: rules.queue_job(run), lambda: rules.evaluate(run)):
        with refused("run_closed"):
            change()
    assert rules.finish(run).stop_reason == "deadline"


def test_a_score_that_arrives_after_the_deadline_counts_and_grants_no_time(rules):
    run = rules.begin(wall_seconds=10)
    deadline = rules.result(run).deadline
    rules.write(run, submission())
    evaluation = rules.evaluate(run)
    rules.pass_time(20)
    rules.sweep()
    assert (rules.result(run).state, rules.result(run).score) == ("finalizing", None)
    rules.judge(evaluation, "10.5")
    rules.sweep()
    result = rules.result(run)
    assert (result.score, result.stop_reason, result.deadline) == (25.0, "deadline", deadline)


def test_a_run_waits_for_its_running_job_and_cancels_the_queued(rules):
    run = rules.begin(wall_seconds=10)
    running, queued = rules.start_job(run), rules.queue_job(run)
    rules.pass_time(11)
    rules.sweep()
    assert rules.heartbeat(running).stop
    assert (rules.result(run).state, rules.job(run, queued).state) == ("finalizing", "cancelled")
    rules.commit(
        running, put={"submission.csv": rules.file(submission())}, code=JobCode.CANCELLED, wall_seconds=10
    )
    rules.sweep()
    assert (rules.job(run, running).state, len(rules.evaluations(run))) == ("timed_out", 1)


def test_what_a_job_wrote_long_after_the_deadline_does_not_count(rules):
    run = rules.begin(wall_seconds=5)
    job = rules.start_job(run)
    rules.pass_time(25)
    late = rules.stored(submission(1))
    rules.heartbeat(job, artifact=late)
    rules.commit(job, put={"submission.csv": rules.file(submission())}, wall_seconds=25)
    rules.sweep()
    assert (rules.result(run).state, rules.evaluations(run)) == ("finished", [])


def test_no_artifact_is_an_agent_failure(rules):
    result = rules.finish(rules.begin(starter={"submission.csv": submission(50)}))
    assert (result.status, result.score, result.blame, result.raw_score) == (
        "agent_failure",
        0,
        "agent",
        None,
    )


@pytest.mark.parametrize("was_evaluated", [True, False])
def test_only_invalid_artifacts_is_an_invalid_submission(rules, was_evaluated):
    run = rules.begin()
    rules.write(run, "nonsense")
    if was_evaluated:
        rules.judge(rules.evaluate(run), None)
    result = rules.finish(run)
    assert (result.status, result.score, len(result.evaluations)) == ("invalid_submission", 0, was_evaluated)


def test_a_lost_last_job_with_no_evaluation_is_not_a_zero(rules):
    run = rules.begin(wall_seconds=20)
    rules.start_job(run)
    rules.queue_job(run)
    rules.pass_time(31)
    rules.sweep()
    result = rules.result(run)
    assert (result.status, result.score, result.blame) == ("infra_failure", None, "service")


def test_a_blocked_evaluation_keeps_its_slot_and_can_be_retried(rules):
    run = rules.begin()
    evaluated(rules, run, "15.5")
    rules.write(run, submission(7))
    second = rules.evaluate(run)
    rules.pass_time(3601)
    rules.do(deliveries.postpone, rules.do(deliveries.claim, second.id, "broker"), "outage")
    assert rules.on(run, descriptions.status).submissions_left == 0
    result = rules.finish(run)
    assert (result.status, result.score, result.blame) == ("ok", 6.25, None)

    rules.as_operator(run, retry_blocked)
    assert (rules.result(run).state, rules.result(run).status) == ("finalizing", None)
    rules.judge(second, "10.5")
    rules.sweep()
    assert (rules.result(run).status, rules.result(run).score) == ("ok", 25.0)
    with refused("conflict"):
        rules.as_operator(run, retry_blocked)


def test_an_evaluation_that_no_broker_takes_is_published_again_and_at_last_blocked(rules):
    run = rules.begin()
    rules.write(run, submission())
    evaluation = rules.evaluate(run).id
    rules.pass_time(11)
    rules.sweep()
    assert rules.published == [evaluation] * 2
    rules.pass_time(3600)
    assert rules.finish(run).status == "infra_failure"


def test_memory_that_could_not_be_held_back_exceeds_the_budget(rules):
    rules.report_node(unenforced=["memory"])
    run = rules.begin(memory_mib=100)
    rules.commit(rules.start_job(run), peak_memory_bytes=101 * 2**20)
    evaluated(rules, run, "1")
    result = rules.finish(run)
    assert (result.status, result.score, result.conditions.unenforced_limits) == (
        "budget_exceeded",
        0,
        ["memory"],
    )


def test_cancelling_scores_what_there_is(rules):
    run = rules.begin()
    evaluated(rules, run, "10.5")
    rules.as_operator(run, finish.cancel)
    result = rules.finish(run)
    assert (result.stop_reason, result.score) == ("cancelled", 25.0)


def test_flags_change_no_score(rules):
    rules.report_node(cores=2)
    run = rules.begin()
    rules.commit(rules.start_job(run), put={"SUMMARY.md": rules.file("Chose the mean.")})
    evaluated(rules, run, "0.5")
    result = rules.finish(run)
    assert result.flags == ["missing_experiments_md", "beats_every_reference", "below_tier"]
    assert (result.score, result.conditions.hardware[0].cores) == (100.0, 2)


def test_a_job_that_is_queued_at_the_last_moment_earns_no_rerun(rules):
    run = rules.begin(wall_seconds=1000)
    rules.pass_time(950)
    rules.queue_job(run)
    rules.pass_time(51)
    assert rules.finish(run).status == "agent_failure"


@on_both
def test_our_own_absence_does_not_block_an_evaluation(rules):
    run = rules.begin()
    rules.write(run, submission())
    evaluation = rules.evaluate(run)
    rules.pass_time(4000)
    rules.do(deliveries.republish_all)
    rules.sweep()
    rules.do(deliveries.postpone, rules.do(deliveries.claim, evaluation.id, "broker"), "still scoring")
    assert rules.evaluations(run)[0].state == "pending"
