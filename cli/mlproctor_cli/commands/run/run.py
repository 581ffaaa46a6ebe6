"""`proctor run`: examine a reference agent, or a program of your own."""

from typing import Annotated

import typer

from mlproctor_cli.commands.run.agent_options import AgentOptions, takes_agent
from mlproctor_cli.commands.run.supervising import supervising
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json

app = typer.Typer()


@app.command()
@takes_agent
def run(
    task: Annotated[str, typer.Option(metavar="ID", help="One that `proctor task list` shows.")],
    agent: AgentOptions,
    seed: Annotated[int, typer.Option(metavar="N", help="Jobs see it as PROCTOR_SEED.")] = 17,
    effort: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The model's reasoning effort, for the record.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Examine one agent on one task, with live progress, and print the result. Only experiments are ranked."""
    from mlproctor import operations as ops
    from mlproctor._client import wire
    from mlproctor_cli.output.result_text import print_result

    argv, settings = agent.resolve()
    model = settings.model or (agent.agent and f"mlproctor-{agent.agent}")
    request = wire.checked(ops.Begin, task=task, model=model, effort=effort, seed=seed)
    with supervising(argv, settings, "The agent has been stopped", unconfined=agent.unconfined) as supervisor:
        result, ended = supervisor.run_once(request)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_result(result)
    if ended and ended.code:
        raise CommandError(f"the agent {ended}; its run was scored on what it had")
