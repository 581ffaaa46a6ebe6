"""Turns from a run's metered model calls.

Each request repeats the conversation so far. What is new in it follows the model's last turn, so only its end is read,
and no second copy of a transcript need be stored.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from mlproctor._admin.hosting import ModelApi
from mlproctor_controller.models import chunks, conversations, prices
from mlproctor_controller.models.conversations import Json, Message
from mlproctor_controller.models.outcomes import Ending
from mlproctor_controller.storage.tables.models import Meter, Model, ModelCall
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.views.activity import Submission
from mlproctor_controller.views.conversation.turns import Charge, Spent, ToolUse, Turn

_END_CHUNKS = (6, 48, 384, None)
_ITEM = re.compile(rb'(?<=\},)\{"')
_MOST_TRIES = 32
_PROBLEMS = {
    Ending.REFUSED: "The endpoint refused this call, or could not be reached",
    Ending.BROKEN: "The reply was cut short",
    Ending.ABANDONED: "The agent hung up, or the run closed, before the reply's end",
    Ending.LOST: "The service lost this call",
}


class _Call(NamedTuple):
    head: Json
    request: str
    reply: str


class ModelCalls:
    metered = True

    def __init__(self, tx: Transaction, meter: Meter, submissions: Sequence[Submission]) -> None:
        self._tx, self._run_id, self._submissions = tx, meter.run_id, submissions
        cost = prices.dollars(tx.session.get_one(Model, meter.model_id), meter.cost)
        self.count, self.priced = meter.entries, cost is not None
        self.total = Spent(meter.input_tokens, meter.output_tokens, cost or 0)

    def turns(self, first: int, last: int) -> list[Turn]:
        """A tool's output comes with a later call, so the calls on either side are read too."""
        rows = self._rows(first - 1, last + 1, ModelCall.request, ModelCall.reply)
        calls = [_Call(json.loads(head), request, reply) for head, request, reply in rows]
        ends = self._request_ends({call.request for call in calls})
        replies = chunks.read_ends(self._tx, self._run_id, {call.reply for call in calls})
        turns: list[Turn] = []
        asked: dict[str, ToolUse] = {}
        for before, call in zip([None, *calls], calls, strict=False):
            body = json.loads(replies[call.reply].text)
            said = conversations.reply(ModelApi(call.head["api"]), body)
            turn = Turn(
                call.head["number"],
                _ended(call.head),
                call.head["model"] or "The model",
                reasoning=said.reasoning,
                text=said.text,
                problem=_problem(call.head, body),
                seconds=call.head["seconds"],
                spent=_spent(call.head),
            )
            if before or turn.number == 1:
                turn.context, sent = self._new_messages(before, call, ends)
                turn.sent = [message for message in sent if not _attach(asked, message)]
            if turn.number == first:
                # The previous page read no further than this call, so later outputs must be shown here.
                asked = {call_id: tool for call_id, tool in asked.items() if tool.output is not None}
            for each in said.tool_calls:
                turn.tools.append(tool := ToolUse(each.name, each.arguments))
                asked[each.id] = tool
            turns.append(turn)
        for submission in self._submissions:
            made = submission.evaluation.submitted_at
            earlier = [turn for turn in turns if turn.at <= made or turn.number == 1]
            if earlier and not submission.evaluation.automatic:
                earlier[-1].submissions.append(submission)
        return [turn for turn in turns if first <= turn.number <= last]

    def charges(self, first: int, last: int) -> Iterator[Charge]:
        for (line,) in self._rows(first, last):
            head = json.loads(line)
            yield Charge(head["number"], _ended(head), _spent(head))

    def _rows(
        self, first: int, last: int, *more: sa.SQLColumnExpression[str]
    ) -> sa.CursorResult[*tuple[Any, ...]]:
        wanted = ModelCall.run_id == self._run_id, ModelCall.number.between(first, min(last, self.count))
        query = sa.select(ModelCall.head, *more).where(*wanted).order_by(ModelCall.number)
        return self._tx.session.connection().execute(query)

    def _request_ends(self, roots: set[str]) -> dict[str, list[Message]]:
        """Each has the model's last turn and what follows it, or else is the whole request."""
        found: dict[str, list[Message]] = {}
        for most in _END_CHUNKS:
            for root, end in chunks.read_ends(self._tx, self._run_id, roots - found.keys(), most).items():
                messages = _messages(end)
                if end.whole or _last_turn(messages) is not None:
                    found[root] = messages
        return found

    def _new_messages(
        self, before: _Call | None, call: _Call, ends: dict[str, list[Message]]
    ) -> tuple[list[Message], list[Message]]:
        """Those before the model's last turn, and those after it."""
        if before and before.request == call.request:
            return [], []
        sent, known = ends[call.request], set(ends[before.request] if before else ())
        last_turn = _last_turn(sent)
        if last_turn is None:
            return [], [each for each in sent if each.role != "assistant" and each not in known]
        following = [each for each in sent[last_turn:] if each.role != "assistant"]
        if before and not 0 < _spent(call.head).input_tokens < _spent(before.head).input_tokens:
            return [], following
        # The conversation begins here, or has shrunk, and so may have been rewritten.
        sent, known = self._whole(call), set(self._whole(before) if before else ())
        earlier = sent[: _last_turn(sent)]
        return [each for each in earlier if each.role in ("system", "user") and each not in known], following

    def _whole(self, call: _Call) -> list[Message]:
        return _messages(chunks.End(chunks.read(self._tx, self._run_id, call.request), whole=True))


def _messages(end: chunks.End) -> list[Message]:
    """The rest of a request parses as JSON only from an item of one of its topmost lists."""
    if end.whole:
        return list(conversations.messages(json.loads(end.text)))
    text = b"}" + end.text  # a chunk mostly begins with the comma after an item
    for item in itertools.islice(_ITEM.finditer(text), _MOST_TRIES):
        with contextlib.suppress(ValueError):
            return list(conversations.messages(json.loads(b'{"messages":[' + text[item.start() :])))
    return []


def _last_turn(messages: list[Message]) -> int | None:
    """Not one that ends the request, which is the start of the reply that the agent wants."""
    pairs = enumerate(itertools.pairwise(each.role == "assistant" for each in messages))
    return max((at for at, pair in pairs if pair == (True, False)), default=None)


def _attach(asked: dict[str, ToolUse], message: Message) -> bool:
    tool = asked.get(message.call_id) if message.role == "tool" else None
    if tool is None or tool.output not in (None, message.text):
        return False
    tool.output = message.text
    return True


def _problem(head: Json, body: object) -> str:
    if head["ending"] == Ending.ANSWERED:
        return ""
    problem = _PROBLEMS[Ending(head["ending"])]
    if head["ending"] != Ending.REFUSED:
        return f"{problem}."
    if head["status"]:
        problem = f"The endpoint refused this call with status {head['status']}"
    said = body.get("error", body) if isinstance(body, dict) else body
    said = said.get("message", said) if isinstance(said, dict) else said
    return f"{problem}: {said}" if said else f"{problem}."


def _ended(head: Json) -> datetime:
    return datetime.fromisoformat(head["at"]) + timedelta(seconds=head["seconds"])


def _spent(head: Json) -> Spent:
    return Spent(head["usage"]["input_tokens"], head["usage"]["output_tokens"], head["cost"] or 0)
