"""`proctor suite`: the practice tasks."""

import contextlib
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.commands.task.author import JudgeSandbox, admit_and_print
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.client import AdminClient
    from mlproctor_catalog.builders.practice.building import BuildResult
    from mlproctor_catalog.builders.practice.entries import Entry

app = typer.Typer(no_args_is_help=True)


@app.command("list")
def list_suite(as_json: AsJson = False) -> None:
    """List the practice tasks that `suite build` makes. Their labels are public."""
    from mlproctor_catalog.builders.practice import PRACTICE
    from mlproctor_catalog.builders.practice.entries import entries

    rows = [_described(entry) for entry in entries()]
    if as_json:
        print_json(rows)
        return
    columns = ("id", "kind", "metric", "package", "licence", "about")
    print_table(columns, ([row[column] for column in columns] for row in rows))
    say(f"\n{PRACTICE}")


@app.command()
def build(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where to write the tasks, each in its own folder.")
    ],
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TASK]...", help="The tasks, or kinds of task, to build. Default: all."),
    ] = None,
    packages: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Read the packages from this folder instead of downloading them."),
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="Install each task in the running service.")] = False,
    sandbox: JudgeSandbox = None,
    as_json: AsJson = False,
) -> None:
    """Build the practice tasks from their packages, fit their boards and admit them.

    If it stops, run it again to continue.
    """
    from mlproctor_catalog.builders.practice import PRACTICE, building
    from mlproctor_catalog.builders.practice.entries import select
    from mlproctor_catalog.builders.practice.packages import Packages

    chosen, sources, rows, missed = select(names or ()), Packages(packages), [], []

    def tell(entry: "Entry", step: str) -> None:
        # A log needs no line for each system.
        if sys.stderr.isatty() or not step.startswith("fitting") or "(1 of" in step:
            complain(f"[{chosen.index(entry) + 1}/{len(chosen)}] {entry.id}: {step}")

    with connect() if add else contextlib.nullcontext() as admin:
        if admin:
            # Better to hear of a wrong address or token before minutes of work.
            admin.tasks.ever_installed()
        for outcome in building.build(
            directory, chosen, sources, partial(admit_and_print, sandbox=sandbox), tell
        ):
            entry, row = outcome.entry, _summary(outcome)
            if admin and row["admitted"]:
                tell(entry, "installing")
                row |= _install(admin, outcome)
            for problem in row["problems"]:
                tell(entry, problem)
            rows.append(row)
            # A machine that is not Debian's gets the rest of the suite without complaint.
            optional = not names and entry.origin and entry.origin.debian
            if row["problems"] and not (optional and outcome.state is building.State.UNAVAILABLE):
                missed.append(entry.id)
    if as_json:
        print_json(rows)
    else:
        columns = ("id", "kind", "state", "metric", "constant", "best", "systems", "seconds")
        print_table(columns, ([row[column] for column in columns] for row in rows))
        admitted, installed = (sum(row[key] for row in rows) for key in ("admitted", "installed"))
        hint = " Repeat the command with --add to install them." * bool(admitted and not add)
        say(
            f"\nAdmitted: {admitted} of {len(rows)}, in {directory}. Installed: {installed}.{hint}\n{PRACTICE}"
        )
    if missed:
        raise CommandError(f"not done: {', '.join(missed)}; fix the causes above and repeat the command")


def _install(admin: "AdminClient", outcome: "BuildResult") -> dict[str, Any]:
    from mlproctor import Refused
    from mlproctor._admin.tasks import GraderError
    from mlproctor_cli.services.installation import install

    assert outcome.report
    assert outcome.report.folder
    try:
        install(admin, outcome.report.folder)
    except (Refused, GraderError, CommandError) as error:
        return {"problems": (f"not installed: {error}",)}
    return {"installed": True}


def _described(entry: "Entry") -> dict[str, Any]:
    package = f"{entry.origin.package} {entry.origin.version}" if entry.origin else "mlproctor"
    listed = entry.model_dump(mode="json", include={"id", "kind", "about", "metric", "licence"})
    return listed | {"package": package, "practice": True}


def _summary(outcome: "BuildResult") -> dict[str, Any]:
    report = outcome.report
    task = report.folder.task if report and report.folder else None
    board: Any = task.snapshot if task else None
    scores = sorted(float(row["score"]) for row in board["rows"]) if board else []
    samples = (
        [p.raw_score for p in report.admission.probes if p.name == "sample" and p.raw_score] if report else []
    )
    return _described(outcome.entry) | {
        "state": outcome.state,
        "admitted": task is not None,
        "installed": False,
        "path": str(outcome.path.absolute()) if task else None,
        "task_sha256": task and task.sha256(),
        "systems": len(scores),
        "best": scores[0 if board["direction"] == "lower" else -1] if board else None,
        "constant": round(float(samples[0]), 5) if samples else None,
        "seconds": round(outcome.seconds, 1),
        "problems": outcome.problems,
    }
