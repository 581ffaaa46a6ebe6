"""How `--help` lists commands."""

import sys
from typing import Any

from typer.core import TyperGroup

# By who uses them, with the everyday ones first. docs/commands.md has the same order.
SECTIONS = {
    "Getting started": "demo eval serve run runs dashboard",
    "Comparing agents": "experiment compare leaderboard stats score",
    "Making tasks": "task suite runtime papers catalog",
    "Connecting an agent": "agent mcp ssh-authorize ssh-gateway",
    "Training agents": "rollout improve training-suite kit promotion",
    "Reviewing manuscripts": "manuscript review claims",
    "Auditing results": "verify audit replay",
    "Operating a service": "token team workers model weights doctor kaggle storage backup restore gc",
    "Running a cluster": "migrate gateway controller worker workstation broker grader",
}


class GroupedCommands(TyperGroup):
    """Lists its commands in sections. At any depth, each has its whole first sentence, which Typer would cut."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _keep_whole(self)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].short_help) for name in names.split()]
                )


def _keep_whole(group: TyperGroup) -> None:
    for command in group.commands.values():
        command.short_help = command.get_short_help_str(sys.maxsize)
        if isinstance(command, TyperGroup):
            _keep_whole(command)
