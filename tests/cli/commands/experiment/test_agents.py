"""An experiment keeps its agent, and says of it only what is known."""

import json
import shlex

import pytest

from tests.cli.endings import succeeded
from tests.support.service import proctor

pytestmark = pytest.mark.system

COMMAND = "sh agent.sh --key=a-secret"


@pytest.fixture
def call(service, tmp_path):
    def call(*arguments, cwd=tmp_path, **variables):
        env = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token} | variables
        return proctor(*arguments, env=env, cwd=cwd)

    return call


@pytest.fixture
def stopped(service, call, tmp_path):
    """An experiment whose agent crashed in three of its four runs, and has been mended since."""
    body = {"system": "mine", "tasks": [service.new_task()], "seeds": [1, 2, 3, 4]}
    experiment = service.operator.post("/v1/experiments", body)["id"]
    (tmp_path / "agent.sh").write_text("exit 1")
    crashed = call("experiment", "run", experiment, "--agent-cmd", COMMAND, "--max-steps", 7)
    assert "3 times in a row" in crashed.stderr
    (tmp_path / "agent.sh").write_text('echo "$1 $PROCTOR_MAX_STEPS" > ran')
    return experiment


def test_an_experiment_is_resumed_only_with_its_agent_and_only_its_user_need_not_name_it(
    call, stopped, tmp_path
):
    for other in (["--agent-cmd", "touch ran"], ["--agent", "baseline"], ["--max-steps", 8]):
        refused = call("experiment", "resume", stopped, *other)
        assert (refused.returncode, "another agent or other options" in refused.stderr) == (2, True)
    stranger = call("experiment", "resume", stopped, XDG_STATE_HOME=tmp_path / "another")
    assert (stranger.returncode, "'sh agent.sh', but not by this user" in stranger.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()

    (elsewhere := tmp_path / "elsewhere").mkdir()
    succeeded(call("experiment", "resume", stopped, cwd=elsewhere))
    assert (tmp_path / "ran").read_text() == "--key=a-secret 7\n"


def test_a_stranger_learns_from_a_released_experiment_that_its_agents_were_external_and_mixed(
    service, call, stopped, tmp_path
):
    [cell, *_] = json.loads(succeeded(call("experiment", "resume", stopped, "--json")))["cells"]
    agent = service.operator.result(cell["runs"][0]["run"]).agent
    assert (agent.mode, agent.id) == ("external", "sh agent.sh")
    succeeded(call("experiment", "close", stopped))
    assert (
        "nothing with this name has been released"
        in call("experiment", "report", stopped, PROCTOR_TOKEN="").stderr
    )

    released = succeeded(call("experiment", "release", stopped))
    assert f"{service.url}/v1/experiments/{stopped}/bundle" in released
    address, _, *export = shlex.split(released.splitlines()[-1])
    succeeded(proctor(*export, env=dict([address.split("=")]), cwd=tmp_path))
    assert "a-secret" not in (tmp_path / f"{stopped}.json").read_text()

    verify = ["verify", f"{stopped}.json", "--key", service.http.get("/v1/audit/key").text]
    found = json.loads(succeeded(call(*verify, "--json")))
    assert [(each["sha256"], each["runs"]) for each in found["agents"]] == [(agent.sha256, n) for n in (3, 1)]
    assert (found["agent_mode"], found["flags"]["missing_summary_md"]) == ("external", 4)
    verified = succeeded(call(*verify))
    assert "missing_summary_md (4 runs)" in verified
    assert "the agent had no labels" in verified.partition("It cannot prove that:")[2]
    for text in (verified, succeeded(call("experiment", "report", stopped, PROCTOR_TOKEN=""))):
        assert "MIXED, so this is not one system's score: external, sh agent.sh" in text
    [line] = [line for line in succeeded(call("leaderboard")).splitlines() if stopped in line]
    assert line.endswith("external, mixed")


def test_a_limit_that_only_the_program_can_keep_is_said_to_be_unenforced(service, call):
    limits = ["--max-cost", 0.1, "--input-price", 1, "--output-price", 1, "--max-tokens", 9]
    done = call("run", "--task", service.new_task(), "--agent-cmd", "true", *limits)
    assert "external, true" in succeeded(done)
    warned = [line.split()[1] for line in done.stderr.splitlines() if "is not enforced" in line]
    assert warned == ["--max-tokens", "--max-cost"]
