"""`proctor score`: the open scoring rules on local files, with no server."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from mlproctor_cli.commands.task.author import JudgeSandbox
from mlproctor_cli.output.terminal import complain

if TYPE_CHECKING:
    from mlproctor_catalog.format.folder import TaskFolder
    from mlproctor_scoring.spec import Verdict

app = typer.Typer(no_args_is_help=True)

AlwaysJson = Annotated[bool, typer.Option("--json", help="Has no effect, because the output is always JSON.")]
SnapshotFile = Annotated[Path, typer.Argument(help="A snapshot of a board (JSON).")]
TasksFile = Annotated[Path, typer.Argument(help="A JSON list of tasks.")]
ResultsFile = Annotated[Path, typer.Argument(help="A JSON list of run results.")]


class _SeveralSeeds(TyperCommand):
    """Lets one `--seeds` take every integer that follows it; Typer's options take one value each."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for arg in args:
            after_seed = spread[-2:-1] == ["--seeds"] or (spread and spread[-1].startswith("--seeds="))
            if after_seed and arg.removeprefix("-").isdecimal():
                spread.append("--seeds")
            spread.append(arg)
        return super().parse_args(ctx, spread)


def _print(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, allow_nan=False))


@app.command()
def seal(snapshot: SnapshotFile, _json: AlwaysJson = False) -> None:
    """Print a snapshot with the hash that freezes it."""
    from mlproctor_scoring import snapshot as snapshots
    from mlproctor_scoring.documents import as_object, read_json

    _print(snapshots.seal(as_object(read_json(snapshot), "the snapshot")))


@app.command()
def grade(
    snapshot: SnapshotFile,
    result: Annotated[
        Path, typer.Argument(help="A raw score, with the fields that match it to the snapshot (JSON).")
    ],
    _json: AlwaysJson = False,
) -> None:
    """Rank one raw score against a sealed snapshot."""
    from mlproctor_scoring import rank
    from mlproctor_scoring.documents import read_json

    _print(rank.grade(read_json(snapshot), read_json(result)).to_json())


@app.command(cls=_SeveralSeeds)
def aggregate(
    tasks: TasksFile,
    results: ResultsFile,
    seeds: Annotated[
        list[int] | None,
        typer.Option(metavar="N...", help="The seeds that every task was run with.", show_default="17"),
    ] = None,
    _json: AlwaysJson = False,
) -> None:
    """Average task scores over seeds, tasks and tiers."""
    from mlproctor_scoring.aggregate import DEFAULT_SEEDS, aggregate
    from mlproctor_scoring.documents import read_json

    _print(aggregate(read_json(tasks), read_json(results), seeds or DEFAULT_SEEDS))


@app.command("aggregate-experiment")
def aggregate_experiment(
    manifest: Annotated[Path, typer.Argument(help="The experiment's frozen, closed manifest (JSON).")],
    tasks: TasksFile,
    results: ResultsFile,
    partial_tiers: Annotated[
        bool, typer.Option("--partial-tiers", help="Allow tiers that have no task.")
    ] = False,
    _json: AlwaysJson = False,
) -> None:
    """Aggregate exactly the tasks and seeds that an experiment declared."""
    from mlproctor_scoring.aggregate import aggregate_experiment
    from mlproctor_scoring.documents import read_json

    _print(aggregate_experiment(*map(read_json, (manifest, tasks, results)), partial_tiers=partial_tiers))


@app.command()
def file(
    task_dir: Annotated[Path, typer.Argument(help="A task folder with its private files.")],
    submission: Annotated[Path, typer.Argument(help="The artifact to grade.")],
    sandbox: JudgeSandbox = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show the judge's output on standard error.")
    ] = False,
    _json: AlwaysJson = False,
) -> None:
    """Check, score and rank one submission. Exits 1 if it is invalid."""
    from mlproctor_catalog.format.folder import load
    from mlproctor_scoring.archive.unpack import MAX_BYTES
    from mlproctor_scoring.errors import ScoringError
    from mlproctor_scoring.rank import rank
    from mlproctor_scoring.snapshot import Snapshot
    from mlproctor_scoring.spec import Verdict

    try:
        with submission.open("rb") as stream:
            if not stream.seekable():
                raise ScoringError(f"{submission} is a pipe or a device; save the submission to a file first")
            size = submission.stat().st_size
            artifact_sha256 = hashlib.file_digest(stream, "sha256").hexdigest() if size <= MAX_BYTES else None
    except OSError as error:
        raise ScoringError(f"{submission} cannot be read: {error.strerror}") from None
    folder = load(task_dir)
    snapshot = Snapshot.parse(folder.task.snapshot) if folder.task.snapshot else None
    if artifact_sha256:
        verdict = _verdict(folder, submission, sandbox, verbose=verbose)
    else:
        verdict = Verdict(valid=False, problems=(f"the file has {size} bytes; the limit is {MAX_BYTES}",))
    standing = rank(snapshot, verdict.raw_score) if snapshot and verdict.raw_score is not None else None
    _print(
        {
            "valid": verdict.valid,
            "raw_score": verdict.raw_score,
            "score": standing.quadratic_score if standing else 0.0 if snapshot else None,
            "repairs": verdict.repairs,
            "problems": verdict.problems,
            "artifact_sha256": artifact_sha256,
            "snapshot_sha256": snapshot and snapshot.sha256,
            "rank": standing.to_json() if standing else None,
        }
    )
    if not verdict.valid:
        for problem in verdict.problems:
            complain(f"{submission}: {problem}")
        raise typer.Exit(1)


def _verdict(folder: "TaskFolder", submission: Path, sandbox: str | None, *, verbose: bool) -> "Verdict":
    from mlproctor_scoring.errors import CheckCrashed, ScoringError
    from mlproctor_scoring.manuscripts import desk
    from mlproctor_scoring.submission import score

    task = folder.task
    if task.manuscript:
        return desk.check_isolated(task.manuscript, submission)
    if folder.answers:
        return score(task.spec, folder.answers, submission)
    if task.grading is None:
        raise ScoringError(f"task {task.id} has no private/answers.csv; only its platform can score it")
    from mlproctor_cli.services.local_grader import grader

    output: list[str] = []
    with grader(folder.root, sandbox) as grade_here, folder.for_the_grader() as bundle:
        try:
            return grade_here(task, bundle, submission, output.append)
        except CheckCrashed:
            verbose = True
            raise
        finally:
            if verbose and output:
                complain("\n".join(output))
