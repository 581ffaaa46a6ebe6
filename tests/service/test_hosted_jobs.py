"""Simple hosted agents under a real `proctor serve`."""

import json
import os
import uuid

import pytest

from mlproctor._admin.hosting import Hosting
from mlproctor._admin.models import NewModel
from tests.service.test_gpus import MACHINE
from tests.support import nvidia
from tests.support.files import write_files
from tests.support.model_endpoint import Say, ScriptedEndpoint
from tests.support.service import CANARY, Service
from tests.support.tasks import submission
from tests.support.waiting import until


def launched(service, script, *, settings="", files=None, model=None, **task):
    """The launch, once its run has begun."""
    name = f"agent-{uuid.uuid4().hex[:12]}"
    spec = f'id = "{name}"\ncommand = ["bash", "/agent/start.sh"]\n{settings}'
    files = {"agent.toml": spec, "start.sh": script, "good.csv": submission(2), **(files or {})}
    added = service.proctor("agent", "add", write_files(service.folder / name, files))
    assert added.returncode == 0, added.stderr
    launch = service.operator.launches.create(service.new_task(**task), Hosting(agent=name, model=model))
    return until(lambda: (now := service.operator.launches.read(launch.id)).run and now)


def agents_job(service, launch):
    return service.op("job-status", run=launch.run, job=launch.jobs[0]).json()["result"]


def ended(service, launch):
    """The result, and the agent's job."""
    result = service.finished(service.operator.run(launch.run))
    return result, until(lambda: (job := agents_job(service, launch))["ended_at"] and job)


CLIENT = """
import json, os, urllib.error, urllib.request
def send(method, route, body=None):
    headers = {"Authorization": f"Bearer {os.environ['PROCTOR_TOKEN']}", "Content-Type": "application/json"}
    headers["Accept"] = "application/json, text/event-stream"
    body = body and json.dumps(body).encode()
    request = urllib.request.Request(os.environ["PROCTOR_URL"] + route, body, headers, method=method)
    try:
        answer = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        answer = error
    return answer.status, answer.read().decode()
run = os.environ["PROCTOR_RUN"]
print(send("PUT", f"/v1/runs/{run}/files/work/sent.json", [1])[0], open("/work/sent.json").read())
argv = ["sh", "-c", "cat sent.json; echo ${PROCTOR_TOKEN:-no token}"]
job = send("POST", "/v1/ops", {"op": "job", "run": run, "argv": argv, "wait": 20})
print(json.loads(job[1])["result"]["stdout"], end="")
print('"submit"' in send("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})[1])
print(send("POST", "/v1/ops", {"op": "begin", "task": "any"})[0], send("GET", "/healthz")[0])
"""


def test_an_agent_works_through_its_port_and_earns_a_score(service):
    script = """
        set -e
        grep -q 'Predict y' "$PROCTOR_INSTRUCTIONS"
        grep -ri zanzibar /proctor/ && exit 1
        python3 /agent/client.py
        proctor validate >/dev/null || echo "invalid: $?"
        cp /agent/good.csv submission.csv
        proctor validate
        proctor submit
        proctor status | grep '^Submission 1'
        exit 3
    """
    result, job = ended(service, launched(service, script, files={"client.py": CLIENT}))
    assert (job["state"], job["exit_code"]) == ("failed", 3), job
    *lines, score, listed = job["stdout"].splitlines()
    assert lines == ["200 [1]", "[1]no token", "True", "403 404", "invalid: 1", "Submission is valid."]
    assert (float(score), listed) == (pytest.approx(2), f"Submission 1: scored {score}")
    assert (result.status, result.stop_reason, float(result.raw_score)) == ("ok", "finished", float(score))


MODEL_CALL = """
import json, os, urllib.request
body = {"model": os.environ["PROCTOR_MODEL"], "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
print(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read().decode())
"""


def test_an_agent_reaches_its_model_and_never_has_the_key(service):
    with ScriptedEndpoint(Say("Hi"), key=CANARY) as endpoint:
        model = NewModel(name=uuid.uuid4().hex, url=endpoint.url(), api="openai", key_env="SERVICE_SECRET")
        service.operator.models.add(model)
        script = "python3 /agent/call.py; cat /proc/[0-9]*/environ /proctor/settings.json | tr '\\0' ' '"
        result, job = ended(
            service, launched(service, script, files={"call.py": MODEL_CALL}, model=model.name)
        )
    assert all(part in job["stdout"] for part in ("data: [DONE]", "PROCTOR_MODEL_API=openai")), job
    assert CANARY not in job["stdout"]
    assert (result.model_usage.calls, len(endpoint.requests)) == (1, 1)


def test_an_agent_for_mle_bench_is_scored_on_its_submission(service):
    script = """
        bash /home/validate_submission.sh /home/data/sample_submission.csv
        cp $AGENT_DIR/good.csv $SUBMISSION_DIR/submission.csv
        proctor finish
        sleep 100
    """
    result, job = ended(service, launched(service, script, settings='layout = "mlebench"'))
    assert json.loads(job["stdout"].splitlines()[0]) == {"result": "Submission is valid."}
    assert (result.status, float(result.raw_score)) == ("ok", pytest.approx(2))


def test_output_is_live_and_what_an_agent_saves_when_warned_counts(service):
    script = "trap 'cp /agent/good.csv submission.csv; exit' TERM; echo begun; sleep 100 & wait"
    launch = launched(service, script, wall_seconds=12)
    live = until(lambda: (job := agents_job(service, launch))["stdout"] and job)
    assert (live["state"], live["stdout"]) == ("running", "begun\n")
    result, job = ended(service, launch)
    assert (job["state"], job["code"]) == ("timed_out", "deadline")
    assert (result.status, result.stop_reason) == ("ok", "deadline")


@pytest.mark.thorough
def test_only_an_agents_gpu_commands_have_the_gpu_unless_it_holds_one(tmp_path, monkeypatch):
    nvidia.install(folder := tmp_path / "driver", monkeypatch)
    (folder / "sitecustomize.py").write_text(MACHINE)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    script = """
        ls /dev | grep -c 'nvidia[0-9]'
        mkdir model && cd model && echo in > given
        proctor gpu -- sh -c 'ls /dev | grep -c "nvidia[0-9]"; pwd; cat given; echo out > made; exit 5'
        echo $?; cat made
        timeout -s KILL 3 proctor gpu -- sleep 100
        proctor gpu -- echo next
    """
    with Service(tmp_path, cold=True, starter_tasks=False) as service:
        _, job = ended(service, launched(service, script, tier="medium"))
        assert job["stdout"].split() == ["0", "1", "/work/model", "in", "5", "out", "next"], job
        assert job["usage"]["wall_seconds"] < 60
        script = "ls /dev | grep -c 'nvidia[0-9]'; cp /agent/good.csv submission.csv; sleep 100"
        result, job = ended(
            service, launched(service, script, settings='gpu = "held"', tier="medium", gpu_seconds=4)
        )
        assert (job["stdout"], job["code"], result.status) == ("1\n", "time_limit", "ok")
