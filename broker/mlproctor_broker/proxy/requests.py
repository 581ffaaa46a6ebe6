"""From the body that an agent sent to the one that the endpoint gets.

The body is always parsed and written anew, so the endpoint cannot read a repeated key differently than we did.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pydantic_core

from mlproctor._admin.hosting import ModelApi
from mlproctor_broker.proxy.filters import chat, messages, responses
from mlproctor_broker.proxy.filters.rules import OVER_BUDGET, Findings
from mlproctor_broker.proxy.replies import Json
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.schemas.model_calls import CODEX_LAYOUT

MOST_CHOICES = 8
CONTEXT_TOKENS = 1_050_000
"""The longest context window of OpenAI's, Anthropic's and Google's models. An endpoint refuses a longer input."""

_RULES = {
    ModelApi.CHAT: chat.REQUEST,
    ModelApi.RESPONSES: responses.REQUEST,
    ModelApi.MESSAGES: messages.REQUEST,
}
_LIMIT_NAMES = {
    ModelApi.CHAT: ("max_tokens", "max_completion_tokens"),
    ModelApi.RESPONSES: ("max_output_tokens",),
    ModelApi.MESSAGES: ("max_tokens",),
}
_LONG_CACHING = re.compile(rb'"ttl":(?!"5m")')
_LARGEST_LIMIT = 10_000_000
LEAST_THINKING = 1024
# OpenAI's reasoning models refuse `max_tokens`, and several other servers ignore its successor.
_OPENAI_MODEL = re.compile(r"gpt-\d|o\d|chatgpt-|codex-")


@dataclass
class Request:
    api: ModelApi
    body: Json
    headers: dict[str, str]
    removed: list[str]
    input_bound: int
    """No token is shorter than a byte. It does not cover `attachments`."""
    attachments: list[Json]
    """The documents and sounds whose tokens nobody has counted."""
    asked_limit: int | None
    """Of each choice's output."""
    asked_model: str | None
    choices: int
    is_streamed: bool
    hides_usage: bool
    """The stream will have a chunk of usage, with no choices, that the agent does not expect."""
    caches_for_an_hour: bool
    has_attachments: bool
    """Counted or not."""
    counted_tokens: int = 0
    """What the endpoint said of the attachments that were taken off `attachments`, with a margin."""
    digest: bytes | None = None
    """Of what decides its input tokens, if a later request can extend it."""

    @property
    def most_input(self) -> int:
        bound = self.input_bound + self.counted_tokens
        return max(bound, CONTEXT_TOKENS) if self.attachments else bound

    def leave_out_attachments(self) -> None:
        """Those of earlier messages go too. What is sent then is not what `digest` stands for."""
        found = Findings(self.removed, takes_attachments=False)
        self.body = _RULES[self.api](self.body, "", found)
        text, note = pydantic_core.to_json(self.body), OVER_BUDGET.encode()
        with_notes = self.input_bound + text.count(note) * len(note)  # it may rest on an earlier count
        self.input_bound = min(with_notes, len(text) + found.tokens_beyond_bytes)
        self.attachments, self.counted_tokens, self.digest = [], 0, None

    def for_model(self, upstream: str, limit: int | None, *, token_ids: bool = False) -> Json:
        """The body to send, with at most this much output for each choice."""
        body = self.body | {"model": upstream}
        if token_ids and self.api is ModelApi.CHAT:
            body |= {"return_token_ids": True, "logprobs": True}
        if limit and limit != self.asked_limit:
            names = [name for name in _LIMIT_NAMES[self.api] if body.get(name)]
            body |= dict.fromkeys(names or [limit_name(self.api, upstream)], limit)
            _fit_thinking(body, limit)
        return body


def limit_name(api: ModelApi, upstream: str) -> str:
    return _LIMIT_NAMES[api][-1 if _OPENAI_MODEL.match(upstream) else 0]


def read(api: ModelApi, raw: bytes, headers: Mapping[str, str]) -> Request:
    try:
        given = pydantic_core.from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(Code.BAD_REQUEST, f"the body is not UTF-8 JSON: {error}") from None
    if not isinstance(given, dict):
        raise Refusal(Code.BAD_REQUEST, "the body must be a JSON object")
    found = Findings()
    body = _RULES[api](given, "", found)
    if not isinstance(body.get("stream"), bool | None):
        raise Refusal(Code.BAD_REQUEST, "stream must be true or false")
    _mend_tool_choice(body, given)
    if found.searches_kept == {False}:  # so nothing could load them
        for tool in found.deferred_tools:
            del tool["defer_loading"]

    limits = {name: min(it, _LARGEST_LIMIT) for name in _LIMIT_NAMES[api] if (it := _count(body, name))}
    asked_limit = min(limits.values(), default=None)
    body |= dict.fromkeys(limits, asked_limit)
    if (choices := _count(body, "n") or 1) > MOST_CHOICES:
        choices = body["n"] = MOST_CHOICES
        found.remove(f"n[over {MOST_CHOICES}]")

    # Responses are stored unless they say otherwise. Chat Completions are not, and some servers refuse the field.
    if body.get("store"):
        found.remove("store")
    if api is ModelApi.RESPONSES or "store" in body:
        body["store"] = False

    hides_usage = False
    if api is ModelApi.CHAT and body.get("stream"):
        options = body.get("stream_options") or {}
        hides_usage = not options.get("include_usage")
        body["stream_options"] = options | {"include_usage": True}

    passed = _headers(api, headers, found)
    text = pydantic_core.to_json(body)
    return Request(
        api,
        body,
        passed,
        found.removed,
        len(text) + found.tokens_beyond_bytes,
        found.attachments,
        asked_limit,
        asked_model=body["model"] if isinstance(body.get("model"), str) else None,
        choices=choices,
        is_streamed=bool(body.get("stream")),
        hides_usage=hides_usage,
        caches_for_an_hour=bool(_LONG_CACHING.search(text)),
        has_attachments=bool(found.attachments),
    )


def most_tokens(api: ModelApi, part: Json) -> tuple[int, list[Json]]:
    """Of some fields of a body that has been read, and the attachments that this does not cover."""
    found = Findings()
    size = len(pydantic_core.to_json(_RULES[api](part, "", found)))
    return size + found.tokens_beyond_bytes, found.attachments


def _count(body: Json, name: str) -> int | None:
    """A server may take "9", 9.0 or -1 for something other than what we reserved."""
    value = body.get(name)
    if isinstance(value, float) and value.is_integer():
        value = body[name] = int(value)
    if value is not None and (type(value) is not int or value < 1):
        raise Refusal(Code.BAD_REQUEST, f"{name} must be a whole number of at least 1")
    return value


def _headers(api: ModelApi, given: Mapping[str, str], found: Findings) -> dict[str, str]:
    if api is not ModelApi.MESSAGES:
        return {CODEX_LAYOUT: "true"} if given.get(CODEX_LAYOUT) == "true" else {}
    headers = {"anthropic-beta": messages.betas(given.get("anthropic-beta", ""), found)}
    if re.fullmatch(r"\d{4}-\d\d-\d\d", version := given.get("anthropic-version", ""), re.ASCII):
        headers["anthropic-version"] = version
    return {name: value for name, value in headers.items() if value}


def _mend_tool_choice(body: Json, given: Json) -> None:
    """An endpoint refuses a request that insists on a tool which is gone."""
    tools, choice = body.get("tools"), body.get("tool_choice")
    if tools is None or len(tools) == len(given["tools"]):
        return
    if not tools:
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(name, None)
        return
    is_named = isinstance(choice, dict) and choice.get("type") == "tool"
    if is_named and choice and all(tool.get("name") != choice.get("name") for tool in tools):
        del body["tool_choice"]


def _fit_thinking(body: Json, limit: int) -> None:
    """A thinking budget must be under the output limit, and Anthropic takes none under 1,024."""
    room = max(LEAST_THINKING, limit * 3 // 4)
    for name, part in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
        budget: Any = (body.get(name) or {}).get(part)
        if not isinstance(budget, int | float) or budget < limit:
            continue
        if room < limit:
            body[name] = body[name] | {part: room}
            continue
        del body[name]
        if edits := (body.get("context_management") or {}).get("edits"):
            others = [edit for edit in edits if not edit["type"].startswith("clear_thinking")]
            body["context_management"] = {"edits": others}
