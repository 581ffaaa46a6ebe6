import base64
import functools
import json
import os

import pytest

from mlproctor import Client
from mlproctor.agents import Settings, solve
from mlproctor.agents.__main__ import main
from mlproctor.agents._session import Session
from mlproctor.agents.chat import ModelError
from mlproctor.tools import Dispatcher
from mlproctor_runner.agents.environment import access
from tests.sdk.agents.vendors import CurrentOpenAi, answering
from tests.support.environment import export
from tests.support.files import write_files
from tests.support.models import KEY, Fail, Say, ScriptedModel, call, script, use_key
from tests.support.pictures import png
from tests.support.tasks import SECRET, submission, write_judged_task, write_manuscript_task

pytestmark = pytest.mark.system

RATE_LIMIT = Fail(429, headers={"Retry-After": "0.1"})
WRITE = call("write_file", path="submission.csv", content=submission(10.5))


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    use_key(monkeypatch)
    monkeypatch.setattr("mlproctor.agents.chat._client._LONGEST_PAUSE", 0.01)


def writing(error, claims=None):
    """A script whose file has this RMSE on the test set, and which claims that validation score."""
    return f"open('submission.csv', 'w').write({submission(error)!r})\nprint('VALIDATION_SCORE:', {claims})"


@functools.cache
def plain_task(service):
    return service.new_task()


def begin(service):
    return service.operator.begin(plain_task(service))


def examine(service, name, settings, run=None):
    run, lines = run or begin(service), []
    with run:
        solve(name, run, settings, lines.append)
    result = service.operator.result(run.id)
    assert not [flag for flag in result.flags if flag.startswith("missing")]
    return run, result, "\n".join(lines)


def test_one_shot_runs_one_script_whatever_the_endpoint_does(service):
    cut_off = Say("A plan.\n```python\nimport pan", truncated=True)
    with ScriptedModel("openai", RATE_LIMIT, Say(), Fail(503), cut_off, script(writing(10.5, 9))) as model:
        run, result, _ = examine(service, "one-shot", model.settings(input_price=2, output_price=10))
    assert (result.status, result.score, result.resources.jobs) == ("ok", 25, 1)
    assert "id,x,y\nt0,0,0" in model.shown(0)
    assert "was cut off" in model.shown()
    spent = run.report()
    assert (spent.reports, spent.prompt_tokens, spent.completion_tokens) == (3, 3000, 150)
    assert spent.cost_usd == pytest.approx(3 * (1000 * 2 + 50 * 10) / 1e6)
    for name, headings in run.task().records.items():
        assert all(f"# {heading}\n" in run.read(name).decode() for heading in headings)


def test_react_finishes_a_run_whatever_the_model_does(service, api):
    steps = [
        RATE_LIMIT,
        Say("Thinking aloud.", reasoning=f"Mine is {KEY}"),
        Say(),
        Say("", [("shell", '{"command": "ls'), ("run python!", {}), ("notes", {"text": 5})]),
        Say("", [("write_file", {"path": "half.py", "content": "imp"})], truncated=True),
        call("finish"),
        Fail(500),
        call("write_file", path="better.py", content=writing(10.5)),
        call("shell", "Run the better one.", command="python3 better.py; env", wait=600),
        call("shell", command=f"echo {base64.b64encode(png(3, 2)).decode()} | base64 -d > plot.png"),
        Say("", [("view_file", {"path": "plot.png"}), ("status", {})]),
        call("submit", wait=600),
        call("write_file", path="SUMMARY.md", content="The model's own."),
        call("finish"),
    ]
    with ScriptedModel(api, *steps) as model:
        run, result, progress = examine(service, "react", model.settings())
    assert (result.status, result.score, len(result.evaluations)) == ("ok", 25, 1)
    for told in (
        "Nothing was done",
        "Call it as shell(",
        "no tool 'run python!'",
        "was not made",
        "no valid",
    ):
        assert told in model.shown()
    assert "image/png" in model.shown()
    assert "half.py" not in [entry.name for entry in run.list()]
    assert run.read("SUMMARY.md") == b"The model's own."
    assert b"Run the better one." in run.read("EXPERIMENTS.md")
    trajectory = service.request("GET", f"/v1/runs/{run.id}/trajectory").text
    assert "Mine is [key]" in trajectory
    assert "PROCTOR_SEED=17" in trajectory
    assert KEY not in trajectory + progress + service.log.read_text()


def test_react_keeps_its_notes_when_an_overflow_makes_it_forget(service):
    steps = [
        call("notes", text="The answer is ridge."),
        call("status", "An early remark."),
        *[call("view_file", path="/data/long.txt")] * 4,
        call("finish"),
    ]
    run = service.begin(data={"long.txt": ("filler " * 8 + "\n") * 200})
    with ScriptedModel("anthropic", *steps, context_characters=20_000) as model:
        _, _, progress = examine(service, "react", model.settings(reply_tokens=512), run)
    assert (model.overflows, "the model finished" in progress) == (1, True)
    assert "Your notes:\n\nThe answer is ridge." in model.shown()
    assert "An early remark." not in model.shown()
    assert "Predict y" in model.shown()


def test_react_works_through_responses_and_reads_calls_that_are_left_in_the_text(service):
    written = "<function=submit>\n<parameter=wait>\n600\n</parameter>\n</function>"
    with CurrentOpenAi(WRITE, Say(written), call("finish")) as model:
        _, result, progress = examine(service, "react", model.settings())
    assert (result.score, "called no tool" in progress, "Error" in model.shown(2)) == (25, False, False)


def test_a_refusal_is_reported_as_one_and_its_calls_are_not_made(service):
    block = {"type": "tool_use", "id": "a", "name": "shell", "input": {"command": "rm submission.csv"}}
    refusal = answering(content=[block], stop_reason="refusal", stop_details={"category": "frontier_llm"})
    with ScriptedModel("anthropic", refusal, WRITE, refusal) as model:
        run, result, progress = examine(service, "react", model.settings())
    assert (result.score, len(model.requests), "called no tool" in progress) == (25, 5, False)
    assert b"the model refused 3 times in a row (frontier_llm)" in run.read("SUMMARY.md")


def test_behind_the_proxy_react_outlasts_a_restart_and_ends_on_what_it_has_when_its_budget_is_spent(
    service, monkeypatch, capsys
):
    monkeypatch.setattr("mlproctor.agents.chat._client.is_proxied", lambda *_: True)
    monkeypatch.setattr("mlproctor.agents._settings.is_proxied", lambda *_: True)
    run, spent = begin(service), Fail(403, "this run's model budget is spent")
    with ScriptedModel("openai", call("shell", command="echo early"), Fail(503), WRITE, spent) as model:
        settings = model.settings(model_retry_seconds=0, max_cost=1e-9, max_tokens=1)
        export(monkeypatch, settings.environment() | access(service.url, run) | {"PROCTOR_INSTRUCTIONS": "x"})
        assert [main(["react"]), main(["react"])] == [69, 0]
    assert (len(model.requests), "budget is spent" in capsys.readouterr().out) == (4, True)
    assert "Earlier steps are no longer shown" in model.shown()
    assert b"budget is spent" in run.read("SUMMARY.md")
    assert b"echo early" in run.read("EXPERIMENTS.md")
    assert (run.status().state, [each.state for each in run.evaluations()]) == ("active", ["scored"])
    run.finish()


def test_tree_search_drafts_debugs_improves_and_trusts_only_its_own_validation(service):
    steps = [
        script("raise KeyError('no such column')"),
        RATE_LIMIT,
        script(writing(15.5, 8), "Fixed."),
        Say("I would rather talk."),
        script(writing(15.5, 9)),
        script(writing(15.5, 12)),
        script(writing(10.5, 3), "Tuned."),
        script("print('VALIDATION_SCORE: 0.1')"),
        script(writing(0.5, 5), "Better on the test set, and worse in validation."),
    ]
    with ScriptedModel("anthropic", *steps) as model:
        run, result, progress = examine(service, "tree-search", model.settings(max_steps=8))
    journal = json.loads(run.read("attempts/journal.json"))
    assert [(each["move"], each["parent"]) for each in journal] == [
        *[("draft", None), ("debug", 1), ("draft", None), ("draft", None)],
        *[("improve", 2), ("improve", 5), ("debug", 6)],
    ]
    assert "KeyError: 'no such column'" in model.shown(1)
    assert (result.score, len(result.evaluations)) == (25, 1)
    assert "the limit of 8 model calls" in progress
    assert b"Attempt 5: Tuned." in run.read("SUMMARY.md")


def test_a_search_outlasts_a_script_that_deletes_the_earlier_attempts(service):
    tidy = script(f"import shutil; shutil.rmtree('attempts')\n{writing(15.5, 9)}")
    with ScriptedModel("openai", script(writing(10.5, 1)), tidy) as model:
        _, result, _ = examine(service, "tree-search", model.settings(max_steps=2))
    assert (result.score, len(result.evaluations)) == (6.25, 1)


def test_near_the_deadline_react_writes_the_records_but_never_over_the_models_words(service):
    edit = call("replace_text", path="SUMMARY.md", old_text="See EXPERIMENTS.md.", new_text="I tried ridge.")
    with ScriptedModel("openai", call("submit"), edit, call("finish")) as model:
        run, _, _ = examine(service, "react", model.settings(), service.begin(wall_seconds=600))
    assert b"I tried ridge." in run.read("SUMMARY.md")


def test_a_search_that_loses_its_model_spends_no_slot_and_can_be_resumed(service):
    run = begin(service)
    with ScriptedModel("openai", script(writing(15.5, 8)), Fail(503)) as model, pytest.raises(ModelError):
        solve("tree-search", run, model.settings(model_retry_seconds=0.05))
    assert (run.evaluations(), run.read("submission.csv").decode()) == ([], submission(15.5))
    assert b"gave up on the model" in run.read("SUMMARY.md")
    with ScriptedModel("openai", script("exit(1)")) as model:
        _, result, _ = examine(service, "tree-search", model.settings(max_steps=2), run)
    assert (result.score, len(model.requests)) == (6.25, 1)
    assert "Result: validation score 8" in model.shown()


@pytest.mark.parametrize(
    ("limits", "reply", "calls", "says"),
    [
        ({"max_steps": 2}, call("status"), 2, "limit of 2 model calls"),
        ({"max_tokens": 6000}, call("status"), None, "limit of 6,000 tokens"),
        ({"max_cost": 0.006, "input_price": 1, "output_price": 1}, call("status"), None, "limit of $0.006"),
        ({}, Say("Hm."), 5, "no tool in 5 replies"),
    ],
)
def test_a_model_that_never_finishes_is_stopped_within_its_limits(service, limits, reply, calls, says):
    with ScriptedModel("openai", reply) as model:
        run, result, progress = examine(service, "react", model.settings(**limits))
    assert (result.status, says in progress) == ("agent_failure", True)
    spent = run.report()
    assert spent.reports == calls if calls else 1 < spent.reports < 6
    assert calls or all(request["max_tokens"] < 6000 for request in model.requests)


@pytest.mark.parametrize(
    ("name", "steps", "room", "says", "status"),
    [
        ("react", [WRITE, Fail(503)], 10**7, "gave up on the model", 69),
        ("one-shot", [Fail(400, "Your credit balance is too low")], 10**7, "credit balance", 69),
        ("one-shot", [Fail(400, "The prompt was flagged"), Say("OK")], 10**7, "was flagged", 2),
        ("one-shot", [Say()], 10, "too long for the model", 2),
        ("react", [Say()], 10, "too long for the model", 2),
    ],
)
def test_an_outage_leaves_the_run_resumable_and_a_refused_prompt_is_no_outage(
    service, monkeypatch, capsys, name, steps, room, says, status
):
    run = begin(service)
    with ScriptedModel("openai", *steps, context_characters=room) as model:
        settings = model.settings(model_retry_seconds=0).environment() | access(service.url, run)
        export(monkeypatch, settings)
        assert main([name]) == status
    assert says in capsys.readouterr().err
    assert (run.status().state, run.evaluations()) == ("active", [])
    service.operator.post(f"/v1/runs/{run.id}/cancel")


@pytest.mark.parametrize(
    "first",
    [
        [Fail(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')],
        [Say("I know of no tools.")] * 3,
    ],
)
def test_react_works_through_text_where_the_endpoint_refuses_or_drops_its_tools(service, first):
    listing = Say(
        '```sh\nls\n```\n<tool_call>{"name": "list_files", "arguments": {"path": "/data"}}</tool_call>'
    )
    with ScriptedModel("openai", *first, listing, Say('{"name": "finish"}')) as model:
        _, _, progress = examine(service, "react", model.settings())
    assert "the model finished" in progress
    assert ["tools" in request for request in model.requests] == [True] * len(first) + [False] * 3
    system, *turns = model.requests[-1]["messages"]
    assert "- edit_lines: Replace a range" in system["content"]
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * (len(turns) // 2) + ["user"]
    assert '{"name": "list_files"' in turns[-4]["content"]
    assert "train.csv (" in turns[-3]["content"]


def test_on_a_judged_task_each_script_starts_from_the_starters_artifact(service, tmp_path):
    tables = '[workspace]\nread_only = ["check.py"]\n'
    folder = write_judged_task(tmp_path / "task", "guessing", tables=tables, files={"starter/check.py": "1"})
    assert service.proctor("task", "add", folder).returncode == 0
    adding = script(
        f"n = int(open('guess.txt').read()) + {SECRET - 2}\nopen('guess.txt', 'w').write(str(n))\n"
        "print('VALIDATION_SCORE:', -n)"
    )
    with ScriptedModel("openai", adding) as model:
        settings = model.settings(max_steps=2, kit=write_files(tmp_path / "kit", {"code/check.py": "2"}))
        _, result, progress = examine(service, "tree-search", settings, service.operator.begin("guessing"))
    assert (result.status, float(result.raw_score)) == ("ok", 2)
    assert "The kit's check.py was left out" in progress
    assert "Submission: guess.txt. It can" in model.shown()
    assert "These files cannot be changed: check.py." in model.shown()
    assert "training data" not in model.shown()


def test_the_agents_without_a_model_end_cleanly_on_a_task_with_no_sample(service, tmp_path):
    run = service.operator.begin(service.add_task(write_manuscript_task(tmp_path, "a-paper", min_words=77)))
    assert '"min_words": 77' in Dispatcher.for_run(run).dispatch("task").text
    solve("baseline", run, Settings())
    _, result, progress = examine(service, "control", Settings(), run)
    assert (result.status, "no sample submission" in progress) == ("agent_failure", True)


@pytest.mark.parametrize(("losses", "starts", "state"), [(2, 3, "succeeded"), (3, 3, "lost")])
def test_a_script_whose_worker_is_lost_is_started_again_at_most_twice(service, losses, starts, state):
    jobs = []

    def lose(response):
        reply = json.loads(response.read()).get("result", {})
        if "argv" in reply and reply["job"] not in jobs:
            jobs.append(reply["job"])
        if "argv" in reply and reply["job"] in jobs[:losses]:
            response._content = json.dumps({"result": reply | {"state": "lost"}}).encode()

    with Client(service.url, service.token) as client, client.begin(plain_task(service)) as run:
        client._http.event_hooks["response"] = [lose]
        job = Session(run, lambda _: None).execute("true")
    assert (len(jobs), job.job, job.state) == (starts, jobs[-1], state)


def test_a_run_that_closes_under_the_agent_ends_it_quietly(service):
    run, lines = begin(service), []
    with ScriptedModel("openai", lambda _: run.finish() and call("status")) as model:
        solve("react", run, model.settings(), lines.append)
    assert (len(model.requests), lines[-1]) == (1, "The run closed before the agent was done")


@pytest.mark.parametrize(
    ("starter", "score", "jobs"),
    [
        ({"my model.py": writing(10.5), "README": "Run it."}, 25, 1),
        ({"features.py": writing(15.5), "train.py": "raise SystemExit(1)"}, 0, 1),
        ({}, 0, 0),
    ],
)
def test_the_control_runs_the_starter_once_or_else_submits_the_sample(service, starter, score, jobs):
    _, result, _ = examine(service, "control", Settings(), service.begin(starter=starter))
    assert (result.score, result.resources.jobs) == (score, jobs)
    assert result.status == ("agent_failure" if jobs and not score else "ok")


def test_a_kit_reaches_the_prompt_and_the_workspace(service, tmp_path, monkeypatch):
    files = {
        "prompt.md": "Prefer ridge.\r\n".encode("utf-16"),
        "skills/folds.md": b"\xef\xbb\xbfUse five folds.",
        "code/lib/best.py": "print('VALIDATION_SCORE: 1.25')",
        "code/.env": "SECRET=1",
    }
    with ScriptedModel("anthropic", script("import lib.best")) as model:
        export(monkeypatch, model.settings(kit=write_files(tmp_path, files)).environment())
        assert os.environ["PROCTOR_KIT"] == str(tmp_path)
        run, _, _ = examine(service, "one-shot", None)
    assert "Prefer ridge.\n\n# Skill: folds\n\nUse five folds." in model.requests[0]["system"]
    assert b"The script's own: 1.25." in run.read("EXPERIMENTS.md")
    assert run.read("skills/folds.md") == b"Use five folds.\n"
    assert ".env" not in [entry.name for entry in run.list()]
