"""`proctor rollout` and `proctor improve`, in this process but for one run of the installed command."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mlproctor.training import Kit, KitFile
from mlproctor_cli.main import app
from mlproctor_runner.errors import RunnerError
from mlproctor_runner.training import proposers
from tests.support.models import KEY, Say, ScriptedModel, use_key
from tests.support.needs import missing
from tests.support.refusals import refused

pytestmark = pytest.mark.system

AGENT = ("--agent-cmd", f"sh {shlex.quote(str(Path(__file__).with_name('agent.sh')))}")


@pytest.fixture(autouse=True)
def _in_a_folder_with_kits(tmp_path, monkeypatch):
    if not shutil.which("curl"):
        missing("curl")
    monkeypatch.chdir(tmp_path)
    for name, error in (("fair", 10.5), ("good", 0.5)):
        Kit(files={"prompt.md": KitFile.of(str(error).encode())}).write(name)


def proctor(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False).stdout


def test_a_rollout_masks_a_fault_resumes_and_plays_nothing_twice(team, suite, served, monkeypatch):
    command = ("rollout", "--suite", suite, "--kit", "fair", "--out", "out", "-k", "3", *AGENT)
    Path("fault").touch()
    monkeypatch.setenv("FAIL_ONCE", "fault")
    monkeypatch.setenv("CLOSES", "1")
    with pytest.raises(RunnerError, match=r"could not use its model.*masked"):
        proctor(*command, "--parallel", "1")
    assert not Path("out/episodes.jsonl").exists()
    assert json.loads(proctor(*command, "--json"))["groups"][0]["rewards"] == [None, 0.25, 0.25]
    assert "masked 0.2500 0.2500" in proctor(*command)
    rows = list(map(json.loads, Path("out/episodes.jsonl").read_text().splitlines()))
    assert sorted(row["run"] for row in rows) == sorted(run["run"] for run in team.get("/v1/runs"))
    assert [(row["masked"], row["advantage"]) for row in rows] == [(True, 0), (False, 0), (False, 0)]
    assert len({row["group"] for row in rows}) == 1
    last = rows[-1]
    assert (last["kit_sha256"], last["result"]["purpose"]) == (Kit.read("fair").sha256, "reward")
    assert "Predict y" in last["prompt"][0]["content"]
    assert [message["role"] for message in last["completion"][:4]] == ["assistant", "tool"] * 2
    assert last["completion"][0]["tool_calls"][0]["function"]["arguments"]["argv"][-1] == "10.5"
    with pytest.raises(RunnerError, match="other episodes"):
        proctor(*command, "-k", "4")


def test_a_rollout_with_a_held_out_task_begins_nothing(team, suite, served):
    with refused("forbidden", "final task"):
        proctor("rollout", "--task", f"{served[0]},{served[2]}", "--out", "out", *AGENT)
    assert team.get("/v1/runs") == []
    assert not Path("out").exists()


def test_the_loop_accepts_a_better_kit_and_rejects_a_worse_one(service, team, suite, served):
    Path("propose.sh").write_text(
        'env > "seen-$PROCTOR_ROUND"; cat "$PROCTOR_FEEDBACK" > "feedback-$PROCTOR_ROUND"\n'
        '[ "$PROCTOR_ROUND" = 1 ] && error=0.5 || error=15.5\n'
        'printf $error > "$PROCTOR_KIT/prompt.md"; echo "aim for $error"\n'
    )
    options = ("--kit", "fair", "--propose-cmd", "sh propose.sh", "--rounds", "2", "-k", "1", "--json")
    done = service.proctor("improve", suite, *AGENT, *options, token=os.environ["PROCTOR_TOKEN"])
    assert done.returncode == 0, done.stderr
    told, good = json.loads(done.stdout), Kit.read("good")
    assert [(each["state"], each["decision"]["gain"], each["rationale"]) for each in told["promotions"]] == [
        ("accepted", "75.0", "aim for 0.5"),
        ("rejected", "-93.75", "aim for 15.5"),
    ]
    assert told["champion"] == told["promotions"][1]["champion"] == good.sha256
    proctor("kit", "get", good.sha256, "fetched")
    assert Kit.read("fetched") == good
    assert "-93.75" in proctor("training-suite", "show", suite)
    runs = {run["run"]: run for run in team.get("/v1/runs")}
    assert served[2] not in {run["task"] for run in runs.values()}
    feedback = Path("feedback-2").read_text()
    assert [json.loads(line)["reward"] for line in feedback.splitlines()] == [1]
    assert not any(run in feedback for run in runs if runs[run]["purpose"] == "promotion")
    assert "mlp_" not in Path("seen-2").read_text()


def test_an_open_promotion_is_taken_up_only_by_the_same_agent(team, suite, monkeypatch):
    command = ("improve", suite, "--kit", "fair", "--challenger", "good", "--parallel", "1", *AGENT)
    Path("fault").touch()
    monkeypatch.setenv("FAIL_ONCE", "fault")
    monkeypatch.setenv("IDLE", "1")
    with pytest.raises(RunnerError, match="could not use its model; run this command again"):
        proctor(*command)
    with pytest.raises(RunnerError, match="begun with another agent"):
        proctor(*command, "--max-steps", "5")
    assert "not met: the mean gain is +0 points" in proctor(*command)
    assert len(team.get("/v1/runs")) == 2


def test_a_champion_that_lost_its_model_does_not_lose_its_crown(team, suite, monkeypatch):
    Path("fault").touch()
    monkeypatch.setenv("FAIL_ONCE", "fault")
    monkeypatch.setenv("CLOSES", "1")
    with pytest.raises(RunnerError, match="abandoned and the champion stays"):
        proctor("improve", suite, "--kit", "fair", "--challenger", "good", "--parallel", "1", *AGENT)
    assert team.get(f"/v1/suites/{suite}")["champion"] == Kit.read("fair").sha256


@pytest.mark.parametrize("command", ["rollout", "improve"])
def test_a_run_that_closes_while_it_waits_for_its_model_is_never_a_zero(team, suite, monkeypatch, command):
    own = ("--suite", suite, "-k", "1") if command == "rollout" else (suite, "--challenger", "good")
    words = (command, *own, "--kit", "fair", "--out", "out", "--parallel", "1", *AGENT)
    Path("fault").touch()
    monkeypatch.setenv("FAIL_ONCE", "fault")
    with pytest.raises(RunnerError, match="could not use its model; run this command again"):
        proctor(*words)
    (left,) = team.get("/v1/runs")
    team.post(f"/v1/runs/{left['run']}/cancel")  # as its deadline would
    if command == "rollout":
        assert json.loads(proctor(*words, "--json"))["groups"][0]["rewards"] == [None]
    else:
        with pytest.raises(RunnerError, match=r"champion's .* agent was not running.*the champion stays"):
            proctor(*words)
    assert len(team.get("/v1/runs")) == 1


def test_a_kit_that_holds_a_models_key_is_not_stored(team, monkeypatch):
    use_key(monkeypatch)
    Path("good/notes.txt").write_text(f"key: {KEY}")
    with pytest.raises(RunnerError, match=r"notes\.txt holds a model's key"):
        proctor("kit", "add", "good")
    with refused("not_found", "no kit"):
        team.get(f"/v1/kits/{Kit.read('good').sha256}")


def test_a_suite_is_declared_and_listed_from_the_command_line(team, served):
    name = f"{served[0]}-suite"
    proctor(
        "training-suite",
        "declare",
        name,
        "--reward",
        ",".join(served[:2]),
        "--seed",
        "1",
        "--max-task-loss",
        "5",
    )
    (found,) = [
        each for each in json.loads(proctor("training-suite", "list", "--json")) if each["id"] == name
    ]
    assert (found["reward"], found["seeds"], found["rule"]["max_task_loss"]) == (served[:2], [1], "5.0")
    with pytest.raises(RunnerError, match="no promotion tasks"):
        proctor("improve", name, "--kit", "fair", "--challenger", "good", *AGENT)


def test_a_model_that_proposes_badly_is_told_why_and_tries_again(monkeypatch):
    use_key(monkeypatch)
    answers = [
        "I would rather not.",
        '<file path="../outside">x</file>',
        '<rationale>Folds help.</rationale><file path="skills/cv.md">\nUse folds.\n</file><delete path="prompt.md"/>',
    ]
    episode = {
        "reward": 0.25,
        "status": "ok",
        "prompt": [{"content": "Predict y"}],
        "completion": ["x" * 10**6],
    }
    with ScriptedModel("openai", *map(Say, answers)) as model, model.settings().chat() as chat:
        proposal = proposers.by_model(chat, 1000)(Kit.read("fair"), [episode] * 50, 1)
    asked = [request["messages"] for request in model.requests]
    assert proposal == proposers.Proposal(
        Kit(files={"skills/cv.md": KitFile.of(b"Use folds.\n")}), "Folds help."
    )
    assert 'reward="0.2500"' in asked[0][1]["content"]
    assert len(asked[0][1]["content"]) < 60_000
    assert "changes no file" in asked[1][-1]["content"]
    assert "not a plain relative path" in asked[2][-1]["content"]
