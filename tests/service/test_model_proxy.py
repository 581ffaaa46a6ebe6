"""The vendors' own packages, and a hosted agent, through a real service."""

from pathlib import Path

import anthropic
import openai
import pytest

from mlproctor._admin.agents import NewAgent
from mlproctor._admin.hosting import Hosting
from mlproctor_controller.schemas.model_calls import CODEX_LAYOUT
from tests.service.test_crashes import grader_of
from tests.support.model_endpoint import KEY, Fail, Reply, ScriptedEndpoint
from tests.support.proxied import KEY_VARIABLE, metered_run
from tests.support.service import Service
from tests.support.tasks import submission
from tests.support.waiting import until

SAID = Reply("Hello there, in pieces.", [("run", {"command": "ls"})], input_tokens=100, output_tokens=20)
ASKED = [{"role": "user", "content": "Hello."}]
AGENT = f"""
import json, os, pathlib, urllib.request

pathlib.Path("tried").touch()
headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "{CODEX_LAYOUT}": "true"}}
body = json.dumps({{"messages": {ASKED}}}).encode()
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
reply = json.load(urllib.request.urlopen(request))
pathlib.Path("submission.csv").write_text(reply["choices"][0]["message"]["content"])
"""


def check_openai(service, endpoint):
    run = metered_run(service, endpoint, "openai", max_steps=4)
    client = openai.OpenAI(base_url=f"{service.url}/v1/model/v1", api_key=run.token)
    assert [model.id for model in client.models.list()] == ["openai"]
    message = client.chat.completions.create(model="any", messages=ASKED).choices[0].message
    assert (message.content, message.tool_calls[0].function.name) == (SAID.text, "run")
    chunks = client.chat.completions.create(model="any", messages=ASKED, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == SAID.text
    assert client.responses.create(model="any", input=ASKED).output_text == SAID.text
    with client.responses.stream(model="any", input=ASKED) as stream:
        assert stream.get_final_response().output_text == SAID.text
    with pytest.raises(openai.PermissionDeniedError, match="budget is spent") as refused:
        client.responses.create(model="any", input=ASKED)
    assert refused.value.code == "budget_spent"


def check_anthropic(service, endpoint):
    run = metered_run(service, endpoint, "anthropic", max_steps=3)
    client = anthropic.Anthropic(base_url=f"{service.url}/v1/model", auth_token=run.token)
    asked = {"model": "any", "messages": ASKED}
    assert [model.id for model in client.models.list()] == ["anthropic"]
    assert client.messages.count_tokens(**asked).input_tokens > 0
    assert client.messages.create(**asked, max_tokens=99).content[1].input == {"command": "ls"}
    with client.beta.messages.stream(
        **asked, max_tokens=99, betas=["context-management-2025-06-27"]
    ) as stream:
        assert stream.get_final_text() == SAID.text
    endpoint.play(Reply("Hello there, in pieces.", cut=True))
    with pytest.raises(anthropic.APIError, match="endpoint failed"):
        list(client.messages.create(**asked, max_tokens=99, stream=True))
    with pytest.raises(anthropic.PermissionDeniedError, match="budget is spent"):
        client.messages.create(**asked, max_tokens=99)


def check_a_hosted_agent_outlasts_an_outage(service, endpoint):
    spec = {"id": "asker", "command": ["python3", "-c", AGENT], "apis": ["chat"]}
    service.operator.agents.add(NewAgent(spec=spec, files=[]))
    endpoint.play(Reply(submission(1), input_tokens=100, output_tokens=20))
    endpoint.down = Fail(503)
    launch = service.operator.launches.create(service.new_task(), Hosting(agent="asker", model="openai"))
    run = service.operator.run(until(lambda: service.operator.launches.read(launch.id).run))
    until(lambda: "tried" in service.op("list", run=run.id).text)
    until(lambda: all(job.state != "running" for job in run.status().jobs))
    endpoint.down = None
    result = service.finished(run)
    assert (result.status, result.agent.mode, result.model_usage.input_tokens) == ("ok", "hosted", 100)
    assert result.lost_to["model_outage"] > 0
    assert endpoint.requests[0].headers[CODEX_LAYOUT] == "true"


def check_the_grader_has_no_key(service):
    assert KEY.encode() not in Path(f"/proc/{grader_of(service)}/environ").read_bytes()


def test_the_official_packages_and_a_hosted_agent_work_and_the_key_is_kept_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with ScriptedEndpoint(SAID) as endpoint, Service(tmp_path, starter_tasks=False) as service:
        check_openai(service, endpoint)
        check_anthropic(service, endpoint)
        check_the_grader_has_no_key(service)
        assert service.operator.models.trial("anthropic").called_tool
        check_a_hosted_agent_outlasts_an_outage(service, endpoint)
    assert "Traceback" not in service.log.read_text()
    kept = [service.log, *(service.home / "controller").rglob("*")]
    assert not [file for file in kept if file.is_file() and KEY.encode() in file.read_bytes()]
