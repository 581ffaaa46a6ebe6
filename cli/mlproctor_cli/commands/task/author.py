"""`proctor task new`, `check` and `rebuild`: the task commands that need no server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_catalog.admission.admit import AdmissionResult
    from mlproctor_catalog.format.admission_report import Admission
    from mlproctor_catalog.format.task import Task

app = typer.Typer()

JudgeSandbox = Annotated[
    str | None,
    typer.Option(
        "--sandbox",
        metavar="NAME",
        help="The sandbox for a task's judge: auto, bubblewrap, docker, or none for trusted code.",
        show_default="PROCTOR_SANDBOX, or auto",
    ),
]


@app.command()
def new(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    task_id: Annotated[
        str | None, typer.Option("--id", help="The task's id. Default: the folder's name.")
    ] = None,
    kind: Annotated[
        str,
        typer.Option(
            "--kind",
            metavar="KIND",
            help="What the agent submits: table, file, code, model, speed or manuscript. All but table and "
            "manuscript have a judge.",
        ),
    ] = "table",
    as_json: AsJson = False,
) -> None:
    """Write a small complete task to start from."""
    from mlproctor_catalog.builders.scaffold.table import create

    task_id = create(directory, task_id, kind)
    if as_json:
        print_json({"id": task_id, "path": str(directory.absolute())})
    else:
        say(
            f"Wrote the task {task_id} to {directory}. Make it your own, then run `proctor task check` on it."
        )


@app.command()
def check(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that holds task.toml.")],
    sandbox: JudgeSandbox = None,
    as_json: AsJson = False,
) -> None:
    """Check a task folder, and try to cheat on the task. Exits 1 if it is not admitted."""
    report = admit_and_print(directory, sandbox)
    task = report.folder.task if report.folder else None
    if as_json:
        print_json(report_json(report))
    else:
        print_probes(report.admission)
        if report.admitted and task:
            say(
                f"{task.id} is admitted ({task.track}, {task.tier}, {task.spec.metric}); hash {task.sha256()}"
            )
    if not report.admitted:
        raise typer.Exit(1)


@app.command()
def rebuild(
    task_id: Annotated[str, typer.Argument(metavar="ID", help="A starter task.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the remade task folder here.")
    ] = None,
    from_source: Annotated[
        bool, typer.Option("--from-source", help="Remake the data too, from the pinned packages.")
    ] = False,
    packages: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Read those packages' wheels from this folder instead of using pip. Implies --from-source.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a starter task's reference systems again, and compare with the shipped board."""
    from dataclasses import asdict

    from mlproctor_catalog.builders.starter.rebuild import rebuild as remake

    from_source = from_source or packages is not None
    rebuilt = remake(task_id, out, from_source=from_source, packages=packages)
    if as_json:
        print_json({"id": task_id, "from_source": from_source} | asdict(rebuilt))
        return
    print_table(
        ("system", "score", "shipped"), ((row.system, row.score, row.shipped) for row in rebuilt.board)
    )
    same = sum(row.score == row.shipped for row in rebuilt.board)
    say(f"\n{same} of {len(rebuilt.board)} scores equal the shipped ones.")
    if from_source:
        say(f"The remade data {'equal' if rebuilt.same_data else 'differ from'} the shipped data.")
    if out is not None:
        say(f"Wrote the task folder to {out}.")


def admit_and_print(directory: Path, sandbox: str | None = None) -> "AdmissionResult":
    """Run the admission checks, and print what they found."""
    from mlproctor_cli.services.local_grader import admit_here

    print_findings(report := admit_here(directory, sandbox))
    return report


def print_findings(report: "AdmissionResult") -> None:
    for warning in report.warnings:
        complain(f"warning: {warning}")
    for problem in report.problems:
        complain(f"problem: {problem}")


def report_json(report: "AdmissionResult") -> dict[str, object]:
    document = report.admission.model_dump(
        mode="json", include={"admitted", "bypasses", "not_run", "probes", "unsearched"}
    )
    findings = {"problems": report.problems, "warnings": report.warnings}
    return document | findings | _identity(report.folder.task if report.folder else None)


def print_probes(admission: "Admission") -> None:
    print_table(
        ("group", "probe", "outcome", "raw score", "task score", "detail"),
        (
            (
                probe.group,
                probe.name,
                probe.outcome.replace("_", " "),
                _shortened(probe.raw_score, ".6g"),
                _shortened(probe.score, ".2f"),
                probe.detail,
            )
            for probe in admission.probes
        ),
    )
    say(f"\n{tally(admission)}")
    for line in admission.unsearched:
        say(f"not searched: {line}")


def tally(admission: "Admission") -> str:
    counts = f"Probes: {len(admission.probes)}. Bypasses: {admission.bypasses}."
    official = any(probe.name == "preparation" for probe in admission.probes)
    if admission.not_run and official:
        counts += (
            f" Not run: {admission.not_run}, because they use the platform's submission quota; see "
            "`proctor task probe`."
        )
    elif admission.not_run:
        counts += f" Not run: {admission.not_run}; the report says why."
    return counts


def _shortened(number: str | None, form: str) -> str | None:
    try:
        return number and format(float(number), form)
    except ValueError:
        return number


def _identity(task: "Task | None") -> dict[str, object]:
    from mlproctor_catalog.format.protocol import protocol_sha256

    return {
        "id": task and task.id,
        "task_sha256": task and task.sha256(),
        "snapshot_sha256": task and task.snapshot and task.snapshot["sha256"],
        "answers_sha256": task and task.answers_sha256,
        "protocol_sha256": task and protocol_sha256(task.track, task.tier, task.budget, task.literature),
    }
