"""private/preparation.json: what a task folder was made from, and what an operator has vouched for."""

import hashlib
import os
import tomllib
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from mlproctor._atomic import atomic_write
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.config import SETTINGS
from mlproctor_catalog.format.files import file_sha256, list_files
from mlproctor_catalog.format.frozen import Frozen
from mlproctor_catalog.format.task import SubmissionKind, TaskFile
from mlproctor_catalog.format.text import read_text
from mlproctor_catalog.official import Hazard, OfficialTask, official_task
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.wording import counted

RECORD = "private/preparation.json"
LISTING = "private/data.sha256"
BRIEF = "brief.md"


class Signature(Frozen):
    sha256: str
    """Of what was vouched for, so that a change to it undoes the signature."""
    by: str
    at: datetime


class BoardEvidence(Frozen):
    origin: str
    """`platform`, or the layout of the imported file."""
    file_sha256: str | None = None
    frozen_at: datetime
    direction: Direction
    rows: int
    score_decimals: int
    sha256: str
    """Of private/reference.csv."""
    pages: int | None = None
    teams: int | None = None
    """The platform's own count."""
    deadline: datetime | None = None
    differs_from_public: bool | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """What no check can settle. With any, the board counts only once an operator has signed it off."""


class Choices(Frozen):
    """The operator's additions to the catalog's entry. They hold for later preparations too."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    sample: str | None = None
    id_column: str | None = None
    kind: SubmissionKind | None = None


class PreparationRecord(Frozen):
    format: Literal[1] = 1
    competition: str
    task: str
    prepared_at: datetime
    archive: str
    archive_sha256: str | None
    """None where the data came as a folder."""
    choices: Choices = Choices()
    files: int
    size: int
    data_sha256: str
    """Of private/data.sha256, which lists every file."""
    notes: tuple[str, ...] = ()
    generated: dict[str, str]
    """The hashes of the brief and the settings as they were written, which tell an operator's edits apart."""
    board: BoardEvidence | None = None
    brief_confirmed: Signature | None = None
    board_signed_off: Signature | None = None


def read_record(root: Path) -> PreparationRecord | None:
    if not os.path.lexists(root / RECORD):
        return None
    try:
        return PreparationRecord.model_validate_json(read_text(root, RECORD))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its text"
        raise TaskError(
            f"{RECORD} is damaged ({where}: {first['msg']}); move the folder away and prepare the task again"
        ) from None


def write_record(root: Path, record: PreparationRecord) -> None:
    replace_text(root / RECORD, record.model_dump_json(indent=1) + "\n")


def replace_text(path: Path, text: str) -> None:
    """The file is either as it was, or whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, durable=True) as file:
        file.write(text.encode())


def text_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def listing(files: Iterable[TaskFile]) -> str:
    """As `sha256sum --check` reads it, from the task's folder."""
    return "".join(f"{file.sha256}  data/{file.path}\n" for file in files)


def problems(root: Path, data: Iterable[TaskFile] | None = None) -> list[str]:
    """What keeps a prepared folder from being admitted. Give `data` if it is listed already: hashing is slow."""
    try:
        record = read_record(root)
        if record is None:
            return []
        return [
            *interface_problems(official_task(record.competition), record.choices.kind),
            *brief_problems(root, record),
            *board_problems(root, record),
            *sign_off_problems(record),
            *data_problems(root, record, data),
        ]
    except TaskError as error:
        return list(error.problems)


def interface_problems(task: OfficialTask, chosen: SubmissionKind | None) -> Iterator[str]:
    """Every run of such a task would be invalid, and its agent would get the blame."""
    if Hazard.PLATFORM_INTERFACE in task.hazards and (chosen or task.kind) is SubmissionKind.CODE:
        yield (
            f"{task.id} is scored through an interface that inference.py cannot use; leave it out of the "
            "official track"
        )


def brief_problems(root: Path, record: PreparationRecord) -> Iterator[str]:
    command = f"`proctor task confirm {record.competition}`"
    if record.brief_confirmed is None:
        yield f"{BRIEF} is not confirmed; read it against the files in data/, then run {command}"
    elif not (root / BRIEF).is_file() or record.brief_confirmed.sha256 != text_sha256(read_text(root, BRIEF)):
        yield f"{BRIEF} was edited after it was confirmed; read it again, then run {command}"


def board_problems(root: Path, record: PreparationRecord) -> Iterator[str]:
    board, command = record.board, f"`proctor task freeze {record.competition}`"
    if board is None:
        yield f"{RECORD} holds no evidence for {REFERENCE}; freeze the board with {command}"
        return
    if not (root / REFERENCE).is_file() or file_sha256(root / REFERENCE) != board.sha256:
        yield f"{REFERENCE} is not the board that was frozen, so it has no evidence; run {command}"
    try:
        settings = tomllib.loads(read_text(root, SETTINGS))
    except (ValueError, RecursionError):
        return  # Reading the folder reports it.
    source = settings["source"] if isinstance(settings.get("source"), dict) else {}
    for key, found, frozen in (
        ("direction", settings.get("direction"), board.direction.value),
        ("score_decimals", settings.get("score_decimals", 5), board.score_decimals),
        ("source.competition", source.get("competition"), record.competition),
        ("source.score_field", source.get("score_field"), "private"),
    ):
        if found != frozen:
            yield f"{SETTINGS}: {key} is {found!r:.80}, but the board was frozen with {frozen!r}; put it back"


def sign_off_problems(record: PreparationRecord) -> Iterator[str]:
    board, signed = record.board, record.board_signed_off
    if board and board.doubts and not (signed and signed.sha256 == board.sha256):
        yield (
            f"the board needs an operator's sign-off: {'; '.join(board.doubts)}. If it is the complete final "
            f"private board, run `proctor task confirm {record.competition} --sign-off-board`"
        )


def data_problems(
    root: Path, record: PreparationRecord, data: Iterable[TaskFile] | None = None
) -> Iterator[str]:
    now = listing(list_files(root, "data", []) if data is None else data)
    if text_sha256(now) == record.data_sha256:
        return
    changes = ""
    if (root / LISTING).is_file() and file_sha256(root / LISTING) == record.data_sha256:
        before, after = (
            {line[66:]: line[:64] for line in text.split("\n") if line}
            for text in ((root / LISTING).read_text(encoding="utf-8"), now)
        )
        changed = sorted(path for path in before | after if before.get(path) != after.get(path))
        changes = f" in {counted(len(changed), 'file')} ({', '.join(changed[:5]):.300})"
    yield (
        f"data/ has changed since it was prepared{changes}; run `proctor task prepare {record.competition} "
        "--again`, with --allow, --deny or --sample for what should differ"
    )
