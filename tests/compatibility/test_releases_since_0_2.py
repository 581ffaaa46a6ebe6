"""What releases have stored since 0.2.0 can still be used. `test_releases.py` checks that it reads back."""

import json

import pytest

from mlproctor import Client
from mlproctor._terms import SHELL
from tests.compatibility.opening import serving, unpacked, verified
from tests.compatibility.stored import RELEASES, VERSIONS
from tests.support import service as support
from tests.support.proxied import recorded_calls
from tests.support.remote import Remote
from tests.support.waiting import until

pytestmark = pytest.mark.system


@pytest.fixture(scope="module", params=[each for each in VERSIONS if each != "0.1.0"])
def release(request):
    return RELEASES / request.param


def test_the_backup_restores_to_the_same_answers(release, manifest, tmp_path):
    ended = support.proctor(
        "restore", unpacked(release, tmp_path) / "backup", "--home", tmp_path / "restored"
    )
    assert ended.returncode == 0, ended.stderr
    with serving(tmp_path, "restored", manifest) as restored:
        assert restored.changes == []
        assert restored.operator.post("/v1/audit/check", None)["problems"] == []


def test_the_opened_bundle_verifies_as_hosted_and_is_scored_again(release):
    found = verified(release / "opened.zip", release / "log.key")
    assert (found["agent_mode"], found["rescored"], float(found["overall"])) == ("hosted", 1, 25)
    assert (found["model_usage"]["calls"], found["model_usage"]["cost"]) == (2, pytest.approx(0.28))


def test_a_hosted_run_keeps_its_model_calls_and_its_task_stays_retired(upgraded, manifest):
    _, last = recorded_calls(upgraded.url, upgraded.token, manifest["runs"]["hosted"])
    assert all(
        said in json.dumps(last) for said in ("What is your plan?", "To guess.", "What are the rents?")
    )
    declared = upgraded.request("POST", "/v1/experiments", json={"system": "late", "tasks": ["rents"]})
    assert (declared.status_code, "retired" in declared.text) == (400, True)


def test_a_run_with_no_board_keeps_its_lost_time_and_its_freed_file_stays_freed(upgraded, manifest):
    result = upgraded.operator.result(manifest["runs"]["equipped"])
    assert (result.status, result.score, float(result.raw_score)) == ("ok", None, pytest.approx(2.5))
    assert result.lost_to["outage"] > 0
    freed = upgraded.request("GET", f"/v1/runs/{result.run}/files/work/model.pt")
    assert (freed.status_code, freed.json()["code"]) == (410, "freed")


def test_a_new_run_has_the_stored_papers_and_weights(upgraded, manifest):
    with Client(upgraded.url, manifest["tokens"]["team"]).begin("yields") as run:
        assert sorted(each.title for each in run.search_papers("dropout")) == ["Boosted trees", "Dropout"]
        assert run.job(["cat", "/models/fixture/tiny/model.txt"]).wait().stdout == "seven\n"


def test_a_live_run_keeps_its_shell(upgraded, manifest):
    run = Client(upgraded.url, manifest["tokens"]["live"]).run(manifest["runs"]["live"])
    assert run.job(["bash", "-c", "echo $PWD $WORD", SHELL]).wait().stdout == "/data kept\n"


def test_a_waiting_launch_runs_its_stored_agent_once_its_team_has_room(upgraded, manifest):
    lab = Remote(upgraded.url, manifest["tokens"]["lab"])
    (launch,) = lab.launches.all()
    assert launch.state == "waiting"
    for name in ("live", "ahead"):  # a worker with one slot keeps it for external runs
        upgraded.operator.run(manifest["runs"][name]).finish()
    result = upgraded.finished(lab.run(until(lambda: lab.launches.read(launch.id).run)))
    assert (result.agent.mode, result.agent.id, float(result.score)) == (
        "hosted",
        "copier",
        pytest.approx(36),
    )
