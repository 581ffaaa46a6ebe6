"""`proctor runs trajectory`: export what a run did."""

import shutil
import sys
import tempfile
from enum import StrEnum
from typing import Annotated

import typer

from mlproctor_cli.commands.connection import connect

app = typer.Typer()


class Format(StrEnum):
    JSONL = "jsonl"
    ATIF = "atif"


@app.command()
def trajectory(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run's id. It may still be live.")],
    form: Annotated[
        Format | None, typer.Option("--format", help="JSON Lines (the default), or Harbor's ATIF v1.7.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document: ATIF, by default.")
    ] = False,
) -> None:
    """Print a run's operations with their replies, and whatever the agent reported."""
    # Nothing is printed until the whole has arrived, since half of a JSON Lines file looks like a whole one.
    with tempfile.TemporaryFile() as whole, connect() as admin:
        admin.runs.export_trajectory(run, form or (Format.ATIF if as_json else Format.JSONL), whole)
        whole.seek(0)
        shutil.copyfileobj(whole, sys.stdout.buffer)
    sys.stdout.buffer.flush()
