"""The installed `proctor run`, and reference agents in an experiment."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.models import KEY, Fail, Say, ScriptedModel, call, use_key
from tests.support.repository import ROOT
from tests.support.service import PROCTOR, Service
from tests.support.tasks import submission
from tests.support.waiting import until

pytestmark = pytest.mark.system

WRITE = call("write_file", path="submission.csv", content=submission(10.5))


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    use_key(monkeypatch)


@pytest.mark.thorough
def test_react_outlasts_a_restart_of_the_gateway(tmp_path):
    def restart(_):
        service.kill()
        service.starting = threading.Timer(1, service.start)
        service.starting.start()
        return call("submit", "\x1b[31mSubmitting.", wait=600)

    with (
        Service(tmp_path, "--sandbox", "none") as service,
        ScriptedModel("anthropic", WRITE, restart, call("finish")) as model,
    ):
        done = service.proctor(
            "run", "--agent", "react", "--task", service.new_task(), *model.flags(), "--json"
        )
        service.starting.join()
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["status"], result["score"], result["model"]) == ("ok", 25, "scripted")
    assert "Step 1: write_file" in done.stderr
    assert "Model calls: 4; tokens: 4,000 in, 200 out" in done.stderr
    assert "\x1b" not in done.stderr
    assert not [path for path in service.home.rglob("*.db*") if KEY.encode() in path.read_bytes()]


def test_a_model_that_is_down_for_good_is_told_as_the_agents_failure(service):
    with ScriptedModel("openai", Fail(503, "down for repairs")) as model:
        flags = [*model.flags(), "--model-retry-seconds", 0.1]
        done = service.proctor("run", "--agent", "one-shot", "--task", "synthetic-linear", *flags)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert f"gave up on the model at {model.url}/chat/completions: it answered 503: down for" in done.stderr
    assert "agent_failure (blame: agent)" in done.stdout


def test_a_users_program_gets_the_runs_token_and_an_interrupt_finishes_its_run(service, tmp_path):
    seen = tmp_path / "environment"
    command = shlex.join(["sh", "-c", f"env > {seen}.new; mv {seen}.new {seen}; sleep 300"])
    settings = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token, "PROCTOR_KIT": "."}
    arguments = [PROCTOR, "run", "--agent-cmd", command, "--task", "synthetic-linear"]
    with subprocess.Popen(arguments, env=os.environ | settings, cwd=tmp_path) as runner:
        until(lambda: seen.exists() or runner.poll() is not None)
        runner.send_signal(signal.SIGTERM)
    assert runner.returncode == 130
    given = dict(line.split("=", 1) for line in seen.read_text().splitlines() if line.startswith("PROCTOR_"))
    assert service.token not in seen.read_text()
    assert (given["PROCTOR_URL"], given["PROCTOR_KIT"]) == (service.url, str(tmp_path))
    status = service.op("status", given["PROCTOR_TOKEN"], run=given["PROCTOR_RUN"]).json()["result"]
    assert status["stop_reason"] == "finished"
    assert service.op("begin", given["PROCTOR_TOKEN"], task="synthetic-linear").status_code == 403


def test_an_agent_that_cannot_start_begins_no_run(service):
    token = service.new_token("team")
    done = service.proctor("run", "--agent", "react", "--task", "synthetic-linear", token=token)
    assert (done.returncode, "name one with --model" in done.stderr) == (2, True)
    assert service.request("GET", "/v1/runs", token).json() == []


def test_an_experiment_tries_the_model_first_and_then_runs_a_reference_agent(service):
    body = {"system": "mine", "tasks": [service.new_task()]}
    experiment = service.operator.post("/v1/experiments", body)["id"]
    with ScriptedModel("openai", Fail(404, "no such model"), Say("OK"), WRITE, call("finish")) as model:
        arguments = ["experiment", "run", experiment, "--agent", "react", *model.flags(), "--json"]
        refused = service.proctor(*arguments)
        done = service.proctor(*arguments)
    assert (refused.returncode, "nothing was begun, because the model" in refused.stderr) == (2, True)
    [cell] = json.loads(done.stdout)["cells"]
    [result] = [service.operator.result(run["run"]) for run in cell["runs"]]
    assert (result.score, result.model) == (25, "scripted")


def test_the_tool_loop_example_is_scored(service):
    example = ROOT / "examples" / "tool_loop.py"
    with ScriptedModel("openai", call("list_files", path="/data"), WRITE, call("finish")) as model:
        settings = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token, "OPENAI_BASE_URL": model.url}
        command = [sys.executable, example, "scripted", service.new_task()]
        printed = subprocess.check_output(command, env=os.environ | settings, text=True)
    assert printed.split()[1:] == ["ok", "25.0"]
    assert "train.csv (" in model.shown()
