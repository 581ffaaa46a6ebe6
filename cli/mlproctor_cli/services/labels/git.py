"""Where git keeps other copies of a folder. Its files are read here: git itself would run a repository's hooks."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path


def copies(folders: Iterable[Path]) -> Iterator[Path]:
    """The objects of each repository that tracks one of the folders, and the same folder in its other checkouts."""
    by_checkout: dict[Path, list[Path]] = {}
    for folder in folders:
        for root in (root for root in folder.parents if os.path.exists(root / ".git")):
            by_checkout.setdefault(root, []).append(folder.relative_to(root))
    for root, inner in by_checkout.items():
        index = _read(_git_folder(root) / "index")
        # Version 4 leaves out what a path shares with the one before it.
        abridged = index[4:8] == b"\0\0\0\4"
        if tracked := [path for path in inner if os.fsencode(path.name if abridged else path) in index]:
            for repository in _related(_git_folder(root), set()):
                yield from (repository / "objects", repository / "lfs")
                yield from (checkout / path for checkout in _checkouts(repository) for path in tracked)


def _git_folder(root: Path) -> Path:
    """In a worktree or a submodule, .git is a file that names it."""
    return root / (_text(root / ".git").removeprefix("gitdir: ") or ".git")


def _related(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The repository, and those on this machine that it borrows from or was cloned from."""
    repository = Path(os.path.realpath(folder / _text(folder / "commondir")))
    if repository in seen or not os.path.isfile(repository / "HEAD"):
        return
    seen.add(repository)
    yield repository
    for objects in _text(repository / "objects/info/alternates").splitlines():
        yield from _related((repository / "objects" / objects).parent, seen)
    for remote in re.findall(r"^\s*url = (?:file://)?(/.*)$", _text(repository / "config"), re.MULTILINE):
        yield from _related(_git_folder(Path(remote)), seen)
        yield from _related(Path(remote), seen)


def _checkouts(repository: Path) -> Iterator[Path]:
    if repository.name == ".git":
        yield repository.parent
    yield from (Path(_text(link)).parent for link in repository.glob("worktrees/*/gitdir"))


def _text(file: Path) -> str:
    return os.fsdecode(_read(file)).strip()


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
