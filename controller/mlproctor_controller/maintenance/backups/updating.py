"""A backup is brought up to date in place, so that the folder holds a whole one at every moment.

New blobs join the old ones. All else is written to DRAFT, which is renamed to READY once it is whole. From then on
the update counts, and whoever next opens the folder finishes moving it into place. No file is changed in place.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from mlproctor_controller.maintenance.backups.manifest import (
    BLOB_LIST,
    NAME,
    BackupError,
    Manifest,
    read_manifest,
)
from mlproctor_controller.storage.blobs.folder import FolderBlobs, sync

DRAFT = "update.partial"
READY = "update"


@contextlib.contextmanager
def locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BackupError(f"another backup or restore is using {folder}; wait for it to end") from None
        yield
    finally:
        os.close(descriptor)


def open_backup(folder: Path) -> Manifest:
    """Its manifest, once any update that was interrupted is in place."""
    if (folder / READY / NAME).is_file():
        with locked(folder):
            settle(folder)
    return read_manifest(folder)


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """For a locked folder. The draft replaces its backup if the block ends well."""
    draft = folder / DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        yield draft
        draft.rename(folder / READY)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync(folder)
    settle(folder)
    blobs, wanted = FolderBlobs(folder / "blobs"), set((folder / BLOB_LIST).read_text().split())
    blobs.discard_unfinished()
    for each in list(blobs.listing()):
        if each.sha256 not in wanted:
            blobs.remove(each.sha256)


def settle(folder: Path) -> None:
    """Move a whole update into place. It can be interrupted, and repeated."""
    ready = folder / READY
    if (ready / NAME).is_file():
        names = read_manifest(ready).files.keys()
        for name in read_manifest(folder).files.keys() - names if (folder / NAME).exists() else ():
            (folder / name).unlink(missing_ok=True)
        for name in names:
            if (ready / name).exists():
                (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                (ready / name).replace(folder / name)
        for parent in {folder / each for name in names for each in Path(name).parents}:
            sync(parent)
        (ready / NAME).replace(folder / NAME)
        sync(folder)
    shutil.rmtree(ready, ignore_errors=True)
