"""A competition's archive, downloaded once: the platform throttles an account that asks again and again."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from mlproctor_catalog.builders.kaggle.platform import Cause, Competitions, Unavailable
from mlproctor_catalog.files.disk import require_room
from mlproctor_catalog.files.progress import Progress, size_text
from mlproctor_catalog.official.preparation_record import replace_text

MAX_FRUITLESS_TRIES = 3


class _Begun(BaseModel):
    """What the bytes of a partial download belong to."""

    size: int | None = None
    version: str | None = None


def download(platform: Competitions, slug: str, destination: Path, progress: Progress) -> None:
    """Goes on where an earlier call stopped. `destination` appears only when it is whole."""
    part = destination.with_name(destination.name + ".part")
    note = destination.with_name(destination.name + ".part.json")
    destination.parent.mkdir(parents=True, exist_ok=True)
    furthest, fruitless = _size(part), 0
    while True:
        try:
            _transfer(platform, slug, part, note, progress)
            break
        except Unavailable as error:
            if error.cause is not Cause.INTERRUPTED:
                raise
            fruitless = 0 if _size(part) > furthest else fruitless + 1
            furthest = max(furthest, _size(part))
            if fruitless == MAX_FRUITLESS_TRIES:
                raise Unavailable(
                    Cause.OUTAGE, f"{error}; run the command again to resume after {size_text(_size(part))}"
                ) from error
    part.replace(destination)
    note.unlink(missing_ok=True)


def _transfer(platform: Competitions, slug: str, part: Path, note: Path, progress: Progress) -> None:
    try:
        begun = _Begun.model_validate_json(note.read_bytes())
    except (FileNotFoundError, ValidationError):
        begun = _Begun()
    # Without a version, nothing would show that the rest belongs to the same archive.
    offset = _size(part) if begun.version else 0
    if offset and offset == begun.size:
        return
    with platform.archive(slug, offset, begun.version) as transfer:
        now = _Begun(size=transfer.size, version=transfer.version)
        if transfer.start and (transfer.start != offset or now != begun):
            part.unlink()
            raise Unavailable(Cause.INTERRUPTED, "the archive changed during the download")
        with part.open("ab" if transfer.start else "wb") as file:
            replace_text(note, now.model_dump_json())
            require_room(part.parent, (transfer.size or 0) - transfer.start, "the download")
            progress("downloading", transfer.start, transfer.size)
            for chunk in transfer.chunks:
                file.write(chunk)
                progress("downloading", file.tell(), transfer.size)
            file.flush()
            os.fsync(file.fileno())
    if transfer.size is not None and (got := _size(part)) != transfer.size:
        if got > transfer.size:
            part.unlink()
        raise Unavailable(Cause.INTERRUPTED, f"the download gave {got:,} of {transfer.size:,} bytes")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
