"""`proctor claims`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson, RunId
from mlproctor_cli.output.terminal import complain, print_json, say

if TYPE_CHECKING:
    from mlproctor_scoring.manuscripts.claims import Document, Placed


def claims(
    run: RunId,
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help="Also list the traced figures, and the numbers that were not treated as results."
        ),
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a figure cannot be traced.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Trace the figures in a run's manuscript and SUMMARY.md to its jobs' output."""
    from mlproctor_scoring.manuscripts.claims import Claims

    with connect() as admin:
        found = admin.reviews.claims(Claims, run)
    if not found.documents:
        raise CommandError(f"there is nothing to check: {'; '.join(found.problems)}")
    if as_json:
        print_json(found)
    else:
        for document in found.documents:
            _print(document, everything)
        say(found.caveat)
        for problem in found.problems:
            complain(f"Note: {problem}")
    if strict and any(document.missing for document in found.documents):
        raise typer.Exit(1)


def _print(document: "Document", everything: bool) -> None:
    say(
        f"{document.name}: {document.traced} traced, {document.weak} weak, {document.missing} missing; "
        f"{len(document.skipped)} other numbers were not treated as results"
    )
    for status in ("missing", "weak", "traced")[: 3 if everything else 2]:
        for claim in (claim for claim in document.claims if claim.status == status):
            say(f"  {status:8}{claim.figure}  {_place(claim)}")
            say(f"          {claim.context}")
            if source := claim.source:
                where = f"job {source.job_number} ({source.job}), {source.origin} line {source.line}"
                say(
                    f"          {where if source.job else f'evaluation {source.evaluation}'}: {source.excerpt}"
                )
            if claim.note:
                say(f"          {claim.note}")
    for skipped in document.skipped if everything else ():
        say(f"  skipped {skipped.figure}  {_place(skipped)} ({skipped.reason})")
    say()


def _place(claim: "Placed") -> str:
    return f"{claim.file}, {'page ' + str(claim.page) + ', ' if claim.page else ''}line {claim.line}"
