"""Whether a command's options name an agent that the service runs itself, and what is checked before it does."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mlproctor_cli.commands.run.agent_options import LIMITS, AgentOptions
from mlproctor_cli.output.errors import CommandError

if TYPE_CHECKING:
    from mlproctor._admin.agents import AgentSpec, StoredAgent
    from mlproctor._admin.client import AdminClient
    from mlproctor._admin.hosting import Hosting, ModelApi, ModelLimits
    from mlproctor._admin.models import GrantedModel

_HOSTED_OPTIONS = ("agent", "model", *LIMITS)
_REMEDIES = {
    "kit": "put a hosted agent's prompts and code in its own folder, and give that folder to --agent",
    **dict.fromkeys(
        ("model_url", "model_api", "input_price", "cached_price", "output_price"),
        "give a hosted model's endpoint and prices to `proctor model add`, and its name to --model",
    ),
}


class Hosted(NamedTuple):
    agent: "StoredAgent"
    hosting: "Hosting"


def may_be_hosted(options: AgentOptions) -> bool:
    """Any other option, such as a kit or an endpoint, is for an agent on this machine. So is its variable.

    An agent that only the service can run is refused with such an option.
    """
    from mlproctor import agents

    usual = AgentOptions(**{name: getattr(options, name) for name in _HOSTED_OPTIONS})
    if options.agent not in (None, *agents.NAMES) and options.agent_cmd is None and options != usual:
        given = [name for name, value in vars(options).items() if value != getattr(usual, name)]
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        remedies = dict.fromkeys(_REMEDIES[name] for name in given if name in _REMEDIES)
        raise CommandError(
            f"{options.agent} can only be hosted by the service, so leave out {flags}, which only an external "
            f"agent takes ({', '.join(agents.NAMES)} or --agent-cmd)"
            + "".join(f"; {each}" for each in remedies)
        )
    local = [
        variable for name, variable in agents.Settings.variables().items() if name not in _HOSTED_OPTIONS
    ]
    is_set_up_here = options.agent in agents.NAMES and any(map(os.environ.get, local))
    return options.agent is not None and options == usual and not is_set_up_here


def hosted(
    client: "AdminClient", options: AgentOptions, progress: Callable[[str], None], *, task: str | None = None
) -> Hosted | None:
    """None for a bundled agent, unless the service has its model or, if it needs none, the agent itself.

    Only the service can run any other, so what it lacks for that is an error. The model has answered a trial call.
    """
    from mlproctor import Refused, agents
    from mlproctor._admin.hosting import Hosting
    from mlproctor_cli.services.agents import describe

    name, is_bundled = str(options.agent), options.agent in agents.NAMES
    try:
        known = describe(client, name)
        model = client.models.read(options.model) if options.model else None
    except Refused as refusal:
        if is_bundled and refusal.code in ("not_found", "forbidden"):
            return None
        raise
    if is_bundled and model is None and (known.spec.apis or not known.is_stored):
        return None
    given = {each: getattr(options, each) for each in LIMITS}
    variables = {each: os.environ.get(agents.Settings.variables()[each]) or None for each in LIMITS}
    asked = limits(**variables | {each: value for each, value in given.items() if value is not None})
    apis = spoken_apis(known.spec, model)
    if task is not None:
        require_tasks(client, [task])
    if model:
        require_price(model, asked)
        try_model(client, model.name, apis, progress)
    agent = add(client, name)
    return Hosted(agent, Hosting(agent=agent.id, model=options.model or None, limits=asked))


def spoken_apis(agent: "AgentSpec", model: "GrantedModel | None") -> "tuple[ModelApi, ...]":
    """The formats that the two share. The service checks this too, but only once the agent has been downloaded."""
    if model is None:
        if agent.apis:
            raise CommandError(f"the agent {agent.id} needs a model; name one with --model")
        return ()
    if shared := [api for api in model.apis if api in (agent.apis or model.apis)]:
        return tuple(shared)
    raise CommandError(
        f"the agent {agent.id} speaks the {' or '.join(agent.apis)} API, and the model {model.name} takes only "
        f"{' or '.join(model.apis)}; the service does not translate between them, so choose another model or "
        "agent"
    )


def require_price(model: "GrantedModel", asked: "ModelLimits") -> None:
    if asked.max_cost is not None and not model.prices:
        raise CommandError(
            f"the model {model.name} has no known price, so its cost cannot be limited; use --max-tokens, "
            "or give its prices to `proctor model add` or `proctor eval`"
        )


def require_tasks(client: "AdminClient", wanted: list[str]) -> None:
    from mlproctor_scoring.wording import some

    known = [task.id for task in client.tasks.all()]
    if unknown := [task for task in wanted if task not in known]:
        there = f"the service has {some(known)}" if known else "this token cannot run any task"
        raise CommandError(f"there is no task {some(unknown)}; {there}, as `proctor task list` shows")


def try_model(
    client: "AdminClient", name: str, apis: "Sequence[ModelApi]", progress: Callable[[str], None]
) -> None:
    """One short call, so that a wrong key or name costs no run. Some models take tools in only one of the formats."""
    from mlproctor import Refused

    causes = []
    for api in apis:
        try:
            trial = client.models.trial(name, api)
        except Refused as refusal:
            causes.append(refusal.message)
            continue
        progress(f"{name} answered a trial {api} call in {trial.seconds:.1f} s")
        if not trial.called_tool:
            progress(
                f"Warning: {name} did not call the tool in the trial call, and most agents need a model that "
                "calls tools"
            )
        return
    raise CommandError(f"nothing was begun, because {causes[0]}")


def add(client: "AdminClient", name_or_folder: str) -> "StoredAgent":
    """A ready-made agent is downloaded on its first use."""
    from mlproctor_cli.output.progress import showing_progress
    from mlproctor_cli.services.agents import ensure

    with showing_progress(name_or_folder) as progress:
        agent = ensure(client, name_or_folder, progress)
    return next(each for each in client.agents.list() if each.id == agent and each.available)


def limits(**given: object) -> "ModelLimits":
    from pydantic import ValidationError

    from mlproctor._admin.hosting import ModelLimits

    try:
        return ModelLimits.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise CommandError(f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg']}") from None
