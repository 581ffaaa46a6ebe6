"""Both transports, driven by the official client."""

import asyncio
import base64
import contextlib
import json
import os
import re
import string
import sys

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import mlproctor
from mlproctor.operations import Cancel, JobStatus
from mlproctor.tools import TOOLS, AsyncDispatcher
from mlproctor_controller import limits
from tests.gateway.envelope import exported, refusal
from tests.support.imports import loaded_by
from tests.support.repository import ROOT
from tests.support.service import PROCTOR
from tests.support.tasks import submission
from tests.support.waiting import until

EXAMPLE = ROOT / "examples/mcp.json"
STATUS = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "status", "arguments": {}}}


@contextlib.asynccontextmanager
async def over_http(service, token, mode="auto"):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(f"{service.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def over_http_with_a_handshake(service, token):
    return over_http(service, token, "legacy")


def from_the_example(service, token):
    text = string.Template(EXAMPLE.read_text()).substitute(PROCTOR_URL=service.url, PROCTOR_TOKEN=token)
    (server,) = json.loads(text)["mcpServers"].values()
    server["env"]["PATH"] = os.path.dirname(PROCTOR)
    return Client(StdioServerParameters(**server))


async def use(client, tool, *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    (block,) = result.content
    assert result.is_error is fails, block.text
    return block.text


def post(service, token, message=STATUS, **headers):
    return service.request(
        "POST", "/mcp", token, json=message, headers={"Accept": "application/json", **headers}
    )


@pytest.mark.parametrize("connect", [over_http, over_http_with_a_handshake, from_the_example])
def test_a_whole_run_is_scored_and_recorded(service, run, connect):
    async def solve():
        async with connect(service, run.token) as client:
            listed = (await client.list_tools()).tools
            assert {tool.name: tool.input_schema for tool in listed} == {
                name: tool.input_schema for name, tool in TOOLS.items()
            }
            for tool in listed:  # Codex takes a hint that is not set for the worst, and then wants approval
                hints = tool.annotations
                assert (hints.destructive_hint, hints.open_world_hint) == (False, False)
                assert None not in (hints.read_only_hint, hints.idempotent_hint)
            assert "no tool 'begin'" in await use(client, "begin", fails=True, task="synthetic-linear")
            assert "command: it is required" in await use(client, "shell", fails=True)
            assert "[not_found]" in await use(client, "view_file", fails=True, path="absent")
            assert "Predict y" in await use(client, "task")
            await use(client, "write_file", path="draft.csv", content=submission(10.5))
            ran = await use(
                client, "shell", command="cp draft.csv submission.csv && echo é$((6*7))", wait=300
            )
            assert "é42" in ran
            assert "Submissions left: 2" in ran
            assert "scored 10.5" in await use(client, "submit", wait=300)
            await use(client, "finish")
            assert "[run_closed]" in await use(client, "shell", fails=True, command="true")

    asyncio.run(solve())
    assert service.finished(run).score == 25
    own = [entry for entry in exported(service, run)[1] if entry["role"] == "run"]
    assert {entry["via"] for entry in own} == {"mcp"}
    assert [entry["op"] for entry in own if "status" not in entry["op"] and entry["op"] != "ping"][:6] == [
        "read",
        "task",
        "write",
        "job",
        "evaluate",
        "finish",
    ]


TRAINING = f"""
import os, time
import matplotlib.pyplot as plt

plt.plot([3, 2, 1])
plt.savefig("loss.png")
print("epoch 1, rate", os.environ["RATE"])
while not os.path.exists("enough"):
    time.sleep(0.05)
open("/work/submission.csv", "w").write({submission(10.5)!r})
"""


@pytest.mark.system
@pytest.mark.parametrize("connect", [over_http, from_the_example])
def test_an_agent_trains_in_the_background_reads_its_log_looks_at_a_plot_and_submits(service, run, connect):
    async def solve():
        async with connect(service, run.token) as client:
            await use(client, "write_file", path="first/train.py", content=TRAINING)
            await use(client, "shell", command="cd first && touch train.log && export RATE=0.1")
            started = await use(client, "start_job", command="python3 train.py &>> train.log")
            job = started.split()[1]
            tail = "until [[ $(<train.log) == *epoch* ]]; do sleep 0.1; done; tail train.log"
            assert "epoch 1, rate 0.1" in await use(client, "shell", command=tail)
            assert "epoch 1" in await use(client, "view_file", path="first/train.log")
            said, plot = (await client.call_tool("view_file", {"path": "first/loss.png"})).content
            assert "640 x 480" in said.text
            assert (plot.mime_type, base64.b64decode(plot.data)) == ("image/png", run.read("first/loss.png"))
            assert f"{job} is running in the background: python3 train.py" in await use(client, "status")
            await use(client, "write_file", path="first/enough", content="")
            assert "succeeded" in await use(client, "poll_job", job=job)
            assert "scored 10.5" in await use(client, "submit")
            await use(client, "finish")

    asyncio.run(solve())
    assert service.finished(run).score == 25


def hurried(service, token, **seconds):
    """`proctor mcp`, with its minute made short."""
    code = (
        "from mlproctor_gateway.operations import mcp_server\n"
        "from mlproctor_cli.commands.run.mcp import mcp\n"
        f"vars(mcp_server).update({seconds!r}); mcp()"
    )
    env = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": token}
    return Client(StdioServerParameters(command=sys.executable, args=["-c", code], env=env))


async def with_progress(connection, command, on_report=lambda: None):
    reports = []

    async def note(progress, total, message):
        reports.append(progress)
        on_report()

    async with connection as client:
        result = await client.call_tool("shell", {"command": command, "wait": 600}, progress_callback=note)
    return result.content[0].text, reports


@pytest.mark.system
@pytest.mark.parametrize("connect", [over_http, over_http_with_a_handshake])
def test_a_long_call_over_http_sends_progress(service, run, connect):
    def cancel():
        for job in run.status().jobs:
            run._client.call(Cancel(run=run.id, job=job.job))

    text, reports = asyncio.run(with_progress(connect(service, run.token), "sleep 600", cancel))
    assert "cancelled" in text
    assert reports


@pytest.mark.system
def test_a_long_wait_sends_progress_and_ends_early_with_the_jobs_id(service, run):
    connection = hurried(service, run.token, WAIT_SECONDS=2, PROGRESS_SECONDS=0.1)
    text, reports = asyncio.run(with_progress(connection, "sleep 600"))
    assert len(reports) > 1
    assert reports == sorted(set(reports))
    assert not run._client.call(JobStatus(run=run.id, job=text.split()[1])).state.final


def test_a_job_is_named_in_time_though_the_service_then_stops_answering(run, monkeypatch):
    from mlproctor_gateway.operations import mcp_server

    async def call(request):
        if request.op != "job":
            await asyncio.Event().wait()
        return run._client.call(request.model_copy(update={"wait": 0}))

    monkeypatch.setattr(mcp_server, "ANSWER_SECONDS", 0)
    monkeypatch.setattr(mcp_server, "PROGRESS_SECONDS", 0.01)
    text, _ = asyncio.run(
        with_progress(Client(mcp_server._server(AsyncDispatcher(call, run.id))), "sleep 600")
    )
    assert re.search(r"Job job_\w+ was last seen \w+; use poll_job", text)


def test_edits_that_are_sent_at_once_all_land(service, run):
    run.write("letters", "a b c d")

    async def edit():
        async with over_http(service, run.token) as client:
            await asyncio.gather(
                *(
                    use(client, "replace_text", path="letters", old_text=old, new_text=old.upper())
                    for old in "abcd"
                )
            )

    asyncio.run(edit())
    assert run.read("letters") == b"A B C D"


def test_a_job_is_recorded_though_its_client_stops_waiting(service):
    team = mlproctor.Client(service.url, service.new_token("team", "impatient"))
    call = STATUS | {"params": {"name": "shell", "arguments": {"command": "sleep 600", "wait": 2}}}

    def is_running():
        return any(
            "impatient" in each.values() and each["running_jobs"]
            for each in service.operator.get("/v1/teams")
        )

    with team.begin("synthetic-linear") as run:
        headers = {"Authorization": f"Bearer {run.token}", "Accept": "application/json, text/event-stream"}
        with service.http.stream("POST", "/mcp", json=call, headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            until(is_running)
        until(lambda: any(entry["op"] == "job" for entry in exported(service, run)[1]))


def test_one_request_needs_no_session_and_may_name_any_host(service, run):
    host = "proctor.example.org"
    response = post(service, run.token, Host=host, Origin=f"https://{host}")
    assert "Submissions left: 2" in response.json()["result"]["content"][0]["text"]
    assert "mcp-session-id" not in response.headers
    assert refusal(post(service, run.token, Origin="https://other.example.org")) == (403, "forbidden")


def test_only_a_run_token_is_let_in(service):
    for token in (service.token, *map(service.new_token, ("team", "auditor", "worker"))):
        assert refusal(post(service, token)) == (403, "forbidden")
    assert refusal(post(service, "mlp_unknown")) == (401, "unauthorized")
    assert refusal(service.http.post("/mcp", json=STATUS)) == (401, "unauthorized")


def test_bad_bodies_and_methods_are_refused(service, run):
    def send(content):
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        return service.request("POST", "/mcp", run.token, content=content, headers=headers)

    assert refusal(send(iter([b" " * limits.MCP_REQUEST_BYTES, b"{}"]))) == (413, "too_large")
    for content in (b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"jsonrpc": "2.0", "method": 1}'):
        assert send(content).status_code == 400, content[:20]
    assert service.request("GET", "/mcp", run.token).status_code == 405


def test_the_command_refuses_a_token_that_names_no_run(service):
    done = service.proctor("mcp")
    assert (done.returncode, done.stdout) == (2, "")
    assert "not a run's token" in done.stderr


def test_the_gateway_starts_without_importing_mcp():
    assert not {"mcp", "mcp_types"} & loaded_by("mlproctor_gateway.app")
