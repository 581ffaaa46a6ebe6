"""Blobs and files on their way into or out of a backup."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from mlproctor._errors import Error
from mlproctor_controller.maintenance.backups.manifest import BackupError
from mlproctor_controller.storage.blobs import Blobs, concurrently


class BadBlob(Error):
    pass


class MissingBlob(BadBlob):
    pass


def copy_blobs(source: Blobs, target: Blobs, hashes: Collection[str]) -> int:
    """Each is hashed before it is kept. Gives their size in all."""

    def copy(sha256: str) -> int:
        with target.writer() as writer:
            try:
                for chunk in source.stream(sha256):
                    writer.write(chunk)
            except FileNotFoundError:
                raise MissingBlob(f"the blob {sha256} is missing") from None
            if writer.sha256 != sha256:
                raise BadBlob(f"the blob {sha256} has changed")
            writer.keep()
            return writer.size

    return sum(concurrently.each(copy, hashes))


def copy_file(source: Path, target: Path) -> None:
    """Durable, and for its owner alone."""
    with source.open("rb") as original:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fsync(copy.fileno())


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[None]:
    """A new or empty folder, which is left as it was found if the block fails."""
    existed = folder.exists()
    if existed and (not folder.is_dir() or _contents(folder)):
        raise BackupError(f"{folder} is not an empty folder; name a new one")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(PermissionError):  # a mounted volume may be another user's
        folder.chmod(0o700)
    try:
        yield
    except BaseException:
        for path in _contents(folder) if existed else [folder]:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        raise


def _contents(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.name != "lost+found"]  # a new volume has that
