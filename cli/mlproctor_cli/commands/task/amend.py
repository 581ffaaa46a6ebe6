"""`proctor task withdraw`, `retire` and `correct`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.commands.connection import Home, connect, connect_or_start
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.tasks import Amended


app = typer.Typer()

_TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]
_Reason = Annotated[str, typer.Option(help="The reason, which is recorded in the signed log.")]
_Version = Annotated[
    str | None, typer.Option(metavar="SHA256", help="Apply this only to the task's version with this hash.")
]


@app.command()
def withdraw(
    task: _TaskId,
    reason: _Reason,
    version: _Version = None,
    as_json: AsJson = False,
) -> None:
    """Withdraw a task, so that it takes no new runs and no longer counts.

    Closed experiments get new totals beside their old ones.
    """
    from mlproctor._admin.resource import unchecked
    from mlproctor._admin.tasks import Withdrawal

    with connect() as admin:
        amended = admin.tasks.withdraw(task, unchecked(Withdrawal, reason=reason, task_sha256=version))
    _show(amended, f"{task} is withdrawn", as_json)


@app.command()
def retire(task: _TaskId, version: _Version = None, home: Home = None, as_json: AsJson = False) -> None:
    """Retire a task permanently, so that its labels may be published.

    Its results stand, but later runs are not ranked.
    """
    from mlproctor._admin.resource import unchecked
    from mlproctor._admin.tasks import Retirement

    with connect_or_start(home) as admin:
        retired = admin.tasks.retire(task, unchecked(Retirement, task_sha256=version))
    if as_json:
        print_json(retired)
        return
    say(
        f"{task} {'is retired' if retired.changed else 'was retired already'} (log entry {retired.log_index})."
    )
    for other in retired.same_labels:
        say(
            f"{other} has the same labels, so it takes no ranked runs either. Retire it too before you open them."
        )
    for experiment in retired.open_experiments:
        say(f"The open experiment {experiment} can begin no more runs on these labels.")


@app.command()
def correct(
    task: _TaskId,
    board: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="The new board: a table with the columns id,score, or a sealed snapshot (.json).",
        ),
    ],
    reason: _Reason,
    replaces: Annotated[
        str | None,
        typer.Option(metavar="SHA256", help="The snapshot to replace. Default: the task's current one."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replace a task's board. Finished runs and closed experiments get new figures beside their old ones."""
    from mlproctor._admin.resource import unchecked
    from mlproctor._admin.tasks import Correction
    from mlproctor_catalog.format.board import with_rows_of
    from mlproctor_scoring.documents import read_json

    with connect() as admin:
        current = {each.id: each.snapshot_sha256 for each in admin.tasks.all()}
        if task in current and not (replaces or current[task]):
            raise CommandError(
                f"{task!r} has no board to correct; give it private/reference.csv and add it again"
            )
        replaces = replaces or current.get(task)
        if replaces is None:
            raise CommandError(f"there is no task {task!r}; `proctor task list` shows them")
        if board.suffix.lower() == ".json":
            snapshot = read_json(board)
        else:
            snapshot = with_rows_of(board, admin.audit.snapshot(replaces))
        correction = unchecked(Correction, reason=reason, replaces=replaces, snapshot=snapshot)
        amended = admin.tasks.correct(task, correction)
    _show(amended, f"{task} has its new snapshot", as_json)


def _show(amended: "Amended", done: str, as_json: bool) -> None:
    if as_json:
        print_json(amended)
        return
    say(f"{done} (log entry {amended.log_index}). Finished runs that this affects: {amended.runs}.")
    if amended.experiments:
        rows = ((each.experiment, each.old_overall, each.overall) for each in amended.experiments)
        print_table(("experiment", "old overall", "new overall"), rows)
