"""The options that say which agent runs, with which model, limits and kit."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.terminal import complain

if TYPE_CHECKING:
    from mlproctor.agents import Settings

_FIRST_CALL_RETRY_SECONDS = 20
LIMITS = ("max_steps", "max_tokens", "max_cost")


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


@dataclasses.dataclass(frozen=True)
class AgentOptions:
    agent: Annotated[
        str | None,
        _option(
            "NAME",
            "The agent's name. `run` and `rollout` host a ready-made or stored agent if you give only a model "
            "and limits. Otherwise it must be a bundled agent.",
        ),
    ] = None
    agent_cmd: Annotated[
        str | None,
        _option(
            "CMD",
            "The command that starts your own agent. It gets PROCTOR_URL, PROCTOR_RUN and that run's PROCTOR_TOKEN.",
        ),
    ] = None
    kit: Annotated[
        Path | None, _option("DIR", "The agent's kit: a folder with prompt.md, skills/ and code/.")
    ] = None
    model: Annotated[
        str | None,
        _option(
            "NAME",
            "The model that the agent calls. An external agent reads its key from OPENAI_API_KEY or ANTHROPIC_API_KEY.",
        ),
    ] = None
    model_api: Annotated[
        str | None,
        _option(
            "API",
            "The model's API: openai, responses or anthropic. By default, it is chosen from the model's name.",
        ),
    ] = None
    model_url: Annotated[
        str | None, _option("URL", "The endpoint's URL, such as http://127.0.0.1:8000/v1.")
    ] = None
    model_options: Annotated[
        str | None, _option("JSON", "Extra fields to send in each request to the model.")
    ] = None
    model_retry_seconds: Annotated[
        float | None, _option("S", "How long to keep retrying when the endpoint fails. Default: 300.")
    ] = None
    max_steps: Annotated[int | None, _option("N", "The most model calls that a run may make.")] = None
    max_tokens: Annotated[
        int | None, _option("N", "The most tokens that a run may use, counting input and output.")
    ] = None
    max_cost: Annotated[
        float | None, _option("USD", "The most that a run may cost. This needs the model's prices.")
    ] = None
    input_price: Annotated[float | None, _option("USD", "The price of a million input tokens.")] = None
    cached_price: Annotated[float | None, _option("USD", "The price of a million cached input tokens.")] = (
        None
    )
    output_price: Annotated[float | None, _option("USD", "The price of a million output tokens.")] = None
    reply_tokens: Annotated[int | None, _option("N", "The most tokens in one reply. Default: 8192.")] = None
    context_tokens: Annotated[
        int | None, _option("N", "Trim prompts to about this many tokens. Default: 64000.")
    ] = None
    unconfined: Annotated[
        bool, typer.Option("--unconfined", help="Let your program read this machine's labels and your token.")
    ] = False

    def resolve(self, system: str = "") -> tuple[list[str], "Settings"]:
        """The words to execute and their settings, checked as far as they can be with nothing sent."""
        from mlproctor import agents
        from mlproctor_runner.agents import command as agent_command

        argv = agent_command.choose(self.agent, self.agent_cmd, system)
        given = {name: getattr(self, name) for name in agents.Settings.model_fields}
        settings = agents.Settings.from_environment(given)
        if self.agent_cmd is None:
            agents.check(argv[-1], settings)
            if not self.asks_model:  # or a variable left in the shell would put a model on its record
                settings = settings.model_copy(update={"model": None})
        else:
            for name in (name for name in LIMITS if getattr(settings, name) is not None):
                complain(
                    f"Warning: --{name.replace('_', '-')} is not enforced with --agent-cmd. Your program gets "
                    f"it as {settings.variables()[name]}, and must enforce it itself."
                )
        if settings.kit:
            kit = settings.kit.expanduser().absolute()
            if not kit.is_dir():
                raise CommandError(f"the kit {settings.kit} is not a folder")
            settings = settings.model_copy(update={"kit": kit})
        return argv, settings

    @property
    def asks_model(self) -> bool:
        from mlproctor.agents._registry import needs_model

        return needs_model(self.agent or "")

    def require_model(self, settings: "Settings") -> None:
        """One short call, so that a wrong key or name costs none of an experiment's runs."""
        from mlproctor.agents._registry import try_model
        from mlproctor.agents.chat import ModelError

        if not self.asks_model:
            return
        patience = min(settings.model_retry_seconds, _FIRST_CALL_RETRY_SECONDS)
        try:
            try_model(self.agent or "", settings.model_copy(update={"model_retry_seconds": patience}))
        except ModelError as error:
            raise CommandError(f"nothing was begun, because {error}") from None


def takes_agent(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command each of these options in place of its parameter `agent`; Typer cannot share a group."""
    signature = inspect.signature(command)
    options = inspect.signature(AgentOptions).parameters
    parameters = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, own in signature.parameters.items()
        for each in (options.values() if name == "agent" else [own])
    ]

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        agent = AgentOptions(**{name: given.pop(name) for name in options})
        command(agent=agent, **given)

    gathered.__dict__["__signature__"] = signature.replace(parameters=parameters)
    gathered.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathered
