import email.utils
import json
import time

import pytest
from pydantic import TypeAdapter

from mlproctor import BadArgument
from mlproctor.agents.chat import Chat, ContextOverflow, Message, ModelError, ToolCall
from mlproctor.tools import TOOLS, Image, anthropic_tools, openai_tools
from tests.support.models import KEY, Fail, Say, ScriptedModel, use_key

HELLO = [Message("user", "Hello")]
LOOKING = Say("Let me look.", [("shell", {"command": "ls"})], reasoning="First the files.")


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    use_key(monkeypatch)


def ask(model, messages=HELLO, **options):
    with Chat("scripted", api=model.api, **{"url": model.url} | options) as chat:
        return chat.complete(messages, system="Be brief.", tools=list(TOOLS.values()), max_tokens=99)


def converse(model):
    first = ask(model)
    ask(model, [*HELLO, first.message, Message("tool", "a.csv", call_id=first.message.calls[0].id)])
    return first


LOOKED = [
    *HELLO,
    Message("assistant", "", (ToolCall("a", "view_file", "{}"), ToolCall("b", "status", "{}"))),
    Message("tool", "a plot", call_id="a", images=(Image("image/png", "UGxvdA=="),)),
    Message("tool", "active", call_id="b"),
]


def test_openai_gets_a_tools_picture_from_the_user_after_all_the_results():
    from openai.types.chat import ChatCompletionUserMessageParam

    with ScriptedModel("openai", LOOKING) as model:
        ask(model, LOOKED)
    *_, first, second, user = model.requests[0]["messages"]
    assert (first["content"], second["content"]) == ("a plot", "active")
    parts = list(TypeAdapter(ChatCompletionUserMessageParam).validate_python(user)["content"])
    assert parts[1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,UGxvdA=="}}


def test_anthropic_gets_a_tools_picture_inside_its_result():
    with ScriptedModel("anthropic", LOOKING) as model:
        ask(model, LOOKED)
    first, second = model.requests[0]["messages"][-1]["content"]
    source = {"type": "base64", "media_type": "image/png", "data": "UGxvdA=="}
    assert first["content"] == [{"type": "text", "text": "a plot"}, {"type": "image", "source": source}]
    assert second["content"] == "active"


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "scripted is not a multimodal model"),
        Fail(404, "No endpoints found that support image input"),
        Fail(500, "image input is not supported - hint: provide the mmproj"),
    ],
    ids=lambda refusal: refusal.status,
)
def test_a_model_that_refuses_pictures_is_told_of_them_and_sent_no_more(refusal):
    with ScriptedModel("openai", refusal, LOOKING) as model, Chat("scripted", url=model.url) as chat:
        assert [chat.complete(LOOKED).text for _ in range(2)] == [LOOKING.text] * 2
    assert ["UGxvdA==" in model.shown(at) for at in range(3)] == [True, False, False]
    assert "this model takes no images" in model.shown()


def test_the_openai_client_reads_the_scripted_server_and_sends_what_ours_does():
    import openai

    with ScriptedModel("openai", LOOKING) as ours:
        converse(ours)
    with ScriptedModel("openai", LOOKING, LOOKING, Fail(429)) as theirs:
        client = openai.OpenAI(base_url=theirs.url, api_key=KEY, max_retries=0)
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
        fields = {"model": "scripted", "tools": openai_tools(), "max_tokens": 99}
        reply = client.chat.completions.create(messages=messages, **fields)
        type(reply).model_validate(reply.to_dict())
        said = reply.choices[0].message
        messages += [said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "a.csv"}]
        client.chat.completions.create(messages=messages, **fields)
        with pytest.raises(openai.RateLimitError):
            client.chat.completions.create(messages=messages, **fields)
    assert ours.requests == theirs.requests[:2]


@pytest.mark.system
def test_the_anthropic_client_reads_the_scripted_server_and_sends_what_ours_does():
    import anthropic

    with ScriptedModel("anthropic", LOOKING) as ours:
        converse(ours)
    with ScriptedModel("anthropic", LOOKING, LOOKING, Fail(429)) as theirs:
        client = anthropic.Anthropic(base_url=theirs.url, api_key=KEY, max_retries=0)
        messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
        fields = {"model": "scripted", "system": "Be brief.", "tools": anthropic_tools(), "max_tokens": 99}
        reply = client.messages.create(messages=messages, **fields)
        type(reply).model_validate(reply.to_dict())
        result = {"tool_use_id": reply.content[-1].id, "content": "a.csv", "is_error": False}
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [{"type": "tool_result", **result}]},
        ]
        client.messages.create(messages=messages, **fields)
        with pytest.raises(anthropic.RateLimitError):
            client.messages.create(messages=messages, **fields)
    assert ours.requests == theirs.requests[:2]


def test_both_dialects_give_the_same_completion(api):
    with ScriptedModel(api, LOOKING) as model:
        made = converse(model)
    assert (made.text, made.reasoning, made.truncated) == ("Let me look.", "First the files.", False)
    assert (made.prompt_tokens, made.cached_tokens, made.completion_tokens) == (1000, 400, 50)
    assert [(call.name, json.loads(call.arguments)) for call in made.message.calls] == LOOKING.calls


@pytest.mark.parametrize(
    "fault",
    [
        Fail(500),
        Fail(529, "Overloaded"),
        Fail(502, body="<html>Bad Gateway</html>"),
        Fail(200, "the upstream failed"),
        Fail(200, body='{"choices": [], "content": null}'),
        Fail(200, body='{"choi', headers={"Content-Length": 500}),
        Fail(0),
    ],
)
def test_a_transient_fault_is_retried(api, fault, monkeypatch):
    monkeypatch.setattr("mlproctor.agents.chat._client._LONGEST_PAUSE", 0.01)
    with ScriptedModel(api, fault, Say("Hi")) as model:
        assert ask(model).text == "Hi"


@pytest.mark.parametrize("headers", [{"Retry-After": "0.4"}, {"retry-after-ms": "400", "Retry-After": "900"}])
def test_a_rate_limit_is_waited_out_for_as_long_as_it_asks(headers):
    with ScriptedModel("openai", Fail(429, headers=headers), Say("Hi")) as model:
        assert ask(model).text == "Hi"
    assert model.times[1] - model.times[0] >= 0.4


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        (Fail(400, "temperature is not supported"), "refused: it answered 400: temperature is not supported"),
        (Fail(404, "no such model"), "check the URL and the model's name"),
        (Fail(429, body='{"error": {"code": "insufficient_quota", "message": "Pay."}}'), "429: Pay"),
        (Fail(429, headers={"Retry-After": "3600"}), "asks for a wait of 3600 s"),
        (Fail(429, headers={"Retry-After": email.utils.formatdate(time.time() + 10**6)}), "asks for a wait"),
        (Fail(500, headers={"x-should-retry": "false"}), "refused"),
        (Fail(307, headers={"Location": "/elsewhere"}), "answered 307"),
    ],
)
def test_a_permanent_fault_is_told_at_once(fault, says):
    with ScriptedModel("openai", fault) as model, pytest.raises(ModelError, match=says):
        ask(model)
    assert len(model.requests) == 1


def test_an_endpoint_that_stays_down_is_given_up(api):
    with ScriptedModel(api, Fail(0)) as model, pytest.raises(ModelError, match=r"gave up on .*no answer"):
        ask(model, retry_seconds=0.2)
    assert len(model.requests) > 1


def test_an_overflow_is_told_apart(api):
    with ScriptedModel(api, Say("Hi"), context_characters=3) as model, pytest.raises(ContextOverflow):
        ask(model)


def test_a_model_that_refuses_max_tokens_gets_the_newer_field():
    refusal = Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    with ScriptedModel("openai", refusal, Say("Hi")) as model:
        ask(model, options={"temperature": 0.5})
    assert "max_tokens" not in model.requests[1]
    assert (model.requests[1]["max_completion_tokens"], model.requests[1]["temperature"]) == (99, 0.5)


def test_a_careless_local_server_is_understood_and_answered_in_good_form():
    calls = [{"function": {"name": "a b", "arguments": {"x": 1}}}, {"id": "1"}, {"id": "1", "function": {}}]
    message = {"content": "<think>Hm \ud83d</think> Hi", "tool_calls": calls}
    with ScriptedModel("openai", Fail(200, body=json.dumps({"choices": [{"message": message}]}))) as model:
        made = ask(model)
        answers = [Message("tool", "no", call_id=call.id) for call in made.message.calls]
        ask(model, [*HELLO, made.message, *answers])
    assert (made.text, made.reasoning) == ("Hi", "Hm ?")
    assert len({call.id for call in made.message.calls}) == 3
    assert made.prompt_tokens > 1000 > made.completion_tokens > 0


def test_a_key_that_the_endpoint_echoes_is_never_passed_on(api):
    lines = []
    echo = Say(KEY, [("shell", {"command": f"echo {KEY}"})], reasoning=KEY)
    with ScriptedModel(api, Fail(500, f"bad {KEY}"), echo) as model:
        made = ask(model, report=lines.append)
        with pytest.raises(ModelError, match=r"provided: \[key\]; check \w+_API_KEY"):
            ask(model, key="sk-a-wrong-key-0123456789")
    assert lines[0].endswith("bad [key]")
    assert (made.text, made.reasoning, made.message.calls[0].arguments.count("[key]")) == (
        "[key]",
        "[key]",
        1,
    )


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/"])
def test_the_url_may_be_written_with_or_without_its_version(api, ending, monkeypatch):
    with ScriptedModel(api, Say("Hi")) as model:
        monkeypatch.setenv(f"{api.upper()}_BASE_URL", model.url.removesuffix("/v1") + ending)
        assert ask(model, url=None).text == "Hi"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "set OPENAI_API_KEY"),
        ({"url": "localhost:8000"}, "not an http"),
        ({"api": "gemini"}, "openai, anthropic or responses"),
        ({"key": "sk-one\nsk-two"}, "copy it again"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_sent(options, says, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(BadArgument, match=says):
        Chat("model", **options)
