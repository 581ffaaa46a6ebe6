"""A model's reasoning: telling it from the answer, and sending it back only where an endpoint will take it."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mlproctor.agents.chat._messages import Message, echoed
from mlproctor.tools import Tool

_TAG = r"(?:seed:|mm:)?(?:think|thinking|thought|reasoning)"
_OPENS = re.compile(rf"\s*(?:<{_TAG}>|\[THINK\]|◁think▷|<\|channel\|>analysis<\|message\|>)")
# A mark that a quote follows is a string in the model's code.
_CLOSES = re.compile(
    rf"""(?:</{_TAG}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>)(?!["'\\]|`[^`])"""
)


def separated(text: str) -> tuple[str, str]:
    """The reasoning and the answer. Many chat templates open the reasoning themselves, so only its end is marked."""
    opening, ends = _OPENS.match(text), list(_CLOSES.finditer(text))
    start = opening.end() if opening else 0
    if not ends:
        return (text[start:].strip(), "") if opening else ("", text.strip())
    end = next((each for each in reversed(ends) if text[each.end() :].strip()), ends[0])
    return text[start : end.start()].strip(), text[end.end() :].strip()


def with_parts(message: Message, parts: list[dict[str, Any]], call_ids: list[object]) -> Message:
    """Keeps a reply's own parts, whose order is signed too, unless one of its calls has had to be mended."""
    if call_ids != [call.id for call in message.calls] or not (message.text or message.calls):
        return message
    for call in message.calls:
        name, arguments = echoed(call)
        if name != call.name or (not arguments and call.arguments.strip() != "{}"):
            return message
    return replace(message, native={"parts": parts, "said": _digest(_said(message))})


def parts(message: Message) -> list[dict[str, Any]]:
    """None, once the message has been changed."""
    is_whole = "parts" in message.native and message.native["said"] == _digest(_said(message))
    return list(message.native["parts"]) if is_whole else []


class Filter:
    """Takes out of a conversation the reasoning that its endpoint would refuse."""

    def __init__(self, is_bound: bool) -> None:
        self.is_bound = is_bound
        """A signature holds only after the very conversation in which it was made."""
        self._refused: set[str] = set()

    def prepare(
        self, messages: Sequence[Message], system: str, tools: Sequence[Tool]
    ) -> tuple[list[Message], str]:
        """The messages to send, and the hash of all that goes before the next reply."""
        before, sent = _digest([system, repr(list(tools))]), []
        for message in messages:
            is_stale = self.is_bound and message.native.get("after") != before
            if message.native and (is_stale or _digest(message.native) in self._refused):
                message = replace(message, native={})
            sent.append(message)
            pictures = [image.base64 for image in message.images]
            answer = [message.call_id, message.is_error, pictures]
            before = _digest([before, message.role, _said(message), answer, bool(parts(message))])
        return sent, before

    def bind(self, reply: Message, before: str) -> Message:
        return (
            replace(reply, native=reply.native | {"after": before})
            if self.is_bound and reply.native
            else reply
        )

    def give_up(self, sent: Sequence[Message]) -> bool:
        """Never send these messages' reasoning again. False if they had none."""
        carried = {_digest(message.native) for message in sent if message.native}
        self._refused |= carried
        return bool(carried)


def _said(message: Message) -> list[Any]:
    return [message.text, [[call.id, call.name, call.arguments] for call in message.calls]]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
