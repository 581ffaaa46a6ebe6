"""`proctor task import`: tasks of other benchmarks, from the user's own checkout."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, say

if TYPE_CHECKING:
    from mlproctor_catalog.builders.importers.outcome import ImportResult
    from mlproctor_catalog.format.literature import Literature

app = typer.Typer()


class _Benchmark(StrEnum):
    MLAGENTBENCH = "mlagentbench"
    MLGYM = "mlgym"
    AIRS = "airs"
    MLEBENCH = "mlebench"


class _Direction(StrEnum):
    HIGHER = "higher"
    LOWER = "lower"


class _Tier(StrEnum):
    EASY = "easy"
    MEDIUM = "medium"
    HARD = "hard"


@app.command("import")
def import_(
    benchmark: Annotated[_Benchmark, typer.Argument(help="The benchmark to import from.")],
    path: Annotated[
        Path,
        typer.Argument(
            help="One task's folder or file, or a checkout of the benchmark to import all of its tasks."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where to write the task, or the folder for all of the tasks. Default: imported/ID.",
        ),
    ] = None,
    raw: Annotated[Path | None, typer.Option(help="The task's data, if you have downloaded it.")] = None,
    board: Annotated[
        Path | None, typer.Option(help="For mlebench: a competition's leaderboard file, or a folder of them.")
    ] = None,
    example: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A submission that the benchmark's own grading code accepts."),
    ] = None,
    task_id: Annotated[
        str | None, typer.Option("--id", help="The new task's id. Default: BENCHMARK-NAME.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="The metric that counts, if the task's files do not say.")
    ] = None,
    direction: Annotated[
        _Direction | None,
        typer.Option(help="Whether a higher or a lower score is better, if the task's files do not say."),
    ] = None,
    tier: Annotated[
        _Tier | None,
        typer.Option(help="The task's tier. Default: hard for airs and mlebench, otherwise easy."),
    ] = None,
    packages: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="REQUIREMENT", help="Add this package to the task's runtimes."),
    ] = None,
    runtime: Annotated[
        str | None, typer.Option(help="Use this runtime for everything, and build none.")
    ] = None,
    papers: Annotated[
        str | None, typer.Option(metavar="HASH", help="Offer literature search in this collection of papers.")
    ] = None,
    cutoff: Annotated[
        str | None,
        typer.Option(metavar="DAY", help="With --papers, offer only papers published on or before this day."),
    ] = None,
    build: Annotated[bool, typer.Option(help="Build the runtimes that the task needs, with pip.")] = True,
    allow_download: Annotated[
        bool,
        typer.Option(
            "--allow-download",
            help="Allow a preparation script that downloads data. It runs outside the sandbox, with your rights.",
        ),
    ] = False,
    sandbox: Annotated[
        str,
        typer.Option(
            envvar="PROCTOR_SANDBOX",
            help="The sandbox for the benchmark's code: auto, bubblewrap, docker or none.",
        ),
    ] = "auto",
    as_json: AsJson = False,
) -> None:
    """Import tasks from another benchmark, and say what each still needs. Exits 2 if none could be imported."""
    from dataclasses import asdict

    from mlproctor_catalog.builders.importers.conversion import Options
    from mlproctor_catalog.builders.importers.importer import import_tasks
    from mlproctor_catalog.builders.importers.outcome import Status
    from mlproctor_catalog.format.benchmark import BenchmarkName
    from mlproctor_cli.services.import_sandbox import ImportSandboxes
    from mlproctor_scoring.spec import Direction, Tier

    options = Options(
        raw=raw and raw.resolve(),
        allow_download=allow_download,
        build=build,
        runtime=runtime,
        packages=tuple(packages or ()),
        metric=metric,
        direction=Direction(direction) if direction else None,
        example=example and example.resolve(),
        board=board,
        tier=Tier(tier) if tier else None,
        id=task_id,
        literature=_literature(papers, cutoff),
    )
    outcomes = []
    for outcome in import_tasks(
        BenchmarkName(benchmark), path, out, options, ImportSandboxes(sandbox, complain)
    ):
        outcomes.append(outcome)
        if not as_json:
            for line in _lines(outcome):
                (say if outcome.status is Status.IMPORTED else complain)(line)
    counts = {status.value: sum(each.status is status for each in outcomes) for status in Status}
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    if as_json:
        print_json({"benchmark": benchmark, **counts, "tasks": list(map(asdict, outcomes))})
    if not counts[Status.IMPORTED]:
        lacks = (
            "; ".join(lack.what for lack in outcomes[0].missing) if as_json and not outcomes[1:] else tally
        )
        complain(f"No task was imported: {lacks}.")
        raise typer.Exit(2)
    if not as_json:
        say(f"{tally}. `proctor task add DIR` checks a task and installs it.")


def _literature(papers: str | None, cutoff: str | None) -> "Literature | None":
    from mlproctor_catalog.format.literature import Literature

    if papers is None and cutoff is None:
        return None
    try:
        return Literature.model_validate({"collection": papers, "cutoff": cutoff})
    except ValueError:
        raise CommandError(
            "give both --papers (a full hash from `proctor papers list`) and --cutoff (a day such as 2024-06-30)"
        ) from None


def _lines(outcome: "ImportResult") -> list[str]:
    lines = [
        f"{outcome.task}: {outcome.status}" + (f" as {outcome.id}, in {outcome.path}" if outcome.path else "")
    ]
    lines += (f"  {lack.need.replace('_', ' ')}: {lack.what}; {lack.remedy}" for lack in outcome.missing)
    lines += (f"  moved {move.file}: {move.why}" for move in outcome.moved)
    lines += (f"  runtime {name}: {' '.join(packages)}" for name, packages in outcome.runtimes.items())
    lines += (f"  {note}" for note in outcome.notes)
    if outcome.example_score is not None:
        lines.append(f"  Its grader gave a known good submission {float(outcome.example_score):.6g}.")
    return lines
