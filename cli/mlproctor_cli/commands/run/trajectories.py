"""`proctor runs trajectory`: export what a run did."""

import shutil
import sys
import tempfile
from enum import StrEnum
from typing import IO, Annotated

import typer

from mlproctor_cli.output.errors import CommandError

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
    """Print every operation of a run, what it answered, and what the agent reported."""
    # Nothing is printed until the whole has arrived, since half of a JSON Lines file looks like a whole one.
    with tempfile.TemporaryFile() as whole:
        _download(run, form or (Format.ATIF if as_json else Format.JSONL), whole)
        whole.seek(0)
        shutil.copyfileobj(whole, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _download(run: str, form: Format, file: IO[bytes]) -> None:
    from mlproctor import _wire
    from mlproctor_cli.remote import Remote, segment

    def attempt() -> None:
        route = f"/v1/runs/{segment(run)}/trajectory"
        with remote._http.stream("GET", route, params={"format": form.value}) as response:
            if not response.is_success:
                response.read()
                _wire.body(response)
            if "json" not in response.headers.get("content-type", ""):
                raise CommandError(f"{response.url} did not answer as mlproctor does; check the URL")
            file.writelines(response.iter_bytes())

    with Remote() as remote:
        remote._retrying(attempt)
