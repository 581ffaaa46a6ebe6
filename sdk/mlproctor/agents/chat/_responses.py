"""OpenAI's Responses. The endpoint stores nothing, so each request carries the model's earlier reasoning."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mlproctor.agents.chat import _openai, _reasoning
from mlproctor.agents.chat._messages import Completion, Message, ToolCall, echoed, tokens, tool_call
from mlproctor.tools import Tool, openai_tools

URL, URL_VARIABLE, KEY_VARIABLE = _openai.URL, _openai.URL_VARIABLE, _openai.KEY_VARIABLE
LIMIT_FIELD = "max_output_tokens"
headers = _openai.headers
_MOVED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
_POLICIES = ("invalid_prompt", "bio_policy", "misalignment_policy_violation")


def route(path: str) -> str:
    return _openai.route(path).removesuffix("/chat/completions") + "/responses"


def options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The user wrote them without knowing which of OpenAI's two formats the model would need."""
    fields = {"include": ["reasoning.encrypted_content"], **given}
    for old, (group, name) in _MOVED.items():
        if old in fields:
            others = fields.get(group)
            fields[group] = {name: fields.pop(old)} | (others if isinstance(others, dict) else {})
    return fields


def request(messages: Sequence[Message], system: str, tools: Sequence[Tool]) -> dict[str, Any]:
    # A strict tool would have every optional argument required.
    offered = [{"type": "function", **tool["function"], "strict": False} for tool in openai_tools(tools)]
    optional = {"instructions": system, "tools": offered}
    items = [item for message in messages for item in _items(message)]
    return {"input": items, "store": False} | {name: value for name, value in optional.items() if value}


def _items(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": _content(message)}]
    if parts := _reasoning.parts(message):
        return parts
    # These have no ids, since an item with one is refused without its reasoning.
    items: list[dict[str, Any]] = []
    if message.text or not message.calls:
        items.append({"role": message.role, "content": _content(message)})
    for call in message.calls:
        name, arguments = echoed(call)
        written = json.dumps(arguments, ensure_ascii=False)
        items.append({"type": "function_call", "call_id": call.id, "name": name, "arguments": written})
    return items


def _content(message: Message) -> str | list[dict[str, Any]]:
    text = message.text or "(nothing)"
    pictures = [{"type": "input_image", "image_url": each.url, "detail": "auto"} for each in message.images]
    return [{"type": "input_text", "text": text}, *pictures] if pictures else text


def completion(answer: Any) -> Completion:
    error, usage = answer.get("error") or {}, answer.get("usage")
    if error and error.get("code") not in _POLICIES:
        raise LookupError
    items = [item for item in answer["output"] if item["type"] in ("reasoning", "message", "function_call")]
    while items and items[-1]["type"] == "reasoning":  # it is refused without an item after it
        items.pop()
    thoughts = [item for item in answer["output"] if item["type"] == "reasoning"]
    said = [part for item in items if item["type"] == "message" for part in item["content"]]
    called = [item for item in items if item["type"] == "function_call"]
    calls: list[ToolCall] = []
    for item in called:
        calls.append(tool_call(item.get("call_id"), item.get("name"), item.get("arguments"), calls, {}))
    inline, text = _reasoning.separated("".join(part.get("text") or part.get("refusal", "") for part in said))
    message = Message("assistant", text, tuple(calls))
    # With nothing stored, an item that is only an id cannot be looked up.
    if all(item.get("encrypted_content") or item.get("content") for item in thoughts):
        message = _reasoning.with_parts(message, items, [item.get("call_id") for item in called])
    cut = (answer.get("incomplete_details") or {}).get("reason")
    refusals = [part["refusal"] for part in said if part.get("refusal")]
    if error:
        refusals.append(f"{error.get('code')}: {error.get('message')}")
    if cut == "content_filter":
        refusals.append(cut)
    told = [part["text"] for item in thoughts for part in item.get("content") or item.get("summary") or []]
    return Completion(
        message,
        reasoning="\n".join([*told, inline]).strip(),
        truncated=answer.get("status") == "incomplete" and cut != "content_filter",
        prompt_tokens=tokens(usage, "input_tokens"),
        completion_tokens=tokens(usage, "output_tokens"),
        cached_tokens=tokens(usage, "input_tokens_details", "cached_tokens"),
        cost_usd=_openai.stated_cost(usage),
        refusal="; ".join(refusals),
    )
