"""An experiment keeps its first agent.

The service holds only the agent's name and hash. The command is kept by the user who gave it, so that nothing which a
service or a teammate wrote is ever executed.
"""

import dataclasses
import json
import os
from typing import TYPE_CHECKING

from mlproctor_cli.commands.run.agent_options import AgentOptions
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.terminal import complain
from mlproctor_cli.services import user_state

if TYPE_CHECKING:
    from mlproctor._admin.experiments import ExperimentDetail
    from mlproctor.agents import Settings

_KIND = "experiments"


def recall(experiment: "ExperimentDetail", given: AgentOptions) -> AgentOptions:
    """If no agent is given, the remembered one, and its folder becomes the current one."""
    if given.agent is not None or given.agent_cmd is not None:
        return given
    try:
        kept = json.loads(user_state.file(_KIND, _key(experiment)).read_bytes())
        remembered, folder = AgentOptions(**kept["options"]), kept["folder"]
    except (OSError, ValueError, KeyError, TypeError):
        if experiment.agent is None or experiment.agent.id == "baseline":
            return given
        raise CommandError(
            f"{experiment.id} was begun with the agent {experiment.agent.id!r}, but not by this user on this "
            "machine; give the same --agent-cmd or --agent, with the same options"
        ) from None
    changes = {name: value for name, value in vars(given).items() if value is not None}
    if given.kit:
        changes["kit"] = given.kit.expanduser().absolute()
    try:
        os.chdir(folder)
    except OSError as error:
        raise CommandError(f"the agent's folder, {folder}, cannot be entered: {error.strerror}") from None
    os.environ["PWD"] = folder
    complain(f"The agent is the one given before: {remembered.agent_cmd or remembered.agent}, in {folder}")
    return dataclasses.replace(remembered, **changes)


def keep(experiment: "ExperimentDetail", agent: AgentOptions, argv: list[str], settings: "Settings") -> None:
    """Refuses any agent but the experiment's own."""
    from mlproctor_runner.agents import identity

    if experiment.agent and experiment.agent.sha256 != identity.of(argv, settings)["agent_sha256"]:
        raise CommandError(
            f"{experiment.id} was begun with another agent or other options ({experiment.agent.id!r}); give the "
            "same ones or none, or declare another experiment"
        )
    named = {"agent": argv[-1]} if agent.agent_cmd is None else {"agent_cmd": agent.agent_cmd}
    kept = {"options": named | settings.model_dump(mode="json", exclude_unset=True), "folder": os.getcwd()}
    try:
        user_state.save(_KIND, _key(experiment), json.dumps(kept).encode())
    except OSError as error:
        complain(f"Warning: the agent cannot be remembered, so name it again to resume: {error}")


def _key(experiment: "ExperimentDetail") -> str:
    """Without the service's address, which may change at a restart."""
    return f"{experiment.id} {experiment.team} {experiment.declared_at.timestamp()}"
