"""`proctor kaggle`: the adapter against an operator's own account."""

import dataclasses
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, say

if TYPE_CHECKING:
    from mlproctor_broker.platforms.kaggle.check import Finding

app = typer.Typer(no_args_is_help=True)


class ScoreField(StrEnum):
    PRIVATE = "private"
    PUBLIC = "public"


@app.command()
def check(
    competition: Annotated[
        str, typer.Argument(help="A competition whose rules you have accepted.")
    ] = "leaf-classification",
    submit: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="Show how this file would be submitted: predictions, or for a code competition a zip with "
            "inference.py.",
        ),
    ] = None,
    yes: Annotated[
        bool,
        typer.Option(
            "--yes", help="Really submit the file of --submit. This uses one of your Kaggle submissions."
        ),
    ] = False,
    score_field: Annotated[
        ScoreField, typer.Option(help="Which of Kaggle's two scores to read.")
    ] = ScoreField.PRIVATE,
    wait: Annotated[
        int, typer.Option(min=1, help="Seconds to wait for the notebook, and for the score.")
    ] = 3600,
    as_json: AsJson = False,
) -> None:
    """Check that mlproctor works with the Kaggle account in PROCTOR_KAGGLE_*.

    It only reads, unless you give --submit and --yes. Exits 1 if a check fails.
    """
    from mlproctor_broker.platforms.kaggle.check import Checkup
    from mlproctor_broker.platforms.kaggle.connection import Connection
    from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
    from mlproctor_cli.services.process import load

    if yes and submit is None:
        raise CommandError("--yes needs a file to submit; name it with --submit")
    checkup = Checkup(Connection(load(KaggleSettings), tries=3), competition, score_field.value)
    findings = _shown(checkup.reading(), as_json)
    plan = None
    # A list that disagrees with the count is worth knowing, and no reason to hold a submission back.
    if submit and all(each.ok or each.check == "list" for each in findings):
        plan = checkup.plan(submit)
        (complain if as_json else say)(f"This will {plan}." if yes else f"With --yes, this would {plan}.")
        if yes:
            findings += _shown(checkup.spending(submit, wait), as_json)
    elif submit:
        complain("Nothing was submitted, since a check failed.")
    ok = all(each.ok for each in findings)
    if as_json:
        print_json({"ok": ok, "checks": [dataclasses.asdict(each) for each in findings], "plan": plan})
    if not ok:
        raise typer.Exit(1)


def _shown(findings: "Iterable[Finding]", as_json: bool) -> "list[Finding]":
    """Each as it comes, since one can take an hour."""
    seen = []
    for each in findings:
        seen.append(each)
        if not as_json:
            say(f"{each.check:<16}  {'ok' if each.ok else 'FAILED':<6}  {each.detail}")
    return seen
