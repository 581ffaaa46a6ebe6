"""The steps of a derivation. The folder is built aside, and appears only once it is whole and admitted."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path

import polars as pl

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.admission.public_tables import SAMPLE
from mlproctor_catalog.builders.derive import boards, features, labels, media, texts
from mlproctor_catalog.builders.derive.cutting import Cut, cut
from mlproctor_catalog.builders.derive.parent import Parent, is_test_side, open_parent, with_hints
from mlproctor_catalog.builders.derive.recipe import RECORD, ROWS, Derivation, Recipe
from mlproctor_catalog.builders.derive.tables import SUFFIXES, read_header
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import require_vacant
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.config import SETTINGS
from mlproctor_catalog.format.files import file_sha256, list_files
from mlproctor_catalog.format.folder import ANSWERS
from mlproctor_catalog.official.preparation_record import LISTING, listing
from mlproctor_scoring import metrics, submission
from mlproctor_scoring.metrics import Metric
from mlproctor_scoring.spec import SubmissionSpec


@dataclass(frozen=True)
class Derived:
    path: Path
    record: Derivation
    warnings: tuple[str, ...]
    """Admission's."""


def derive(
    root: Path,
    recipe: Recipe,
    out: Path | None = None,
    *,
    task_id: str | None = None,
    reference: Path | None = None,
    draft: bool = False,
    home: Path | None = None,
    noted: Sequence[str] = (),
    tell: Callable[[str], None] = lambda _: None,
) -> Derived:
    """The id defaults to a hash, and `out` to a folder of that name. A `draft` has no board, and is not checked.

    `home` and `noted` come from `own_data`.
    """
    if reference is not None and draft:
        raise TaskError("a draft has no board; give --draft or --reference, not both")
    if reference is not None and not recipe.board:
        raise TaskError("--reference gives the task a board; give it or --no-board, not both")
    if recipe.files is not None and home is None:
        raise TaskError("--files is for a table of your own; a task's files are in its data/")
    if reference is not None and not reference.exists():
        raise TaskError(f"{reference} does not exist; give a folder of submissions, or a table of id,score")
    beside = Path.cwd() if out is None else out.resolve().parent
    if beside.is_relative_to((root / "data").resolve()):
        raise TaskError(
            f"{beside} is inside the original task's data/, which agents see; choose another --out"
        )
    if out is not None:
        require_vacant(out)
    parent = open_parent(root, home)
    spec, metric = _scoring(parent, recipe)
    inputs: dict[str, str] = {}
    notes = list(noted)
    beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".deriving-", dir=beside) as scratch:
        tell("reading and splitting the training data")
        sides = cut(parent, with_hints(parent, recipe), spec, metric, inputs, notes, Path(scratch, "staged"))
        included = _included(parent, sides, spec)
        problem = None
        if recipe.board and not draft and not reference:
            notes += features.misformatted(sides.test.drop(spec.id_column, *sides.file_columns))
            problem = boards.learning_problem(sides, spec, metric)
        if problem and (included or len(sides.media) < len(sides.file_columns) + sides.id_has_files):
            notes.append(
                "the reference systems do not read all the files, so one that does may beat them all"
            )
        folder = Path(scratch, "task")
        _write_data(folder, parent, sides, spec, metric, included)
        if faults := submission.answer_problems(spec, folder / ANSWERS):
            raise TaskError(f"the held-out labels cannot be scored: {fault}" for fault in faults)
        board = None
        if problem:
            board = boards.fitted(folder, spec, problem, sides.answers[spec.id_column], tell)
        elif reference:
            board = boards.supplied(folder, spec, metric, reference)
        if board:
            pl.DataFrame({"id": list(board.scores), "score": list(board.scores.values())}).write_csv(
                folder / REFERENCE
            )
        (folder / LISTING).write_bytes(listing(list_files(folder, "data", [])).encode())
        made_of = f"{file_sha256(folder / LISTING)} {file_sha256(folder / ANSWERS)} {spec.model_dump_json()}"
        task_id = task_id or f"task-{hashlib.sha256(made_of.encode()).hexdigest()[:12]}"
        now = datetime.now(UTC).replace(microsecond=0)
        (folder / "brief.md").write_bytes(texts.brief(parent, sides, spec, metric, included).encode())
        (folder / SETTINGS).write_bytes(
            texts.settings(parent, recipe, task_id, spec, metric, board, now).encode()
        )
        written = (LISTING, ANSWERS, ROWS, REFERENCE, "brief.md", SETTINGS)
        record = Derivation(
            task=task_id,
            derived_at=now,
            parent=parent.settings.id,
            competition=parent.settings.source.competition,
            inputs=inputs,
            recipe=sides.recipe,
            train_rows=sides.train.height,
            test_rows=sides.test.height,
            train_only_columns=sides.train_only,
            attached_files=len(sides.files),
            outputs={name: file_sha256(folder / name) for name in written if (folder / name).exists()},
            board=board,
            libraries={
                name: version(name) for name in ("numpy", "pillow", "polars", "scikit-learn", "scipy")
            },
            notes=tuple(notes),
        )
        (folder / RECORD).write_bytes(f"{record.model_dump_json(indent=1)}\n".encode())
        warnings = () if draft else _admitted(folder, tell)
        out = beside / task_id if out is None else out.resolve()
        require_vacant(out)
        folder.replace(out)
    return Derived(out, record, warnings)


def _scoring(parent: Parent, recipe: Recipe) -> tuple[SubmissionSpec, Metric]:
    settings = parent.settings
    name = recipe.metric or settings.metric
    if name not in metrics.METRICS and recipe.metric is None:
        raise TaskError(
            f"only its platform can compute this task's metric, {name}; to practise under another, pass "
            f"--metric with one of {', '.join(sorted(metrics.METRICS))}"
        )
    options = settings.metric_options if name == settings.metric else {}
    metric = metrics.lookup(name, options)
    spec = SubmissionSpec(
        id_column=settings.submission.id_column,
        target_columns=settings.submission.target_columns,
        metric=name,
        metric_options=options,
        # Only a scale's order has to be declared. Other classes are found in the new tables.
        classes=settings.submission.classes if metric.cells is metrics.Cells.RATING else None,
    )
    return spec, metric


def _included(parent: Parent, sides: Cut, spec: SubmissionSpec) -> list[str]:
    recipe, names = sides.recipe, set[str]()
    barred = {recipe.train, recipe.test, *sides.files.values()}
    for pattern in recipe.include:
        found = [path for path in parent.files if fnmatchcase(path, pattern)]
        found = [path for path in found if path not in barred and not is_test_side(path)]
        if not found:
            raise TaskError(
                f"--include {pattern!r} matches nothing but the training table, its rows' files and the test set"
            )
        names.update(found)
    renumbered = not (recipe.keep_ids or sides.id_is_time)
    for name in names:
        if name in sides.files or name == "train.csv":
            raise TaskError(f"data/{name} cannot be included, since the new task has a file of that name")
        if (
            renumbered
            and name.lower().endswith(SUFFIXES)
            and spec.id_column in read_header(parent.data, name)
        ):
            raise TaskError(f"data/{name} refers to rows by their old ids; use --join, or add --keep-ids")
    return sorted(names)


def _write_data(
    folder: Path, parent: Parent, sides: Cut, spec: SubmissionSpec, metric: Metric, included: list[str]
) -> None:
    targets = spec.target_columns
    guess = labels.blind_guess(
        sides.train_labels[targets], sides.answers[targets], metric, boards.listed(spec)
    )
    tables = {
        "data/train.csv": sides.train,
        "data/test.csv": sides.test,
        SAMPLE: pl.DataFrame([sides.answers[spec.id_column], *guess]),
        ANSWERS: sides.answers,
        ROWS: sides.origins,
    }
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # As nulls, empty cells are written without quotes.
        table.with_columns(pl.col(pl.String).replace("", None)).write_csv(folder / name)
    # In the order of the new names and without the old times, since either could follow the classes.
    for name, source in sorted((sides.files | {name: name for name in included}).items()):
        if not (target := folder / "data" / name).resolve().is_relative_to((folder / "data").resolve()):
            raise TaskError(f"{name!r} cannot be a file's name; leave out --keep-ids")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(parent.data / source, target)
    for names in sides.padded:
        media.pad([folder / "data" / name for name in names])
    if (parent.root / "NOTICE").is_file():
        shutil.copyfile(parent.root / "NOTICE", folder / "NOTICE")


def _admitted(folder: Path, tell: Callable[[str], None]) -> tuple[str, ...]:
    tell("running the admission checks")
    report = admit(folder)
    if not report.admitted:
        raise TaskError(
            [
                "the derived task fails admission, so it was not kept (--draft keeps it, and --drop leaves a "
                "column out):",
                *report.problems,
            ]
        )
    return report.warnings
