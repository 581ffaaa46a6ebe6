"""How `--help` lists commands."""

import sys
from typing import Any

from typer.core import TyperGroup


class WholeSentences(TyperGroup):
    """Commands at any depth are listed with their whole first sentence, which Typer would cut to one line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _keep_whole(self)


def _keep_whole(group: TyperGroup) -> None:
    for command in group.commands.values():
        command.short_help = command.get_short_help_str(sys.maxsize)
        if isinstance(command, TyperGroup):
            _keep_whole(command)
