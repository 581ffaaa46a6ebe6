"""Which of a competition's files an agent gets, and under what names."""

import os
import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from fnmatch import translate
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath

from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.builders.kaggle.unpacking import walk
from mlproctor_catalog.format.task import Source
from mlproctor_catalog.format.text import MAX_TEXT_BYTES, peek_text
from mlproctor_scoring.wording import counted

WITHHELD = "private/withheld.txt"

_DOCUMENT = re.compile(
    r"(?:readme|licen[cs]e|notice|citation|(?:data[ _-]?)?description)[^.]*(?:\.(?:txt|cff))?"
    r"|.*\.(?:md|rst|html?|py|r|ipynb)",
    re.IGNORECASE,
)
# Their text cannot be searched, and a host's own documents nearly always carry its name.
_CLOSED_DOCUMENTS = (".pdf", ".doc", ".docx", ".rtf", ".odt", ".ppt", ".pptx")
# The millions of files that are named by a number or a hash need no search.
_SERIAL = re.compile(r"[\d_-]*\.\w{1,7}|(?=\D*\d)[\da-f]{6,}(?:\.\w{1,7})?")


class Reason(StrEnum):
    DENIED = "the deny list names"
    TELLING = "would or might tell the source"
    UNKNOWN = "the allowlist does not name"


def matches(path: str, patterns: Iterable[str]) -> bool:
    """In any case. A pattern that fits a folder fits all that is in it."""
    return bool(_compiled(tuple(patterns)).match(path.lower()))


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """One expression, since millions of paths are held against dozens of patterns."""
    folded = (pattern.lower().rstrip("/") for pattern in patterns)
    return re.compile("|".join(translate(each + tail) for each in folded for tail in ("", "/*")) or "(?!)")


def is_denied(path: str, deny: Iterable[str]) -> bool:
    """Wherever it lies: an archive that was packed with one more folder must not let the labels through."""
    parts, patterns = path.split("/"), tuple(deny)
    return bool(patterns) and any(matches("/".join(parts[at:]), patterns) for at in range(len(parts)))


def unwrap(data: Path) -> None:
    """Drop the one folder that an archive put around everything."""
    while len(entries := os.listdir(data)) == 1 and (data / entries[0]).is_dir():
        inner = (data / entries[0]).rename(data.with_name(f"{data.name}-inner"))
        data.rmdir()
        inner.rename(data)


def withhold(
    data: Path, allow: Iterable[str], deny: Iterable[str], source: Source, dropped: list[str]
) -> dict[Reason, list[str]]:
    """Delete what agents must not get. Returns the paths for each reason, with the archives `dropped` before."""
    withheld = {Reason.DENIED: sorted(dropped)} if dropped else {}
    for path in walk(data):
        if is_denied(path, deny):
            reason = Reason.DENIED
        elif _is_telling_document(data, path, source):
            reason = Reason.TELLING
        elif not matches(path, allow):
            reason = Reason.UNKNOWN
        else:
            continue
        (data / path).unlink()
        withheld.setdefault(reason, []).append(path)
    for folder, _, _ in os.walk(data, topdown=False):
        if folder != str(data) and not os.listdir(folder):
            os.rmdir(folder)
    return withheld


def notes_on(withheld: dict[Reason, list[str]]) -> Iterator[str]:
    """A folder's files are named together, so that its thousands hide no other file."""
    for reason, paths in withheld.items():
        groups: dict[str, list[str]] = {}
        for path in paths:
            groups.setdefault(path.partition("/")[0], []).append(path)
        named = [
            name
            for top, its in groups.items()
            for name in ([f"{top}/ ({len(its):,} files)"] if len(its) > 3 else its)
        ]
        advice = "; --allow adds those that hold no test labels" if reason is Reason.UNKNOWN else ""
        yield f"withheld {counted(len(paths), 'file')} that {reason}: {_first(named)}{advice}"


def _first(paths: list[str]) -> str:
    return ", ".join(paths[:8] + ["..."] * (len(paths) > 8))


def _is_telling_document(data: Path, path: str, source: Source) -> bool:
    if path.count("/") > 2:
        return False
    if path.lower().endswith(_CLOSED_DOCUMENTS):
        return True
    if not _DOCUMENT.fullmatch(path.rpartition("/")[2]):
        return False
    text = peek_text(data / path, MAX_TEXT_BYTES)
    return bool(text and source_scan.scan_text(path, text, source, source_scan.Reading.CODE))


def rename_giveaways(data: Path, source: Source) -> list[str]:
    """Take the source's name out of the names of files and folders. Returns a note if there were any."""
    renamed, pending = [], [data]
    while pending:
        folder = pending.pop()
        prefix = "" if folder == data else f"{folder.relative_to(data).as_posix()}/"
        with os.scandir(folder) as entries:
            names = sorted((entry.name, entry.is_dir()) for entry in entries)
        for name, is_folder in names:
            path = folder / name
            if not _SERIAL.fullmatch(name) and source_scan.first_giveaway(prefix + name, source):
                path = path.rename(folder / _plain_name(path, prefix, source))
                renamed.append(f"{prefix}{name} to {path.name}")
            if is_folder:
                pending.append(path)
    if not renamed:
        return []
    return [f"renamed what gave the source away; check that no table holds the old names: {_first(renamed)}"]


def _plain_name(path: Path, prefix: str, source: Source) -> str:
    """The name without the fewest words that must go, so that `acme_train.csv` stays the training file."""
    suffix = "" if path.is_dir() else PurePosixPath(path.name).suffix
    if source_scan.first_giveaway(f"file{suffix}", source):
        suffix = ""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.name.removesuffix(suffix)))
    # A part of a name can be as telling as the whole.
    telling = {word for name in source.names for word in re.findall(r"[^\W_]{4,}", name.lower())}
    shorter = (
        "_".join(word for word in words[:at] + words[at + cut :] if word.lower() not in telling)
        for cut in range(1, len(words))
        for at in range(len(words) - cut + 1)
        if source_scan.first_giveaway("_".join(words[at : at + cut]), source)
    )
    fits = (
        stem for stem in shorter if stem and not source_scan.first_giveaway(prefix + stem + suffix, source)
    )
    stem = next(fits, "files" if path.is_dir() else "file")
    names = (f"{stem}{f'_{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return next(name for name in names if not path.with_name(name).exists())
