"""`proctor task prepare`, `freeze` and `confirm`: from a competition to a folder that `task add` takes."""

import getpass
import math
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, say

if TYPE_CHECKING:
    from mlproctor_catalog.builders.kaggle.platform import Competitions
    from mlproctor_catalog.official import OfficialTask
    from mlproctor_catalog.official.preparation_record import BoardEvidence, PreparationRecord

app = typer.Typer()

DEFAULT_STORE = Path("~/.local/share/mlproctor-official")

StoreOption = Annotated[
    Path,
    typer.Option(
        "--dir", metavar="DIR", envvar="PROCTOR_OFFICIAL_DIR", help="Where official tasks are kept."
    ),
]
_Tasks = Annotated[str, typer.Argument(metavar="ID|TIER|all", help="A competition's id, a tier, or all.")]
_Board = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="Import the board from a CSV of Kaggle, MLE-Dojo or MLE-bench, or from a folder of them.",
    ),
]


class _Kind(StrEnum):
    FILE = "file"
    CODE = "code"


@app.command()
def prepare(
    what: _Tasks,
    directory: StoreOption = DEFAULT_STORE,
    archive: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Use data that is already on disk: an archive, its unpacked files, or a folder of ID.zip archives.",
        ),
    ] = None,
    board: _Board = None,
    sample: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The sample submission: a path in the data, or on disk."),
    ] = None,
    id_column: Annotated[str | None, typer.Option(metavar="NAME", help="The sample's id column.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Also give agents the files that match.")
    ] = None,
    deny: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Hide the files that match from agents.")
    ] = None,
    kind: Annotated[
        _Kind | None,
        typer.Option(help="The kind of submission that the platform takes, if the catalog has it wrong."),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Build the folder again, even if the task is already prepared.")
    ] = False,
    max_unpacked_gb: Annotated[
        float | None,
        typer.Option(
            min=1e-6,
            max=1e6,
            metavar="GB",
            help="The most that an archive may unpack to. Default: 200 times its size, and at least 1 GB.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Prepare folders for official tasks, each with its data, frozen board and brief. Exits 2 if any task failed."""
    from mlproctor_catalog.builders.kaggle import steps
    from mlproctor_catalog.builders.kaggle.store import CompetitionStore
    from mlproctor_catalog.format.task import SubmissionKind
    from mlproctor_catalog.official.preparation_record import Choices
    from mlproctor_cli.output.progress import showing_progress

    store, tasks = CompetitionStore(directory), steps.select(what)
    alone = len(tasks) == 1
    if not alone and (sample or id_column or kind):
        raise CommandError("--sample, --id-column and --kind are for one task; give its id")
    if math.isnan(max_unpacked_gb or 0):
        raise CommandError("--max-unpacked-gb must be a number")
    _require_paths(alone, archive=archive, board=board)
    if sample and Path(sample).is_file():
        sample = str(Path(sample).absolute())
    choices = Choices(
        allow=tuple(allow or ()),
        deny=tuple(deny or ()),
        sample=sample,
        id_column=id_column,
        kind=SubmissionKind(kind) if kind else None,
    )
    platform = None if archive and board else open_platform()

    def one(task: "OfficialTask") -> dict[str, Any]:
        found = steps.find_archive(archive, task.id, alone=alone) if archive else None
        max_bytes = int(max_unpacked_gb * 10**9) if max_unpacked_gb else None
        with showing_progress(task.id) as progress:
            request = steps.Request(found, board, choices, again, max_bytes)
            record, made = steps.prepare(store, task, platform, request, progress)
        folder = store.folder(task.id)
        pending = _pending(folder, record)
        if not as_json:
            _say_prepared(folder, record, made, pending)
        facts = record.model_dump(mode="json", exclude={"format", "competition", "generated"})
        return {
            "state": "prepared" if made else "unchanged",
            "folder": str(folder),
            **facts,
            "to_do": pending,
        }

    _for_each(tasks, one, "prepared", as_json)


@app.command()
def freeze(
    what: _Tasks, directory: StoreOption = DEFAULT_STORE, board: _Board = None, as_json: AsJson = False
) -> None:
    """Freeze the final private boards of official tasks, without fetching their data.

    `prepare` also does this for a task that has no board yet.
    """
    from mlproctor_catalog.builders.kaggle import steps
    from mlproctor_catalog.builders.kaggle.store import CompetitionStore

    store, tasks = CompetitionStore(directory), steps.select(what)
    _require_paths(len(tasks) == 1, board=board)
    platform = open_platform()

    def one(task: "OfficialTask") -> dict[str, Any]:
        evidence = steps.freeze(store, task, platform, board).evidence
        if not as_json:
            say(f"{task.id}: frozen, {_board_text(evidence)}")
            for line in (*evidence.notes, *(f"needs a sign-off: {doubt}" for doubt in evidence.doubts)):
                say(f"  {line}")
        return {"state": "frozen", "board": evidence.model_dump(mode="json")}

    _for_each(tasks, one, "frozen", as_json)


@app.command()
def confirm(
    what: Annotated[str, typer.Argument(metavar="ID", help="A competition's id, or its prepared folder.")],
    directory: StoreOption = DEFAULT_STORE,
    sign_off_board: Annotated[
        bool,
        typer.Option(
            "--sign-off-board",
            help="Also confirm that a board which needs your sign-off is the final private one.",
        ),
    ] = False,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name to record. Default: your login.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Confirm that you have checked a prepared task's brief against its files. Editing the brief undoes this."""
    from mlproctor_catalog.builders.kaggle import steps
    from mlproctor_catalog.builders.kaggle.store import CompetitionStore
    from mlproctor_catalog.official.preparation_record import RECORD

    if (Path(what) / RECORD).is_file():
        directory, what = Path(what).resolve().parent, Path(what).resolve().name
    store, (task, *others) = CompetitionStore(directory), steps.select(what)
    if others:
        raise CommandError("briefs must be confirmed one at a time; give one competition's id")
    record = steps.confirm(store, task, (by or "").strip() or _login(), sign_off_board=sign_off_board)
    folder = store.folder(task.id)
    pending = _pending(folder, record)
    if as_json:
        signed = record.model_dump(mode="json", include={"task", "brief_confirmed", "board_signed_off"})
        print_json({"id": task.id, "folder": str(folder), **signed, "to_do": pending})
        return
    say(f"{task.id}: the brief is confirmed{', and the board signed off' if sign_off_board else ''}")
    _say_next(folder, pending)


def open_platform(tries: int = 5) -> "Competitions | None":
    """None if no credentials are set."""
    from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
    from mlproctor_cli.services.process import load

    settings = load(KaggleSettings)
    if not settings.is_wanted:
        return None

    from mlproctor_broker.platforms.kaggle.competitions import KaggleCompetitions
    from mlproctor_broker.platforms.kaggle.connection import Connection

    return KaggleCompetitions(Connection(settings, tries=tries))


def _require_paths(alone: bool, **paths: Path | None) -> None:
    for option, path in paths.items():
        if path and not path.exists():
            raise CommandError(f"--{option} {path} does not exist")
        if path and not alone and not path.is_dir():
            raise CommandError(f"for several tasks, --{option} must be a folder with a file named for each")


def _for_each(
    tasks: "list[OfficialTask]", step: "Callable[[OfficialTask], dict[str, Any]]", done: str, as_json: bool
) -> None:
    """One task's failure does not stop the rest."""
    from mlproctor_catalog.errors import TaskError

    outcomes = []
    for task in tasks:
        try:
            outcomes.append({"id": task.id, **step(task)})
        except BrokenPipeError:
            raise
        except Exception as error:  # Even a bug that one task's files set off must not cost a night's work.
            reason = str(error) if isinstance(error, TaskError | OSError) else f"unexpected {error!r:.300}"
            outcomes.append({"id": task.id, "state": "failed", "error": reason})
            complain(f"{task.id}: {reason}")
    failed = sum(outcome["state"] == "failed" for outcome in outcomes)
    if as_json:
        print_json(outcomes)
    elif len(tasks) > 1:
        say(f"{len(tasks) - failed} of {len(tasks)} tasks are {done}.")
    if failed:
        raise typer.Exit(2)


def _pending(folder: Path, record: "PreparationRecord") -> list[str]:
    from mlproctor_catalog.official import official_task
    from mlproctor_catalog.official import preparation_record as records

    return [
        *records.interface_problems(official_task(record.competition), record.choices.kind),
        *records.brief_problems(folder, record),
        *records.board_problems(folder, record),
        *records.sign_off_problems(record),
    ]


def _say_prepared(folder: Path, record: "PreparationRecord", made: bool, pending: list[str]) -> None:
    from mlproctor_catalog.files.progress import size_text

    say(f"{record.competition}: {'prepared' if made else 'prepared already'} as {record.task}, in {folder}")
    if made:
        board = f"; board: {_board_text(record.board)}" if record.board else ""
        say(f"  data: {record.files:,} files, {size_text(record.size)}{board}")
        for note in (*record.notes, *(record.board.notes if record.board else ())):
            say(f"  {note}")
    _say_next(folder, pending)


def _say_next(folder: Path, pending: list[str]) -> None:
    for step in pending or [f"run `proctor task add {folder}`"]:
        say(f"  next: {step}")


def _board_text(board: "BoardEvidence") -> str:
    origin = "the platform" if board.pages else f"a file in the layout {board.origin}"
    return f"{board.rows:,} teams, {board.score_decimals} decimals, from {origin}"


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise CommandError("your login has no name; give one with --by") from None
