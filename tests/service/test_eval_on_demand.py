"""`proctor eval` with no service, so that it starts one."""

import contextlib
import json
import os
import re
import signal
import subprocess
import threading

import pytest

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.embedded.on_demand import OnDemand
from mlproctor_cli.services.embedded.presence import Presence
from tests.cli.endings import refused, succeeded
from tests.support import evals
from tests.support.environment import export, inherited
from tests.support.evals import verified, write_agent
from tests.support.model_endpoint import Reply, ScriptedEndpoint
from tests.support.service import PROCTOR, Service, proctor
from tests.support.waiting import until


@pytest.fixture
def endpoint(monkeypatch):
    with ScriptedEndpoint() as scripted:
        export(monkeypatch, evals.variables(scripted))
        yield scripted


@pytest.fixture
def presence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (found := Presence(tmp_path / "home"))
    if found.find():
        found.stop()
    assert not found.log.exists() or "Traceback" not in found.log.read_text()


@contextlib.contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([PROCTOR, *arguments], env=inherited(), text=True, **pipes) as command:
        try:
            yield command
        finally:
            command.kill()


def test_a_missing_key_is_refused_before_a_service_starts(endpoint, presence):
    asked = (
        "eval",
        "--agent",
        "mini-swe-agent",
        "--model",
        "gpt-4.1",
        "--task",
        "concrete",
        "--home",
        "home",
    )
    assert "needs a key: set OPENAI_API_KEY" in refused(proctor(*asked, env={"OPENAI_API_KEY": ""}))
    assert not presence.home.exists()


@pytest.mark.timeout(600)
def test_killing_the_command_and_then_the_service_loses_nothing(endpoint, presence, tmp_path):
    first, second = threading.Event(), threading.Event()
    endpoint.play(*(Reply("Hello.", input_tokens=1000, held=held) for held in (first, second, None)))
    agent = write_agent(tmp_path / "asker")
    asked = ["eval", "--agent", agent, "--model", "gpt-4.1", "--task", "concrete", "--home", "home"]
    asked += ["--seeds", "1", "2", "--parallel", "1"]

    with started(*asked):
        until(lambda: endpoint.requests, 200)
    first.set()
    until(lambda: len(endpoint.requests) == 2)  # with no command left, the service began the next run

    with started(*asked, "--json") as command:
        assert any("seed 2" in line for line in command.stderr)
        os.kill(presence.find().pid, signal.SIGKILL)
        second.set()
        told, done = command.stderr.read(), command.stdout.read()
        assert command.wait() == 0, told
    assert "The service has crashed" in told
    assert presence.find() is None
    (experiment,) = (done := json.loads(done))["experiments"]
    found = verified(experiment["bundle"], done["key"])
    assert (found["agent_mode"], found["counted_runs"]) == ("hosted", 2)
    assert experiment["report"]["coverage"]["scored"] == 2
    assert found["feedback"]["other_experiments"] == 0
    # The call that was in flight is charged once, by an estimate, and the agent asked again when it restarted.
    assert found["model_usage"]["calls"] == len(endpoint.requests) == 3
    assert 2000 <= found["model_usage"]["input_tokens"] < 3000


@pytest.mark.thorough
def test_a_detached_service_stays_until_it_is_stopped(endpoint, presence, tmp_path):
    asked = ("--agent", write_agent(tmp_path / "asker"), "--model", "local", "--task", "concrete")
    done = proctor("eval", *asked, "--home", "home", "--detach", cold=True)
    assert f"proctor eval --id {succeeded(done).strip()} --home home" in done.stderr
    env = {"PROCTOR_URL": re.search(r"PROCTOR_URL=(\S+)", done.stderr)[1]}
    env["PROCTOR_TOKEN"] = (presence.home / "operator.token").read_text()
    until(lambda: "closed" in succeeded(proctor("experiment", "list", env=env)))
    picked_up = proctor("eval", "--id", done.stdout.strip(), "--home", "home")
    assert "verifies as hosted" in succeeded(picked_up)
    assert presence.find()
    assert "Stopped" in succeeded(proctor(*re.search(r"proctor (serve --stop .*)", done.stderr)[1].split()))
    assert (presence.find(), presence.has_died(), presence.is_kept()) == (None, False, False)


@pytest.mark.thorough
def test_the_command_that_it_gives_for_abandoning_works_as_printed(endpoint, presence, tmp_path):
    endpoint.play(Reply("Hello.", held=(held := threading.Event())))
    asked = ("--agent", write_agent(tmp_path / "asker"), "--model", "local", "--task", "concrete")
    done = proctor("eval", *asked, "--home", "home", "--detach", cold=True)
    succeeded(done)
    until(lambda: endpoint.requests)
    abandon = re.search(r"proctor (experiment abandon .*)", done.stderr)[1].split()
    shown = succeeded(proctor(*abandon))
    held.set()
    assert ("abandoned" in shown, "active" in shown) == (True, False)


@pytest.mark.thorough
def test_it_waits_for_a_service_of_the_users_own_to_come_back_on_another_port(endpoint, presence, tmp_path):
    endpoint.play(Reply("Hello.", held=(held := threading.Event())))
    asked = ("eval", "--agent", write_agent(tmp_path / "asker"), "--model", "local", "--home", "home")
    with (
        Service(tmp_path, starter_tasks=False) as service,
        started(*asked, "--task", service.new_task()) as command,
    ):
        until(lambda: endpoint.requests)
        assert service.stop() == 0
        assert any("Waiting for the service" in line for line in command.stderr)
        held.set()
        service.port = 0
        service.start()
        assert "The service is back" in command.stderr.read()
        assert "verifies as hosted" in command.stdout.read()
        assert (command.wait(), presence.find().pid) == (0, service.process.pid)


def test_a_service_that_cannot_write_its_address_is_not_waited_for(presence, monkeypatch):
    monkeypatch.setenv("PROCTOR_STARTER_TASKS", "false")
    (presence.folder / "address.new").mkdir(parents=True)
    with pytest.raises(CommandError, match=r"could not start.*address\.new"):
        OnDemand(presence.home, print).running().__enter__()
