"""How figures, times and names read on a page."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from mlproctor.operations import Hardware
from mlproctor_scoring.audit.entries import Machine
from mlproctor_scoring.wording import counted, dollars

NONE = "\N{EN DASH}"
_TONES = {
    "good": "ok succeeded scored passed refused serving closed traced added admitted ready reviewed released free",
    "busy": "active finalizing running queued pending waiting open busy",
    "wary": "infra_failure lost blocked draining drained weak changed not_run cancelled abandoned withdrawn retired",
    "bad": "agent_failure invalid_submission budget_exceeded failed timed_out out_of_memory invalid bypass "
    "crashed missing deleted unwell silent suspended cannot_run",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}


def score(value: float | str | None, decimals: int = 1) -> str:
    return NONE if value is None else f"{float(value):,.{decimals}f}"


def raw(text: str | None, digits: int = 8) -> str:
    """A raw score. A long one is rounded, since cutting it would drop its exponent."""
    if text is None or len(text) <= digits + 2:
        return text or NONE
    try:
        return f"{Decimal(text):.{digits}g}"
    except InvalidOperation:  # another log's receipt may hold anything
        return cut(text, digits + 2)


def signed(value: float | None) -> str:
    return NONE if value is None else f"{value:+.1f}".replace("-", "\N{MINUS SIGN}")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    for least, unit, name in ((3600, 3600, "h"), (120, 60, "min"), (0, 1, "s")):
        if seconds >= least:
            figure = seconds / unit
            return f"{f'{figure:,.{int(figure < 100)}f}'.removesuffix('.0')} {name}"
    return "0 s"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{f'{count:.1f}'.removesuffix('.0')} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def moment(value: datetime | str | None, form: str = "%Y-%m-%d %H:%M") -> str:
    if value is None:
        return NONE
    return (datetime.fromisoformat(value) if isinstance(value, str) else value).strftime(form)


def machine(had: Machine | Hardware) -> str:
    return ", ".join(filter(None, (counted(had.cores, "core"), size(had.memory_bytes), had.gpu)))


def cut(text: object, most: int) -> str:
    whole = str(text)
    return whole if len(whole) <= most else whole[: most - 1] + "…"


def message(text: str) -> Markup:
    """Our messages put commands between backticks. Every piece is escaped."""
    pieces = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(each) if at % 2 else each for at, each in enumerate(pieces)
    )


def sentence(text: str, name: str | None = None) -> Markup:
    """If it begins with `name`, that keeps its case."""
    first = text[:1] if name and text.startswith(name) else text[:1].upper()
    return message(first + text[1:] + ("" if text.endswith(".") else "."))


FILTERS: dict[str, Callable[..., Any]] = {
    **{
        each.__name__: each
        for each in (score, raw, signed, duration, size, moment, machine, cut, message, sentence)
    },
    "counted": counted,
    "dollars": dollars,
    "grouped": lambda number: f"{number:,}",
    "pretty": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    "segment": lambda text: quote(text, safe=""),
    "tone": lambda state: _TONE_OF.get(state, "plain"),
    "words": lambda name: str(name).replace("_", " "),
}
