"""A task folder, built in scratch space from a competition's archive and its frozen board."""

import re
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.builders.kaggle import selection
from mlproctor_catalog.builders.kaggle.boards import FrozenBoard
from mlproctor_catalog.builders.kaggle.descriptions import describe_data, describe_submission
from mlproctor_catalog.builders.kaggle.samples import Sample, take_sample
from mlproctor_catalog.builders.kaggle.unpacking import unpack
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.progress import Progress
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.config import SETTINGS, settings_text
from mlproctor_catalog.format.files import file_sha256, list_files
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, Source, SubmissionKind
from mlproctor_catalog.official import OfficialTask, official_tasks
from mlproctor_catalog.official.preparation_record import (
    BRIEF,
    LISTING,
    BoardEvidence,
    Choices,
    PreparationRecord,
    listing,
    replace_text,
    text_sha256,
)

_HAND_IN = "## What to hand in"


def source_of(task: OfficialTask) -> Source:
    return Source(
        names=task.names,
        url=f"https://www.kaggle.com/competitions/{task.id}",
        platform="kaggle",
        competition=task.id,
        score_field="private",
    )


def build(
    draft: Path,
    task: OfficialTask,
    task_id: str,
    archive: Path,
    board: FrozenBoard,
    choices: Choices,
    max_bytes: int | None,
    progress: Progress,
) -> PreparationRecord:
    """Writes all of the folder but its record, which the caller may add to."""
    source, data, kind = source_of(task), draft / "data", choices.kind or task.kind
    allow, deny = task.allow + choices.allow, task.deny + choices.deny
    draft.mkdir()
    inner = unpack(
        archive,
        data,
        skip=lambda path: selection.is_denied(path, deny),
        max_bytes=max_bytes,
        progress=progress,
    )
    selection.unwrap(data)

    progress("choosing files")
    aside = draft / SAMPLE_SUBMISSION
    sample = take_sample(data, aside, choices.sample, choices.id_column, kind, deny)
    withheld = selection.withhold(data, allow, deny, source, inner.dropped)
    notes = [*sample.notes, *selection.notes_on(withheld)]
    lines = (f"{reason.name.lower()}\t{path}\n" for reason, paths in withheld.items() for path in paths)
    replace_text(draft / selection.WITHHELD, "".join(lines))
    if not any(data.iterdir()):
        raise TaskError(
            f"no file but the sample is left for agents ({'; '.join(notes) or 'the archive held no other'}); "
            "check that the archive is this competition's, and what --allow and --deny name"
        )
    if selection.Reason.UNKNOWN in withheld:
        notes.append(f"{selection.WITHHELD} lists every file that was withheld")
    aside.rename(data / SAMPLE_SUBMISSION)
    notes += (renamed := selection.rename_giveaways(data, source))
    if kind is SubmissionKind.CODE and (renamed or inner.unpacked):
        notes.append(
            "files were renamed or unpacked, but the platform runs code on its own copy of the data; "
            "if that is laid out otherwise, say how in the brief"
        )
    if kind is SubmissionKind.CODE and withheld.keys() - {selection.Reason.TELLING}:
        notes.append(
            "on the platform, code can look outside its data folder and read what was withheld; "
            "if that holds test labels, review each run's code or leave the task out"
        )

    progress("hashing")
    faults: list[str] = []
    files = list_files(draft, "data", faults)
    if faults:
        raise TaskError(faults)
    archive_sha256 = None if archive.is_dir() else file_sha256(archive)

    progress("describing")
    parts = (
        _catalog_brief(task, kind),
        describe_data(data, files, source),
        describe_submission(sample, kind),
    )
    brief = "\n\n".join(part.strip() for part in parts) + "\n"
    notes += source_scan.scan_text(BRIEF, brief, source, source_scan.Reading.PROSE)
    settings = _settings(task, task_id, sample, kind, board.evidence)
    listed = listing(files)
    for name, text in ((BRIEF, brief), (SETTINGS, settings), (REFERENCE, board.reference), (LISTING, listed)):
        replace_text(draft / name, text)
    return PreparationRecord(
        competition=task.id,
        task=task_id,
        prepared_at=datetime.now(UTC).replace(microsecond=0),
        archive=str(archive.absolute()),
        archive_sha256=archive_sha256,
        choices=choices,
        files=len(files),
        size=sum(file.size for file in files),
        data_sha256=text_sha256(listed),
        notes=tuple(notes),
        generated={BRIEF: text_sha256(brief), SETTINGS: text_sha256(settings)},
        board=board.evidence,
    )


def _catalog_brief(task: OfficialTask, kind: SubmissionKind) -> str:
    """The last section of a brief is the same for all tasks of a kind."""
    if kind is task.kind:
        return task.brief
    like = next(other for other in official_tasks() if other.kind is kind)
    return task.brief.partition(_HAND_IN)[0] + _HAND_IN + like.brief.partition(_HAND_IN)[2]


def with_board(settings: str, board: BoardEvidence) -> str:
    """The text of task.toml, with the two keys that come from the board set anew and all else as it was."""
    for key, value in _board_keys(board).items():
        line = settings_text({key: value}).strip()
        settings, found = re.subn(rf"(?m)^[ \t]*{key}[ \t]*=.*$", line, settings, count=1)
        if not found:
            settings = f"{line}\n{settings}"
    return settings


def _board_keys(board: BoardEvidence) -> dict[str, JsonValue]:
    return {"score_decimals": board.score_decimals, "frozen_at": f"{board.frozen_at:%Y-%m-%dT%H:%M:%SZ}"}


def _settings(
    task: OfficialTask, task_id: str, sample: Sample, kind: SubmissionKind, board: BoardEvidence
) -> str:
    tables = {
        "id": task_id,
        "tier": task.tier.value,
        "track": "official",
        "metric": task.metric_name,
        "direction": task.metric_direction.value,
        **_board_keys(board),
        "metric_options": task.metric_options or None,
        "submission": {
            "kind": kind.value,
            "id_column": sample.id_column,
            "target_columns": list(sample.target_columns),
        },
        "source": source_of(task).model_dump(mode="json", exclude_none=True),
    }
    return settings_text(tables)
