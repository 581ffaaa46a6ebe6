"""What `proctor eval` was asked for, and the checks of it that need no service."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from mlproctor._admin.hosting import ModelLimits
from mlproctor_catalog import agents as ready_made
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import agents
from mlproctor_cli.services.embedded import usual_models
from mlproctor_cli.services.embedded.on_demand import OnDemand
from mlproctor_cli.services.embedded.usual_models import Prices

SIDES = ("-a", "-b")
"""The ends of a comparison's two ids, and of its bundles' names."""


@dataclass(frozen=True)
class EvalOptions:
    agents: list[str]
    models: list[str]
    tasks: list[str]
    seeds: list[int]
    id: str | None
    parallel: int | None
    limits: ModelLimits
    usual_limits: ModelLimits
    prices: Prices
    out: Path | None

    @property
    def systems(self) -> list[tuple[str, str | None]]:
        """Each agent with its model. Two of each are paired in order."""
        models: list[str | None] = [*self.models] or [None]
        count = max(len(self.agents), len(models)) if self.agents else 0
        return [(self.agents[at % len(self.agents)], models[at % len(models)]) for at in range(count)]


def check(options: EvalOptions) -> None:
    if options.id is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,125}", options.id):
        raise CommandError(
            "--id takes up to 126 letters, digits, '.', '_' and '-', and must start with a letter or a digit"
        )
    _require_writable(options)
    if not options.agents:
        changes = (
            options.models
            or options.tasks
            or options.seeds
            or any((*dict(options.limits).values(), *options.prices))
        )
        if options.id is None or changes:
            raise CommandError(
                f"name an agent with --agent: a folder, or one of {', '.join(ready_made.folders())}. To resume "
                "an experiment, give only its --id"
            )
        return
    if not options.tasks:
        raise CommandError("name the tasks with --task, as in --task concrete")
    if len(options.systems) > 2:
        raise CommandError("only two systems can be compared, so give at most two --agent and two --model")
    if len(set(options.systems)) < len(options.systems):
        raise CommandError(
            "the two systems are the same; to see how one system's runs vary, give several --seeds"
        )
    if options.prices.count(None) == 1:
        raise CommandError("give both --input-price and --output-price, or neither")
    if options.prices != Prices() and len(set(options.models)) != 1:
        raise CommandError(
            "--input-price and --output-price apply to one --model; for two models, set their prices with "
            "`proctor model add`"
        )


def check_for_new_service(options: EvalOptions, service: OnDemand) -> None:
    """It has no agents or models yet, so a slip need not wait for it to start."""
    if not service.is_new:
        return
    if not options.agents:
        raise CommandError(f"there is no experiment {options.id}, since {service.presence.home} has none yet")
    specs = {name: agents.describe(None, name).spec for name in options.agents}
    for model in options.models:
        users = [specs[agent] for agent, its in options.systems if its == model]
        usual_models.require_key(model, usual_models.vendor_of(model, users))


def _require_writable(options: EvalOptions) -> None:
    """The bundle is written hours later."""
    out = (options.out or Path("bundle.json")).resolve()
    if out.exists() and not out.is_file():
        raise CommandError(f"{options.out} is a folder or a device; give --out a file's name")
    folder = next(each for each in out.parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise CommandError(f"the bundle cannot be written in {folder}; name another place with --out")
    for name in options.agents:
        if Path(name, "agent.toml").is_file() and out.is_relative_to(Path(name).resolve()):
            raise CommandError(
                f"the bundle would be written in the agent's folder {name}, and so become part of the agent; "
                "name another place with --out"
            )
