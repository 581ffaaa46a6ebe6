"""The sample submission, under whatever name and format it came, as data/sample_submission.csv."""

import filecmp
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from mlproctor_catalog.builders.kaggle.selection import is_denied
from mlproctor_catalog.builders.kaggle.unpacking import walk
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, SubmissionKind
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.table import read_table
from mlproctor_scoring.wording import quote, some

_NAME = re.compile(
    r"(?:.*(?:sample|example)[\W_]*(?:submis+ion|submit|entry|solution|prediction|sub(?![a-z])).*"
    r"|(?:.*[\W_])?submission(?:[\W_]*(?:sample|example|format|template).*)?)\.(?:csv|tsv|txt|parquet)",
    re.IGNORECASE,
)
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])id$|^id[\W_])|[a-z]I[dD]$")
_SUMMARY = re.compile(r"(?:(?:grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_HARMLESS_REPAIRS = {"read CRLF or CR line ends"}


@dataclass(frozen=True)
class Sample:
    id_column: str
    target_columns: tuple[str, ...]
    rows: int
    notes: tuple[str, ...]


def take_sample(
    data: Path,
    aside: Path,
    chosen: str | None,
    id_column: str | None,
    kind: SubmissionKind,
    deny: Sequence[str],
) -> Sample:
    """Write the sample to `aside`, and take it and its likes out of `data`."""
    paths = walk(data)
    likes = [path for path in paths if path.count("/") <= 2 and _NAME.fullmatch(path.rpartition("/")[2])]
    likes = [path for path in likes if not is_denied(path, deny)]
    name = _choose(data, paths, likes, chosen, kind)
    origin = data / name if name in paths else Path(name)
    try:
        frame, as_written = _read(origin)
    except (ScoringError, pl.exceptions.PolarsError) as error:
        raise TaskError(f"the sample submission {name} cannot be read: {error}; {_supply(kind)}") from error
    if frame.width < 2 or frame.is_empty():
        raise TaskError(f"the sample submission {name} lacks an id, a prediction or rows; {_supply(kind)}")
    id_column = _id_column(frame, name, id_column, kind)
    if (frame[id_column] == "").any() or _SUMMARY.fullmatch(frame[id_column][-1]):
        raise TaskError(f"the sample submission {name} has a row with no id, or a row of totals; remove it")
    targets = tuple(column for column in frame.columns if column != id_column)
    notes = [f"{name} became {SAMPLE_SUBMISSION}"] if name != SAMPLE_SUBMISSION else []
    if kind is SubmissionKind.FILE and _holds_predictions(frame.select(targets)):
        frame, as_written = frame.with_columns(pl.exclude(id_column).first()), False
        notes.append("the sample held a model's predictions, so every row now has those of the first")
    if as_written:
        shutil.copyfile(origin, aside)
    else:
        frame.select(pl.all().replace("", None)).write_csv(aside)
    for path in {*likes, *({name} & set(paths))}:
        (data / path).unlink()
    if others := [path for path in likes if path != name]:
        notes.append(f"withheld other sample submissions: {', '.join(others[:8])}")
    return Sample(id_column, targets, frame.height, tuple(notes))


def _supply(kind: SubmissionKind) -> str:
    is_code = kind is SubmissionKind.CODE
    rows = "a row for each visible test id (with none, make one up)" if is_code else "a row for each test id"
    return (
        f"write a CSV with the header that the competition's Evaluation page shows and {rows}, "
        "each with the same constant prediction, and give it with --sample FILE"
    )


def _choose(data: Path, paths: list[str], likes: list[str], chosen: str | None, kind: SubmissionKind) -> str:
    if chosen:
        if chosen not in paths and not Path(chosen).is_file():
            found = f"; the data has {', '.join(likes[:8])}" if likes else ""
            raise TaskError(f"--sample {chosen} is neither a file on disk nor a path in the data{found}")
        return chosen
    if not likes:
        top = sorted({path.partition("/")[0] for path in paths})
        raise TaskError(f"the data has no sample submission (it has {some(top)}); {_supply(kind)}")
    depth = min(path.count("/") for path in likes)
    first, *others = (path for path in likes if path.count("/") == depth)
    if all(filecmp.cmp(data / first, data / other, shallow=False) for other in others):
        return first
    raise TaskError(
        f"the data has several sample submissions ({', '.join([first, *others][:8])}); "
        "name the one for the final test set with --sample NAME"
    )


def _read(path: Path) -> tuple[pl.DataFrame, bool]:
    """Every cell as text, and whether the file is plain CSV already."""
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            file.seek(0)
            return pl.read_parquet(file).cast(pl.String).fill_null(""), False
    table = read_table(path)
    if set(table.repairs) <= _HARMLESS_REPAIRS:
        return table.frame, True
    # A spreadsheet that saved it with semicolons gave it decimal commas too.
    frame = table.frame
    for column in frame.columns[1:]:
        if frame[column].str.contains(r"^-?\d+(,\d+)?$").all():
            frame = frame.with_columns(pl.col(column).str.replace(",", "."))
    return frame, False


def _id_column(frame: pl.DataFrame, name: str, chosen: str | None, kind: SubmissionKind) -> str:
    if chosen:
        if chosen not in frame.columns:
            raise TaskError(f"{name} has no column {quote(chosen)}; its columns are {some(frame.columns)}")
        return chosen
    # A later column that merely never repeats is more likely a prediction than an id.
    possible = [column for at, column in enumerate(frame.columns) if at == 0 or _ID_NAME.search(column)]
    possible.sort(key=lambda column: not _ID_NAME.search(column))
    if unique := next((column for column in possible if not frame[column].is_duplicated().any()), None):
        return unique
    if kind is SubmissionKind.CODE:
        return frame.columns[0]  # Only the platform reads what the code writes, and it may take repeats.
    raise TaskError(
        f"the ids of {name} repeat in {some(possible)}; name the column that tells its rows apart with --id-column"
    )


def _holds_predictions(targets: pl.DataFrame) -> bool:
    """Some hosts ship a benchmark model's output as the sample, and an agent could just hand that in."""
    numbers = targets.cast(pl.Float64, strict=False)
    if any(numbers.null_count().row(0)):  # Beside other columns, a text may be the second half of a key.
        return targets.width == 1 and targets.n_unique() > 1
    return bool(max(numbers.select(pl.all().n_unique()).row(0)) > 1)
