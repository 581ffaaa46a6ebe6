"""A competition's download, and the archives inside it, as one tree of plain files."""

import filecmp
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.archives import Allowance, Damaged, extract
from mlproctor_catalog.files.progress import Progress, silent

MAX_NESTING = 4
MAX_RATIO = 200
"""How many times its own size a download may unpack to. The first GB is always allowed."""

_ENDING = re.compile(r"(?<=[^/.])\.(?:zip|7z|tgz|tar(?:\.(?:gz|bz2|xz))?|gz|bz2|xz)$", re.IGNORECASE)
# The readers of these formats expect them packed.
_STAYS_PACKED = (".nii.gz",)


@dataclass
class Inner:
    """The archives that were found inside."""

    unpacked: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


def unpack(
    archive: Path,
    into: Path,
    *,
    skip: Callable[[str], bool] = lambda _: False,
    max_bytes: int | None = None,
    progress: Progress = silent,
) -> Inner:
    """`into` is made; its parent is used as scratch space. Inner archives that `skip` names are dropped unread."""
    size = sum((archive / path).lstat().st_size for path in walk(archive)) if archive.is_dir() else None
    limit = max_bytes or max(10**9, MAX_RATIO * (archive.stat().st_size if size is None else size))
    allowance = Allowance(into.parent, limit, progress)
    extract(archive, str(archive), into, allowance)
    _remove_junk(into)
    scratch = (into.with_name(f"{into.name}-{number}") for number in count())
    pending = [(path, 1) for path in walk(into) if _is_archive(path)]
    found = Inner()
    while pending:
        path, depth = pending.pop()
        if skip(path):
            (into / path).unlink()
            found.dropped.append(path)
            continue
        if depth > MAX_NESTING:
            raise TaskError(f"{path} lies inside {depth} archives; at most {MAX_NESTING} are unpacked")
        inner = next(scratch)
        try:
            extract(into / path, path, inner, allowance)
        except Damaged as error:
            # The outer archive's checksums held, so fetching it again would not help.
            raise TaskError(f"{error}; leave it out with --deny {path}") from error
        (into / path).unlink()
        _remove_junk(inner)
        members = walk(inner)
        # Placing a lone file drops its folders, and the deny list may name one of those.
        if len(members) == 1 and skip(members[0]):
            found.dropped.append(f"{path}/{members.pop()}")
        pending += (
            (placed, depth + 1) for placed in _place(inner, members, into, path) if _is_archive(placed)
        )
        shutil.rmtree(inner, ignore_errors=True)
        found.unpacked.append(path)
    return found


def walk(top: Path) -> list[str]:
    """Every file's path under a folder, sorted, with forward slashes."""
    found = []
    for folder, _, names in os.walk(top):
        prefix = Path(folder).relative_to(top).as_posix()
        found += names if prefix == "." else [f"{prefix}/{name}" for name in names]
    return sorted(found)


def _is_archive(path: str) -> bool:
    return bool(_ENDING.search(path)) and not path.lower().endswith(_STAYS_PACKED)


def _remove_junk(top: Path) -> None:
    """What macOS adds to an archive. Its `._train.zip` is no archive, and would hide that a file is alone."""
    for folder, folders, names in os.walk(top):
        for name in names:
            if name == ".DS_Store" or name.startswith("._"):
                Path(folder, name).unlink()
        if "__MACOSX" in folders:
            folders.remove("__MACOSX")
            shutil.rmtree(Path(folder, "__MACOSX"))


def _place(inner: Path, paths: list[str], into: Path, archive: str) -> list[str]:
    """A lone file takes its archive's place. Anything else goes in one folder, which has the archive's name."""
    parent, slash, name = archive.rpartition("/")
    stem = _ENDING.sub("", name)
    wrapped = all(path.startswith(f"{stem}/") for path in paths)
    folder = parent + slash + stem
    if len(paths) > 1 and not (into / folder).exists():  # Millions of images move in one step.
        (inner / stem if wrapped else inner).rename(into / folder)
        return [parent + slash + path if wrapped else f"{folder}/{path}" for path in paths]
    placed = []
    for path in paths:
        if len(paths) == 1 and not wrapped:
            target = parent + slash + path.rpartition("/")[2]
        else:
            target = parent + slash + (path if wrapped else f"{stem}/{path}")
        if (into / target).is_file() and filecmp.cmp(inner / path, into / target, shallow=False):
            continue
        try:
            (into / target).parent.mkdir(parents=True, exist_ok=True)
            if (into / target).exists():
                raise FileExistsError
        except (FileExistsError, NotADirectoryError):
            raise TaskError(
                f"{archive} unpacks to {target}, which collides with another file; "
                f"leave the archive out with --deny {archive}"
            ) from None
        (inner / path).rename(into / target)
        placed.append(target)
    return placed
