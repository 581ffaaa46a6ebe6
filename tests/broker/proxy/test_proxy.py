"""A hosted run's calls through a real gateway: to the proxy in its own process, and to one on a broker's port."""

import contextlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from mlproctor import Refused
from mlproctor.operations import StopReason
from mlproctor_broker.proxy import exchange, health
from mlproctor_cli.services.http import url_of
from mlproctor_controller import limits
from mlproctor_controller.auth import tokens
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.models import budgets
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.storage.tables.models import CallInFlight
from mlproctor_gateway.operations import model_proxy
from tests.broker.proxy.world import ASKED, ROUTES, TEXT, Agent
from tests.support.gateway import operator_token
from tests.support.model_endpoint import KEY, Fail, Reply, Say, ScriptedEndpoint
from tests.support.remote import Remote
from tests.support.waiting import until

both_ways = pytest.mark.parametrize("way", ["embedded", "by port"])


@pytest.fixture
def way():
    return "embedded"


@pytest.fixture
def new_agent(world, endpoint, way):
    return lambda *arguments, **options: Agent(world, way, *arguments, **options)


@both_ways
@pytest.mark.parametrize("api", ROUTES)
def test_the_declared_model_answers_and_each_call_is_metered_and_recorded(new_agent, endpoint, api):
    agent = new_agent(api)
    for stream in (False, True):
        assert agent.ask(stream=stream, service_tier="priority").status_code == 200
    assert [request.body["model"] for request in endpoint.requests] == ["declared"] * 2
    usage = agent.usage()
    assert (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost) == (2, 80, 40, 0.16)
    for call, request in zip(agent.record(), endpoint.requests, strict=True):
        assert call["request"] == request.body
        assert TEXT in json.dumps(call["reply"])
        assert (call["ending"], call["estimated"]) == ("answered", False)
        assert (call["removed"], call["asked_model"]) == (["service_tier"], "another:online")


@both_ways
@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", '{ "choices": [],\n"usage":{"prompt_tokens":1e0}, "é": 1.10 }'),
        ("text/event-stream", ': ping\r\n\r\ndata:{"choices":[ ],"é":1.10}\r\n\r\ndata: [DONE]'),
    ],
    ids=["whole", "streamed"],
)
def test_the_vendors_bytes_pass_unchanged_with_only_the_listed_headers(new_agent, endpoint, kind, body):
    told = {"Content-Type": kind, "x-request-id": "r1", "set-cookie": "a=b", "openai-organization": "ours"}
    endpoint.play(Fail(200, body=body, headers=told))
    agent = new_agent()
    for _ in range(2):
        response = agent.ask(stream="stream" in kind, headers={"openai-project": "theirs", "cookie": "c=d"})
    assert (response.text, response.headers["content-type"], response.headers["x-request-id"]) == (
        body,
        kind,
        "r1",
    )
    assert not {"set-cookie", "openai-organization"} & set(response.headers)
    seen = endpoint.requests[-1].headers
    assert seen["authorization"] == f"Bearer {KEY}"
    assert not {"openai-project", "cookie"} & set(seen)
    assert agent.token not in str(seen)


@both_ways
def test_a_stream_reaches_the_agent_as_it_comes(new_agent, endpoint, held):
    endpoint.play(Reply(TEXT, held=held))
    with new_agent().streaming() as rest:
        held.set()
        lines = list(filter(None, rest))
    assert lines[-1] == "data: [DONE]"
    assert "usage" not in "".join(lines)


def test_token_ids_and_log_probabilities_are_kept_exactly(world, new_agent):
    agent = new_agent(model=world.new_model(token_ids=True))
    agent.ask(stream=True)
    (call,) = agent.record()
    (choice,) = call["reply"]["choices"]
    assert call["reply"]["prompt_token_ids"] == list(range(40))
    assert choice["token_ids"] == [1000, 1001, 1002, 1003]
    assert [token["logprob"] for token in choice["logprobs"]["content"]] == [-1 / 3, -1 / 4, -1 / 5, -1 / 6]


@pytest.mark.parametrize("limit", [{"max_steps": 5}, {"max_tokens": 2000}, {"max_cost": 3.0}], ids=str)
def test_limits_hold_under_parallel_calls_through_two_proxies(world, new_agent, endpoint, limit):
    endpoint.play(Reply(TEXT, input_tokens=60, output_tokens=10**6))
    agent = new_agent(**limit)
    requests = []
    for at in range(24):
        agent.url = list(world.urls.values())[at % 2]
        requests.append(agent.request(stream=at % 3 == 0, max_tokens=300))
    with ThreadPoolExecutor(24) as threads:
        statuses = [response.status_code for response in threads.map(world.http.send, requests)]
    usage = agent.usage()
    assert set(statuses) == {200, 403}
    assert statuses.count(200) == usage.calls == len(endpoint.requests)
    assert (usage.input_tokens, usage.output_tokens) == (endpoint.input_tokens, endpoint.output_tokens)
    ((name, most),) = limit.items()
    used = {
        "max_steps": usage.calls,
        "max_tokens": usage.input_tokens + usage.output_tokens,
        "max_cost": usage.cost,
    }
    assert 0.9 * most <= used[name] <= most


def test_a_call_waits_for_the_budget_that_another_holds(new_agent, endpoint, held):
    endpoint.play(Reply(TEXT, held=held), Say(TEXT))
    agent = new_agent("messages", max_tokens=5000)
    with ThreadPoolExecutor(1) as thread, agent.streaming(max_tokens=128_000) as rest:
        second = thread.submit(agent.ask, max_tokens=128_000)
        with pytest.raises(TimeoutError):
            second.result(0.5)
        held.set()
        list(rest)
        assert second.result().status_code == 200
    first, then = (request.output_limit for request in endpoint.requests)
    assert 4500 < then < first < 5000


@both_ways
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_spent_budget_is_a_403_in_the_vendors_format(new_agent, api):
    agent = new_agent(api, max_steps=1)
    agent.ask()
    response = agent.ask(stream=True)
    assert (response.status_code, response.headers["x-should-retry"]) == (403, "false")
    assert response.json().get("type") == ("error" if api == "messages" else None)
    assert response.json()["error"]["type"] == "permission_error"
    assert "budget is spent" in response.json()["error"]["message"]
    assert agent.rules.on(agent.run, budgets.is_spent)


def test_a_limit_of_our_own_is_lowered_until_the_endpoint_takes_it(new_agent, endpoint):
    endpoint.play(
        lambda asked: Fail(400, "max_tokens is too large") if asked.output_limit > 5000 else Say(TEXT)
    )
    agent = new_agent(max_tokens=50_000)
    assert agent.ask().status_code == 200
    assert [request.output_limit for request in endpoint.requests] == [16384, 8192, 4096]
    assert agent.ask(max_tokens=9000).status_code == 400


@pytest.mark.parametrize("api", ROUTES)
def test_a_broken_stream_is_charged_and_ends_in_an_error(new_agent, endpoint, api):
    endpoint.play(Reply(TEXT, cut=True))
    agent = new_agent(api)
    last = agent.ask(stream=True).text.strip().splitlines()[-1]
    assert "endpoint failed" in json.loads(last.removeprefix("data: "))["error"]["message"]
    (call,) = agent.record()
    assert (call["ending"], call["estimated"]) == ("broken", True)
    assert min(agent.usage().input_tokens, agent.usage().output_tokens) > 0
    assert not agent.outages()


@both_ways
def test_an_abandoned_stream_is_charged(new_agent, endpoint, held):
    endpoint.play(Reply(TEXT, held=held))
    agent = new_agent()
    with agent.streaming():
        pass
    (call,) = until(agent.record)
    assert call["ending"] == "abandoned"
    assert min(agent.usage().input_tokens, agent.usage().output_tokens) > 0


def pdf(size):
    """The endpoint counts a token for four of its bytes."""
    source = {"type": "base64", "media_type": "application/pdf", "data": "A" * size}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "document", "source": source}]}
    return [{"role": "user", "content": [result]}]


def test_a_document_is_counted_once_and_sent_while_the_budget_covers_it(new_agent, world, endpoint):
    agent = new_agent("messages", world.new_model("messages", input_price=15, output_price=75), max_cost=10)
    for messages in (pdf(100_000), pdf(100_000) + ASKED):
        assert agent.ask(messages=messages).status_code == 200
        assert endpoint.requests[-1].body["messages"] == messages
    assert [each.api for each in endpoint.requests] == ["count_tokens", "messages", "messages"]


def test_ten_screenshots_at_once_are_sent_within_ten_dollars(new_agent, world, endpoint):
    agent = new_agent("messages", world.new_model("messages", input_price=15, output_price=75), max_cost=10)
    shot = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 4000}}
    messages = [{"role": "user", "content": [shot] * 10}]
    assert agent.ask(messages=messages, max_tokens=32_000).status_code == 200
    assert (endpoint.requests[-1].body["messages"], endpoint.requests[-1].output_limit) == (messages, 32_000)


def test_a_file_in_chat_is_counted_through_responses(new_agent, world, endpoint):
    agent = new_agent("chat", world.new_model("chat", input_price=15, output_price=75), max_cost=10)
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}
    messages = [{"role": "user", "content": [{"type": "file", "file": file}]}]
    assert agent.ask(messages=messages).status_code == 200
    counted, sent = endpoint.requests
    assert counted.body["input"][0]["content"] == [{"type": "input_file"} | file]
    assert sent.body["messages"] == messages


def test_leaving_a_document_out_keeps_the_earlier_count_of_the_conversation(new_agent, endpoint):
    endpoint.play(Reply(TEXT, input_tokens=30_000))
    agent, long = new_agent("messages", max_tokens=130_000), [{"role": "user", "content": "word " * 24_000}]
    assert agent.ask(messages=long).status_code == 200
    assert agent.ask(messages=long + pdf(400_000)).status_code == 200
    assert b"AAAA" not in endpoint.requests[-1].raw


@pytest.mark.parametrize("api", ROUTES)
def test_a_document_that_could_pass_a_limit_is_left_out(new_agent, endpoint, api):
    file = {"file_data": "data:application/pdf;base64," + "A" * 400_000}
    body = {
        "chat": {"messages": [{"role": "user", "content": [{"type": "file", "file": file}]}]},
        "responses": {"input": [{"role": "user", "content": [{"type": "input_file"} | file]}]},
        "messages": {"messages": pdf(400_000)},
    }
    endpoint.play(lambda asked: Reply(TEXT, input_tokens=200_000 if b"AAAA" in asked.raw else 40))
    agent = new_agent(api, max_tokens=100_000)
    assert agent.ask(**body[api]).status_code == 200
    assert b"more than the run's model budget has left" in endpoint.requests[-1].raw
    assert (agent.usage().input_tokens, agent.rules.on(agent.run, budgets.is_spent)) == (40, False)
    assert "[over budget]" in agent.record()[0]["removed"][0]


def test_a_call_that_its_broker_never_settles_keeps_its_request(new_agent, endpoint, held, monkeypatch):
    def lapse(tx):
        call = tx.session.scalars(sa.select(CallInFlight).where(CallInFlight.run_id == agent.run)).one()
        if saved := call.saved:
            call.due_at = tx.now
            tx.session.flush()
            budgets.expire(tx, call.id)
        return saved

    monkeypatch.setattr(budgets.heartbeat, "has_been_steady", lambda *_: True)
    endpoint.play(Reply(TEXT, held=held))
    agent = new_agent()
    with agent.streaming(service_tier="priority"):
        until(lambda: agent.rules.do(lapse))
    [call] = agent.record()
    assert (call["ending"], call["request"], call["reply"]) == ("lost", endpoint.requests[0].body, None)
    assert (call["removed"], call["asked_model"]) == (["service_tier"], "another:online")
    assert call["usage"]["input_tokens"] == -(-len(endpoint.requests[0].raw) // 4)


def test_a_call_is_stopped_and_charged_when_its_run_closes(new_agent, endpoint, held):
    endpoint.play(Reply(TEXT, held=held))
    agent = new_agent()
    with agent.streaming() as rest:
        agent.rules.on(agent.run, finish.close, StopReason.FINISHED)
        assert "the run has closed" in "".join(rest)
    assert [call["ending"] for call in agent.record()] == ["abandoned"]
    response = agent.ask()
    assert (response.status_code in (401, 403), response.headers["x-should-retry"]) == (True, "false")


def test_open_streams_do_not_use_up_the_allowance_of_the_runs_operations(
    new_agent, endpoint, held, monkeypatch
):
    monkeypatch.setattr(limits, "RUN_ALLOWANCE", limits.RUN_ALLOWANCE._replace(open_requests=2))
    endpoint.play(Reply(TEXT, held=held))
    agent = new_agent()
    with agent.streaming(), agent.streaming():
        shown = {"authorization": f"Bearer {agent.token}"}
        status = agent.world.http.post(
            f"{agent.url}/v1/ops", json={"op": "status", "run": agent.run}, headers=shown
        )
        third = agent.ask()
    assert status.status_code == 200
    assert (third.status_code, third.json()["error"]["type"]) == (429, "rate_limit_error")


QUOTED = f"Bad key {KEY}, or {KEY[:8]}****{KEY[-4:]}"
IN_A_STREAM = f"event: error\ndata: {json.dumps({'error': {'message': QUOTED}})}\n\n"


@pytest.mark.parametrize(
    "failure",
    [
        Fail(400, QUOTED),
        Fail(500, body=f"<p>{QUOTED}</p>", headers={"x-request-id": KEY}),
        Fail(200, QUOTED),
        Fail(200, body=IN_A_STREAM, headers={"Content-Type": "text/event-stream"}),
    ],
    ids=["json", "page", "with 200", "in a stream"],
)
def test_a_key_that_the_vendor_quotes_reaches_no_reply_record_or_log(
    new_agent, endpoint, failure, capsys, caplog
):
    endpoint.down = failure
    agent = new_agent()
    response = agent.ask(stream=True)
    assert "Bad key [hidden], or [hidden]" in response.text
    told = f"{response.text} {response.headers} {agent.record()} {capsys.readouterr()} {caplog.text}"
    assert KEY[:8] not in told
    assert f"*{KEY[-4:]}" not in told


@pytest.mark.parametrize("status", [401, 403])
def test_nothing_is_passed_on_of_a_refusal_of_the_key(new_agent, endpoint, status):
    endpoint.play(Fail(status, f"Bad key {KEY[3:14]}"))
    agent = new_agent("messages")
    counting = agent.request()
    counting.url = counting.url.join("messages/count_tokens")
    responses = [agent.ask()]
    endpoint.down = endpoint.steps[0]
    for response in [*responses, agent.world.http.send(counting)]:
        assert response.status_code == status
        assert "refused the service's key" in response.json()["error"]["message"]
    assert "Bad key" not in str(agent.record())


def test_a_long_conversation_needs_room_for_its_tokens_and_not_its_bytes(new_agent):
    agent, turn = new_agent(max_tokens=6000), [{"role": "user", "content": "word " * 1000}]
    assert [agent.ask(messages=turn * count, max_tokens=50).status_code for count in (1, 2, 3, 5)] == [
        200,
        200,
        200,
        403,
    ]


def test_a_redirect_is_not_followed(new_agent, endpoint):
    with ScriptedEndpoint() as elsewhere:
        endpoint.play(Fail(307, headers={"location": f"{elsewhere.url()}/chat/completions"}))
        response = new_agent().ask()
        assert (response.status_code, elsewhere.requests) == (502, [])
    assert "location" not in response.headers


@pytest.mark.parametrize(
    "failure",
    [
        Fail(503),
        Fail(0),
        Fail(401, "revoked"),
        Fail(429, body='{"error": {"code": "insufficient_quota"}}'),
        Fail(400, "Your credit balance is too low"),
        Fail(404, "no such model"),
    ],
    ids=lambda failure: str(failure.status),
)
def test_an_endpoint_that_fails_the_trial_too_is_an_outage_until_it_recovers(new_agent, endpoint, failure):
    endpoint.down = failure
    agent = new_agent(max_steps=1)
    assert agent.ask().status_code == (failure.status or 502)
    assert agent.is_failing()
    endpoint.down = None
    until(lambda: not agent.is_failing())
    (span,) = agent.outages()
    assert span.since < span.until
    assert agent.ask().status_code == 200


def test_no_failure_that_an_agent_can_cause_is_an_outage(new_agent, endpoint, monkeypatch):
    agent = new_agent("responses")
    for failure in (Fail(500), Fail(0), Fail(400, "credit balance"), Fail(400), Fail(429)):
        endpoint.play(failure)
        assert agent.ask().status_code == (failure.status or 502)
    assert endpoint.trials == []
    # It has used up the account's rate limit, so the trial is throttled.
    monkeypatch.setattr(endpoint, "step", lambda asked: Fail(429 if "tools" in asked.body else 500))
    assert agent.ask().status_code == 500
    assert (agent.outages(), agent.usage().calls) == ([], 0)
    # It chose a format that this endpoint lacks.
    agent = new_agent("responses")
    monkeypatch.setattr(
        endpoint, "step", lambda asked: Fail(404) if asked.api == "responses" else Reply(input_tokens=1)
    )
    assert agent.ask().status_code == 404
    assert (agent.outages(), agent.usage().calls) == ([], 0)


def test_a_run_cannot_make_the_service_pay_for_trial_after_trial(new_agent, endpoint, monkeypatch):
    monkeypatch.setattr(health, "FREE_FALSE_ALARMS", 1)
    monkeypatch.setattr(health, "FALSE_ALARM_SECONDS", 0.5)
    endpoint.play(Fail(500))
    agent, began = new_agent(), time.monotonic()
    assert [agent.ask().status_code for _ in range(3)] == [500] * 3
    assert time.monotonic() - began >= 1


def test_a_header_that_cannot_be_sent_on_is_no_outage(world, endpoint):
    agent = Agent(world, "by port", "messages")
    for value in (b"caf\xe9", b"a" * 20_000):
        assert agent.ask(headers={"anthropic-beta": value}).status_code == 200
    assert not agent.outages()


def test_an_endpoint_that_hangs_is_an_outage(new_agent, endpoint, held, monkeypatch):
    monkeypatch.setattr(exchange, "SUSPECT_SILENCE_SECONDS", 0.2)
    endpoint.play(Reply(TEXT, held=held))
    agent = new_agent()
    with agent.streaming() as rest:
        endpoint.down = Fail(503)
        until(agent.is_failing)
        held.set()
        list(rest)
    assert (agent.is_failing(), agent.outages()) == (False, [])


def test_an_outage_is_never_dated_before_the_last_answered_trial(new_agent, endpoint, held, monkeypatch):
    monkeypatch.setattr(exchange, "SUSPECT_SILENCE_SECONDS", 0.2)
    endpoint.play(Reply(TEXT, held=held))
    agent = new_agent()
    with agent.streaming():
        until(lambda: len(endpoint.trials) >= 2)
        healthy_at = agent.rules.do(lambda tx: tx.now)
        seen = len(endpoint.trials)
        until(lambda: len(endpoint.trials) > seen + 1)
        endpoint.down = Fail(529)
        assert until(agent.outages)[0].since > healthy_at


def test_the_failure_of_one_format_is_an_outage_if_it_has_passed_a_trial(
    world, new_agent, endpoint, monkeypatch
):
    agent = new_agent("responses", model=(model := world.new_model()))
    with Remote(agent.url, operator_token(world.rules)) as client:
        client.models.trial(model, "responses")
    with monkeypatch.context() as patch:
        patch.setattr(
            endpoint, "step", lambda asked: Fail(500) if asked.api == "responses" else Reply(input_tokens=1)
        )
        assert agent.ask().status_code == 500
        assert len(agent.outages()) == 1
    until(lambda: not agent.is_failing())


def test_a_broker_out_of_reach_is_an_outage_which_another_broker_ends(
    world, new_agent, endpoint, monkeypatch
):
    monkeypatch.setattr(model_proxy, "RECONNECT_SECONDS", 0)
    agent = new_agent()
    with contextlib.ExitStack() as stack:
        unused = stack.enter_context(socket.socket())
        unused.bind(("127.0.0.1", 0))
        agent.url = world.gateway(stack, model_proxy.Brokers(world.rules.controller, url_of(unused)))
        assert agent.ask().status_code == 503
    assert len(agent.outages()) == 1
    until(lambda: not agent.is_failing())


def test_a_missing_key_is_an_outage(world, new_agent, monkeypatch):
    agent = new_agent(model=world.new_model(key_env="LATER_KEY"))
    assert "no key" in agent.ask().text
    assert agent.is_failing()
    monkeypatch.setenv("LATER_KEY", KEY)
    until(lambda: not agent.is_failing())


def test_only_a_hosted_runs_token_calls_a_model_even_at_the_brokers_own_port(world, endpoint):
    rules = world.rules
    external = rules.do(tokens.issue, Role.RUN, run := rules.begin(world.task), scope=[run])[1]
    statuses = {"mlp_unknown": 401, external: 403, operator_token(rules): 403}
    for base in (f"{world.broker}/v1", *(f"{url}/v1/model/v1" for url in world.urls.values())):
        for token, status in statuses.items():
            for route in ("chat/completions", "messages/count_tokens"):
                response = world.http.post(
                    f"{base}/{route}", json={}, headers={"authorization": f"Bearer {token}"}
                )
                assert (response.status_code, "message" in response.json()["error"]) == (status, True)
    asked = {
        "params": {"name": world.new_model()},
        "json": {},
        "headers": {"authorization": f"Bearer {external}"},
    }
    assert world.http.post(f"{world.broker}/trial", **asked).json()["code"] == "not_found"
    assert endpoint.requests == endpoint.trials == []


def test_a_format_that_the_endpoint_does_not_take_is_refused(world, new_agent):
    response = new_agent("messages", model=world.new_model("chat")).ask()
    assert response.status_code == 400
    assert "takes chat or responses" in response.text


@both_ways
def test_a_trial_calls_a_tool_or_says_what_is_wrong(world, endpoint, way, monkeypatch):
    team = world.rules.do(tokens.create, world.rules.operator, Role.TEAM, "ours", None, None)[1]
    with Remote(world.urls[way], team) as client:
        for api in ROUTES:
            trial = client.models.trial(world.new_model(api, name=f"vendor/{api}", teams=["ours"]), api)
            assert (trial.api, trial.model, trial.called_tool) == (api, "declared", True)
        monkeypatch.setenv("WRONG_KEY", "sk-wrong-0123456789-abcd")
        faults = {
            "there is no model": {"teams": []},
            "set UNSET_KEY": {"key_env": "UNSET_KEY"},
            r"401: Incorrect API key provided: \[hidden\].*WRONG_KEY": {"key_env": "WRONG_KEY"},
            "404.*--url": {"url": endpoint.url() + "/more"},
            "and not chat": {"api": "messages"},
        }
        for message, fields in faults.items():
            with pytest.raises(Refused, match=message):
                client.models.trial(world.new_model(**{"teams": ["ours"]} | fields), "chat")
