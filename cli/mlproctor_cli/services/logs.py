"""One stream of logs on standard error, ours and our libraries', with no secret in it."""

import logging
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import structlog

from mlproctor_scoring.wording import plain

_SECRET_NAME = re.compile(r"(PROCTOR|AWS)_.*(SECRET|TOKEN|KEY|PASSWORD)")
_SECRET_SHAPE = re.compile(r"mlp_[\w-]{20,}|(?<=Bearer )[\w.~+/=-]{16,}|(?<=:)[^\s:/@'\"]+(?=@)")
_HIDDEN = "[hidden]"


def redactor() -> Callable[[str], str]:
    """Hides tokens and URLs' passwords by their shape, and this process's own secrets by their value."""
    values = [value for name, value in os.environ.items() if _SECRET_NAME.match(name) and len(value) >= 8]

    def redact(text: str) -> str:
        for value in values:
            text = text.replace(value, _HIDDEN)
        return _SECRET_SHAPE.sub(_HIDDEN, text)

    return redact


def configure(component: str | None, *, as_json: bool, level: int) -> None:
    redact = redactor()

    def hide(_: Any, __: str, event: Any) -> Any:
        named = {"component": component} if component else {}
        figures = (int, float, type(None))
        return named | {
            key: value if isinstance(value, figures) else redact(str(value)) for key, value in event.items()
        }

    def spell_out(_: Any, __: str, line: Any) -> Any:
        """A cause may quote an agent's text, which must not drive the operator's terminal."""
        return plain(line)

    shared: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    renderer: Any = (
        structlog.processors.JSONRenderer() if as_json else structlog.dev.ConsoleRenderer(colors=False)
    )
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        processors=[*shared, formatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("mlproctor"),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    handler = logging.StreamHandler(sys.stderr)
    last: list[Any] = [formatter.remove_processors_meta, hide, renderer, spell_out]
    handler.setFormatter(formatter(foreign_pre_chain=shared, processors=last))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("mlproctor").setLevel(level)
    logging.captureWarnings(True)
