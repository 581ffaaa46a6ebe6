"""Making what an agent sent or saw fit to keep: no tokens, a bounded size, and every cut marked."""

import json
import re
from dataclasses import dataclass
from typing import Any

from mlproctor_controller import limits

_TOKEN = re.compile(r"mlp_[A-Za-z0-9_-]{43}")
_SHORT_TEXT, _SHORT_ITEMS = 200, 5


@dataclass(frozen=True)
class Excerpt:
    fields: dict[str, Any]
    cut: dict[str, int]
    """The whole length of each text or list that was cut, by its dotted path."""


def of(fields: dict[str, Any], text: int = limits.ENTRY_TEXT) -> Excerpt:
    items = limits.ENTRY_ITEMS
    while True:
        cut: dict[str, int] = {}
        kept = _within(fields, "", text, items, cut)
        if text <= _SHORT_TEXT or len(json.dumps([kept, cut])) <= limits.ENTRY_BYTES:
            return Excerpt(kept, cut)
        text, items = max(text // 2, _SHORT_TEXT), max(items // 2, _SHORT_ITEMS)


def shortened(excerpt: Excerpt) -> Excerpt:
    """For a run that has used up its room."""
    cut: dict[str, int] = {}
    kept = _within(excerpt.fields, "", _SHORT_TEXT, _SHORT_ITEMS, cut)
    return Excerpt(kept, {path: excerpt.cut.get(path, length) for path, length in cut.items()})


def _within(value: Any, path: str, text: int, items: int, cut: dict[str, int]) -> Any:
    if isinstance(value, str):
        clean = _TOKEN.sub("[token]", value)  # first, or a cut could leave most of one
        if len(clean) <= text:
            return clean
        cut[path] = len(value)
        return f"{clean[: text // 2]}[… cut …]{clean[-(text // 2) :]}"
    if isinstance(value, list):
        if len(value) > items:
            cut[path] = len(value)
        return [
            _within(each, f"{path}.{index}", text, items, cut) for index, each in enumerate(value[:items])
        ]
    if isinstance(value, dict):
        return {
            name: _within(each, f"{path}.{name}" if path else name, text, items, cut)
            for name, each in value.items()
        }
    return value
