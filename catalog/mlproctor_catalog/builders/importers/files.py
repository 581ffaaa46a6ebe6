"""Reading and copying a checkout's files. No link is followed out of the folder that the user named."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.disk import RESERVE_BYTES
from mlproctor_catalog.files.progress import size_text
from mlproctor_catalog.format.files import is_lfs_pointer
from mlproctor_catalog.format.text import read_text

_JUNK = frozenset({".git", "__pycache__", ".DS_Store", "__MACOSX", ".ipynb_checkpoints"})
_Model = TypeVar("_Model", bound=BaseModel)


def text_of(path: Path) -> str:
    if not path.is_file():
        raise TaskError(f"{path} is missing")
    return read_text(path.parent, path.name)


def read_yaml(path: Path, model: type[_Model]) -> _Model:
    try:
        document = yaml.safe_load(text_of(path))
        if not isinstance(document, dict):
            raise TaskError(f"{path} holds no keys and values")
        # A key with nothing after it is as good as none.
        return model.model_validate({key: value for key, value in document.items() if value is not None})
    except (yaml.YAMLError, RecursionError) as error:
        raise TaskError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg'].lower()}" for each in error.errors())
        raise TaskError(f"{path}: {'; '.join(faults)}") from error


def inside(root: Path, name: str) -> Path:
    """The file that a setting names, which must not lead out of the checkout."""
    if "\0" in name or not Path(os.path.realpath(root / name)).is_relative_to(root.resolve()):
        raise TaskError(f"{name!r} leads out of {root}")
    return root / name


def files_in(top: Path) -> list[Path]:
    """Every file and link under a folder, in order; a file is its own list."""
    if not top.is_dir():
        return [top] if top.exists() else []
    return sorted(_walk(top))


def _walk(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder):
        if entry.name not in _JUNK and not entry.name.startswith("._"):
            yield from _walk(Path(entry)) if entry.is_dir(follow_symlinks=False) else [Path(entry)]


def copy(source: Path, destination: Path, within: Path) -> None:
    """Copy a file or a folder. A link becomes a copy of what it names, if that lies `within`."""
    _copy(source, destination, within.resolve(), ())


def _copy(source: Path, destination: Path, within: Path, above: tuple[Path, ...]) -> None:
    real = Path(os.path.realpath(source))
    if not real.is_relative_to(within) or not real.exists() or real in above:
        raise TaskError(f"{source} is a link that leads nowhere, in a circle or out of {within}")
    if real.is_dir():
        destination.mkdir(parents=True, exist_ok=True)
        for file in files_in(real):
            _copy(file, destination / file.relative_to(real), within, (*above, real))
    elif real.is_file():
        destination.parent.mkdir(parents=True, exist_ok=True)
        status = real.stat()
        if status.st_size + RESERVE_BYTES > (free := shutil.disk_usage(destination.parent).free):
            raise OSError(f"copying {source} would fill the disk, which has {size_text(free)} free")
        shutil.copyfile(real, destination)
        destination.chmod(0o755 if status.st_mode & 0o100 else 0o644)


def move(source: Path, destination: Path) -> Path:
    destination.parent.mkdir(parents=True, exist_ok=True)
    return source.replace(destination)


def settle_links(work: Path) -> None:
    """Make copies of the links that a preparation left, before anything outside the sandbox follows one."""
    for link in [file for file in files_in(work) if file.is_symlink()]:
        if (target := link.readlink()).is_relative_to("/work"):
            link.unlink()
            link.symlink_to(work / target.relative_to("/work"))
    for link in [file for file in files_in(work) if file.is_symlink()]:
        copy(link, spare := work.with_name("settling"), work)
        link.unlink()
        spare.rename(link)


def report_pointers(conversion: Conversion, *places: Path) -> None:
    pointers = [file for place in places for file in files_in(place) if is_lfs_pointer(file)]
    if pointers:
        others = f", as are {len(pointers) - 1} more files" if pointers[1:] else ""
        conversion.lack(
            Need.LFS_POINTER,
            f"{pointers[0]} is a Git LFS pointer{others}",
            "run `git lfs pull` in the checkout",
        )
