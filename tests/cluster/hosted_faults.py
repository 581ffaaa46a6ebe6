"""A hosted experiment, while its gateways, its broker and its agent's worker are killed in turn."""

import contextlib
import json
import threading
import time

from mlproctor import operations as ops
from mlproctor._admin.experiments import Declaration
from mlproctor._admin.hosting import Hosting
from mlproctor_cli.services import agents
from mlproctor_scoring.audit import guarantees
from tests.support.agents import write_agent
from tests.support.model_endpoint import Reply, ScriptedEndpoint
from tests.support.proxied import add_model, recorded_calls
from tests.support.tasks import submission
from tests.support.waiting import until

# It collects four answers in a file. As the vendors' packages do, it asks again after a server's error.
AGENT = """
import json, os, pathlib, shutil, time, urllib.error, urllib.request, uuid

answers = pathlib.Path("answers")
answers.touch()
print("found", *answers.read_text().split(), flush=True)
while len(answers.read_text().split()) < 4:
    body = json.dumps({"messages": [{"role": "user", "content": uuid.uuid4().hex}]}).encode()
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    try:
        answer = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        assert error.status >= 500, error.read()
        time.sleep(0.5)
    else:
        answers.write_text(f"{answers.read_text()} {answer}")
shutil.copy("/agent/ready.csv", "submission.csv")
"""
USED = {"input_tokens": 100, "output_tokens": 7}


def declared(cluster, endpoint):
    operator = cluster.operator
    files = {"main.py": AGENT, "ready.csv": submission(10.5)}
    agent = agents.ensure(operator, write_agent(cluster.folder / "agent", files, apis=["chat"]))
    hosting = Hosting(agent=agent, model=add_model(operator, endpoint, "openai"), limits={"max_steps": 20})
    declaration = Declaration(
        system="ours", tasks=[cluster.new_task()], seeds=[1, 2], hosting=hosting, parallel=1
    )
    return operator.experiments.declare(declaration).id


def saved(run, name):
    return run.read(name) if any(each.name == name for each in run.list()) else b""


def restart(cluster, *names, after=0):
    for name in names:
        cluster.parts[name].kill()
    time.sleep(after)
    for name in names:
        cluster.parts[name].start()
    cluster.until_ready()


def check_nothing_is_lost_or_charged_twice(cluster, tmp_path):
    over = threading.Event()
    hangs = Reply("never", held=over, **USED)
    steps = [each for word in ("one", "two", "three") for each in (Reply(word, **USED), hangs)]
    with ScriptedEndpoint(*steps, Reply("more", **USED)) as endpoint, contextlib.ExitStack() as stack:
        stack.callback(over.set)
        operator, experiment = cluster.operator, declared(cluster, endpoint)

        until(lambda: len(endpoint.requests) == 2)
        restart(cluster, "gateway-0", "gateway-1", after=4)  # A gap of 3 s is no outage.

        until(lambda: len(endpoint.requests) == 4)
        restart(cluster, "broker-0", after=1)

        until(lambda: len(endpoint.requests) == 6)
        (launch,) = [each for each in operator.launches.all() if each.run]
        until(lambda: b"three" in saved(operator.run(launch.run), "answers"))
        restart(cluster, *(each["node"] for each in cluster.logged("job started")))

        until(lambda: operator.experiments.read(experiment).state == "closed", 180)
        jobs = [
            operator.call(ops.JobStatus(run=launch.run, job=job))
            for job in operator.launches.read(launch.id).jobs
        ]
        assert [job.state for job in jobs] == ["lost", "succeeded"]
        assert jobs[-1].stdout == "found one two three\n"
        calm, troubled = results = [operator.result(each.run) for each in operator.runs.all()]
        assert [(each.status, each.score, each.agent.mode) for each in results] == [("ok", 25, "hosted")] * 2
        assert {"outage", "model_outage", "job_lost"} <= troubled.lost_to.keys()
        assert not {"model_outage", "job_lost"} & calm.lost_to.keys()
        # A machine that stalls is an outage too.
        assert calm.lost_to.get("outage", 0) < troubled.lost_to["outage"]

        calls = [
            call
            for each in (troubled, calm)
            for call in recorded_calls(cluster.urls[0], cluster.token, each.run)
        ]
        assert len({each.raw for each in endpoint.requests}) == len(endpoint.requests) == len(calls) == 11
        assert sorted(call["ending"] for call in calls) == ["abandoned"] * 2 + ["answered"] * 8 + ["lost"]
        for call in calls:
            assert (
                call["estimated"] if call["ending"] != "answered" else USED.items() <= call["usage"].items()
            )
        assert (troubled.model_usage.calls, calm.model_usage.calls) == (7, 4)
        for name in USED:
            charged = sum(getattr(each.model_usage, name) for each in results)
            assert charged == sum(call["usage"][name] for call in calls)

        cluster.proctor("experiment", "export", experiment, "--out", tmp_path / "bundle.json")
        key = operator.get("/v1/audit/keys")[-1]["key"]
        bundle = json.loads((tmp_path / "bundle.json").read_text())
        verified = guarantees.summary(guarantees.verify_document(bundle, [key]))
        assert (verified["agent_mode"], verified["sealed"], verified["overall"]) == ("hosted", True, 25)
        assert verified["model_usage"]["calls"] == len(endpoint.requests)
        assert operator.post("/v1/audit/check")["problems"] == []
        assert [name for name, part in cluster.parts.items() if "Traceback" in part.log.read_text()] == []
