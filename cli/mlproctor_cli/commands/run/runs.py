"""`proctor runs`."""

from typing import Annotated, Any

import typer

from mlproctor_cli.output.options import AsJson, RunId
from mlproctor_cli.output.terminal import print_json, print_table

app = typer.Typer(no_args_is_help=True)


@app.command("list")
def list_runs(
    limit: Annotated[int, typer.Option(help="How many, up to 1000.")] = 50,
    before: Annotated[
        str | None, typer.Option(metavar="RUN", help="List the runs older than this one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from mlproctor_cli.remote import Remote

    with Remote() as remote:
        runs = remote.get("/v1/runs", limit=limit, before=before)
    if as_json:
        print_json(runs)
    else:
        columns = ("run", "team", "task", "attempt", "seed", "state", "status", "raw_score", "score")
        print_table(columns, ([run[column] for column in columns] for run in runs))


@app.command()
def result(run: RunId, as_json: AsJson = False) -> None:
    """Show a run's score and provenance."""
    from mlproctor_cli.remote import Remote, segment

    with Remote() as remote:
        _show(remote.get(f"/v1/runs/{segment(run)}/result"), as_json)


@app.command()
def cancel(run: RunId, as_json: AsJson = False) -> None:
    """End a run now. It is scored on what it has, as at its deadline."""
    from mlproctor_cli.remote import Remote, segment

    with Remote() as remote:
        _show(remote.post(f"/v1/runs/{segment(run)}/cancel"), as_json)


@app.command()
def retry(run: RunId, as_json: AsJson = False) -> None:
    """Carry a run's blocked evaluations to their platform again."""
    from mlproctor_cli.remote import Remote, segment

    with Remote() as remote:
        _show(remote.post(f"/v1/runs/{segment(run)}/retry"), as_json)


@app.command()
def release(run: RunId, as_json: AsJson = False) -> None:
    """Make a finished run's receipt public. It names the task's source, and this cannot be undone."""
    from mlproctor_cli.remote import Remote, segment

    with Remote() as remote:
        _show(remote.post(f"/v1/runs/{segment(run)}/release"), as_json)


def _show(answer: Any, as_json: bool) -> None:
    from mlproctor.results import Result
    from mlproctor_cli.output.result_text import print_result

    if as_json:
        print_json(answer)
    else:
        print_result(Result.model_validate(answer))
