"""`proctor eval`, and the other commands on hosted agents, against a service that is running already."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import threading

import pytest

from mlproctor._admin.client import AdminClient
from tests.cli.endings import refused, succeeded
from tests.support import evals
from tests.support.environment import export, inherited
from tests.support.evals import verified, write_agent
from tests.support.model_endpoint import Fail, Reply, ScriptedEndpoint, call
from tests.support.service import PROCTOR, Service, proctor
from tests.support.waiting import until

pytestmark = pytest.mark.system

PRICED = ("--model", "tiny", "--input-price", 1000, "--output-price", 2000)
USAGE = {"input_tokens": 10, "output_tokens": 20}  # $0.05


@pytest.fixture(scope="module")
def _endpoint():
    with ScriptedEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def endpoint(_endpoint):
    _endpoint.down = None
    _endpoint.play(Reply("Hello there.", **USAGE))
    return _endpoint


@pytest.fixture(scope="module")
def service(tmp_path_factory, _endpoint):
    with pytest.MonkeyPatch.context() as patch:
        export(patch, evals.variables(_endpoint))
        with Service(tmp_path_factory.mktemp("eval"), starter_tasks=False) as running:
            running.tasks = sorted(running.new_task() for _ in range(2))
            options = ("--url", _endpoint.url(), "--api", "openai", "--key-env", "OPENAI_API_KEY")
            succeeded(running.proctor("model", "add", "listed", *options, *PRICED[2:]))
            yield running
    assert "Traceback" not in running.log.read_text(), running.log.read_text()


@pytest.fixture
def admin(service):
    with AdminClient(service.url, service.token) as client:
        yield client


@pytest.fixture
def evaluate(service, endpoint, tmp_path):
    """With no PROCTOR_URL, so it finds the service by its home."""

    def run(*arguments, **variables):
        return proctor("eval", *arguments, env={"PROCTOR_HOME": service.home} | variables, cwd=tmp_path)

    return run


def at_url(service):
    return {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token}


def test_one_command_ends_with_a_hosted_bundle_and_a_second_spends_nothing(
    service, endpoint, evaluate, tmp_path
):
    asked = ("--agent", write_agent(tmp_path / "asker"), *PRICED)
    done = evaluate(*asked, "--task", *service.tasks, "--seeds", 1, 2)
    bundle, key = re.search(r"proctor verify (\S+) --key (\S+)", succeeded(done)).groups()
    found = verified(tmp_path / bundle, key)
    assert (found["agent_mode"], found["sealed"], found["counted_runs"]) == ("hosted", True, 4)
    assert (found["model_usage"]["calls"], found["model_usage"]["cost"]) == (4, pytest.approx(0.2))
    assert [(each.api, bool(each.body["tools"])) for each in endpoint.trials] == [("chat", True)]
    before, during = done.stderr.split("Declared ")
    for told in ("at most $40.00", "default limit of $10.00", "With 2 tasks, no comparison can show"):
        assert told in before
    assert "4 of 4 done, $0.2000 so far" in during

    (tmp_path / bundle).unlink()
    spelt_out = ("--task", service.tasks[1], "--task", service.tasks[0], "--seed", 2, "--seed", 1)
    again = json.loads(succeeded(evaluate(*asked, *spelt_out, "--json")))
    assert [each["bundle"] for each in again["experiments"]] == [bundle]
    assert verified(tmp_path / bundle, again["key"])["experiment"] == found["experiment"]
    assert len(endpoint.requests) == 4


def test_two_agents_are_compared_with_the_verdict_first(service, evaluate, tmp_path):
    copier = write_agent(tmp_path / "copier")
    crasher = write_agent(tmp_path / "crasher", "raise SystemExit('out of ideas')")
    systems = ("--agent", copier, "--agent", crasher, "--model", "listed", "--task", service.tasks[0])
    done = evaluate(*systems, "--id", "duel", "--out", "out/duel.json", "--no-max-cost", **at_url(service))
    assert succeeded(done).startswith("Verdict: no clear difference.")
    assert "NO LIMIT" in done.stderr
    assert re.search(
        r"crasher\+listed on .* the agent exited with status 1, saying: out of ideas", done.stderr
    )
    key = re.search(r"--key (\S+)", done.stdout)[1]
    for side, system in (("a", "copier+listed"), ("b", "crasher+listed")):
        assert verified(tmp_path / f"out/duel-{side}.json", key)["system"] == system
    picked_up = json.loads(succeeded(evaluate("--id", "duel", "--json")))
    assert [picked_up["comparison"][side]["experiment"] for side in "ab"] == ["duel-a", "duel-b"]


@pytest.mark.parametrize(
    ("more", "arguments", "cause"),
    [
        ("comand = 1", ("--model", "listed"), "did you mean 'command'"),
        ('apis = ["messages"]', ("--model", "gpt-4.1"), "speaks the messages API"),
        ('apis = ["chat"]', (), "needs a model; name one with --model"),
        ('apis = ["messages"]', ("--model", "claude-any"), "set ANTHROPIC_API_KEY"),
        ("", ("--task", "nowhere"), "there is no task 'nowhere'"),
        ("", ("--model", "unpriced", "--max-cost", 1), "has no known price"),
        ("", ("--model", "listed", *PRICED[2:]), "added by `proctor model add`"),
        ("", ("--max-cost", -1), "--max-cost"),
        ("", ("--seeds", 1, 1), "given twice"),
        ("", ("--model", "a", "--model", "b", "--model", "c"), "at most two"),
        ("", ("--out", "heavy/bundle.json"), "part of the agent"),
    ],
)
def test_a_slip_is_refused_before_any_download_or_clock(
    service, admin, evaluate, tmp_path, more, arguments, cause
):
    agent = write_agent(tmp_path / "heavy", more=f'packages = ["never-fetched==1.0"]\n{more}')
    before = admin.experiments.all()
    done = evaluate("--agent", agent, "--task", service.tasks[0], *arguments, PIP_NO_INDEX=1)
    assert cause in refused(done)
    assert "downloading" not in done.stderr
    assert admin.experiments.all() == before


def test_a_model_that_fails_its_trial_begins_nothing(service, admin, endpoint, evaluate, tmp_path):
    endpoint.down = Fail(401, "that key was revoked")
    done = evaluate("--agent", write_agent(tmp_path / "untried"), *PRICED, "--task", service.tasks[0])
    assert re.search("nothing was begun.* that key was revoked.*proctor serve --stop", refused(done))
    assert "untried" not in [each.id for each in admin.agents.list()]


def test_the_trial_passes_in_any_format_that_the_agent_speaks(
    service, endpoint, evaluate, tmp_path, monkeypatch
):
    step, refusal = endpoint.step, Fail(400, "tools need /v1/responses")
    monkeypatch.setattr(endpoint, "step", lambda request: refusal if request.api == "chat" else step(request))
    asked = ("--model", "listed", "--task", service.tasks[0])
    assert refusal.message in refused(evaluate("--agent", write_agent(tmp_path / "chatty"), *asked))
    done = evaluate("--agent", write_agent(tmp_path / "both", "", 'apis = ["chat", "responses"]'), *asked)
    assert succeeded(done)
    assert "answered a trial responses call" in done.stderr


def test_a_runtime_that_lacks_an_agents_packages_gets_the_remedy(service, evaluate, tmp_path):
    needy = write_agent(tmp_path / "needy", more='runtime_needs = ["pandas", "torch"]')
    told = refused(evaluate("--agent", needy, "--task", service.tasks[0]))
    assert "needs torch, which the runtime python-cpu lacks; run `proctor runtime build python-ml`" in told
    hopeful = write_agent(tmp_path / "hopeful", "", more='runtime_wants = ["torch"]')
    done = evaluate("--agent", hopeful, "--task", service.tasks[0])
    assert "verifies as hosted" in succeeded(done)
    assert "does worse without torch" in done.stderr


@pytest.mark.thorough
def test_a_model_follows_the_variables_and_the_services_key_does_not(
    service, admin, endpoint, evaluate, tmp_path
):
    endpoint.play(Reply("At last.", held=(held := threading.Event())))
    asked = ("--agent", write_agent(tmp_path / "mover"), "--task", service.tasks[0], "--detach")
    first = succeeded(evaluate(*asked, "--model", "moving")).strip()
    with ScriptedEndpoint() as other:
        elsewhere = {"OPENAI_BASE_URL": other.url()}
        assert f"{first} is using moving" in refused(evaluate(*asked, "--model", "moving", **elsewhere))
        held.set()
        assert "closed" in succeeded(service.proctor("experiment", "resume", first))
        told = refused(evaluate(*asked, "--model", "moving", "--id", "moved", **elsewhere))
        assert f"set OPENAI_API_KEY (with OPENAI_BASE_URL={other.url()})" in told
        succeeded(evaluate(*asked[:-1], "--model", "listed", **elsewhere))
        assert (len(endpoint.requests), other.requests, other.trials) == (2, [], [])
        urls = {each.name: each.url for each in admin.models.listing()}
        assert (urls["moving"], urls["listed"]) == (other.url(), endpoint.url())


def test_a_stuck_experiment_says_why_and_goes_on_when_it_is_resumed(service, evaluate, tmp_path):
    crasher = write_agent(tmp_path / "stuck", "raise SystemExit(3)", more="")
    asked = ("--agent", crasher, "--task", service.tasks[0], "--seeds", 1, 2, 3, 4, "--parallel", 3)
    done = evaluate(*asked[:-1], 1, "--id", "stuck")
    assert "stuck is stuck: the agent crashed at its start 3 times" in refused(done)
    shown = succeeded(service.proctor("experiment", "show", "stuck"))
    assert re.search(r"Hosting +the service runs stuck, 1 at once\n.*\nStuck +the agent crashed", shown)
    assert "keeps the agent" in refused(service.proctor("experiment", "run", "stuck", "--agent", "react"))
    resumed = json.loads(succeeded(service.proctor("experiment", "resume", "stuck", "--json")))
    assert (resumed["state"], resumed["parallel"]) == ("closed", 1)


@pytest.mark.thorough
def test_a_terminal_gets_a_live_table(service, endpoint, tmp_path):
    ours, theirs = pty.openpty()
    asked = ["--agent", write_agent(tmp_path / "shown"), "--model", "listed", "--task", service.tasks[0]]
    env, drawn = inherited() | at_url(service) | {"TERM": "xterm", "COLUMNS": "120"}, b""
    with subprocess.Popen(
        [PROCTOR, "eval", *asked], env=env, cwd=tmp_path, stdout=theirs, stderr=theirs
    ) as it:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                drawn += chunk
    assert it.returncode == 0, drawn
    assert re.search(rf"shown\+listed +{service.tasks[0]} +17 +ok +1 +\$0.0500", drawn.decode())
    assert b"1 of 1 done, $0.0500 so far" in drawn


def test_run_hosts_a_bundled_agent_only_if_the_service_has_its_model(service, endpoint):
    def examined(model):
        endpoint.play(call("shell", command="cp /data/sample_submission.csv submission.csv"), call("finish"))
        asked = ("--task", service.tasks[0], "--agent", "react", "--model", model, "--json")
        done = proctor("run", *asked, env=at_url(service) | {"PROCTOR_MAX_STEPS": 5})
        return json.loads(succeeded(done)), done.stderr

    result, told = examined("listed")
    assert (result["agent"]["mode"], result["status"]) == ("hosted", "ok")
    assert result["model_usage"]["calls"] == len(endpoint.requests) > 0
    assert result["model_limits"]["max_steps"] == 5
    assert "external" not in told
    result, told = examined("unknown-to-the-service")
    assert (result["agent"]["mode"], result["status"], result["model_usage"]) == ("external", "ok", None)
    assert "This run is external" in told


def test_run_shows_a_hosted_agents_output_live_and_an_interrupt_ends_it(service, admin, endpoint, tmp_path):
    endpoint.play(Reply("Early words."), Reply("Late words.", held=(held := threading.Event())))
    agent = write_agent(tmp_path / "talker", more='apis = ["chat"]\n[env]\nCALLS = "2"')
    command = [PROCTOR, "run", "--task", service.tasks[0], "--agent", agent, "--model", "listed"]
    with subprocess.Popen(
        command, env=inherited() | at_url(service), stderr=subprocess.PIPE, text=True
    ) as it:
        assert any("It said: Early words." in line for line in it.stderr)
        it.send_signal(signal.SIGTERM)
        assert it.wait(60) == 130
    run = admin.launches.all(limit=1)[0].run
    until(lambda: admin.result(run).cancelled_at)
    held.set()


def test_an_edited_folder_is_examined_and_an_unpriced_model_has_a_limit(
    service, endpoint, evaluate, tmp_path
):
    endpoint.play(Reply("At last.", held=(held := threading.Event())))
    write_agent(tmp_path / "edited")
    asked = ("--agent", "edited", "--model", "unpriced", "--task", service.tasks[0])
    first = evaluate(*asked, "--detach")
    assert re.search("at most 5,?000,?000 tokens, before reruns. That is the default", first.stderr)
    (tmp_path / "edited/main.py").write_text("raise SystemExit('the second version')")
    second = evaluate(*asked)
    held.set()
    assert "saying: the second version" in second.stderr
    assert f"{succeeded(first).strip()} is still running, and spending too" in second.stderr
    assert "closed" in succeeded(service.proctor("experiment", "resume", first.stdout.strip()))
