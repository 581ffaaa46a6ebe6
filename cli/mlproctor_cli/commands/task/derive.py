"""`proctor task derive`: an offline task from training data alone."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.commands.task.prepare import DEFAULT_STORE, StoreOption
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_fields, print_json, say

app = typer.Typer()


class _Split(StrEnum):
    RANDOM = "random"
    GROUPED = "grouped"
    CHRONOLOGICAL = "chronological"


@app.command()
def derive(
    parent: Annotated[
        str,
        typer.Argument(
            metavar="ID|DIR|TABLE",
            help="A prepared official task, a task folder, a folder with a subfolder for each class, or a "
            "labelled table.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The new task's folder. By default, it is made here and named after the new id or the data.",
        ),
    ] = None,
    directory: StoreOption = DEFAULT_STORE,
    split: Annotated[
        _Split | None,
        typer.Option(help="How to split the rows. Default: what the catalog suggests, or random."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column that holds the group or the time, for a grouped or chronological split.",
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="The seed for the split and the new ids.")
    ] = 17,
    test_fraction: Annotated[
        float, typer.Option(help="The share of the rows to hold out for testing.")
    ] = 0.2,
    train: Annotated[
        str | None, typer.Option(metavar="FILE", help="The training table, under data/.")
    ] = None,
    test: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The test table, of which only the column names are read."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The label column. Default: the one in the source task's submission, or `label`.",
        ),
    ] = None,
    join: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Add this table's columns, matching rows on the columns that both tables have.",
        ),
    ] = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Copy these files as they are.")
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Remove this column from the training and test data."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The metric. Default: the source task's, or for class folders accuracy or mcc.",
        ),
    ] = None,
    keep_ids: Annotated[
        bool, typer.Option("--keep-ids", help="Keep the rows' ids instead of drawing new ones.")
    ] = False,
    files: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="The folder of the files that the table's rows name. By default, they are looked for near the table.",
        ),
    ] = None,
    keep_files: Annotated[
        bool, typer.Option("--keep-files", help="Rename the rows' files, but leave their bytes as they are.")
    ] = False,
    max_side: Annotated[
        int,
        typer.Option(min=8, metavar="PIXELS", help="Scale the pictures in class folders down to this size."),
    ] = 512,
    fit_rows: Annotated[
        int, typer.Option(min=100, help="The most examples that a reference system is fitted on.")
    ] = 20_000,
    reference: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Your own board: a folder of submissions, or a table of id,score."),
    ] = None,
    no_board: Annotated[
        bool, typer.Option("--no-board", help="Fit no reference systems, so that runs get only a raw score.")
    ] = False,
    draft: Annotated[
        bool, typer.Option("--draft", help="Write the task without its board, and do not check it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make an offline task, with its own board, from a table, a folder of classes or another task's training data."""
    if not 0 < test_fraction < 1:
        raise CommandError("--test-fraction must lie between 0 and 1, such as 0.2")
    source, is_task = _source(parent, directory)

    from mlproctor_catalog.builders.derive import making, own_data
    from mlproctor_catalog.builders.derive.recipe import Recipe
    from mlproctor_catalog.official import SplitKind

    recipe = Recipe(
        split=SplitKind(split) if split else None,
        by=by,
        seed=seed,
        test_fraction=test_fraction,
        train=train,
        test=test,
        target=target,
        join=tuple(join or ()),
        include=tuple(include or ()),
        drop=tuple(drop or ()),
        metric=metric,
        files=files,
        keep_ids=keep_ids,
        keep_files=keep_files,
        max_side=max_side,
        board=not no_board,
        fit_rows=fit_rows,
    )
    tell = complain if sys.stderr.isatty() else lambda _: None
    make = making.derive if is_task else own_data.derive
    derived = make(source, recipe, out, reference=reference, draft=draft, tell=tell)
    record = derived.record
    for warning in (*record.notes, *derived.warnings):
        complain(f"warning: {warning}")
    if as_json:
        summary = {
            "id": record.task,
            "path": str(derived.path),
            "admitted": not draft,
            "warnings": derived.warnings,
        }
        print_json(summary | record.model_dump(mode="json", exclude={"task"}))
        return
    used = record.recipe
    print_fields(
        [
            ("task", record.task),
            ("folder", derived.path),
            *([("metric", used.metric)] if used.metric else []),
            ("split", f"{used.split}{f' by {used.by}' if used.by else ''}, seed {used.seed}"),
            ("rows", f"{record.train_rows:,} to train on, {record.test_rows:,} to test on"),
            ("files", f"{record.attached_files:,}"),
            (
                "board",
                f"{len(record.board.scores)} systems ({record.board.origin})" if record.board else "none",
            ),
        ]
    )
    if draft:
        say("\nRun your systems on its data/, then repeat the command with --reference and another --out.")
    else:
        say("\nIt passes admission. Read its brief.md, then install it with `proctor task add`.")


def _source(parent: str, store: Path) -> tuple[Path, bool]:
    """Where the data are, and whether that is a task's folder."""
    from mlproctor_catalog.builders.kaggle.store import CompetitionStore
    from mlproctor_catalog.format.config import SETTINGS
    from mlproctor_catalog.official import official_task, official_tasks

    path = Path(parent)
    if (path / SETTINGS).is_file():
        return path, True
    # A folder that is merely named after an official task does not hide that task.
    if path.is_file() or (path.is_dir() and all(task.id != parent for task in official_tasks())):
        return path, False
    if "/" in parent or path.suffix:
        raise CommandError(f"{parent} does not exist; give a table, a folder, or a prepared task's id")
    slug = official_task(parent).id
    if not (folder := CompetitionStore(store).folder(slug)).is_dir():
        raise CommandError(f"{slug} is not in {folder.parent}; run `proctor task prepare {slug}` first")
    return folder, True
