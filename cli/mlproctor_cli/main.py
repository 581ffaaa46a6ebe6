"""The `proctor` entry point. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from mlproctor._errors import Error
from mlproctor_cli.commands import evaluation, experiment, manuscript, training
from mlproctor_cli.commands.admin import (
    cluster,
    dashboard,
    demo,
    doctor,
    kaggle,
    models,
    retention,
    runtimes,
    serve,
    storage,
    tokens,
    weights,
    workers,
)
from mlproctor_cli.commands.audit import audit, replay, verify, watch
from mlproctor_cli.commands.experiment import score, stats
from mlproctor_cli.commands.run import agents, mcp, run, runs, ssh, trajectories
from mlproctor_cli.commands.task import (
    amend,
    author,
    catalog,
    derive,
    generate,
    import_,
    manage,
    papers,
    prepare,
    probe,
    suite,
)
from mlproctor_cli.output.help_text import GroupedCommands
from mlproctor_cli.output.terminal import complain, say

app = typer.Typer(
    name="proctor",
    cls=GroupedCommands,
    help="Examine ML research agents, and produce scores that anyone can check.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(serve.serve)
app.command()(dashboard.dashboard)
app.command()(dashboard.leaderboard)
app.command()(verify.verify)
app.command()(replay.replay)
app.command()(experiment.compare)
manage.app.add_typer(author.app)
manage.app.add_typer(amend.app)
manage.app.add_typer(prepare.app)
manage.app.add_typer(probe.app)
manage.app.add_typer(derive.app)
manage.app.add_typer(generate.app)
manage.app.add_typer(import_.app)
runs.app.add_typer(trajectories.app)
runs.app.command()(retention.prune)
audit.app.command()(watch.watch)
audit.app.command()(replay.lineage)
app.add_typer(manage.app, name="task", help="Write, check, install, withdraw and correct tasks.")
app.add_typer(tokens.app, name="token", help="Create, list and revoke tokens.")
app.add_typer(runs.app, name="runs", help="List, show, cancel, retry and prune runs.")
app.add_typer(experiment.app, name="experiment", help="Declare, run, close and export experiments.")
app.add_typer(audit.app, name="audit", help="Find results, fetch receipts, and check the log.")
app.add_typer(workers.workers, name="workers", help="List, drain and resume workers.")
app.add_typer(workers.team, name="team", help="List teams, and set their quotas.")
app.add_typer(agents.app, name="agent", help="Add and list the agents that the service can run.")
app.add_typer(evaluation.app)
app.add_typer(run.app)
app.add_typer(mcp.app)
app.add_typer(ssh.app)
app.add_typer(training.app)
app.add_typer(kaggle.app, name="kaggle", help="Check that mlproctor works with your Kaggle account.")
app.add_typer(cluster.app)
app.command()(doctor.doctor)
app.command()(retention.storage)
app.command()(storage.gc)
app.command()(storage.backup)
app.command()(storage.restore)
app.add_typer(score.app, name="score", help="Score submissions and aggregate results, without a service.")
app.add_typer(stats.app)
app.add_typer(manuscript.app)
app.add_typer(suite.app, name="suite", help="Build the practice tasks.")
app.add_typer(
    runtimes.app, name="runtime", help="Build and list runtimes: the Python and packages that jobs use."
)
app.add_typer(
    weights.app, name="weights", help="Add, list and remove the pretrained models that jobs can load."
)
app.add_typer(models.app, name="model", help="Add, list and remove the models that hosted agents call.")
app.add_typer(papers.app, name="papers", help="Install and list collections of papers for agents to search.")
app.add_typer(
    catalog.app, name="catalog", help="List the official tasks, which Kaggle scores, and see what each needs."
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from mlproctor import __version__

        say(f"mlproctor {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Loading modules makes many objects and no garbage, and ending need not look for any.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # a terminal may not have every character
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(2)
    except (Error, OSError) as error:
        complain(f"proctor: {error}")
        sys.exit(2)


if __name__ == "__main__":
    main()
