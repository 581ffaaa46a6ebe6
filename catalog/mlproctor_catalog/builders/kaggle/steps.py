"""What an operator does to an official task: freeze its board, prepare its folder, and confirm it."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.builders.kaggle import boards, build
from mlproctor_catalog.builders.kaggle.boards import FrozenBoard
from mlproctor_catalog.builders.kaggle.downloads import download
from mlproctor_catalog.builders.kaggle.platform import Cause, Competitions, Unavailable
from mlproctor_catalog.builders.kaggle.store import CompetitionStore
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.archives import Damaged
from mlproctor_catalog.files.leaderboard_csv import find_board_file
from mlproctor_catalog.files.progress import Progress, silent
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.config import SETTINGS
from mlproctor_catalog.format.task import SubmissionKind
from mlproctor_catalog.format.text import read_text
from mlproctor_catalog.official import OfficialTask, official_task, official_tasks
from mlproctor_catalog.official.preparation_record import (
    BRIEF,
    RECORD,
    Choices,
    PreparationRecord,
    Signature,
    board_problems,
    read_record,
    replace_text,
    text_sha256,
    write_record,
)
from mlproctor_scoring.spec import Tier

NO_CREDENTIALS = "no Kaggle credentials are set (PROCTOR_KAGGLE_TOKEN; see docs/official.md)"

_ADDRESS = re.compile(r"kaggle\.com/(?:c|competitions)/([\w-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """With nothing set, a task that is prepared already is left as it is."""

    archive: Path | None = None
    board: Path | None = None
    choices: Choices = field(default_factory=Choices)
    again: bool = False
    max_bytes: int | None = None


def select(what: str) -> list[OfficialTask]:
    """A slug, a tier or `all`. The platform answers a wrong slug with "permission denied", so it never gets one."""
    if what.lower() in ("all", *Tier):
        return [task for task in official_tasks() if what.lower() in ("all", task.tier)]
    if address := _ADDRESS.search(what):
        raise TaskError(f"{what} is an address; give the competition's id, {address[1]}")
    return [official_task(what)]


def find_archive(place: Path, slug: str, *, alone: bool) -> Path:
    """The file itself, or this competition's in a folder of them. For a task `alone`, a folder may be the data."""
    if not place.exists():
        raise TaskError(f"{place} does not exist")
    for ending in (".zip", ".7z", ".tar.gz", ".tgz", ".tar", ""):
        if (place / f"{slug}{ending}").exists():
            return place / f"{slug}{ending}"
    if not alone:
        raise TaskError(f"{place} holds no {slug}.zip")
    return place


def freeze(
    store: CompetitionStore, task: OfficialTask, platform: Competitions | None, saved: Path | None
) -> FrozenBoard:
    """Freeze the board anew, for the next preparation and in the task's folder if there is one."""
    with store.working_on(task.id):
        record = _earlier(store, task)
        board = _freeze(store, task, platform, saved)
        if record:
            _put_board(store.folder(task.id), record, board)
        return board


def prepare(
    store: CompetitionStore,
    task: OfficialTask,
    platform: Competitions | None,
    request: Request,
    progress: Progress = silent,
) -> tuple[PreparationRecord, bool]:
    """The task's record, and whether anything was made. A failure leaves the folder as it was."""
    folder = store.folder(task.id)
    with store.working_on(task.id) as scratch:
        earlier = _earlier(store, task)
        choices = _merged(earlier.choices if earlier else Choices(), request.choices)
        rebuild = request.again or request.archive or not earlier or request.choices != Choices()
        if earlier and not rebuild and not request.board:
            return earlier, False
        boards.require_final(task, None)
        board = None if request.board else _board_in(folder, earlier) or store.board(task.id)
        if board is None:
            progress("freezing the board")
            board = _freeze(store, task, platform, request.board)
        if earlier and not rebuild:
            return _put_board(folder, earlier, board), True

        if platform and (not earlier or request.choices.kind):
            _require_kind(task, platform, choices)
        archive = (
            request.archive
            or _kept_archive(store, task, earlier)
            or _download(store, task, platform, progress)
        )
        draft, task_id = scratch / "draft", earlier.task if earlier else store.opaque_id(task.id)
        try:
            record = build.build(draft, task, task_id, archive, board, choices, request.max_bytes, progress)
        except Damaged as error:
            if archive != store.download(task.id):
                raise
            archive.unlink()
            raise TaskError(
                f"{error}; it was removed, so run the command again to download it anew"
            ) from error
        if earlier:
            record = _carry_over(folder, earlier, draft, record)
        write_record(draft, record)
        store.publish(task.id, draft)
        return record, True


def confirm(
    store: CompetitionStore, task: OfficialTask, by: str, *, sign_off_board: bool
) -> PreparationRecord:
    folder = store.folder(task.id)
    with store.working_on(task.id):
        record = read_record(folder)
        if record is None:
            raise TaskError(
                f"{task.id} is not prepared in {store.root}; run `proctor task prepare {task.id}`"
            )
        brief = read_text(folder, BRIEF)
        faults = source_scan.scan_text(BRIEF, brief, build.source_of(task), source_scan.Reading.PROSE)
        if not brief.strip():
            faults.append(f"{BRIEF} is empty; `proctor task prepare {task.id} --again` writes it anew")
        if sign_off_board:
            faults += board_problems(folder, record)
        if faults:
            raise TaskError(faults)
        now = datetime.now(UTC).replace(microsecond=0)
        signed = {"brief_confirmed": Signature(sha256=text_sha256(brief), by=by, at=now)}
        if sign_off_board and record.board:
            signed["board_signed_off"] = Signature(sha256=record.board.sha256, by=by, at=now)
        record = record.model_copy(update=signed)
        write_record(folder, record)
        return record


def _earlier(store: CompetitionStore, task: OfficialTask) -> PreparationRecord | None:
    folder = store.folder(task.id)
    record = read_record(folder)
    if record is None and os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise TaskError(
            f"{folder} exists but has no {RECORD}, so mlproctor will not replace it; move it away"
        )
    if record and record.competition != task.id:
        raise TaskError(f"{folder} was prepared from {record.competition}; move it away")
    return record


def _merged(earlier: Choices, new: Choices) -> Choices:
    return Choices(
        allow=_added_up(earlier.allow + new.allow),
        deny=_added_up(earlier.deny + new.deny),
        sample=new.sample or earlier.sample,
        id_column=new.id_column or earlier.id_column,
        kind=new.kind or earlier.kind,
    )


def _added_up(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """So that labels never come back, nor data goes, by an oversight. An empty pattern clears those before it."""
    return tuple(sorted(set(takewhile(bool, reversed(patterns)))))


def _freeze(
    store: CompetitionStore, task: OfficialTask, platform: Competitions | None, saved: Path | None
) -> FrozenBoard:
    if saved:
        file = find_board_file(saved, task.id)
        try:
            board = boards.import_board(task, file, platform)
        except Unavailable:
            # The platform's failure is often why a board is imported. The evidence shows what was not compared.
            board = boards.import_board(task, file)
    else:
        boards.require_final(task, None)
        if platform is None:
            raise Unavailable(
                Cause.CREDENTIALS, f"{NO_CREDENTIALS}; set them, or import a board with --board"
            )
        board = boards.fetch_board(task, platform)
    kept = store.board(task.id)
    # The same board keeps its date, so that freezing again does not make a new snapshot.
    if kept and kept.evidence.model_copy(update={"frozen_at": board.evidence.frozen_at}) == board.evidence:
        return kept
    store.keep_board(task.id, board)
    return board


def _board_in(folder: Path, record: PreparationRecord | None) -> FrozenBoard | None:
    if record is None or record.board is None or not (folder / REFERENCE).is_file():
        return None
    text = (folder / REFERENCE).read_bytes().decode(errors="replace")
    return (
        FrozenBoard(reference=text, evidence=record.board)
        if text_sha256(text) == record.board.sha256
        else None
    )


def _put_board(folder: Path, record: PreparationRecord, board: FrozenBoard) -> PreparationRecord:
    """The record comes last: until it is written, admission finds a board without evidence."""
    before = read_text(folder, SETTINGS)
    after = build.with_board(before, board.evidence)
    generated = dict(record.generated)
    if generated.get(SETTINGS) == text_sha256(before):
        generated[SETTINGS] = text_sha256(after)
    replace_text(folder / REFERENCE, board.reference)
    replace_text(folder / SETTINGS, after)
    record = record.model_copy(update={"board": board.evidence, "generated": generated})
    write_record(folder, record)
    return record


def _kept_archive(
    store: CompetitionStore, task: OfficialTask, earlier: PreparationRecord | None
) -> Path | None:
    places = [*([Path(earlier.archive)] if earlier else []), store.download(task.id)]
    return next((place for place in places if place.exists()), None)


def _require_kind(task: OfficialTask, platform: Competitions, choices: Choices) -> None:
    # Data on disk can be prepared while the platform is away, and `catalog status` asks again.
    with contextlib.suppress(Unavailable):
        kind = SubmissionKind.CODE if platform.competition(task.id).takes_code else SubmissionKind.FILE
        if kind is not (choices.kind or task.kind):
            raise TaskError(
                f"the platform takes {kind} submissions, not {choices.kind or task.kind} ones; "
                f"run `proctor task prepare {task.id} --kind {kind}`"
            )


def _download(
    store: CompetitionStore, task: OfficialTask, platform: Competitions | None, progress: Progress
) -> Path:
    if platform is None:
        raise Unavailable(Cause.CREDENTIALS, f"{NO_CREDENTIALS}; set them, or give the data with --archive")
    download(platform, task.id, store.download(task.id), progress)
    return store.download(task.id)


def _carry_over(
    folder: Path, earlier: PreparationRecord, draft: Path, record: PreparationRecord
) -> PreparationRecord:
    """An operator's edits and own files outlive a new preparation, and so does a signature that still fits."""
    notes = list(record.notes)
    for name in (BRIEF, SETTINGS):
        try:
            text = read_text(folder, name)
        except TaskError:
            text = None
        if not (folder / name).is_file() or (
            text is not None and text_sha256(text) == earlier.generated.get(name)
        ):
            continue
        if text and text.strip() and earlier.generated.get(name) == record.generated[name]:
            shutil.copyfile(folder / name, draft / name)
            notes.append(f"kept your edits of {name}; delete the file first to have it written anew")
        else:
            kept = f"private/{earlier.prepared_at:%Y%m%dT%H%M%S}-{name}"
            shutil.copyfile(folder / name, draft / kept)
            notes.append(f"{name} was written anew; your edited one is {kept}")
    for area in (Path(), Path("private")):
        for name in set(os.listdir(folder / area)) - set(os.listdir(draft / area)):
            old, new = folder / area / name, draft / area / name
            if old.is_dir() and not old.is_symlink():
                shutil.copytree(old, new, symlinks=True)
            else:
                shutil.copy2(old, new, follow_symlinks=False)
    same_data = earlier.data_sha256 == record.data_sha256
    return record.model_copy(
        update={
            "notes": tuple(notes),
            "brief_confirmed": earlier.brief_confirmed if same_data else None,
            "board_signed_off": earlier.board_signed_off,
        }
    )
