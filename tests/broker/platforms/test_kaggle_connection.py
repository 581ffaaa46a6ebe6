import base64
import email.utils
import socket
import threading
import time
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from mlproctor_broker.platform import NoEffect, PermanentError
from mlproctor_broker.platforms.kaggle import direct, errors, storage
from mlproctor_broker.platforms.kaggle.connection import Connection
from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
from mlproctor_broker.platforms.kaggle.submissions import Submissions
from tests.support.kaggle import DROP, KEY, TOKEN, USERNAME, Contest, Reply, error
from tests.support.kaggle.submissions import NO_RULES, QUOTA_SPENT

HTML = {"Content-Type": "text/html"}
CLOSED = "Submission not allowed:  Submissions have been\ndisabled for this competition."
NOTEBOOKS = "Submission not allowed:  This competition only accepts Submissions from Notebooks."


@pytest.fixture
def contest(kaggle):
    return kaggle.contests.setdefault("leaves", Contest())


@pytest.fixture
def file(tmp_path):
    (tmp_path / "s.csv").write_bytes(b"id,y\n" + b"a,1\n" * 100)
    return tmp_path / "s.csv"


def limits(connection):
    return connection.call("GetSubmissionLimits", competition_name="leaves")


@pytest.mark.parametrize(
    ("reply", "kind", "said"),
    [
        (error(400, QUOTA_SPENT), errors.QuotaSpent, "daily Submission allowance"),
        (error(400, QUOTA_SPENT, flat=True), errors.QuotaSpent, "00:00 UTC"),
        (error(400, QUOTA_SPENT, status=200), errors.QuotaSpent, "400"),
        (error(400, QUOTA_SPENT, flat=True, status=200), errors.QuotaSpent, "400"),
        (error(400, QUOTA_SPENT + CLOSED), errors.SubmissionsClosed, "no late submissions"),
        (error(400, NOTEBOOKS), errors.WrongKind, "submission.kind"),
        (error(403, NO_RULES, flat=True), errors.RulesNotAccepted, "web page"),
        (error(403, "Permission denied"), errors.Forbidden, "spelling"),
        (error(401, f"bad token {TOKEN}"), errors.Unauthorized, "PROCTOR_KAGGLE_TOKEN"),
        (error(429, "Slow\x1b[2J down"), errors.RateLimited, "Slow [2J down"),
        (Reply(400), errors.Refused, "no reason"),
        (error(500, "Oops"), errors.KaggleTrouble, "500: Oops"),
        (error(503, "Oops", status=200), errors.KaggleTrouble, "503"),
        (error(409, "Aborted"), errors.KaggleTrouble, "409"),
        (Reply(502, b"<html>Bad gateway</html>", HTML), errors.KaggleTrouble, "502"),
        (Reply(502, b"{cut", {"Content-Type": "application/json"}), errors.KaggleTrouble, "502"),
        (Reply(200, b"<html>Sign in</html>", HTML), errors.KaggleTrouble, "could not be read"),
        (Reply(200, {"ref": 7}, cut_after=3), errors.KaggleTrouble, "did not answer"),
        (DROP, errors.KaggleTrouble, "did not answer"),
    ],
)
def test_every_shape_of_error_is_named_and_only_a_refusal_is_certain(kaggle, reply, kind, said):
    kaggle.fail("CreateSubmission", reply)
    with pytest.raises(errors.KaggleTrouble) as caught:
        kaggle.connection(tries=1).call("CreateSubmission", competition_name="leaves")
    assert type(caught.value) is kind
    assert isinstance(caught.value, NoEffect) == (kind is not errors.KaggleTrouble)
    assert said in str(caught.value)
    assert TOKEN not in str(caught.value)


def test_a_call_that_never_left_is_certain_and_one_that_timed_out_is_not(kaggle):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nowhere = kaggle.connection(tries=1, kaggle_endpoint=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(errors.Unreachable, match="refused"):
            nowhere.call("CreateSubmission")
    over = threading.Event()
    kaggle.fail("CreateSubmission", lambda call: over.wait(60) and DROP)
    with pytest.raises(errors.KaggleTrouble, match="timed out") as caught:
        kaggle.connection(kaggle_timeout_seconds=0.3).call("CreateSubmission")
    over.set()
    assert not isinstance(caught.value, NoEffect)


def test_backoff_grows_on_top_of_retry_after_and_is_bounded(kaggle, contest, monkeypatch):
    pauses = []
    monkeypatch.setattr(f"{Connection.__module__}.time", SimpleNamespace(sleep=pauses.append))
    connection = kaggle.connection(tries=4, kaggle_poll_seconds=4)
    kaggle.fail("GetSubmissionLimits", error(429, retry_after=30), times=4)
    with pytest.raises(errors.RateLimited):
        limits(connection)
    assert len(pauses) == 3
    assert all(30 + 3 * 2**at <= pause <= 30 + 4 * 2**at for at, pause in enumerate(pauses))
    kaggle.fail("GetSubmissionLimits", error(429, retry_after=email.utils.formatdate(time.time() + 3600)))
    with pytest.raises(errors.RateLimited) as caught:
        limits(connection)
    assert 3000 < caught.value.retry_after <= 3600
    kaggle.fail("GetSubmissionLimits", DROP)
    assert limits(connection).num_allowed_now == 100


def test_a_call_that_creates_is_not_repeated_after_a_doubt(kaggle):
    kaggle.fail("CreateSubmission", error(429))
    kaggle.fail("CreateSubmission", error(500), times=3)
    with pytest.raises(errors.KaggleTrouble, match="500"):
        kaggle.connection().call("CreateSubmission")
    assert kaggle.count("CreateSubmission") == 2


def test_only_the_given_credentials_are_sent_and_a_token_given_as_the_key_works(kaggle, contest, monkeypatch):
    monkeypatch.setenv("KAGGLE_API_TOKEN", "somebody-elses")
    monkeypatch.setenv("KAGGLE_API_ENVIRONMENT", "nonsense")
    limits(kaggle.connection(kaggle_token=None, kaggle_username=USERNAME, kaggle_key=KEY + "\n"))
    limits(kaggle.connection(kaggle_token=None, kaggle_username=USERNAME, kaggle_key=TOKEN))
    pair = base64.b64encode(f"{USERNAME}:{KEY}".encode()).decode()
    assert [call.headers["Authorization"] for call in kaggle.calls] == [f"Basic {pair}", f"Bearer {TOKEN}"]
    with pytest.raises(errors.Refused, match="no Kaggle credentials"):
        kaggle.connection(kaggle_token=None, kaggle_username=USERNAME)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kaggle_token", '{"key": "hunter2"}'),
        ("kaggle_endpoint", "http://hunter2.invalid"),
        ("kaggle_poll_seconds", "Infinity"),
    ],
)
def test_a_bad_setting_is_refused_without_being_shown(name, value):
    with pytest.raises(ValidationError, match=name) as caught:
        KaggleSettings(**{name: value})
    assert value not in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_an_address_given_as_the_competition_is_refused_before_any_call(kaggle):
    with pytest.raises(PermanentError, match="last part of its address"):
        Submissions(kaggle.connection(), "https://platform.invalid/c/leaves")
    assert kaggle.calls == []
    with pytest.raises(errors.Forbidden, match="spelling"):
        Submissions(kaggle.connection(), "leafs").allowance()


def test_an_upload_goes_on_from_where_the_storage_host_reset_it(kaggle, contest, file):
    kaggle.submissions.cut_uploads_after = [0, 100, 50, 10, 10]
    token = Submissions(kaggle.connection(), "leaves").upload(file, "s.csv")
    assert kaggle.submissions.blobs[token].content == file.read_bytes()
    assert [len(call.body) for call in kaggle.calls if call.method == "upload"][-1] == 405 - 170


@pytest.mark.parametrize("reply", [DROP, Reply(404), Reply(308)])
def test_a_failed_upload_raises_and_keeps_its_signed_address_to_itself(kaggle, file, reply):
    kaggle.fail("upload", reply, times=20)
    with pytest.raises(errors.KaggleTrouble, match="storage host") as caught:
        storage.put(kaggle.connection(), f"{kaggle.storage_url}/upload/x?signature=signed", file)
    assert "signature" not in str(caught.value)


@pytest.mark.parametrize("by_token", [True, False])
@pytest.mark.parametrize("count", [0, 2, 4, 5])
def test_the_list_is_read_to_its_end_however_it_is_paged(kaggle, contest, by_token, count):
    kaggle.submissions.page_size, kaggle.submissions.pages_by_token = 2, by_token
    refs = [kaggle.submissions.enter(contest, f"mlproctor tag-1{at}", bytes)["ref"] for at in range(count)]
    submissions = Submissions(kaggle.connection(), "leaves")
    assert [each.ref for each in submissions.listed()] == refs[::-1]
    assert submissions.find("tag-1") is None


def test_a_direct_submission_is_made_once_through_a_doubt_and_a_repeat(kaggle, contest, file):
    kaggle.fail("CreateSubmission", DROP, after=True)
    for _ in range(2):
        outcome = direct.submit(
            kaggle.connection(), "leaves", file, tag="probe", score_field="public", seconds=60
        )
        assert (outcome.raw_score, contest.files) == ("0.5", [file.read_bytes()])
    kaggle.fail("CreateSubmission", error(500))
    with pytest.raises(errors.KaggleTrouble, match="Look for `mlproctor other`"):
        direct.submit(kaggle.connection(), "leaves", file, tag="other", score_field="public", seconds=0.05)
    assert kaggle.count("CreateSubmission") == 2
