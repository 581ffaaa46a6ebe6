"""The content of the rows' files. Pictures and sounds are written anew, so that nothing but content is left of them."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from mlproctor_catalog.builders.derive import pictures, sounds
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.disk import RESERVE_BYTES
from mlproctor_catalog.format.files import file_sha256
from mlproctor_scoring import decoding
from mlproctor_scoring.archive.unpack import MAX_BYTES

MAX_FILES = 250_000
MAX_CHARACTERS = 100_000

_T = TypeVar("_T")
_THREADS = 4
_BATCH = 256
_PADDED_SHARE = 0.99
# What decoders raise on a damaged file. libsndfile's error is a RuntimeError.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError)


class Kind(StrEnum):
    PICTURE = "picture"
    SOUND = "sound"
    TEXT = "text"


_KINDS = {
    **dict.fromkeys(pictures.SUFFIXES, Kind.PICTURE),
    **dict.fromkeys(sounds.SUFFIXES, Kind.SOUND),
    **dict.fromkeys((".txt", ".text", ".md"), Kind.TEXT),
}


@dataclass
class Contents:
    """Of one column's files, by cell. A file that cannot be read is in `faults` alone."""

    kind: Kind | None
    form: pictures.Form | sounds.Form | None = None
    staged: dict[str, Path] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


def kind_of(name: str) -> Kind | None:
    return _KINDS.get(os.path.splitext(name)[1].lower())


def main_kind(names: Iterable[str]) -> Kind | None:
    """Pictures and sounds often have a caption or an annotation beside them, so they need no majority."""
    counts = Counter(map(kind_of, names))
    return next((kind for kind in Kind if 3 * counts[kind] >= counts.total() > 0), None)


def read(files: Mapping[str, Path], kind: Kind, stage: Path, max_side: int | None) -> Contents:
    """`stage` is a new folder for the rewritten files. Equal content gives equal bytes there."""
    contents = Contents(kind)
    if kind is Kind.TEXT:
        size = 0
        for cell, text in _each(lambda cell: _text(files[cell]), list(files), contents.faults):
            contents.texts[cell] = text
            if (size := size + len(text)) > MAX_BYTES:
                raise TaskError(f"the texts are larger than {MAX_BYTES >> 30} GiB in all; use fewer")
        return contents
    form: pictures.Form | sounds.Form
    if kind is Kind.PICTURE:
        headers = dict(_each(lambda cell: pictures.header(files[cell]), list(files), contents.faults))
        if not headers:
            return contents
        form = pictures.Form.shared_by(list(headers.values()), max_side)
    else:
        rates = dict(_each(lambda cell: sounds.header(files[cell]), list(files), contents.faults))
        if not rates:
            return contents
        form = sounds.Form.shared_by(list(rates.values()))
    stage.mkdir(parents=True)
    targets = {
        cell: stage / f"{at}{form.suffix}" for at, cell in enumerate(files) if cell not in contents.faults
    }

    def write(cell: str) -> str:
        # Else a full disk would pass for damaged files.
        if (room := os.statvfs(stage)).f_bavail * room.f_frsize < RESERVE_BYTES:
            raise TaskError("the disk is nearly full; make room, or choose another place with --out")
        form.write(files[cell], targets[cell])
        return file_sha256(targets[cell])

    contents.form, contents.digests = form, dict(_each(write, list(targets), contents.faults))
    contents.staged = {cell: targets[cell] for cell in contents.digests}
    return contents


def describe(contents: Contents, cells: Sequence[str]) -> np.ndarray:
    """A row of numbers for each cell. Those of a row with no file are 0."""
    look = pictures.describe if contents.kind is Kind.PICTURE else sounds.describe
    found = np.zeros((len(cells), len(look(next(iter(contents.staged.values()))))), np.float32)
    for at, cell in enumerate(cells):
        if cell in contents.staged:
            found[at] = look(contents.staged[cell])
    return found


def pad(files: Sequence[Path]) -> None:
    """Give them one size, by zeros after their end, which decoders pass over. A few huge ones do not set it."""
    sizes = [file.stat().st_size for file in files]
    common = int(np.quantile(sizes, _PADDED_SHARE, method="higher")) if files else 0
    for file, size in zip(files, sizes, strict=True):
        os.truncate(file, max(size, common))


def _text(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4 * MAX_CHARACTERS + 4)
    text = decoding.decode_start(start, whole=len(start) <= 4 * MAX_CHARACTERS)
    if text is None or not text.strip():
        raise ValueError("it holds no text")
    return text[:MAX_CHARACTERS].strip()


def _each(
    work: Callable[[str], _T], cells: Sequence[str], faults: dict[str, str]
) -> Iterator[tuple[str, _T]]:
    """In order, with few files open at once."""

    def attempt(cell: str) -> _T | Exception:
        try:
            return work(cell)
        except TaskError:
            raise
        except _DAMAGE as error:
            return error

    with ThreadPoolExecutor(_THREADS) as pool, warnings.catch_warnings(action="ignore"):
        for start in range(0, len(cells), _BATCH):
            batch = cells[start : start + _BATCH]
            for cell, result in zip(batch, pool.map(attempt, batch), strict=True):
                if isinstance(result, Exception):
                    faults[cell] = f"{result!s:.200}"
                else:
                    yield cell, result
