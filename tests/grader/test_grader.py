import shutil

import pytest

from mlproctor_catalog.format import grants
from tests.support.files import sha256
from tests.support.grader import (
    ANSWERS_SHA256,
    BROKER_TOKEN,
    bearer,
    grader,
    hold,
    outcome,
    send,
    table_order,
)
from tests.support.rules import GRANT_KEY
from tests.support.tasks import submission

OTHER = b"id,y\nr0,secret-label\n"
OTHER_SHA256 = sha256(OTHER)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("grader")


@pytest.fixture(scope="module")
def http(folder):
    with grader(folder) as client:
        yield client


def submit(http, tag, text, answers=ANSWERS_SHA256):
    return send(http, tag, text, table_order(answers))


def standing(http, submitted):
    return outcome(http, submitted.json()["id"])


@pytest.mark.parametrize(
    "token",
    [
        "x",
        BROKER_TOKEN,
        grants.grant("another key", OTHER_SHA256),
        grants.grant(GRANT_KEY, ANSWERS_SHA256),
        grants.grant(GRANT_KEY, OTHER_SHA256, seconds=-1),
    ],
    ids=["nonsense", "broker", "forged", "other file", "expired"],
)
def test_labels_need_a_live_grant_for_that_very_file(http, token):
    assert http.put(f"/v1/answers/{OTHER_SHA256}", content=OTHER, headers=bearer(token)).status_code == 401


def test_labels_with_another_hash_than_granted_are_refused(http):
    grant = bearer(grants.grant(GRANT_KEY, ANSWERS_SHA256))
    assert http.put(f"/v1/answers/{ANSWERS_SHA256}", content=OTHER, headers=grant).status_code == 400
    assert standing(http, submit(http, "intact", submission(2))).json()["verdict"]["raw_score"] == "2.0"


def test_labels_come_out_only_under_a_live_grant_to_open_that_very_file(http):
    def to_open(key=GRANT_KEY, name=ANSWERS_SHA256, **options):
        return grants.grant(key, name, purpose=grants.DOWNLOAD, **options)

    route = f"/v1/answers/{ANSWERS_SHA256}"
    others = [BROKER_TOKEN, grants.grant(GRANT_KEY, ANSWERS_SHA256), to_open("another key")]
    for token in [*others, to_open(name=OTHER_SHA256), to_open(seconds=-1)]:
        assert http.get(route, headers=bearer(token)).status_code == 401
    assert http.get(route).status_code == 401
    assert http.put(route, content=b"", headers=bearer(to_open())).status_code == 401
    assert sha256(http.get(route, headers=bearer(to_open())).content) == ANSWERS_SHA256
    assert http.get(f"/v1/answers/{'0' * 64}", headers=bearer(to_open(name="0" * 64))).status_code == 404


def test_only_the_broker_may_submit_or_read(http):
    routes = [
        ("PUT", f"/v1/uploads/t/{OTHER_SHA256}"),
        ("POST", "/v1/submissions"),
        ("GET", "/v1/submissions?tag=t"),
    ]
    for headers in ({}, bearer(grants.grant(GRANT_KEY, ANSWERS_SHA256))):
        assert {http.request(*route, headers=headers).status_code for route in routes} == {401}


def test_a_submission_without_its_labels_is_refused(http):
    assert submit(http, "orphan", submission(), answers="0" * 64).status_code == 409


def test_broken_labels_give_no_verdict_and_are_not_quoted(http):
    hold(http, OTHER)
    answer = standing(http, submit(http, "broken", "id,y\nr0,1\n", answers=OTHER_SHA256))
    assert answer.status_code == 503
    assert "secret-label" not in answer.text


def test_a_submission_is_graded_after_a_restart(http, folder, tmp_path):
    submitted = submit(http, "patient", submission(3))
    with grader(shutil.copytree(folder, tmp_path / "as it was left")) as restarted:
        assert standing(restarted, submitted).json()["verdict"]["raw_score"] == "3.0"
