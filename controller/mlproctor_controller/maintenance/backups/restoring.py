"""The database is filled in one transaction that commits last, so a restore that fails can be run again."""

from collections.abc import Mapping
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.script import ScriptDirectory

import mlproctor_migrations
from mlproctor_controller.maintenance.backups import rows, updating
from mlproctor_controller.maintenance.backups.copying import BadBlob, copy_blobs, copy_file
from mlproctor_controller.maintenance.backups.manifest import (
    BLOB_LIST,
    BackupError,
    Manifest,
    damaged,
    later_release,
    require_intact,
    table_file,
)
from mlproctor_controller.storage.blobs import Blobs, FolderBlobs
from mlproctor_controller.storage.context import Controller


def restore(controller: Controller, folder: Path, manifest: Manifest, extras: Mapping[str, Path]) -> None:
    """`extras` says where each of the manifest's extras is to go. One that it leaves out stays in the backup."""
    with controller.read() as tx:
        scripts = ScriptDirectory.from_config(mlproctor_migrations.configuration(tx.session.connection()))
        if manifest.revision not in {script.revision for script in scripts.walk_revisions()}:
            raise later_release(folder, manifest.release)
        _require_no_tables(tx.session.connection())
    with updating.locked(folder, shared=True):
        for name in manifest.files:
            require_intact(folder, manifest, name)
        _restore_blobs(controller.blobs, folder)
        for name in manifest.files:
            extra, _, below = name.partition("/")
            if extra in extras:
                copy_file(folder / name, extras[extra] / below)
        with controller.database.session(write=True, patient=True) as session:
            _restore_rows(session.connection(), folder, manifest)


def _require_no_tables(connection: sa.Connection) -> None:
    if sa.inspect(connection).get_table_names():
        raise BackupError(
            "the database is not empty; restore into a new one, before `proctor migrate` has been run on it"
        )


def _restore_blobs(blobs: Blobs, folder: Path) -> None:
    hashes = set((folder / BLOB_LIST).read_text().split())
    blobs.prepare()
    # The backup's own blobs may be there from an earlier try.
    if any(each.sha256 not in hashes for each in blobs.listing()):
        raise BackupError("the blob store is not empty; name a new bucket, prefix or folder")
    try:
        copy_blobs(FolderBlobs(folder / "blobs"), blobs, hashes)
    except BadBlob as error:
        raise damaged(folder, str(error)) from None


def _restore_rows(connection: sa.Connection, folder: Path, manifest: Manifest) -> None:
    _require_no_tables(connection)
    command.upgrade(mlproctor_migrations.configuration(connection), manifest.revision)
    for table in rows.tables(connection):
        try:
            rows.load(connection, table, folder / table_file(table.name))
        except (KeyError, FileNotFoundError, sa.exc.IntegrityError, sa.exc.DataError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise BackupError(
                f"the backup's {table.name} could not be loaded into this database: {cause}"
            ) from error
    mlproctor_migrations.upgrade(connection)
