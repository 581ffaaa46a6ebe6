"""`proctor experiment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from mlproctor_cli.commands.connection import Home, connect, connect_or_start
from mlproctor_cli.commands.experiment import remembered_agent, text
from mlproctor_cli.commands.run.agent_options import AgentOptions, takes_agent
from mlproctor_cli.commands.run.supervising import reporting, supervising
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import as_sent, complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.experiments import Declaration, ExperimentDetail


app = typer.Typer(no_args_is_help=True)

_TASKS, _SEEDS = ("--task", "--tasks"), ("--seed", "--seeds")

ExperimentId = Annotated[str, typer.Argument(metavar="ID", help="The experiment's id.")]
Tasks = Annotated[list[str] | None, typer.Option(*_TASKS, metavar="ID...", help="The tasks to run.")]
Seeds = Annotated[
    list[int] | None,
    typer.Option(
        *_SEEDS, metavar="N...", help="The seeds. Each task is run once with each seed.", show_default="17"
    ),
]
NewId = Annotated[
    str | None,
    typer.Option("--id", metavar="ID", help="The experiment's id. By default, the service chooses one."),
]
Profile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A file with a JSON object that describes the system. Its hash is recorded."
    ),
]
Control = Annotated[
    str | None,
    typer.Option(
        metavar="ID", help="An experiment whose runs serve as the baseline in the benchmarks' statistics."
    ),
]
Protocol = Annotated[
    str | None, typer.Option(metavar="SHA", help="Refuse unless the tasks have this protocol hash.")
]


class SeveralValues(TyperCommand):
    """Lets `--task` and `--seed` take every word up to the next option; Typer's options take one each."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        option = None
        for arg in args:
            if arg.startswith("--"):
                option = arg.partition("=")[0]
            elif option and option in _TASKS + _SEEDS and spread[-1] != option:
                spread.append(option)
            spread.append(arg)
        return super().parse_args(ctx, spread)


@app.command(cls=SeveralValues)
def declare(
    *,
    system: Annotated[str, typer.Option(metavar="NAME", help="A name for the system under examination.")],
    tasks: Tasks = None,
    seeds: Seeds = None,
    new_id: NewId = None,
    profile: Profile = None,
    protocol: Protocol = None,
    as_json: AsJson = False,
) -> None:
    """Record a system, its tasks and its seeds in the signed log before any run, and print the experiment's id."""
    declaration = _declaration(system, tasks, seeds, new_id, profile, protocol)
    with connect() as admin:
        experiment = admin.experiments.declare(declaration)
    if as_json:
        print_json(experiment)
    else:
        say(experiment.id)


@app.command(cls=SeveralValues)
def plan(
    experiment: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="The id of a declared experiment, to plan only its remaining runs."
        ),
    ] = None,
    *,
    system: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name for the system under examination.")
    ] = None,
    tasks: Tasks = None,
    seeds: Seeds = None,
    new_id: NewId = None,
    profile: Profile = None,
    protocol: Protocol = None,
    as_json: AsJson = False,
) -> None:
    """Show the most that an experiment can spend, and what blocks it. Nothing is stored. Exits 2 if it is blocked."""
    if experiment is None:
        declaration = _declaration(system or "unnamed", tasks, seeds, new_id, profile, protocol)
        with connect() as admin:
            answer = admin.experiments.plan(declaration)
    elif system or tasks or seeds or new_id or profile or protocol:
        raise CommandError("a declared experiment cannot change; give its id or the options, not both")
    else:
        with connect() as admin:
            answer = admin.experiments.plan_remainder(experiment)
    (print_json if as_json else text.print_plan)(answer)
    if answer.blockers:
        raise CommandError(f"the experiment is blocked: {'; '.join(answer.blockers)}")


@app.command(
    "resume",
    help="Continue an experiment's live runs, and begin the remaining ones. This is the same as `run`.",
)
@app.command()
@takes_agent
def run(
    context: typer.Context,
    experiment: ExperimentId,
    agent: AgentOptions,
    parallel: Annotated[
        int, typer.Option(metavar="N", min=1, max=256, help="How many runs may be live at once.")
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Start an agent for every task and seed that has no result yet. After Ctrl-C, you can resume the live runs."""
    from mlproctor_runner import experiments as experiment_runner
    from mlproctor_runner.agents.pool import AgentPool

    with connect() as admin:
        declared = admin.experiments.read(experiment)
        if declared.hosting:
            source = context.get_parameter_source("parallel")
            _follow_hosted(
                declared, agent, parallel if source and source.name != "DEFAULT" else None, as_json
            )
            return
        agent = remembered_agent.recall(declared, agent)
        argv, settings = agent.resolve(declared.system)
        if declared.state != "open":
            raise CommandError(f"{experiment} is {declared.state} and takes no more runs; declare a new one")
        planned = admin.experiments.plan_remainder(experiment)
    remembered_agent.keep(declared, agent, argv, settings)
    if planned.blockers:
        raise CommandError(f"nothing was begun, because: {'; '.join(planned.blockers)}")
    for warning in planned.warnings:
        complain(f"Warning: {warning}")
    agent.require_model(settings)
    resuming = "The clocks of live runs keep running; `proctor experiment resume` continues those runs"
    with supervising(argv, settings, resuming, unconfined=agent.unconfined) as supervisor:
        ended, shortfall = experiment_runner.run(AgentPool(supervisor, parallel), experiment)
    _show(ended, as_json)
    if shortfall:
        raise CommandError(shortfall)
    complain(f"Every run is done. Next: proctor experiment close {experiment}")


@app.command("list")
def list_experiments(
    limit: Annotated[int, typer.Option(help="How many experiments to list.")] = 50,
    before: Annotated[
        str | None, typer.Option(metavar="ID", help="List only the experiments older than this one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List experiments, newest first, including abandoned ones."""
    with connect() as admin:
        experiments = admin.experiments.all(limit, before)
    if as_json:
        print_json(experiments)
        return
    columns = ("id", "team", "system", "state", "declared_at")
    print_table(
        (*columns, "tasks", "seeds", "overall"),
        (
            [
                each.id,
                each.team,
                each.system,
                each.state,
                as_sent(each.declared_at),
                len(each.tasks),
                len(each.seeds),
                text.figure(each.overall),
            ]
            for each in experiments
        ),
    )


@app.command()
def show(experiment: ExperimentId, as_json: AsJson = False) -> None:
    """Show an experiment and every attempt at each task and seed."""
    with connect() as admin:
        _show(admin.experiments.read(experiment), as_json)


@app.command()
def close(experiment: ExperimentId, as_json: AsJson = False) -> None:
    """Close an experiment, which makes its totals final.

    Runs that never started count as zero. It cannot be closed while a run is live or needs a rerun or a retry.
    """
    with connect() as admin:
        _show(admin.experiments.close(experiment), as_json)


@app.command()
def abandon(
    experiment: ExperimentId,
    reason: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Why you are abandoning it. This is recorded in the signed log."),
    ],
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Abandon an experiment. It stays listed, and is never ranked."""
    with connect_or_start(home) as admin:
        _show(admin.experiments.abandon(experiment, reason), as_json)


@app.command()
def release(experiment: ExperimentId, as_json: AsJson = False) -> None:
    """Make an experiment's report, bundle and receipts public. Only an operator can do this."""
    from mlproctor._admin.experiments import public_addresses

    with connect() as admin:
        released = admin.experiments.release(experiment)
    report, bundle = public_addresses(admin.url, released.id)
    if as_json:
        addresses = {"report_url": report, "bundle_url": bundle}
        print_json(released.model_dump(mode="json") | addresses)
        return
    text.print_experiment(released)
    say(f"\nAnyone can now read {report} and {bundle}, or run, with no token:")
    say(f"  PROCTOR_URL={admin.url} proctor experiment export {released.id} --out {released.id}.json")


@app.command()
def report(experiment: ExperimentId, control: Control = None, as_json: AsJson = False) -> None:
    """Show an experiment's scores, their uncertainty, and the conditions under which it ran."""
    from mlproctor_cli.commands.experiment.report_text import print_report
    from mlproctor_cli.commands.experiment.sources import served_report

    served = served_report(experiment, control)
    if as_json:
        print_json(served.model_dump(mode="json"))
    else:
        print_report(served)


@app.command()
def export(
    experiment: ExperimentId,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the bundle.")],
    files: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write manifest.json, tasks.json and results.json here."),
    ] = None,
    opened: Annotated[
        bool,
        typer.Option(
            "--open",
            help="Write a zip that also has the artifacts and retired labels. Only an operator can do this.",
        ),
    ] = False,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Write a closed experiment as one file that `proctor verify` checks offline."""
    from mlproctor_cli.commands.experiment.export import write_bundle, write_opened

    if opened:
        if files:
            raise CommandError("give --open or --files, not both")
        with connect_or_start(home) as admin:
            opening = write_opened(admin, experiment, out)
        counts = {"labels": len(opening.answers), "artifacts": len(opening.artifacts)}
        if as_json:
            described = {"experiment": experiment, "bundle": str(out), "files": []}
            print_json({**described, **counts, "log_index": opening.log_index})
        else:
            say(f"Wrote {out}, with the labels and the artifacts (log entry {opening.log_index})")
        return
    with connect_or_start(home) if home else connect(public=True) as admin:
        bundle = admin.experiments.bundle(experiment)
    written = write_bundle(bundle, out, files)
    if as_json:
        print_json({"experiment": experiment, "bundle": str(out), "files": [str(path) for path in written]})
    else:
        for path in (out, *written):
            say(f"Wrote {path}")


def _follow_hosted(
    declared: "ExperimentDetail", agent: AgentOptions, parallel: int | None, as_json: bool
) -> None:
    from mlproctor_cli.commands.experiment import following
    from mlproctor_cli.commands.run import hosting
    from mlproctor_runner.agents.client import PatientClient

    fixed = declared.hosting.model_dump() if declared.hosting else {}
    fixed |= fixed.pop("limits")
    if any(value not in (None, False, fixed.get(name)) for name, value in vars(agent).items()):
        raise CommandError(
            f"{declared.id} is hosted, and keeps the agent, model and limits that it was declared with; leave "
            "those options out, or declare another experiment"
        )
    with reporting("The service keeps running the experiment") as progress, PatientClient(progress) as client:
        if declared.state == "open":
            for name, apis in (
                following.model_to_try(client, declared) if following.is_held_up(declared) else ()
            ):
                hosting.try_model(client, name, apis, progress)
            following.resume(client, declared, parallel, progress)
        (ended,) = following.follow(client, [declared.id], progress)
    _show(ended, as_json)
    if shortfall := following.shortfall(ended):
        raise CommandError(shortfall)
    complain(f"The service has closed it. Next: proctor experiment report {ended.id}")


def _declaration(
    system: str,
    tasks: list[str] | None,
    seeds: list[int] | None,
    new_id: str | None,
    profile: Path | None,
    protocol: str | None,
) -> "Declaration":
    from mlproctor._admin.experiments import Declaration
    from mlproctor._admin.resource import unchecked
    from mlproctor.operations import DEFAULT_SEED
    from mlproctor_scoring.documents import as_object, read_json

    if not tasks:
        raise CommandError("name the tasks with --task; `proctor task list` shows them")
    described = as_object(read_json(profile), f"the profile in {profile}") if profile else {}
    return unchecked(
        Declaration,
        id=new_id,
        system=system,
        profile=described,
        tasks=tasks,
        seeds=seeds or [DEFAULT_SEED],
        protocol_sha256=protocol,
    )


def _show(experiment: "ExperimentDetail", as_json: bool) -> None:
    (print_json if as_json else text.print_experiment)(experiment)
