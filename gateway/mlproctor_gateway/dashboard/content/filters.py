"""The names by which templates call the renderers of an agent's content."""

from collections.abc import Callable
from typing import Any

from mlproctor_controller.views import activity, causes
from mlproctor_gateway.dashboard.content import code, excerpts, markdown, terminal

FILTERS: dict[str, Callable[..., Any]] = {
    "terminal": terminal.html,
    "highlighted": code.html,
    "code_lines": code.lines,
    "markdown": markdown.html,
    "excerpt": excerpts.around,
    "last_lines": excerpts.last_lines,
    "exit_status": causes.exit_status,
    "command_line": activity.command_line,
    "fate": causes.fate,
    "loss": causes.LOSSES.__getitem__,
}
