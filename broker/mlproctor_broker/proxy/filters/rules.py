"""The pieces from which each format's allow-list is made. A rule gives back what may pass of a value, or `REMOVED`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

REMOVED: Any = object()
LEFT_OUT = "[Left out: this run may not use links, stored files or the vendor's own tools.]"
OVER_BUDGET = (
    "[Left out: this file may cost more than the run's model budget has left. Send its text instead.]"
)

_MOST_NOTES = 50
_DATA_URL = re.compile(r"data:[\w.+/;=-]{0,200};base64,", re.ASCII)
# Endpoints scale a picture down. The most known is gpt-4o-mini's 2,833 tokens, and 5,667 for each of 8 tiles.
_PICTURE_TOKENS = 50_000
# Claude takes 4,784 at most, but other models are served in this format too.
_MESSAGES_PICTURE_TOKENS = 17_000


@dataclass
class Findings:
    removed: list[str] = field(default_factory=list)
    """Each place once, with no indexes: `tools[web_search]` or `input[message].content[input_image].file_id`."""
    tokens_beyond_bytes: int = 0
    """What to add to the request's size, so that it bounds the input's tokens."""
    attachments: list[dict[str, Any]] = field(default_factory=list)
    """The blocks that this bound leaves out, since a few bytes can hold any number of pages or minutes."""
    takes_attachments: bool = True
    unbounded_values: int = 0
    deferred_tools: list[dict[str, Any]] = field(default_factory=list)
    searches_kept: set[bool] = field(default_factory=set)
    """For the tools that search among the deferred ones, whether they passed."""

    def remove(self, place: str) -> Any:
        note = "".join(each if each.isprintable() else "?" for each in place.removeprefix(".")[:200])
        if len(self.removed) < _MOST_NOTES and note not in self.removed:
            self.removed.append(note)
        return REMOVED


Rule = Callable[[Any, str, Findings], Any]


def plain(value: Any, place: str, found: Findings) -> Any:
    """A text, a number or a list of them, in which nothing can be declared."""
    values = value if isinstance(value, list) else (value,)
    return found.remove(place) if any(isinstance(each, dict | list) for each in values) else value


def data(value: Any, place: str, found: Findings) -> Any:
    """What the endpoint shows to the model and does not act on, such as the arguments of an earlier call."""
    return value


def schema(value: Any, place: str, found: Findings) -> Any:
    """A JSON Schema, less its references to other documents, which a validator might fetch."""
    pending = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            if isinstance(target := node.get("$ref"), str) and not target.startswith("#"):
                del node["$ref"]
                found.remove(f"{place}.$ref")
            pending += node.values()
        elif isinstance(node, list):
            pending += node
    return value


def one_of(*allowed: str) -> Rule:
    return lambda value, place, found: (
        value if value in allowed else found.remove(f"{place}[{value}]" if isinstance(value, str) else place)
    )


def _inline(tokens: Callable[[str], int | None]) -> Rule:
    """Base64, bare or in a `data:` URL. Some gateways fetch a link that they find anywhere in such a text."""

    def rule(value: Any, place: str, found: Findings) -> Any:
        if not isinstance(value, str):
            return found.remove(place)
        head = _DATA_URL.match(value)
        if not value or any(value.find(mark, head.end() if head else 0) >= 0 for mark in ":."):
            return found.remove(place)
        most = tokens(head.group() if head else "")
        found.unbounded_values += most is None
        found.tokens_beyond_bytes += (most or 0) - len(value)
        return value

    return rule


# Some gateways take a document or a film in a picture's place.
picture = _inline(lambda head: _PICTURE_TOKENS if not head or head.startswith("data:image/") else None)
screenshot = _inline(lambda _: _PICTURE_TOKENS)
messages_picture = _inline(lambda _: _MESSAGES_PICTURE_TOKENS)
document = sound = _inline(lambda _: None)


def attachment(inner: Rule, text_type: str = "text") -> Rule:
    """For a block that may hold a `document`, a `sound` or a `picture`."""

    def rule(value: Any, place: str, found: Findings) -> Any:
        before, beyond = found.unbounded_values, found.tokens_beyond_bytes
        passed = inner(value, place, found)
        if passed is REMOVED or found.unbounded_values == before:
            return passed
        if found.takes_attachments:
            found.attachments.append(passed)
            return passed
        found.tokens_beyond_bytes = beyond
        found.remove(f"{place}[over budget]")
        return {"type": text_type, "text": OVER_BUDGET}

    return rule


def costing(tokens: int, inner: Rule) -> Rule:
    """For what makes the vendor add text of its own to the prompt."""

    def rule(value: Any, place: str, found: Findings) -> Any:
        found.tokens_beyond_bytes += tokens
        return inner(value, place, found)

    return rule


def tool(inner: Rule) -> Rule:
    """Notes the tools that are deferred, and those that would load them."""

    def rule(value: Any, place: str, found: Findings) -> Any:
        passed = inner(value, place, found)
        if isinstance(value, dict) and str(value.get("type")).startswith("tool_search"):
            found.searches_kept.add(passed is not REMOVED)
        if passed is not REMOVED and passed.get("defer_loading"):
            found.deferred_tools.append(passed)
        return passed

    return rule


def fields(names: str = "", /, *, needs: str = "", **nested: Rule) -> Rule:
    """An object with the plain fields in `names`, and the nested ones. It goes if none of `needs` is left."""
    rules: dict[str, Rule] = dict.fromkeys(names.split(), plain) | nested
    needed = needs.split()

    def rule(value: Any, place: str, found: Findings) -> Any:
        if not isinstance(value, dict):
            return found.remove(place)
        kept: dict[str, Any] = {}
        is_whole = True
        for name, given in value.items():
            inner = rules.get(name)
            if inner is None:
                if given is not None:
                    is_whole = False
                    found.remove(f"{place}.{name}")
            elif given is None or (inner is plain and isinstance(given, str)):
                kept[name] = given
            elif (passed := inner(given, f"{place}.{name}", found)) is not REMOVED:
                kept[name] = passed
            else:
                is_whole = False
        if needed and all(kept.get(name) in (None, []) for name in needed):
            return found.remove(place) if is_whole else REMOVED
        return kept

    return rule


def kinds(rules: Mapping[str, Rule], *, default: str = "") -> Rule:
    """An object of one of these types, or of any dated version of one."""

    def rule(value: Any, place: str, found: Findings) -> Any:
        kind = (value.get("type") or default) if isinstance(value, dict) else None
        if not isinstance(kind, str):
            return found.remove(place)
        inner = rules.get(kind) or rules.get(re.sub(r"_\d{8}\Z", "_DATE", kind))
        place = f"{place}[{kind[:60]}]"
        return inner(value, place, found) if inner else found.remove(place)

    return rule


def each(inner: Rule, *, instead: Mapping[str, str] | None = None) -> Rule:
    """A list. Putting something `instead` tells the model what happened, and leaves no message empty."""

    def rule(value: Any, place: str, found: Findings) -> Any:
        if not isinstance(value, list):
            return found.remove(place)
        passed = [inner(item, place, found) for item in value]
        return [instead if item is REMOVED else item for item in passed if instead or item is not REMOVED]

    return rule


def text_or(inner: Rule) -> Rule:
    return lambda value, place, found: value if isinstance(value, str) else inner(value, place, found)
