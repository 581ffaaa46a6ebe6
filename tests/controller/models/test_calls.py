import hashlib
import json
import random

import pytest
import sqlalchemy as sa

from mlproctor.operations import Report
from mlproctor_controller import limits
from mlproctor_controller.audit import atif
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.maintenance import usage as storage_usage
from mlproctor_controller.models import budgets
from mlproctor_controller.models.outcomes import Ending, Outcome
from mlproctor_controller.storage.tables.models import Meter
from mlproctor_controller.trajectories import usage
from mlproctor_runner.training.episodes import transcript
from tests.support.databases import on_both
from tests.support.metering import HELLO, Metered, add_model, chat_reply


@pytest.fixture
def metered(rules):
    add_model(rules)
    return Metered(rules)


def meter(metered):
    return metered.rules.do(lambda tx: tx.session.get_one(Meter, metered.run))


def in_atif(metered):
    return json.loads(b"".join(atif.document(metered.transcript())))


def test_a_growing_conversation_is_stored_about_once_and_comes_back_whole(rules, metered):
    chance, sent, messages, ids = random.Random(1), [], [], []
    tools = [{"name": f"tool{at}", "description": chance.randbytes(500).hex()} for at in range(20)]
    for turn in range(60):
        block = {"type": "text", "text": chance.randbytes(chance.choice([20, 500, 6000])).hex()}
        marked = {"role": "user", "content": [block | {"cache_control": {"type": "ephemeral"}}]}
        request = {"max_tokens": 10**turn, "messages": [*messages, marked], "tools": tools}
        ids += [chance.randrange(100_000) for _ in range(500)]
        reply = chat_reply(content="." * turn) | {"prompt_token_ids": list(ids)}
        metered.call(reply, request)
        sent.append((request, reply))
        messages.append({"role": "user", "content": [block]})
    assert json.dumps([(each["request"], each["reply"]) for each in metered.calls()]) == json.dumps(sent)
    stored = meter(metered).stored_bytes
    assert stored < 2 * len(json.dumps(sent[-1]))
    assert rules.do(storage_usage.report, rules.operator, None, 1).runs[0].stored_bytes == stored


@on_both
def test_an_auditor_recomputes_the_sealed_hash_from_the_export(rules, metered):
    awkward = {"messages": [{"role": "user", "content": "é\n\x1b\x00\ud800"}], "z": float("-inf"), "a": 1}
    metered.call(request=awkward, removed=["tools: web_search"], asked_model="gpt", status=200)
    metered.call("<html>Bad gateway</html>", ending=Ending.REFUSED, status=502)
    unsettled = metered.reserve()
    saved = Outcome(Ending.LOST, json.dumps(awkward).encode())
    rules.do(budgets.save_request, unsettled.call_id, saved)
    rules.pass_time(budgets.LEASE_SECONDS)
    result = rules.finish(metered.run)
    header, *lines = metered.exported()
    lines = lines[-json.loads(header)["model_calls"] :]
    assert all(line.decode("ascii").isprintable() for line in lines)
    sha256 = hashlib.sha256("".join(hashlib.sha256(line).hexdigest() + "\n" for line in lines).encode())
    trajectory = json.loads(rules.controller.blobs.read(result.trajectory_sha256))
    assert trajectory["model_calls"] == {"entries": 3, "sha256": sha256.hexdigest()}
    assert metered.usage().transcript_sha256 == sha256.hexdigest()
    first, refused, lost = metered.calls()
    assert list(first["request"].items()) == list((awkward | {"z": "-Infinity"}).items())
    assert (first["removed"], first["asked_model"], first["model"]) == (["tools: web_search"], "gpt", "big-1")
    assert (refused["reply"], refused["cost"], lost["ending"]) == ("<html>Bad gateway</html>", 0, "lost")
    assert lost["request"] == first["request"]
    assert check(rules.controller).problems == []


def test_saved_requests_that_are_then_refused_stay_within_the_allowance(rules, metered, monkeypatch):
    monkeypatch.setattr(limits, "REFUSED_CALL_BYTES", 20_000)
    for seed in range(10):
        request = json.dumps({"input": random.Random(seed).randbytes(15_000).hex()}).encode()
        call = metered.reserve()
        rules.do(budgets.save_request, call.call_id, Outcome(Ending.LOST, request))
        rules.do(budgets.settle, call.call_id, Outcome(Ending.REFUSED, request))
    assert meter(metered).refusals == 10
    assert 20_000 <= meter(metered).stored_bytes < 60_000


def test_audit_check_finds_an_edit_of_the_record(rules, metered):
    metered.call()
    metered.call(request={"input": "Another."})
    rules.finish(metered.run)
    for edit, undo, found in [
        ("meters SET cost = cost - 1", "meters SET cost = cost + 1", "on its meter"),
        ("models SET url = url || '/'", "models SET url = rtrim(url, '/')", "model big: url"),
        ("model_calls SET request = reply, reply = request", None, "not what was stored"),
        ("model_calls SET number = -number", None, "trajectory_sha256"),
    ]:
        rules.do(lambda tx, edit: tx.session.execute(sa.text(f"UPDATE {edit}")), edit)
        assert found in str(check(rules.controller).problems)
        rules.do(lambda tx, edit: tx.session.execute(sa.text(f"UPDATE {edit}")), undo or edit)
    assert check(rules.controller).ok


def chat_turns():
    call = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    first = chat_reply(content="Looking.", reasoning_content="Hm.", tool_calls=[call])
    asked = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    more = [first["choices"][0]["message"], {"role": "tool", "tool_call_id": "c1", "content": "a.csv"}]
    return [({"messages": asked}, first), ({"messages": asked + more}, chat_reply(content="Done."))]


def responses_turns():
    def said(text):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        said("Looking."),
        {
            "type": "function_call",
            "id": "f1",
            "call_id": "c1",
            "name": "bash",
            "arguments": '{"command":"ls"}',
        },
    ]
    seen = {"type": "function_call_output", "call_id": "c1", "output": "a.csv"}
    again = [{"role": "user", "content": [{"type": "input_text", "text": "Go."}]}, *output, seen]
    used = {"model": "big-1", "usage": {"input_tokens": 100, "output_tokens": 50}}
    return [
        ({"instructions": "Be brief.", "input": "Go."}, used | {"output": output}),
        ({"instructions": "Be brief.", "input": again}, used | {"output": [said("Done.")]}),
    ]


def messages_turns():
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "c1", "name": "bash", "input": {"command": "ls"}},
    ]
    marked = [{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}]
    again = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": content},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "a.csv"}]},
    ]
    used = {"model": "big-1", "usage": {"input_tokens": 100, "output_tokens": 50}}
    return [
        (
            {"system": "Be brief.", "messages": [{"role": "user", "content": marked}]},
            used | {"content": content},
        ),
        ({"system": "Be brief.", "messages": again}, used | {"content": [{"type": "text", "text": "Done."}]}),
    ]


@pytest.mark.parametrize(
    ("api", "turns"), [("chat", chat_turns), ("responses", responses_turns), ("messages", messages_turns)]
)
def test_each_format_gives_the_same_atif_and_no_report_is_added_to_it(rules, api, turns):
    add_model(rules, api="anthropic" if api == "messages" else "openai")
    metered = Metered(rules)
    report = Report(run=metered.run, prompt_tokens=100, cost_usd=9)
    for request, reply in turns():
        metered.call(reply, request, api)
        rules.on(metered.run, lambda tx, run: usage.add(tx, metered.caller, run, report))
    document = in_atif(metered)
    assert [(step["source"], step["message"]) for step in document["steps"][1:]] == [
        ("system", "Be brief."),
        ("user", "Go."),
        ("agent", "Looking."),
        ("system", "The agent added a report."),
        ("agent", "Done."),
        ("system", "The agent added a report."),
    ]
    step = document["steps"][3]
    assert (step["reasoning_content"], step["model_name"]) == ("Hm.", "big-1")
    assert step["tool_calls"] == [
        {"tool_call_id": "c1", "function_name": "bash", "arguments": {"command": "ls"}}
    ]
    assert step["observation"] == {"results": [{"source_call_id": "c1", "content": "a.csv"}]}
    assert step["metrics"] == {
        "prompt_tokens": 100,
        "completion_tokens": 50,
        "cached_tokens": 0,
        "cost_usd": 0.2,
    }
    final = document["final_metrics"]
    assert (final["total_prompt_tokens"], final["total_cost_usd"]) == (200, 0.4)
    episode = transcript(document)
    assert [each["role"] for each in episode["prompt"]] == ["system", "user"]
    assert [each["content"] for each in episode["completion"]] == ["Looking.", "a.csv", "Done."]


def test_a_repeated_observation_is_a_step_each_time_and_a_retry_is_not(metered):
    messages = list(HELLO["messages"])
    for _ in range(2):
        messages += [{"role": "assistant", "content": "true"}, {"role": "user", "content": "exit 0"}]
        metered.call(request={"messages": messages})
    metered.call(request={"messages": messages})
    said = [step["message"] for step in in_atif(metered)["steps"][1:]]
    assert said == ["Hello.", "exit 0", "Hi.", "exit 0", "Hi.", "Hi."]


def test_bodies_of_no_known_shape_are_still_exported(metered):
    odd = [None, 3, "text", {"role": [], "type": {}}, {"role": "user", "content": [{"text": 1}, 2]}]
    calls = [{"id": 4, "function": {"arguments": "NaN"}}, {"function": []}]
    for request, reply in [
        ([], "text"),
        ({"messages": odd, "system": 1}, {"choices": odd, "usage": odd, "model": 1}),
        ({"input": {"a": 1}}, chat_reply(content=odd, tool_calls=calls) | {"prompt_token_ids": odd}),
    ]:
        metered.call(reply, request)
    assert len(transcript(in_atif(metered))["model_calls"]) == 3


def test_an_episode_carries_the_endpoints_tokens_exactly(metered):
    reply = chat_reply() | {"prompt_token_ids": [151644, 0, 7]}
    chances = [-0.1 - 0.2, -1.1920928244535389e-07]
    reply["choices"][0] |= {"token_ids": [9, 2], "logprobs": {"content": [{"logprob": p} for p in chances]}}
    metered.call(reply)
    metered.call()
    first, second = transcript(in_atif(metered))["model_calls"]
    sampled = {"prompt_token_ids": [151644, 0, 7], "completion_token_ids": [9, 2], "logprobs": chances}
    assert first == {"number": 1, "ending": "answered", **sampled}
    assert second == {"number": 2, "ending": "answered", **dict.fromkeys(sampled)}
