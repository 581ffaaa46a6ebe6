"""The ready-made agents of other makers, unmodified, hosted by a real `proctor serve` on a scripted model."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from mlproctor import operations as ops
from mlproctor._admin.hosting import Hosting
from mlproctor._admin.models import NewModel
from mlproctor_cli.services import agents
from tests.support.model_endpoint import KEY, Custom, Say, ScriptedEndpoint, call
from tests.support.models import script
from tests.support.proxied import KEY_VARIABLE, recorded_calls
from tests.support.service import Service
from tests.support.tasks import submission
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)  # A first use downloads the agent.

# What it prints is not in its text, so a request has that only if the command's output reached the model.
WORK, PRINTED = "cp /data/ready.csv /work/submission.csv && echo copied-$((6 * 7))", b"copied-42"
STEPS = 4


def offered(request):
    """The names of its tools, wherever it declares them."""
    items = [each for each in request.body.get("input", []) if each.get("type") == "additional_tools"]
    tools = [tool for holder in (request.body, *items) for tool in holder.get("tools", [])]
    return {each.get("function", each).get("name") for tool in tools for each in tool.get("tools", [tool])}


def aide(request):
    if "submit_review" in offered(request):
        return call("submit_review", is_bug=False, summary="It ran.", metric=10.5, lower_is_better=True)
    return script(f"import subprocess\nprint(subprocess.getoutput({WORK!r}))")


@dataclass
class Case:
    agent: str
    vendor: str
    model: str
    tool: str
    works: Say | Callable
    ends: Say | Callable
    removed: set = field(default_factory=set)
    """All that the proxy may take out of its requests."""


def mini_swe_agent(vendor, model):
    done = call("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    return Case("mini-swe-agent", vendor, model, "bash", call("bash", command=WORK), done)


def codex(model, tool, arguments):
    return Case("codex", "openai", model, tool, Say(calls=[(tool, arguments)]), DONE, {"client_metadata"})


IN_JAVASCRIPT = Custom(f"text((await tools.exec_command({json.dumps({'cmd': WORK})})).output)")
DONE = Say("Done.")
QUICK = [
    Case("claude-code", "anthropic", "claude-opus-5-6", "Bash", call("Bash", command=WORK), DONE),
    # For its default model, Codex declares tools among its input, and its shell is reached through JavaScript.
    codex("gpt-6.3-astra", "exec", IN_JAVASCRIPT),
]
THOROUGH = [
    codex("gpt-5.5", "exec_command", {"cmd": WORK}),
    mini_swe_agent("openai", "gpt-4.1"),
    mini_swe_agent("anthropic", "claude-opus-5-6"),
    Case("aide", "openai", "gpt-4.1", "submit_review", aide, aide),
    Case("aide", "anthropic", "claude-opus-5-6", "submit_review", aide, aide),
]
each_case = pytest.mark.parametrize(
    "case",
    [*QUICK, *(pytest.param(case, marks=pytest.mark.thorough) for case in THOROUGH)],
    ids=lambda case: f"{case.agent}-{case.model}",
)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(KEY_VARIABLE, KEY)
        with Service(tmp_path_factory.mktemp("real-agents"), starter_tasks=False) as running:
            yield running
    assert "Traceback" not in running.log.read_text()


def scored(service, case, endpoint, steps):
    """The agent's job and its recorded calls, from a run that earned the score and was metered exactly."""
    operator, prices = service.operator, {"input_price": 1, "output_price": 2}
    url = endpoint.url(case.vendor)
    operator.models.add(NewModel(name=case.model, url=url, api=case.vendor, key_env=KEY_VARIABLE, **prices))
    hosting = Hosting(
        agent=agents.ensure(operator, case.agent), model=case.model, limits={"max_steps": steps}
    )
    launch = operator.launches.create(service.new_task(data={"ready.csv": submission(10.5)}), hosting)
    run = until(lambda: operator.launches.read(launch.id).run)
    result = service.finished(operator.run(run))
    (job,) = [
        operator.call(ops.JobStatus(run=run, job=job)) for job in operator.launches.read(launch.id).jobs
    ]
    calls = recorded_calls(service.url, service.token, run)

    assert (result.status, result.score, result.agent.mode) == ("ok", 25, "hosted"), job.stdout + job.stderr
    usage, asked = result.model_usage, [each for each in endpoint.requests if each.api != "count_tokens"]
    assert (usage.calls, usage.models) == (len(asked), [case.model])
    assert (usage.input_tokens, usage.output_tokens) == (endpoint.input_tokens, endpoint.output_tokens)
    assert usage.cost == pytest.approx((usage.input_tokens + 2 * usage.output_tokens) / 1e6)
    assert [each["request"] for each in calls] == [each.body for each in asked]
    assert b"Predict y for each row" in asked[0].raw
    assert case.tool in offered(asked[1])
    assert PRINTED in asked[1].raw
    assert {each for call in calls for each in call["removed"]} <= case.removed
    return job, calls


@each_case
def test_it_earns_a_score_and_ends_by_itself(service, case):
    with ScriptedEndpoint(case.works, case.ends) as endpoint:
        job, _ = scored(service, case, endpoint, 100)
    assert job.exit_code == 0, job.stderr


@each_case
def test_it_stops_by_itself_when_its_budget_is_spent_and_keeps_its_score(service, case):
    with ScriptedEndpoint(case.works) as endpoint:
        job, calls = scored(service, case, endpoint, STEPS)
    # One that lingered would have been cancelled by the service.
    assert (len(calls), job.state, job.exit_code) == (STEPS, "failed", 1)
    assert "budget is spent" in job.stdout + job.stderr


@pytest.mark.thorough
def test_claude_code_reads_a_pdf_on_a_budget_that_covers_no_whole_context_window(service):
    operator, prices = service.operator, {"input_price": 15, "output_price": 75}
    write = call("Bash", command="printf '%s\\n' '%PDF-1.4' '%%EOF' > /work/paper.pdf")
    with ScriptedEndpoint() as endpoint:
        endpoint.play(write, call("Read", file_path="/work/paper.pdf"), DONE)
        url, name = endpoint.url("anthropic"), "claude-opus-5-6"
        operator.models.add(NewModel(name=name, url=url, api="anthropic", key_env=KEY_VARIABLE, **prices))
        hosting = Hosting(agent=agents.ensure(operator, "claude-code"), model=name, limits={"max_cost": 10})
        launch = operator.launches.create(service.new_task(), hosting)
        service.finished(operator.run(until(lambda: operator.launches.read(launch.id).run)))
    with_pdf = [each.api for each in endpoint.requests if b'"application/pdf"' in each.raw]
    assert with_pdf == ["count_tokens", "messages"]
