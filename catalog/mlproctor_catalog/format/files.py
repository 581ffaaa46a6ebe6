"""The public files of a task folder, listed by hash."""

import hashlib
import os
import shutil
import stat
import zipfile
from collections.abc import Iterable
from pathlib import Path

from mlproctor_catalog.format.task import TaskFile

MAX_PATH_BYTES = 1024

_LFS_POINTER = b"version https://git-lfs"
_JUNK = frozenset({".ds_store", "thumbs.db", "desktop.ini", "__pycache__", "__macosx", ".ipynb_checkpoints"})


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_files(root: Path, area: str, problems: list[str]) -> tuple[TaskFile, ...]:
    """Every regular file under `root/area`, sorted by path. What a sandbox could not be given is noted."""
    top = root / area
    if top.is_symlink():
        problems.append(f"{area}/ is a symbolic link; put the folder itself there")
        return ()
    files = []
    pending = [""] if top.exists() else []
    while pending:
        path = pending.pop()
        try:
            status = (top / path).lstat()
            if fault := _fault(path, status.st_mode):
                shown = os.fsencode(path).decode(errors="backslashreplace")
                problems.append(f"{area}/{shown if len(shown) <= 200 else shown[:200] + '...'} {fault}")
            elif stat.S_ISDIR(status.st_mode):
                names = sorted(os.listdir(top / path), reverse=True)
                pending += (f"{path}/{name}" if path else name for name in names if not is_junk(name))
            else:
                files.append(
                    TaskFile(
                        path=path,
                        sha256=file_sha256(top / path),
                        size=status.st_size,
                        executable=bool(status.st_mode & stat.S_IXUSR),
                    )
                )
        except OSError as error:
            problems.append(f"{area}/{path} cannot be read: {error.strerror}")
    return tuple(sorted(files, key=lambda file: file.path))


def write_zip(top: Path, files: Iterable[TaskFile], destination: Path) -> Path:
    """The same files always give the same bytes. They are not compressed, since two builds of zlib need not agree."""
    with zipfile.ZipFile(destination, "w") as archive:
        for file in files:
            entry = zipfile.ZipInfo(file.path)
            entry.create_system, entry.file_size = 3, file.size
            entry.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
            with (top / file.path).open("rb") as reading, archive.open(entry, "w") as writing:
                shutil.copyfileobj(reading, writing)
    return destination


def is_lfs_pointer(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def is_junk(name: str) -> bool:
    return name.lower() in _JUNK or name.startswith("._")


def _fault(path: str, mode: int) -> str | None:
    try:
        size = len(path.encode())
    except UnicodeEncodeError:
        return "has a name that is not UTF-8; rename it"
    if size > MAX_PATH_BYTES:
        return f"has a path longer than {MAX_PATH_BYTES} bytes; shorten it"
    if stat.S_ISLNK(mode):
        return "is a symbolic link; put the file itself there"
    if stat.S_ISDIR(mode):
        return None
    if not path:
        return "must be a folder"
    return None if stat.S_ISREG(mode) else "is a pipe, socket or device; only files and folders are allowed"
