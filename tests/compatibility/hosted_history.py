"""The part of the history in which the service runs the agents. Each step gives the routes that show what it stored."""

from mlproctor._admin.hosting import Hosting
from tests.support.agents import write_agent
from tests.support.model_endpoint import Reply, ScriptedEndpoint
from tests.support.proxied import KEY_VARIABLE
from tests.support.remote import Remote
from tests.support.tasks import submission, write_task

ASKER = """
import json, os, pathlib, urllib.request

messages = []
for question in pathlib.Path("/agent/prompts/questions.txt").read_text().splitlines():
    messages.append({"role": "user", "content": question})
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "any", "max_tokens": 100, "messages": messages}).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
pathlib.Path("submission.csv").write_text(messages[-1]["content"])
"""
SHIFT = 1000  # labels of its own, or to retire them would retire those of `prices`


def opened_experiment(history):
    """An agent asks a model twice and hands in the answer. Then the task is retired, and its labels published."""
    folder, operator = history.folder, history.service.operator
    task = write_task(folder / "rents", "rents", data={"about.txt": "Rents.\n"})
    (task / "private/answers.csv").write_text(submission(SHIFT))
    files = {"main.py": ASKER, "prompts/questions.txt": "What is your plan?\nWhat are the rents?\n"}
    agent = write_agent(folder / "asker", files, id="asker", apis=["chat"])
    replies = (
        Reply(text, input_tokens=100, output_tokens=20) for text in ("To guess.", submission(SHIFT + 10.5))
    )
    history.proctor("task", "add", task)
    with ScriptedEndpoint(*replies) as endpoint:
        address = ("--url", endpoint.url(), "--api", "openai", "--key-env", KEY_VARIABLE)
        history.proctor("model", "add", "scripted", *address, "--input-price", 1000, "--output-price", 2000)
        asked = ("--id", "hosted", "--agent", agent, "--model", "scripted", "--task", "rents")
        history.proctor("eval", *asked, "--out", folder / "hosted.json")
    history.proctor("task", "retire", "rents")
    history.proctor("experiment", "export", "hosted", "--open", "--out", history.out / "opened.zip")
    (launch,) = operator.launches.all()
    history.runs["hosted"] = launch.run
    yield from ("/v1/models", f"/v1/launches/{launch.id}")
    yield from ("/v1/experiments/hosted", "/v1/experiments/hosted/report")


def waiting_launch(history):
    """It waits behind the one live run that its team may have. It has no model, since no endpoint outlives this."""
    service = history.service
    token = history.tokens["lab"] = service.new_token("team", "fixture-lab")
    history.proctor("team", "quota", "fixture-lab", "--live-runs", 1)
    command = ["cp", "/agent/rows.csv", "submission.csv"]
    agent = write_agent(
        history.folder / "copier", {"rows.csv": submission(10.5)}, id="copier", command=command
    )
    history.proctor("agent", "add", agent, token=token)
    lab = Remote(service.url, token)
    history.runs["ahead"] = lab.begin("prices").id
    lab.launches.create("prices", Hosting(agent="copier"))
    yield "/v1/agents"
