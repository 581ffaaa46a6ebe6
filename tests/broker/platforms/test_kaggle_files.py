import hashlib
import threading

import pytest
import sqlalchemy as sa

from mlproctor_controller.audit import integrity
from mlproctor_controller.storage.tables import Evaluation
from tests.support.kaggle import DROP, Reply, error
from tests.support.kaggle.submissions import NO_RULES, QUOTA_SPENT
from tests.support.tasks import submission
from tests.support.waiting import until

HOUR = 3600
DOUBTS = [DROP, error(500), Reply(200, b"<html>"), Reply(200, {"message": "Successfully submitted"})]


def rejecting(reason):
    def score(content):
        raise ValueError(reason)

    return score


@pytest.mark.parametrize(("field", "score"), [("private", "0.25"), ("public", "0.5")])
def test_a_file_is_sent_as_it_is_and_scored_by_the_tasks_field(exam, field, score):
    it = exam(task={"score_field": field})
    row = it.end()
    assert (row.state, row.raw_score, row.submission_id) == ("scored", score, "50000001")
    assert (it.contest.files, row.uploaded_sha256) == ([it.content], None)
    assert it.contest.submissions[0]["description"] == f"mlproctor {it.id}"
    assert "50000001" not in it.seen_by_agent()


@pytest.mark.parametrize("private", ["", "1,5"])
def test_a_missing_score_is_never_replaced_by_the_other_or_by_zero(exam, private):
    it = exam()
    it.contest.score = lambda content: ("0.5", private)
    assert it.process(3).state == "pending"
    it.rules.pass_time(49 * HOUR)
    assert "private score" in it.end().platform_message
    assert (it.row.state, it.row.raw_score) == ("blocked", None)


def test_a_repaired_file_is_uploaded_repaired_and_both_hashes_are_logged_and_audited(exam, new_rules):
    own = new_rules(platforms={"kaggle"})
    it = exam(
        submission(4).replace("\n", "\r\n").encode("utf-16"), checked=True, rules=own, task={"tier": "easy"}
    )
    row = it.end()
    (sent,) = it.contest.files
    assert sent.decode().startswith("id,y\nr0,7310004.517")
    hashes = [hashlib.sha256(each).hexdigest() for each in (it.content, sent)]
    assert row.repairs
    record = it.rules.finish(it.run).evaluations[0].model_dump()
    verdict = next(each for each in it.rules.entries() if each["kind"] == "verdict")
    for place in (record, verdict, it.rules.receipt(it.run)["entry"]["evaluations"][0]):
        assert [place["artifact_sha256"], place["uploaded_sha256"]] == hashes
    assert integrity.check(it.rules.controller).problems == []
    it.rules.do(lambda tx: tx.session.execute(sa.update(Evaluation).values(uploaded_sha256="0" * 64)))
    assert "uploaded_sha256" in integrity.check(it.rules.controller).problems[0]


def test_a_file_that_our_check_refuses_is_invalid_with_no_call_to_kaggle(exam):
    it = exam(b"id,y\nr0,1\n", checked=True)
    assert (it.end().state, it.kaggle.calls) == ("invalid", [])
    assert "19 of 20" in it.seen_by_agent()


def test_a_large_file_is_sent_zipped_and_the_zips_hash_is_recorded(exam):
    it = exam(kaggle_zip_above_bytes=100)
    row = it.end()
    (blob,) = it.kaggle.submissions.blobs.values()
    assert (blob.name, it.contest.files) == ("submission.zip", [it.content])
    assert row.uploaded_sha256 == hashlib.sha256(blob.content).hexdigest()


@pytest.mark.parametrize("reason", ["", "Evaluation Exception: Zanzibar has no id 'Kaggle Error'"])
def test_a_file_that_turns_to_error_later_is_invalid_in_our_words(exam, reason):
    it = exam()
    it.contest.score = rejecting(reason)
    row = it.end()
    assert (row.state, row.platform_message) == (
        "invalid",
        f"Kaggle rejected it: {reason or 'it gave no reason'}",
    )
    assert "could not be scored" in it.seen_by_agent()
    assert not [word for word in ("Zanzibar", "Kaggle", "50000001") if word in it.seen_by_agent()]


@pytest.mark.parametrize("reason", ["Kaggle Error", "A system error. Please try resubmitting."])
def test_kaggles_own_failure_to_score_is_blocked_and_not_sent_again(exam, reason):
    it = exam()
    it.contest.score = rejecting(reason)
    assert it.process(3).state == "pending"
    it.rules.pass_time(49 * HOUR)
    assert it.process().state == "blocked"
    it.contest.submissions[0] |= {"status": "COMPLETE", "privateScore": "0.3"}
    it.retry()
    assert (it.end().raw_score, len(it.ours())) == ("0.3", 1)


def test_a_spent_quota_waits_for_the_next_day_and_uploads_nothing_meanwhile(exam):
    it = exam()
    it.contest.today = it.contest.daily
    it.process()
    it.rules.pass_time(25 * HOUR)
    row = it.process()
    assert (row.state, row.intent_at, it.kaggle.count("StartSubmissionUpload")) == ("pending", None, 0)
    assert "00:00 UTC" in row.platform_message
    it.contest.today = 0
    assert it.end().raw_score == "0.25"


def test_an_account_with_no_team_yet_is_not_taken_to_have_spent_its_quota(exam):
    it = exam()
    it.kaggle.handlers["GetSubmissionLimits"] = lambda body: {}
    assert it.end().state == "scored"


@pytest.mark.parametrize(
    ("change", "said"),
    [({"entered": False}, "rules"), ({"disabled": True}, "disabled"), ({"code": True}, "only notebooks")],
)
def test_a_competition_that_cannot_take_the_file_is_pending_then_blocked_and_can_be_retried(
    exam, change, said
):
    it = exam()
    usual = {name: getattr(it.contest, name) for name in change}
    vars(it.contest).update(change)
    assert it.process().state == "pending"
    it.rules.pass_time(49 * HOUR)
    row = it.process()
    assert (row.state, it.kaggle.count("upload")) == ("blocked", 0)
    assert said in row.platform_message
    assert said not in it.seen_by_agent()
    assert it.rules.finish(it.run).score is None
    vars(it.contest).update(usual)
    it.retry()
    assert it.end().raw_score == "0.25"


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        (error(400, QUOTA_SPENT), "allowance"),
        (Reply(200, {"message": QUOTA_SPENT}), "allowance"),
        (error(403, NO_RULES), "rules"),
        (error(404), "no late submissions"),
        (Reply(400), "size limit"),
        (error(429), "429"),
    ],
)
def test_a_definite_refusal_leaves_no_doubt(exam, refusal, said):
    it = exam()
    it.kaggle.fail("CreateSubmission", refusal)
    row = it.process()
    assert (row.state, row.intent_at, row.submission_id) == ("pending", None, None)
    assert said in row.platform_message
    assert (it.end().raw_score, len(it.ours()), it.kaggle.count("ListSubmissions")) == ("0.25", 1, 0)


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubtful_call_that_took_effect_is_found_behind_a_lagging_list_and_later_pages(exam, doubt):
    it = exam()
    it.contest.lagging, it.kaggle.submissions.page_size = True, 2
    it.kaggle.fail("CreateSubmission", doubt, after=True)
    it.process(2)
    it.rules.pass_time(10 * HOUR)
    assert "counts 1 more" in it.process().platform_message
    for _ in range(5):
        it.kaggle.submissions.enter(it.contest, "by hand", bytes)
    it.contest.lagging = False
    assert (it.end().submission_id, it.kaggle.count("CreateSubmission")) == ("50000001", 1)


def test_a_doubtful_call_that_did_nothing_is_repeated_only_after_the_wait_and_a_whole_list(exam):
    it = exam()
    it.contest.pending_looks, it.kaggle.submissions.page_size = 0, 1
    for _ in range(2):
        it.kaggle.submissions.enter(it.contest, "by hand", bytes)
    it.kaggle.fail("CreateSubmission", DROP)
    it.process()
    it.rules.pass_time(1200)
    it.process()
    it.rules.pass_time(700)
    it.kaggle.fail("ListSubmissions", lambda call: None)
    it.kaggle.fail("ListSubmissions", error(500))
    it.process()
    it.kaggle.fail("ListSubmissions", Reply(200, {}))
    it.process()
    assert it.kaggle.count("CreateSubmission") == 1
    assert (it.end().raw_score, len(it.ours())) == ("0.25", 1)


def test_a_refusal_does_not_clear_an_earlier_doubt(exam):
    it = exam(kaggle_doubt_seconds=0)
    it.kaggle.fail("CreateSubmission", DROP)
    it.kaggle.fail("CreateSubmission", error(429))
    it.process(2)
    late = it.kaggle.submissions.enter(it.contest, f"mlproctor {it.id}", bytes)
    assert (it.end().submission_id, len(it.ours())) == (str(late["ref"]), 1)


def test_a_count_that_never_agrees_with_the_list_is_the_operators_to_decide(exam):
    it = exam()
    it.contest.lagging = True
    it.kaggle.submissions.enter(it.contest, "never listed", bytes)
    it.kaggle.fail("CreateSubmission", DROP)
    it.process()
    it.rules.pass_time(49 * HOUR)
    it.kaggle.fail("GetSubmissionLimits", error(503))
    assert it.process().state == "blocked"
    it.retry()  # of an outage, so nobody has decided anything
    it.rules.pass_time(49 * HOUR)
    assert "proctor runs retry" in it.process().platform_message
    assert it.ours() == []
    it.retry()
    assert (it.end().state, len(it.ours())) == ("scored", 1)


@pytest.mark.parametrize("answer", [error(404), Reply(200, {"status": "RESCORING"}), DROP])
def test_a_submission_that_cannot_be_read_back_yet_stays_pending(exam, answer):
    it = exam()
    it.kaggle.fail("GetSubmission", answer, times=3)
    assert it.process(3).state == "pending"
    assert (it.end().raw_score, len(it.ours())) == ("0.25", 1)


def test_pauses_start_after_retry_after_and_double_to_a_bound(exam):
    it = exam(kaggle_poll_seconds=100)
    it.kaggle.fail("GetCompetition", error(429, retry_after=2000), times=9)
    pauses = [
        it.rules.do(lambda tx, row: row.due_at - tx.now, it.process()).total_seconds() for _ in range(9)
    ]
    assert pauses == pytest.approx([2000 + min(100 * 2**at, 12000) for at in range(9)], abs=40)


def test_a_storage_host_that_is_down_spends_nothing(exam):
    it = exam()
    it.kaggle.fail("upload", DROP, times=100)
    row = it.process(2)
    assert (row.intent_at, it.kaggle.count("CreateSubmission")) == (None, 0)
    assert "storage host" in row.platform_message
    it.kaggle.mend()
    assert it.end().state == "scored"


def test_a_hanging_kaggle_holds_no_more_than_its_share_of_threads(exam):
    exams = [exam() for _ in range(5)]
    broker, kaggle, over = exams[0].broker, exams[0].kaggle, threading.Event()
    kaggle.fail("GetCompetition", lambda call: over.wait(120) and DROP, times=4)
    threads = [threading.Thread(target=broker.process, args=[each.id]) for each in exams[:4]]
    for thread in threads:
        thread.start()
    until(lambda: kaggle.count("GetCompetition") == 4)
    broker.process(exams[4].id)
    over.set()
    for thread in threads:
        thread.join()
    assert "busy" in exams[4].row.platform_message


def test_patience_is_the_platforms_own_unless_it_is_set(rules):
    def patience(**given):
        settings = rules.controller.settings.model_copy(update=given)
        return settings.patience("grader"), settings.patience("kaggle")

    assert patience() == (HOUR, 48 * HOUR)
    assert patience(platform_patience_seconds=5) == (5, 5)
    assert patience(official_patience_seconds=7) == (HOUR, 7)


@pytest.mark.parametrize("score", ["Infinity", "-inf", "NaN", "∞", "1e999"])
def test_a_file_whose_score_is_not_finite_is_invalid_and_earns_no_rerun(exam, score):
    it = exam()
    it.contest.score = lambda content: (score, score)
    assert (it.process(3).state, it.row.raw_score) == ("invalid", None)


@pytest.mark.parametrize("call", ["StartSubmissionUpload", "CreateSubmission"])
@pytest.mark.parametrize(("mib", "state"), [(11, "invalid"), (1, "pending")])
def test_a_refusal_with_no_reason_is_the_agents_fault_only_for_a_large_file(exam, call, mib, state):
    it = exam(b"1" * mib * 2**20)
    it.kaggle.fail(call, Reply(400), times=30)
    assert it.process(2).state == "pending"
    assert it.process(2).state == state


def test_a_refusal_with_a_reason_that_we_do_not_know_is_not_put_down_to_the_files_size(exam):
    it = exam(b"1" * 11 * 2**20)
    it.kaggle.fail(
        "CreateSubmission", Reply(400, {"code": 400, "message": "Your team is suspended"}), times=30
    )
    assert it.process(4).state == "pending"
