"""`proctor agent`."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table, say

app = typer.Typer(no_args_is_help=True)


@app.command()
def add(
    source: Annotated[
        str, typer.Argument(metavar="DIR", help="A folder with an agent.toml, or a ready-made agent's name.")
    ],
    python: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION",
            help="The version of Python that the agent will run in. Default: that of the usual runtime.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Store an agent under the hash of its files and packages, so that the service can run it."""
    from mlproctor_catalog import agents as ready_made
    from mlproctor_catalog.files.progress import size_text
    from mlproctor_cli.output.progress import showing_progress
    from mlproctor_cli.services import agents

    if python is not None and not re.fullmatch(r"3\.[0-9]{1,2}", python):
        raise CommandError(f"{python!r} is not a version of Python; write it as in --python 3.12")
    folder, shipped = Path(source), ready_made.folders()
    if source in shipped and not os.path.isfile(folder / "agent.toml"):
        folder = shipped[source]
    elif folder.name == "agent.toml" and os.path.isfile(folder):
        folder = folder.parent
    elif not os.path.isdir(folder):
        raise CommandError(
            f"{source} is not a folder; name one with an agent.toml, or a ready-made agent: {', '.join(shipped)}"
        )
    with connect() as admin, showing_progress(folder.resolve().name) as progress:
        added = agents.add(admin, folder, progress, python=python)
    if as_json:
        print_json(added)
        return
    verb = "Added" if added.changed else "Already there:"
    say(f"{verb} {added.id} {added.sha256} ({size_text(added.bytes)}, packages: {len(added.packages)}).")


@app.command("list")
def list_(
    versions: Annotated[
        bool, typer.Option("--versions", help="Also list earlier versions, newest first.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the stored agents, and the ready-made ones that have not been used yet."""
    from mlproctor_catalog import agents as ready_made

    with connect() as admin:
        stored = admin.agents.list(versions=versions)
    if as_json:
        print_json(stored)
        return
    rows = (
        (
            each.id,
            each.team,
            each.sha256[:12],
            ",".join(each.spec.apis) or None,
            len(each.packages),
            each.bytes,
            f"{each.added_at:%Y-%m-%d %H:%M}" + " (replaced)" * (not each.current),
        )
        for each in stored
    )
    if stored:
        print_table(("id", "team", "sha256", "apis", "packages", "bytes", "added"), rows)
    if unused := sorted(ready_made.folders().keys() - {each.id for each in stored if each.available}):
        say("\n" * bool(stored) + f"Ready-made, and stored on first use: {', '.join(unused)}.")
