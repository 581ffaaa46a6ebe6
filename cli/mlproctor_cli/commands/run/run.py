"""`proctor run`: examine a reference agent, or a program of your own."""

import contextlib
import time
from typing import Annotated

import typer

from mlproctor_cli.commands.run.agent_options import AgentOptions, takes_agent
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json

app = typer.Typer()
_OUTAGE_SECONDS = 600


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
    from mlproctor import Client, ProctorError, _wire
    from mlproctor import operations as ops
    from mlproctor_cli.output.result_text import print_result
    from mlproctor_runner import experiments
    from mlproctor_runner.agents import process, supervisor

    argv, settings = agent.resolve()
    url, started = _wire.service_url(), time.monotonic()
    model = settings.model or (agent.agent and f"mlproctor-{agent.agent}")

    def progress(line: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not block the agent's output
            complain(f"[{time.monotonic() - started:5.0f} s] {line}")

    with Client(retry_seconds=0) as impatient, Client(retry_seconds=_OUTAGE_SECONDS) as patient:
        begun = impatient.begin(task, model=model, effort=effort, seed=seed)
        try:
            experiments.interrupt_on_signals()
            progress(f"Began {begun.id}")
            held = patient.run(begun.id)
            held.token = begun.token
            exit_code = supervisor.attend(argv, url, held, settings.environment(), progress)
            progress("Finishing the run")
            held.finish()
        except (KeyboardInterrupt, CommandError) as cause:
            with contextlib.suppress(ProctorError):  # or it would hold its place until the deadline
                impatient.call(ops.Finish(run=begun.id))
            if isinstance(cause, CommandError):
                raise
            progress(f"Interrupted. The run is scored on what it has: proctor runs result {begun.id}")
            raise typer.Exit(130) from None
        result = patient.result(begun.id)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        print_result(result)
    if exit_code:
        raise CommandError(f"the agent {process.ending(exit_code)}; its run was scored on what it had")
