"""`proctor audit`: the provenance API from a shell."""

from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

app = typer.Typer(no_args_is_help=True)

_Time = Annotated[
    str | None, typer.Option(metavar="TIME", help="A date or an RFC 3339 time. The default time zone is UTC.")
]


@app.command()
def key(
    every: Annotated[bool, typer.Option("--all", help="Also print the earlier keys, oldest first.")] = False,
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
    """Sign with a new key from now on, and print it. Old receipts still verify with the old key."""
    with connect() as admin:
        new = admin.audit.rotate_key()
    if new.handover is None:
        complain(
            "warning: the old key could not vouch for the new one, so give the new key yourself to anyone who "
            "watches the log"
        )
    if as_json:
        print_json(new)
    else:
        say(new.key)


@app.command()
def receipt(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A finished run's id.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the receipt to this file instead of printing it."),
    ] = None,
    index: Annotated[
        int | None, typer.Option(help="Fetch the receipt of a superseded result, by its index in the log.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fetch a run's receipt, which `proctor verify` checks. A released run's receipt needs no token."""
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
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only the results of this run.")] = None,
    submission: Annotated[
        str | None, typer.Option(metavar="ID", help="Only the results of the run that made this submission.")
    ] = None,
    artifact: Annotated[
        str | None,
        typer.Option(metavar="SHA", help="Only the results of runs that submitted a file with this SHA-256."),
    ] = None,
    snapshot: Annotated[
        str | None,
        typer.Option(metavar="SHA", help="Only the results that were ranked against this snapshot."),
    ] = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Only the results on this task.")] = None,
    system: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Only the results of this system's experiments, or of runs with this model."
        ),
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="ID", help="Only the results of this experiment.")
    ] = None,
    since: _Time = None,
    until: _Time = None,
    start: Annotated[int, typer.Option(help="The log index to start from.")] = 0,
    limit: Annotated[int, typer.Option(help="How many results to list, up to 1000.")] = 100,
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
