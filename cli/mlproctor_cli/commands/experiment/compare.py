"""`proctor compare`."""

from typing import Annotated

import typer

from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A closed experiment's id, or a bundle file.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The experiment or bundle to compare it with.")],
    keys: Annotated[
        list[str] | None,
        typer.Option(
            "--key",
            metavar="VKEY",
            help="The log's verifier key, which is needed to verify bundle files. Can be repeated.",
        ),
    ] = None,
    allow_unlike_hardware: Annotated[
        bool,
        typer.Option(
            "--allow-unlike-hardware",
            help="Compare even if the jobs ran on different hardware. The verdict will say so.",
        ),
    ] = False,
    allow_unlike_runtimes: Annotated[
        bool,
        typer.Option(
            "--allow-unlike-runtimes",
            help="Compare even if the jobs had different runtimes. The verdict will say so.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say whether one system beat another, task by task.

    Experiments that ran under different conditions are refused.
    """
    from mlproctor_cli.commands.experiment.report_text import print_comparison
    from mlproctor_cli.commands.experiment.sources import named_report
    from mlproctor_scoring.audit import comparison

    reports = [named_report(name, keys or []) for name in (a, b)]
    found = comparison.compare(
        *reports, allow_unlike_hardware=allow_unlike_hardware, allow_unlike_runtimes=allow_unlike_runtimes
    )
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print_comparison(found)
