"""The `proctor` entry point. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from mlproctor_cli import (
    agents,
    amending,
    audit,
    authoring,
    catalog,
    dashboard,
    demo,
    deriving,
    doctor,
    experiments,
    importing,
    kaggle,
    manuscripts,
    mcp,
    pools,
    preparing,
    probing,
    replay,
    runs,
    runtimes,
    score,
    serve,
    ssh,
    stats,
    storage,
    suite,
    tasks,
    tokens,
    training,
    trajectories,
    verify,
    watch,
)
from mlproctor_cli.cluster import commands as cluster
from mlproctor_cli.help_text import WholeSentences
from mlproctor_cli.terminal import complain, say

# What a command may raise to refuse. They are named, not imported: an error's module is loaded if it was raised.
_REFUSALS = {
    "mlproctor._errors.ProctorError",
    "mlproctor_broker.platform.PlatformTrouble",
    "mlproctor_catalog.errors.TaskError",
    "mlproctor_cli.errors.CommandError",
    "mlproctor_sandbox.interface.SandboxError",
    "mlproctor_scoring.errors.CheckCrashed",
    "mlproctor_scoring.errors.ScoringError",
    "mlproctor_workers.link.GatewayRefused",
    "sqlalchemy.exc.OperationalError",
    "builtins.OSError",
}

app = typer.Typer(
    name="proctor",
    cls=WholeSentences,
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
app.command()(experiments.compare)
tasks.app.add_typer(authoring.app)
tasks.app.add_typer(amending.app)
tasks.app.add_typer(preparing.app)
tasks.app.add_typer(probing.app)
tasks.app.add_typer(deriving.app)
tasks.app.add_typer(importing.app)
runs.app.add_typer(trajectories.app)
audit.app.command()(watch.watch)
audit.app.command()(replay.lineage)
app.add_typer(tasks.app, name="task", help="Write, check, install, withdraw and correct tasks.")
app.add_typer(tokens.app, name="token", help="Create, list and revoke tokens.")
app.add_typer(runs.app, name="runs", help="List runs, read their results, cancel and retry.")
app.add_typer(experiments.app, name="experiment", help="Declare, run, close and export experiments.")
app.add_typer(audit.app, name="audit", help="Find results, fetch receipts, and check the log.")
app.add_typer(pools.workers, name="workers", help="List, drain and resume workers.")
app.add_typer(pools.team, name="team", help="List teams, and set their quotas.")
app.add_typer(agents.app)
app.add_typer(mcp.app)
app.add_typer(ssh.app)
app.add_typer(training.app)
app.add_typer(kaggle.app, name="kaggle", help="Check the adapter against your own account.")
app.add_typer(cluster.app)
app.command()(doctor.doctor)
app.command()(storage.gc)
app.command()(storage.backup)
app.command()(storage.restore)
app.add_typer(score.app, name="score", help="Grade and aggregate with no server.")
app.add_typer(stats.app)
app.add_typer(manuscripts.app)
app.add_typer(suite.app, name="suite", help="Build the practice tasks.")
app.add_typer(runtimes.app, name="runtime", help="Build and list the runtimes that tasks name.")
app.add_typer(catalog.app, name="catalog", help="The official tasks.")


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
    except Exception as error:
        if not any(f"{kind.__module__}.{kind.__name__}" in _REFUSALS for kind in type(error).__mro__):
            raise
        complain(f"proctor: {getattr(error, 'orig', error)}")  # a database's own words, without the SQL
        sys.exit(2)
