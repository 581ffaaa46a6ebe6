"""A folder with a subfolder for each class, read as a table of files and labels."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from mlproctor_catalog.builders.derive import media
from mlproctor_catalog.builders.derive.attachments import suffix
from mlproctor_catalog.builders.derive.parent import FILE_COLUMN, words
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.config import SETTINGS
from mlproctor_catalog.format.files import is_junk
from mlproctor_scoring.wording import counted, quote, some

GROUP = "folder"

_TRAINING = frozenset({"train", "training", "trainset"})
_SIDES = _TRAINING | {"val", "valid", "validation", "dev", "eval", "test", "testing", "testset"}

_Parts = tuple[str, ...]


def read(root: Path, label: str, notes: list[str]) -> pl.DataFrame:
    """Each file's path from `root`, its class, and the folder that it has within its class."""
    paths = _of_one_kind(_listed(root), notes)
    # What is left of each path once the folders above the classes are taken off.
    rest = {path: tuple(path.split("/")) for path in paths}
    trained: set[str] = set()
    while rest := {path: parts for path, parts in rest.items() if len(parts) > 1}:
        tops = {parts[0] for parts in rest.values()}
        sides = {top for top in tops if _SIDES.intersection(words(top))}
        training = {top for top in sides if _TRAINING.intersection(words(top))}
        # One folder called `train`, among others, is a class of vehicles.
        if training and len(sides) > 1 and any(p[0] in training and len(p) > 2 for p in rest.values()):
            if not trained:
                notes.append(f"pooled the labelled files of {some(sorted(sides))}, and split them anew")
            trained = {path for path, parts in rest.items() if parts[0] in training}
            rest = {path: parts[1:] for path, parts in rest.items() if parts[0] in sides}
        elif len(tops) == 1:
            rest = {path: parts[1:] for path, parts in rest.items()}
        elif training and sides == tops:
            rest = {}
        else:
            break
    classes = _classes(rest, trained or set(rest))
    if len(set(classes.values())) < 2:
        raise TaskError(
            f"{root} has neither a {SETTINGS} nor a subfolder of files for each of two or more classes; if the "
            "labels are in a table, give that table"
        )
    if loose := [path for path in paths if path not in classes]:
        notes.append(
            f"left out {counted(len(loose), 'file')} in no class's folder, such as {quote(loose[0])}"
        )
    groups = ["/".join(rest[path][1:-1]) or path for path in classes]
    return pl.DataFrame({FILE_COLUMN: list(classes), label: list(classes.values()), GROUP: groups})


def _classes(rest: dict[str, _Parts], trained: set[str]) -> dict[str, str]:
    """The training side names the classes, so that `test/unknown` is none."""
    names = {path: unicodedata.normalize("NFC", parts[0]).strip() for path, parts in rest.items()}
    known = sorted({name for path, name in names.items() if path in trained})
    spelt = {name.casefold(): name for name in known} | {name: name for name in known}
    found = {path: spelt.get(name) or spelt.get(name.casefold()) for path, name in names.items()}
    return {path: name for path, name in found.items() if name}


def _of_one_kind(paths: Sequence[str], notes: list[str]) -> list[str]:
    if kind := media.main_kind(paths):
        kept = [path for path in paths if media.kind_of(path) is kind]
    else:
        commonest = dict(Counter(suffix(path).lower() for path in paths).most_common(1))
        kept = [path for path in paths if suffix(path).lower() in commonest]
    if others := sorted(set(paths).difference(kept)):
        notes.append(f"left out {counted(len(others), 'file')} of another kind, such as {quote(others[0])}")
    return kept


def _listed(root: Path) -> list[str]:
    paths = []
    for path in _walk(root):
        paths.append(path)
        if len(paths) > media.MAX_FILES:
            raise TaskError(f"{root} holds over {media.MAX_FILES:,} files; use fewer")
        if path != path.encode(errors="replace").decode():
            raise TaskError(f"{path!a} in {root} has a name that is not UTF-8; rename it")
    return sorted(paths)


def _walk(root: Path) -> Iterator[str]:
    """Links are followed, to each folder once. A task that was derived into the folder is no class."""

    def refuse(error: OSError) -> None:
        raise TaskError(f"{error.filename} cannot be read: {error.strerror}")

    seen = set()
    for folder, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or SETTINGS in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_content, folders))
        above = Path(folder).relative_to(root)
        yield from ((above / name).as_posix() for name in filter(_is_content, files))


def _is_content(name: str) -> bool:
    return not (name.startswith(".") or is_junk(name) or name == "@eaDir")
