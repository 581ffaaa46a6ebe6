"""The provenance API and its commands, on a real service."""

import base64
import contextlib
import json
import sqlite3
import uuid

import pytest

from mlproctor_scoring.audit import merkle
from mlproctor_scoring.audit.checkpoints import open_checkpoint
from mlproctor_scoring.audit.signed_notes import Verifier
from mlproctor_scoring.canonical import canonical_json
from tests.support.remote import Remote
from tests.support.service import Service, proctor
from tests.support.tasks import submission


def examined(client, task, *errors, **options):
    with client.begin(task, **options) as run:
        for error in errors:
            run.write("submission.csv", submission(error))
            run.evaluate().wait()
    return client.result(run.id)


@pytest.fixture(scope="module")
def story(service):
    """One team's three runs of one task, the first of them in an experiment."""
    token, task, system = service.new_token("team"), service.new_task(), uuid.uuid4().hex
    team = Remote(service.url, token)
    experiment = team.post("/v1/experiments", {"system": system, "tasks": [task]})["id"]
    made = [
        examined(team, task, 12.0625, 10.5, experiment=experiment),
        examined(team, task),
        examined(team, task),
    ]
    return team, token, made


def found(client, **filters):
    return [each["entry"]["run"] for each in client.get("/v1/audit/results", **filters)["results"]]


def test_a_result_is_found_by_everything_that_it_binds(service, story):
    team, _, (first, second, third) = story
    lesser = first.evaluations[0]
    for filters in (
        {"run": first.run},
        {"submission_id": first.submission_id},
        {"submission_id": lesser.submission_id},
        {"artifact_sha256": lesser.artifact_sha256.upper()},
        {"system": first.system_id},
        {"experiment": first.experiment},
        {"task": first.task, "until": second.finished_at.isoformat()},
    ):
        assert found(service.operator, **filters) == [first.run], filters
    assert found(team, snapshot_sha256=first.snapshot_sha256) == [first.run, second.run, third.run]
    assert found(team, since=second.finished_at.isoformat()) == [second.run, third.run]
    assert found(team, since="2001-01-01", task="another") == []
    assert found(Remote(service.url, service.new_token("team")), task=first.task) == []


def test_pages_lead_through_every_result_and_entry_once(service, story):
    team, _, made = story
    page = team.get("/v1/audit/results", limit=2)
    rest = team.get("/v1/audit/results", limit=2, start=page["next"])
    assert [each["entry"]["run"] for each in page["results"] + rest["results"]] == [each.run for each in made]
    assert rest["next"] is None
    kinds, start = [], 0
    while start is not None:
        page = service.operator.get("/v1/audit/entries", run=made[0].run, limit=4, start=start)
        kinds, start = kinds + [each["entry"]["kind"] for each in page["entries"]], page["next"]
    assert kinds == ["begin", *["artifact_frozen", "verdict"] * 2, "result"]


@pytest.mark.parametrize(
    "query",
    [
        "submision_id=x",
        "since=yesterday",
        "artifact_sha256=abc",
        "limit=0",
        "start=-1",
        "run=",
        "until=0001-01-01T00:00:00%2B10:00",
    ],
)
def test_a_bad_search_is_refused(service, query):
    assert service.request("GET", f"/v1/audit/results?{query}").json()["code"] == "bad_request"


def test_artifacts_and_snapshots_are_fetched_by_hash_and_nothing_else_is(service, story):
    team, token, (first, *_) = story
    assert service.request("GET", f"/v1/audit/artifacts/{first.artifact_sha256}", token).text == submission(
        10.5
    )
    assert team.get(f"/v1/audit/snapshots/{first.snapshot_sha256}")["sha256"] == first.snapshot_sha256
    assert service.request("GET", f"/v1/audit/artifacts/{first.trajectory_sha256}").status_code == 404


def test_a_team_cannot_read_the_leaderboard_of_a_run_that_is_live(service):
    token = service.new_token("team")
    team = Remote(service.url, token)
    live = team.result(team.begin(service.new_task()).id)
    assert service.request("GET", f"/v1/audit/snapshots/{live.snapshot_sha256}", token).status_code == 404
    assert service.request("GET", f"/v1/audit/runs/{live.run}/receipt", token).status_code == 409


def test_anyone_can_check_the_served_proofs_against_the_served_key(service, story):
    def checkpoint():
        keys = [Verifier.parse(service.http.get("/v1/audit/key").text)]
        return open_checkpoint(service.http.get("/v1/audit/checkpoint").text, keys)

    def proof(kind, **query):
        hashes = service.http.get(f"/v1/audit/proofs/{kind}", params=query).json()["proof"]
        return [base64.b64decode(each) for each in hashes]

    old = checkpoint()
    service.new_token("team")
    new = checkpoint()
    assert new.size > old.size
    merkle.verify_consistency(
        old.size, new.size, proof("consistency", old=old.size, new=new.size), old.root, new.root
    )
    (logged,) = service.operator.get("/v1/audit/entries", start=3, limit=1)["entries"]
    leaf = merkle.leaf_hash(canonical_json(logged["entry"]))
    merkle.verify_inclusion(leaf, 3, old.size, proof("inclusion", index=3, size=old.size), old.root)


def test_a_release_makes_receipts_and_bundles_public(service, tmp_path):
    task = service.new_task()
    experiment = service.operator.post("/v1/experiments", {"system": "s", "tasks": [task]})["id"]
    inside, outside = (
        examined(service.operator, task, experiment=experiment),
        examined(service.operator, task),
    )
    routes = [f"/v1/experiments/{experiment}/{name}" for name in ("report", "bundle")]
    routes += [f"/v1/audit/runs/{each.run}/receipt" for each in (inside, outside)]

    def statuses():
        return [service.http.get(route).status_code for route in routes]

    assert service.request("POST", f"/v1/experiments/{experiment}/release").status_code == 409
    service.operator.post(f"/v1/experiments/{experiment}/close")
    assert statuses() == [401] * 4
    service.operator.post(f"/v1/experiments/{experiment}/release")
    assert statuses() == [200, 200, 200, 401]
    assert service.proctor("runs", "release", outside.run).returncode == 0
    stranger, receipt = {"PROCTOR_URL": service.url}, tmp_path / "receipt.json"
    assert proctor("audit", "receipt", outside.run, "--out", receipt, env=stranger).returncode == 0
    assert (
        proctor("verify", receipt, "--key", proctor("audit", "key", env=stranger).stdout.strip()).returncode
        == 0
    )


def test_correcting_and_withdrawing_show_the_old_and_new_totals(service, tmp_path):
    task = service.new_task()
    experiment = service.operator.post("/v1/experiments", {"system": "s", "tasks": [task]})["id"]
    run = examined(service.operator, task, 10.5, experiment=experiment).run
    service.operator.post(f"/v1/experiments/{experiment}/close")
    board = tmp_path / "board.csv"
    board.write_text("ID;Score\r\n" + "".join(f"s{n};{n},0\r\n" for n in range(1, 41)), encoding="utf-16")
    corrected = service.proctor("task", "correct", task, board, "--reason", "the second page was missing")
    assert corrected.stdout.splitlines()[-1].split() == [experiment, "25.0", "56.25"], corrected.stderr
    again = service.proctor("task", "correct", task, board, "--reason", "once more")
    assert (again.returncode, "nothing to correct" in again.stderr) == (2, True)
    shown = service.proctor("runs", "result", run).stdout
    assert ("56.25" in shown, "ok, 25.00" in shown) == (True, True)
    assert service.proctor("audit", "find", "--run", run).stdout.count("superseded") == 1
    assert service.proctor("task", "withdraw", task, "--reason", " ").returncode == 2
    withdrawn = json.loads(service.proctor("task", "withdraw", task, "--reason", "it leaks", "--json").stdout)
    assert withdrawn["experiments"] == [{"experiment": experiment, "old_overall": "56.25", "overall": None}]


@pytest.mark.system
def test_a_rotation_keeps_receipts_and_audit_check_catches_an_edited_row(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        run = examined(service.operator, service.new_task(), 10.5).run
        old_key = service.proctor("audit", "key").stdout.strip()
        service.proctor("audit", "receipt", run, "--out", tmp_path / "old.json")
        new_key = service.proctor("audit", "rotate-key").stdout.strip()
        service.proctor("audit", "receipt", run, "--out", tmp_path / "new.json")
        assert service.proctor("audit", "key", "--all").stdout.split() == [old_key, new_key]
        for name, key in (("old.json", old_key), ("new.json", new_key)):
            assert proctor("verify", tmp_path / name, "--key", key).returncode == 0
        assert service.proctor("audit", "check").returncode == 0

        with (
            contextlib.closing(sqlite3.connect(service.home / "controller" / "state.db")) as database,
            database,
        ):
            database.execute("UPDATE evaluations SET raw_score = '0.5'")
        caught = service.proctor("audit", "check")
        assert (caught.returncode, f"{run}, submission 1: raw_score" in caught.stderr) == (1, True)
