"""The command `proctor eval`, and its steps in order."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

from mlproctor_cli.commands.connection import Home, connect, embedded
from mlproctor_cli.commands.experiment.commands import Seeds, SeveralValues
from mlproctor_cli.commands.run.supervising import reporting
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain

app = typer.Typer()

DEFAULT_MAX_COST = 10.0
DEFAULT_MAX_TOKENS = 5_000_000
"""The default limit for a model with no known price."""


def _option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **more)


@app.command("eval", cls=SeveralValues)
def evaluate(
    *,
    agents: Annotated[
        list[str] | None,
        _option(
            "ID",
            "The name of a ready-made or stored agent, or an agent's folder. Give two to compare them.",
            "--agent",
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        _option("NAME", "The model that the agent calls. Give two to compare them.", "--model"),
    ] = None,
    tasks: Annotated[
        list[str] | None,
        _option("ID...", "The tasks to run: ids, or folders to install first.", "--task", "--tasks"),
    ] = None,
    seeds: Seeds = None,
    given_id: Annotated[
        str | None,
        _option(
            "ID", "The experiment's id. With no --agent or --task, this resumes that experiment.", "--id"
        ),
    ] = None,
    parallel: Annotated[
        int | None,
        _option("N", "How many of an experiment's runs may be live at once. Default: 4.", min=1, max=1000),
    ] = None,
    max_cost: Annotated[
        float | None,
        _option(
            "USD",
            f"The most that a run may cost. Default: {DEFAULT_MAX_COST:g}, unless --max-tokens is given.",
        ),
    ] = None,
    max_tokens: Annotated[
        int | None, _option("N", "The most tokens that a run may use, counting input and output.")
    ] = None,
    max_steps: Annotated[int | None, _option("N", "The most model calls that a run may make.")] = None,
    no_max_cost: Annotated[bool, typer.Option("--no-max-cost", help="Put no limit on the cost.")] = False,
    input_price: Annotated[
        float | None,
        _option("USD", "The price of a million input tokens, for a model with no published price."),
    ] = None,
    output_price: Annotated[
        float | None, _option("USD", "The price of a million output tokens, for such a model.")
    ] = None,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach",
            help="Return as soon as the experiment is declared. The service runs it in the background.",
        ),
    ] = False,
    out: Annotated[Path | None, _option("FILE", "Where to write the bundle. Default: ID.json.")] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Examine a hosted agent on tasks, print a report, and write a bundle of the signed results.

    This declares, runs and closes an experiment.
    """
    from mlproctor_cli.commands.evaluation import concluding, eval_options
    from mlproctor_cli.commands.evaluation.declaring import Declarer
    from mlproctor_cli.commands.experiment import following
    from mlproctor_cli.commands.run import hosting
    from mlproctor_cli.services.embedded.usual_models import Prices
    from mlproctor_runner.agents.client import PatientClient

    if no_max_cost and max_cost is not None:
        raise CommandError("give --max-cost or --no-max-cost, not both")
    options = eval_options.EvalOptions(
        agents=agents or [],
        models=models or [],
        tasks=tasks or [],
        seeds=seeds or [],
        id=given_id,
        parallel=parallel,
        limits=hosting.limits(max_cost=max_cost, max_tokens=max_tokens, max_steps=max_steps),
        usual_limits=hosting.limits()
        if no_max_cost
        else hosting.limits(max_cost=DEFAULT_MAX_COST, max_tokens=DEFAULT_MAX_TOKENS),
        prices=Prices(input_price, output_price),
        out=out,
    )
    eval_options.check(options)
    service, ids, closed = None, list[str](), set[str]()
    try:
        with (
            reporting("Any declared runs will continue, and may still cost money") as progress,
            contextlib.ExitStack() as stack,
        ):
            if service := embedded(home, progress):
                eval_options.check_for_new_service(options, service)
                stack.enter_context(service.running())
            with service.client() if service else connect() as admin:
                ids = Declarer(admin, service, options, progress).declare()
                if detach:
                    if service and service.address.until_idle:
                        service.presence.keep()
                    concluding.print_detached(admin, ids, as_json=as_json)
                    return
            with service.patient_client() if service else PatientClient(progress) as client:
                ended = following.follow(client, ids, progress)
                closed = {each.id for each in ended if not each.stuck}
                concluding.conclude(client, ended, out, as_json=as_json)
    finally:
        with contextlib.suppress(OSError):  # the terminal may be gone
            if unclosed := [each for each in ids if each not in closed]:
                complain(f"To resume it and write the bundle: {concluding.resume_command(ids, home, out)}")
            for each in unclosed:
                complain(f"To abandon it and end its runs: {concluding.abandon_command(each, service)}")
            for line in service.advice() if service else ():
                complain(line)
