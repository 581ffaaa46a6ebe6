"""One view of the database, and then the blobs that it refers to, which nothing changes or removes."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from alembic.runtime.migration import MigrationContext

from mlproctor import __version__
from mlproctor_controller.maintenance import gc_roots
from mlproctor_controller.maintenance.backups import rows
from mlproctor_controller.maintenance.backups.copying import BadBlob, copy_blobs, copy_file, filling
from mlproctor_controller.maintenance.backups.manifest import (
    BLOB_LIST,
    NAME,
    BackupError,
    Manifest,
    file_sha256,
    table_file,
)
from mlproctor_controller.storage.blobs.folder import FolderBlobs, sync
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Table


def make(controller: Controller, folder: Path, extras: Mapping[str, Path]) -> Manifest:
    """`extras` are files, or folders of files, by their names in the backup. They are taken last, in order."""
    with filling(folder):
        (folder / "tables").mkdir(mode=0o700)
        with controller.read() as tx:
            connection, made_at = tx.session.connection(), tx.now
            revision = MigrationContext.configure(connection).get_current_revision()
            counts = {
                table.name: rows.dump(connection, table, folder / table_file(table.name))
                for table in rows.tables(connection)
                if table.name in Table.metadata.tables
            }
            hashes = sorted(gc_roots.needed(tx))
        (folder / BLOB_LIST).write_text("".join(f"{sha256}\n" for sha256 in hashes))
        try:
            blob_bytes = copy_blobs(controller.blobs, FolderBlobs(folder / "blobs"), hashes)
        except BadBlob as error:
            raise BackupError(
                f"{error}, so no backup was made; `proctor audit check` says what it is"
            ) from None
        names = [BLOB_LIST, *map(table_file, counts)]
        for name, source in extras.items():
            names += _take(source, folder, name)
        manifest = Manifest(
            release=__version__,
            revision=str(revision),
            made_at=made_at,
            rows=counts,
            blobs=len(hashes),
            blob_bytes=blob_bytes,
            extras=list(dict.fromkeys(name.partition("/")[0] for name in extras)),
            files={name: file_sha256(folder / name) for name in names},
        )
        for path in {each for name in names for each in (folder / name, (folder / name).parent)}:
            sync(path)
        (folder / NAME).write_text(manifest.text())
        sync(folder / NAME)
        sync(folder)
    return manifest


def _take(source: Path, folder: Path, name: str) -> list[str]:
    if source.is_file():
        copy_file(source, folder / name)
        return [name]
    taken = []
    for path in source.glob("[0-9a-z]*"):
        with contextlib.suppress(FileNotFoundError):  # its owner has done with it meanwhile
            copy_file(path, folder / name / path.name)
            taken.append(f"{name}/{path.name}")
    return taken
