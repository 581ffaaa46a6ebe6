"""A run's trajectory, as a real service records and exports it."""

import json

from mlproctor import Client
from tests.gateway.envelope import encoded, exported, refusal
from tests.support.files import sha256
from tests.support.tasks import submission


def atif(service, run):
    return service.operator.get(f"/v1/runs/{run.id}/trajectory", format="atif")


def test_each_operation_is_kept_with_its_answer_time_and_budget_and_the_result_covers_them(service, run, ask):
    run.report(reasoning="think", prompt_tokens=5)
    ask("write", path="submission.csv", base64=encoded(submission(1)))
    run.job(["echo", "hello"]).wait()
    run.evaluate().wait()
    run.finish()
    run.report(message="done")
    header, entries = exported(service, run)
    first = {entry.get("op", "report"): entry for entry in reversed(entries)}
    assert (first["begin"]["number"], first["begin"]["role"]) == (1, "operator")
    assert first["report"]["self_reported"] == {"reasoning": "think", "prompt_tokens": 5}
    assert first["job"]["request"]["argv"] == ["echo", "hello"]
    assert "hello\n" in [entry.get("observation", {}).get("stdout") for entry in entries]
    assert [first[op]["left"]["submissions"] for op in ("job", "evaluate")] == [2, 1]
    assert 21600 > first["write"]["left"]["seconds"] > first["finish"]["left"]["seconds"] > 0
    assert header["begun_at"] <= first["write"]["at"] < first["job"]["at"] < first["finish"]["at"]

    document = service.request("GET", f"/v1/audit/runs/{run.id}/trajectory").content
    assert (
        sha256(document) == service.operator.result(run.id).trajectory_sha256 == header["trajectory_sha256"]
    )
    lines = service.request("GET", f"/v1/runs/{run.id}/trajectory").content.splitlines(keepends=True)
    count = header["sealed_entries"]
    assert json.loads(document)["exchanges"] == {
        "entries": count,
        "sha256": sha256(b"".join(lines[1 : count + 1])),
    }
    assert first["finish"]["number"] <= count < entries[-1]["number"]
    assert entries[-1]["self_reported"] == {"message": "done"}


def test_files_are_kept_by_hash_and_tokens_not_at_all(service, run, ask):
    content = b"the file's own words"
    run.write("streamed", content)
    ask("write", path="inline", base64=encoded(content))
    run.read("streamed", limit=4)
    ask("read", path="inline", offset=4)
    service.op("write", run.token, run=run.id, path="../x", base64=encoded(content))
    service.op("write", run.token, run=run.id, base64=encoded(content))
    run.report(message=f"my token is {run.token}, and \x1b[2J\u2028")
    service.op("list", run.token, run=run.id, path=run.token)
    _, *written, part, rest = exported(service, run)[1][:5]
    assert {each["observation"]["sha256"] for each in (*written, part, rest)} == {sha256(content)}
    assert (part["observation"]["bytes"], rest["observation"]["bytes"]) == (4, len(content) - 4)
    for form in ("jsonl", "atif"):
        text = service.request("GET", f"/v1/runs/{run.id}/trajectory", params={"format": form}).text
        assert "my token is [token]" in text
        assert text.replace("\n", "").isprintable()
        assert not [secret for secret in ("mlp_", content.decode(), encoded(content)) if secret in text]


def test_refusals_are_kept_under_the_callers_own_run(service, run):
    other = service.begin()
    service.request("POST", "/v1/ops", run.token, content=b"{")
    service.op("dance", run.token, run=run.id)
    service.op("job", run.token, run=run.id, argv=[[[1]]], seconds=10**400)
    service.op("begin", run.token, task="synthetic-linear")
    service.op("evaluate", run.token, run=run.id)
    service.op("status", run.token, run=other.id)
    service.request("PUT", f"/v1/runs/{run.id}/files/data/x", run.token, content=b"x")
    service.request("GET", f"/v1/runs/{run.id}/files/work/x", run.token)
    service.op("status", service.new_token("team"), run=other.id)
    entries = exported(service, run)[1][1:]
    assert [(entry["op"], entry["refusal"]["code"]) for entry in entries] == [
        (None, "bad_request"),
        (None, "bad_request"),
        ("job", "bad_request"),
        ("begin", "forbidden"),
        ("evaluate", "no_artifact"),
        ("status", "not_found"),
        ("write", "forbidden"),
        ("read", "not_found"),
    ]
    assert entries[5]["request"] == {"run": other.id}
    assert [entry["op"] for entry in exported(service, other)[1]] == ["begin"]


def test_polls_with_the_same_answer_are_counted_in_one_entry(service, run):
    for _ in range(3):
        run.status()
        run.evaluations()
        exported(service, run)
    run.list()
    run.status()
    assert [(entry["op"], entry["times"]) for entry in exported(service, run)[1][1:]] == [
        ("status", 3),
        ("evaluation-status", 3),
        ("list", 1),
        ("status", 1),
    ]


def test_atif_puts_operations_under_their_report_and_keeps_onlookers_apart(service, run):
    run.task()
    run.report(
        reasoning="look", message="Listing.", model="m", prompt_tokens=9, cached_tokens=4, cost_usd=0.5
    )
    run.list()
    service.operator.run(run.id).list("/data")
    run.write("a", "b")
    run.report(completion_tokens=2)
    document = atif(service, run)
    steps = document["steps"]
    assert (document["schema_version"], document["session_id"]) == ("ATIF-v1.7", run.id)
    assert [
        (step["step_id"], step["source"], [call["function_name"] for call in step.get("tool_calls", [])])
        for step in steps
    ] == [
        (1, "user", []),
        (2, "system", []),
        (3, "agent", ["task"]),
        (4, "agent", ["list", "write"]),
        (5, "system", []),
        (6, "agent", []),
    ]
    step = steps[3]
    assert (step["reasoning_content"], step["message"], step["model_name"]) == ("look", "Listing.", "m")
    assert step["metrics"] == {"prompt_tokens": 9, "cached_tokens": 4, "cost_usd": 0.5}
    assert step["extra"]["self_reported"] is True
    results = step["observation"]["results"]
    assert [each["source_call_id"] for each in results] == [
        each["tool_call_id"] for each in step["tool_calls"]
    ]
    assert json.loads(results[1]["content"]) == {"sha256": sha256(b"b"), "size": 1}
    final = document["final_metrics"]
    assert (final["total_steps"], final["total_prompt_tokens"], final["total_completion_tokens"]) == (6, 9, 2)


def test_a_team_is_the_agent_only_if_it_does_the_work_itself(service):
    run = Client(service.url, service.new_token("team")).begin(service.new_task())

    def agents_steps():
        return sum(step["source"] == "agent" for step in atif(service, run)["steps"])

    run.status()
    service.operator.run(run.id).write("by-the-operator", "")
    assert agents_steps() == 0
    run.write("by-the-team", "")
    assert agents_steps() == 2
    Client(service.url, run.token).run(run.id).write("by-the-run", "")
    assert agents_steps() == 1


def test_only_the_runs_team_auditors_and_operators_export_it(service, run):
    route = f"/v1/runs/{run.id}/trajectory"
    assert service.request("GET", route, service.new_token("auditor")).status_code == 200
    assert refusal(service.request("GET", route, service.new_token("team"))) == (404, "not_found")
    assert refusal(service.request("GET", route, run.token)) == (403, "forbidden")
    assert refusal(service.request("GET", route, params={"format": "xml"})) == (400, "bad_request")


def test_the_command_exports_a_live_run(service, run):
    done = service.proctor("runs", "trajectory", run.id, "--format", "atif")
    assert json.loads(done.stdout) == atif(service, run)
    done = service.proctor("runs", "trajectory", "run_absent")
    assert (done.returncode, done.stdout, "there is no run" in done.stderr) == (2, "", True)
