"""A model's files on this machine."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from mlproctor_cli.output.errors import CommandError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Every job can read a model, so a folder with one of these is far more likely to be a slip than a model.
_PRIVATE = {
    "task.toml": "a task",
    "operator.token": "a service's home",
    **dict.fromkeys(("token", "stored_tokens"), "a folder with a Hugging Face token"),
}
_HUB_SNAPSHOT = re.compile(r"(.+/)?snapshots/[0-9a-f]{40}(?=/)")


@dataclass(frozen=True)
class LocalModel:
    name: str
    files: dict[str, Path]
    """By their paths in the model."""
    hub_names: list[str] = field(default_factory=list)
    revision: str | None = None


def from_folder(source: Path, name: str) -> LocalModel:
    """All that is not hidden, or the one file. Links to files are followed, since the hub's cache is made of them."""
    files = _listed(source) if source.is_dir() else {source.name: source}
    if not files:
        raise CommandError(f"{source} has no files")
    for path, file in files.items():
        if snapshot := _HUB_SNAPSHOT.match(path):
            raise CommandError(
                f"{source} holds a Hugging Face cache, which no library loads as a model; name the model as "
                f"the hub does, or give one snapshot with --name, such as {source / snapshot[0]}"
            )
        if file.name in _PRIVATE:
            raise CommandError(
                f"{file.parent} is {_PRIVATE[file.name]}, which jobs must not read; name a folder with only the model"
            )
        if not file.is_file():
            raise CommandError(
                f"{file} is not a file, or a link to one; replace it with a real file, or remove it"
            )
        with file.open("rb") as content:
            if content.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise CommandError(f"{file} is only a Git LFS pointer; run `git lfs pull` in that folder")
    return LocalModel(name, files)


def _listed(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                files |= {f"{entry.name}/{path}": file for path, file in _listed(Path(entry.path)).items()}
            else:
                files[entry.name] = Path(entry.path)
    return files
