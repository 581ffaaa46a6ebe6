"""A run's model calls as steps of ATIF.

A request repeats the conversation so far, so only its new messages become steps. The result of a tool comes in a
later request than the reply that called it, so a step is held back until its results have come.

A reply's step has the call's number in `extra.model_call`, and any other new message has `extra.sent`.
Pictures, and a reply's choices after the first, are not shown.
"""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mlproctor._admin.hosting import ModelApi
from mlproctor_controller.models import calls, conversations
from mlproctor_controller.models.conversations import Json, Message
from mlproctor_controller.models.outcomes import Ending

_HELD_CALLS, _HELD_STEPS = 32, 500
_FACTS = ("api", "ending", "status", "seconds", "first_byte_seconds", "estimated", "removed", "asked_model")


def steps(entries: Iterable[Json], other_step: Callable[[Json], Json]) -> Iterator[Json]:
    """`other_step` renders the entries that are not model calls."""
    held: deque[Json] = deque()
    seen: set[bytes] = set()
    for entry in entries:
        if entry["kind"] != calls.KIND:
            held.append(other_step(entry))
        elif entry["ending"] in (Ending.REFUSED, Ending.LOST):
            held.append(
                _step(entry, "system", f"A call to the model was {entry['ending']}.", **_facts(entry))
            )
        else:
            for message in _new_messages(entry["request"], seen):
                if message.role != "tool":
                    held.append(_step(entry, message.role, message.text, sent=True))
                elif not _attach(held, message):
                    held.append(_late_result(entry, message))
            held.append(_reply_step(entry))
        while held and (not _unanswered(held[0]) or _is_too_long(held)):
            yield held.popleft()
    yield from held


def _new_messages(request: Any, seen: set[bytes]) -> Iterator[Message]:
    """Those never sent before, and whatever follows the model's last turn, unless the request is a retry."""
    sent = list(conversations.messages(request))
    digests = [hashlib.sha256(json.dumps(each).encode()).digest() for each in sent]
    last_turn = max((at for at, each in enumerate(sent) if each.role == "assistant"), default=len(sent))
    whole = hashlib.sha256(b"".join(digests)).digest()
    for at, message in enumerate(sent):
        if message.role != "assistant" and (
            digests[at] not in seen or (at > last_turn and whole not in seen)
        ):
            yield message
    seen.update(digests, [whole])


def _reply_step(entry: Json) -> Json:
    said = conversations.reply(ModelApi(entry["api"]), entry["reply"])
    used = entry["usage"]
    metrics = {
        "prompt_tokens": used["input_tokens"],
        "completion_tokens": used["output_tokens"],
        "cached_tokens": used["cache_read_tokens"],
        **({} if entry["cost"] is None else {"cost_usd": entry["cost"]}),
        **conversations.sampled_tokens(entry["reply"]),
    }
    tool_calls = [
        {
            "tool_call_id": call.id or f"call_{entry['number']}_{at}",
            "function_name": call.name,
            "arguments": call.arguments,
        }
        for at, call in enumerate(said.tool_calls)
    ]
    more = {"model_name": entry["model"], "reasoning_content": said.reasoning, "tool_calls": tool_calls}
    step = _step(entry, "agent", said.text, **_facts(entry)) | {"metrics": metrics}
    return step | {name: value for name, value in more.items() if value}


def _attach(held: deque[Json], result: Message) -> bool:
    """To the latest call with its id, since some servers use an id again."""
    for step in reversed(held):
        if result.call_id in _unanswered(step):
            results = step.setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": result.call_id, "content": result.text})
            return True
    return False


def _late_result(entry: Json, result: Message) -> Json:
    step = _step(entry, "system", "The result of an earlier tool call.", tool_call_id=result.call_id)
    return step | {"observation": {"results": [{"content": result.text}]}}


def _unanswered(step: Json) -> set[str]:
    if not (made := step.get("tool_calls")):
        return set()
    answered = {each["source_call_id"] for each in step.get("observation", {}).get("results", ())}
    return {each["tool_call_id"] for each in made} - answered


def _is_too_long(held: deque[Json]) -> bool:
    return len(held) > _HELD_STEPS or sum(step["source"] == "agent" for step in held) > _HELD_CALLS


def _step(entry: Json, source: str, message: str, **extra: Any) -> Json:
    extra = {"model_call": entry["number"], **extra}
    return {"source": source, "timestamp": entry["at"], "message": message, "extra": extra}


def _facts(entry: Json) -> Json:
    return {name: entry[name] for name in _FACTS if entry[name] not in (None, [])}
