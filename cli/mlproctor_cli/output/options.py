"""Options that several commands share."""

import re
from datetime import timedelta
from typing import Annotated

import typer

from mlproctor_cli.output.errors import CommandError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> timedelta:
    """The value of `--older-than`."""
    found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?([smhd])|0", text.strip())
    if found is None:
        raise CommandError(
            f"--older-than must be a number followed by s, m, h or d, such as 12h, not {text!r}"
        )
    return timedelta(seconds=float(found[1]) * _UNITS[found[2]] if found[1] else 0)
