"""Every release's fixtures open whole. They are never edited: a failure here is the current code's."""

import pytest

from mlproctor import Client, __version__
from tests.compatibility.opening import differences, verified
from tests.compatibility.stored import RELEASES, VERSIONS
from tests.support.tasks import submission

pytestmark = pytest.mark.system


@pytest.fixture(scope="module", params=VERSIONS)
def release(request):
    return RELEASES / request.param


def test_this_version_has_its_fixtures():
    assert __version__ in VERSIONS or "dev" in __version__, "run `make release-fixtures`"


def test_a_lost_or_changed_value_is_a_difference_and_an_added_one_is_not():
    old = {"a": [{"score": 1.0}], "b": "one thing"}
    assert list(differences(old, {"a": [{"score": 1.0, "new": 2}], "b": "one thing"}, "/r")) == []
    assert len(list(differences(old, {"a": [{"score": 2.0}], "b": "another thing"}, "/r"))) == 2
    assert len(list(differences(old, {"a": []}, "/report"))) == 2


def test_the_receipt_and_the_bundle_verify(release):
    assert float(verified(release / "receipt.json", release / "log.key")["score"]) == pytest.approx(64)
    assert float(verified(release / "bundle.json", release / "log.key")["overall"]) == pytest.approx(35.28)


def test_the_agents_of_earlier_results_were_external(release):
    assert verified(release / "receipt.json", release / "log.key")["agent"]["mode"] == "external"
    assert verified(release / "bundle.json", release / "log.key")["agent_mode"] == "external"


def test_what_was_stored_reads_back_as_it_did(upgraded):
    assert len(upgraded.then) > 20
    assert upgraded.changes == []


def test_old_tokens_work_as_they_did(upgraded, manifest):
    tokens = manifest["tokens"]
    routes = {
        "team": "/v1/runs",
        "auditor": "/v1/audit/entries",
        "reviewer": "/v1/manuscripts",
        "revoked": "/v1/runs",
    }
    statuses = [upgraded.request("GET", route, tokens[role]).status_code for role, route in routes.items()]
    assert statuses == [200, 200, 200, 401]
    assert upgraded.token == tokens["operator"]


def test_a_live_run_goes_on_with_its_token_its_files_and_its_last_slot(upgraded, manifest):
    with Client(upgraded.url, manifest["tokens"]["live"]).run(manifest["runs"]["live"]) as run:
        assert run.status().submissions_left == 1
        assert run.job(["sh", "-c", "cat notes.txt; mv next.csv submission.csv"]).wait().stdout == "halfway\n"
    assert [float(each.raw_score) for each in upgraded.finished(run).evaluations] == pytest.approx(
        [10.5, 5.5]
    )


def test_a_run_whose_deadline_has_passed_is_scored_by_the_stored_judge(upgraded, manifest):
    result = upgraded.finished(upgraded.operator.run(manifest["runs"]["overdue"]))
    assert (result.stop_reason, result.status, float(result.raw_score)) == ("deadline", "ok", 7)


def test_a_new_run_is_ranked_on_the_corrected_board_and_signed_with_the_old_key(
    upgraded, manifest, release, tmp_path
):
    with Client(upgraded.url, manifest["tokens"]["team"]).begin("prices") as run:
        run.write("submission.csv", submission(10.5))
    upgraded.proctor("audit", "receipt", run.id, "--out", tmp_path / "receipt.json")
    assert float(verified(tmp_path / "receipt.json", release / "log.key")["score"]) == pytest.approx(36)


def test_the_old_experiment_exports_again(upgraded, release, tmp_path):
    upgraded.proctor("experiment", "export", "first", "--out", tmp_path / "bundle.json")
    assert float(verified(tmp_path / "bundle.json", release / "log.key")["overall"]) == pytest.approx(35.28)


def test_the_database_the_blobs_and_the_log_agree(upgraded):
    checked = upgraded.proctor("audit", "check")
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_the_old_experiment_is_opened_and_its_raw_scores_are_computed_again(upgraded, release, tmp_path):
    """It comes last, since it ends the live runs and retires every task."""
    for launch in upgraded.operator.launches.all():
        upgraded.operator.launches.cancel(launch.id)
    for run in upgraded.operator.get("/v1/runs"):
        upgraded.request("POST", f"/v1/runs/{run['run']}/cancel")
        upgraded.finished(upgraded.operator.run(run["run"]))
    for each in upgraded.operator.get("/v1/experiments"):
        if each["state"] == "open":
            upgraded.operator.post(f"/v1/experiments/{each['id']}/abandon", {"reason": "it is over"})
    for task in upgraded.operator.get("/v1/task-ids"):
        upgraded.operator.post(f"/v1/tasks/{task}/retirement", {})
    exported = upgraded.proctor("experiment", "export", "first", "--open", "--out", tmp_path / "first.zip")
    assert exported.returncode == 0, exported.stderr
    found = verified(tmp_path / "first.zip", release / "log.key")
    assert (found["rescored"] > 0, float(found["overall"])) == (True, pytest.approx(35.28))
    assert upgraded.proctor("audit", "check").returncode == 0
