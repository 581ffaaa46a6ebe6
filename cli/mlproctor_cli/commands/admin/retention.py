"""`proctor storage` and `proctor runs prune`."""

import sys
from typing import Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson, duration
from mlproctor_cli.output.terminal import complain, print_columns, print_json, say


def storage(
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only this team and its runs.")
    ] = None,
    limit: Annotated[int, typer.Option(help="How many runs to list, up to 1000.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show the bytes that each team has stored, and the largest runs."""
    with connect() as admin:
        usage = admin.storage.usage(team, limit)
    if as_json:
        print_json(usage)
        return
    print_columns(("team", "runs", "stored_bytes", "freed_bytes"), usage.teams)
    say()
    print_columns(("run", "team", "task", "state", "stored_bytes", "freed_bytes"), usage.runs)
    if usage.weights_bytes or usage.removed_weights_bytes:
        say()
        say(
            f"Pretrained weights: {usage.weights_bytes} bytes, "
            f"and {usage.removed_weights_bytes} of removed models that runs still have."
        )
    if usage.agents_bytes:
        say()
        say(f"Stored agents: {usage.agents_bytes} bytes.")


def prune(
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN]",
            help="A finished run's id. Default: every finished run. In a terminal, you are asked to confirm that.",
        ),
    ] = None,
    older_than: Annotated[
        str,
        typer.Option(
            metavar="AGE", help="Prune only runs that closed at least this long ago, such as 12h or 30d."
        ),
    ] = "0",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be freed, and change nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Free finished runs' large files, and keep their hashes. This cannot be undone."""
    age = duration(older_than)
    with connect() as admin:
        if run is None and not (age or dry_run) and sys.stdin.isatty():
            every = admin.storage.prune(None, 0, dry_run=True).runs
            size = sum(each.bytes for each in every)
            question = (
                f"Permanently free the large files of every finished run (runs {len(every)}, {size} bytes)?"
            )
            if every and not _agrees(question):
                raise CommandError("nothing was freed; name a run, or give --older-than")
        done = admin.storage.prune(run, age.total_seconds(), dry_run=dry_run)
    if as_json:
        print_json(done)
        return
    if done.runs:
        print_columns(("run", "team", "files", "bytes"), done.runs)
    files, size = sum(each.files for each in done.runs), sum(each.bytes for each in done.runs)
    say(f"{'Would free' if dry_run else 'Freed'}: runs {len(done.runs)}, files {files} ({size} bytes).")


def _agrees(question: str) -> bool:
    complain(f"{question} [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
