"""`proctor audit`: the provenance API from a shell."""

from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

app = typer.Typer(no_args_is_help=True)

_Time = Annotated[
    str | None, typer.Option(metavar="TIME", help="A date or RFC 3339 time; UTC unless it says.")
]


@app.command()
def key(
    every: Annotated[bool, typer.Option("--all", help="The earlier keys too, oldest first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the log's verifier key. It needs no token."""
    with connect(public=True) as admin:
        keys = admin.audit.keys()[0 if every else -1 :]
    if as_json:
        print_json(keys)
    else:
        say("\n".join(each.key for each in keys))


@app.command()
def rotate_key(as_json: AsJson = False) -> None:
    """Sign with a new key from now on, and print it. Old receipts go on verifying with the old key."""
    with connect() as admin:
        new = admin.audit.rotate_key()
    if new.handover is None:
        complain("warning: the old key could not vouch for this one, so watchers must be given it by hand")
    if as_json:
        print_json(new)
    else:
        say(new.key)


@app.command()
def receipt(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished run's id.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it here instead of printing it.")
    ] = None,
    index: Annotated[int | None, typer.Option(help="The log index of a superseded result.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fetch a run's receipt, which `proctor verify` checks. A released one needs no token."""
    from mlproctor_cli.output.saving import save_json

    with connect(public=True) as admin:
        document = admin.audit.receipt(run, index)
    if out is None:
        print_json(document)
    else:
        save_json(out, document)
        complain(f"Wrote the receipt to {out}.")


@app.command()
def find(
    run: Annotated[str | None, typer.Option(metavar="ID", help="Those of a run.")] = None,
    submission: Annotated[
        str | None, typer.Option(metavar="ID", help="Those of the run that made this submission.")
    ] = None,
    artifact: Annotated[
        str | None,
        typer.Option(metavar="SHA", help="Those of the runs that submitted a file with this SHA-256."),
    ] = None,
    snapshot: Annotated[
        str | None, typer.Option(metavar="SHA", help="Those ranked against this leaderboard snapshot.")
    ] = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Those on a task.")] = None,
    system: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Those of a system's experiments, or of runs with this model."),
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="ID", help="Those of an experiment.")] = None,
    since: _Time = None,
    until: _Time = None,
    start: Annotated[int, typer.Option(help="The log index to start from.")] = 0,
    limit: Annotated[int, typer.Option(help="How many, up to 1000.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Find the results that match every filter given, oldest first."""
    from mlproctor._admin.audit import Search
    from mlproctor._admin.resource import unchecked
    from mlproctor_scoring.audit.entries import Resulted

    wanted = unchecked(
        Search,
        run=run,
        submission_id=submission,
        artifact_sha256=artifact,
        snapshot_sha256=snapshot,
        task=task,
        system=system,
        experiment=experiment,
        since=since,
        until=until,
        start=start,
        limit=limit,
    )
    with connect() as admin:
        page = admin.audit.find_results(wanted)
    if as_json:
        print_json(page)
        return
    columns = ("run", "task", "seed", "experiment", "status", "score")
    found = ((each, Resulted.model_validate(each.entry)) for each in page.results)
    rows = (
        [each.index, *(getattr(entry, name) for name in columns), "superseded" * each.superseded]
        for each, entry in found
    )
    print_table(("index", *columns, ""), rows)
    if page.next is not None:
        say(f"There are more: add --start {page.next}")


@app.command()
def check(as_json: AsJson = False) -> None:
    """Compare the service's database, blobs and log. Exits 1 if they disagree."""
    with connect(timeout=24 * 3600) as admin:
        findings = admin.audit.check()
    for problem in findings.problems:
        complain(f"problem: {problem}")
    if as_json:
        print_json(findings)
    else:
        counts = ", ".join(
            f"{name} {getattr(findings, name)}"
            for name in ("entries", "checkpoints", "runs", "experiments", "blobs")
        )
        verdict = "agree" if findings.ok else f"DISAGREE; problems: {findings.problem_count}"
        say(f"Checked: {counts}. The database, the blobs and the log {verdict}.")
    if not findings.ok:
        raise typer.Exit(1)
