"""`proctor runs`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.options import AsJson, RunId
from mlproctor_cli.output.terminal import print_columns, print_json

if TYPE_CHECKING:
    from mlproctor.results import Result


app = typer.Typer(no_args_is_help=True)


@app.command("list")
def list_runs(
    limit: Annotated[int, typer.Option(help="How many runs to list, up to 1000.")] = 50,
    before: Annotated[
        str | None, typer.Option(metavar="RUN", help="List the runs older than this one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    with connect() as admin:
        runs = admin.runs.all(limit, before)
    if as_json:
        print_json(runs)
    else:
        columns = ("run", "team", "task", "attempt", "seed", "state", "status", "raw_score", "score")
        print_columns(columns, runs)


@app.command()
def result(run: RunId, as_json: AsJson = False) -> None:
    """Show a run's score and provenance."""
    with connect() as admin:
        _show(admin.result(run), as_json)


@app.command()
def cancel(run: RunId, as_json: AsJson = False) -> None:
    """End a run now. It is scored as if its deadline had come."""
    with connect() as admin:
        _show(admin.runs.cancel(run), as_json)


@app.command()
def retry(run: RunId, as_json: AsJson = False) -> None:
    """Send a run's blocked evaluations to be scored again."""
    with connect() as admin:
        _show(admin.runs.retry(run), as_json)


@app.command()
def release(run: RunId, as_json: AsJson = False) -> None:
    """Make a finished run's receipt public. It names the task's source, and this cannot be undone."""
    with connect() as admin:
        _show(admin.runs.release(run), as_json)


def _show(answer: "Result", as_json: bool) -> None:
    from mlproctor_cli.output.result_text import print_result

    (print_json if as_json else print_result)(answer)
