"""A call of a tool, as a model writes it."""

import json
import re
from collections.abc import Mapping
from typing import Any

_WRAPPINGS = (
    re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL),
    re.compile(r"```(?:json)?(.*)```", re.DOTALL),
)


def parse(action: object) -> tuple[str, Any] | None:
    """The tool and its arguments, from our form, OpenAI's or Anthropic's; bare, fenced or in `<tool_call>`."""
    if isinstance(action, str):
        wrapped = [found[1] for wrapping in _WRAPPINGS if (found := wrapping.search(action))]
        action = next(filter(None, map(_decoded, [action, *wrapped])), None)
    if isinstance(action, Mapping) and isinstance(action.get("function"), Mapping):
        action = action["function"]
    if not isinstance(action, Mapping) or not isinstance(action.get("name"), str):
        return None
    return action["name"], action.get("arguments", action.get("input"))


def _decoded(text: str) -> object:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
