"""`proctor experiment attempts`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_columns, print_fields, print_json, say

if TYPE_CHECKING:
    from mlproctor._admin.experiments import Progress
    from mlproctor._admin.runs import Attempts


_POLL_SECONDS = 1


def attempts(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="An experiment that has ended.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="Use this finished run instead of an experiment."),
    ] = None,
    score: Annotated[
        bool,
        typer.Option(
            "--score", help="Score the unsubmitted versions. Later results count each one as test feedback."
        ),
    ] = False,
    wait: Annotated[bool, typer.Option(help="With --score, wait for the scores.")] = True,
    as_json: AsJson = False,
) -> None:
    """Show, or score, the versions of the artifact that runs wrote and did not submit. No result changes."""
    from mlproctor._admin.runs import Attempts

    if bool(experiment) == bool(run):
        raise CommandError("give an experiment's id, or one run with --run")
    with connect() as admin:
        resource, name = admin.runs if run else admin.experiments, run or experiment or ""
        found = resource.score_attempts(name) if score else resource.attempts(name)
        if score and wait and _count(found, "pending"):
            complain(f"{_count(found, 'pending')} to be scored. Ctrl-C stops the waiting, not the scoring")
            while _count(found, "pending"):
                time.sleep(_POLL_SECONDS)
                found = resource.attempts(name)
    if as_json:
        print_json(found)
    elif isinstance(found, Attempts):
        print_fields([("Best attempt", found.best_attempt), ("Best submission", found.best_submission)])
        say()
        print_columns(("step", "slot", "state", "raw_score", "error"), found.steps)
    else:
        print_fields(list(found.versions.items()))
    if score and wait and (blocked := _count(found, "blocked")):
        raise CommandError(
            f"{blocked} could not be scored; the service's log has the cause, and --score tries again"
        )


def _count(found: "Attempts | Progress", state: str) -> int:
    from mlproctor._admin.runs import Attempts

    if isinstance(found, Attempts):
        return sum(step.state == state for step in found.steps)
    return found.versions[state]
