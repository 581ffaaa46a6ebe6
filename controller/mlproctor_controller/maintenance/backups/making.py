"""One view of the database, and then those of its blobs that the folder lacks.

It takes no lock against the freeing of files. If a blob has gone, it takes a later view.
"""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from alembic.runtime.migration import MigrationContext

from mlproctor import __version__
from mlproctor_catalog.format.files import file_sha256
from mlproctor_controller.maintenance import gc_roots
from mlproctor_controller.maintenance.backups import rows, updating
from mlproctor_controller.maintenance.backups.copying import (
    BadBlob,
    MissingBlob,
    copy_blobs,
    copy_file,
    filling,
)
from mlproctor_controller.maintenance.backups.manifest import (
    BLOB_LIST,
    NAME,
    BackupError,
    Manifest,
    read_manifest,
    table_file,
)
from mlproctor_controller.runs import freeing
from mlproctor_controller.storage.blobs import concurrently
from mlproctor_controller.storage.blobs.folder import FolderBlobs, sync
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import LogEntry, Table

_VIEWS = 20


class Made(NamedTuple):
    manifest: Manifest
    copied_bytes: int


class _View(NamedTuple):
    made_at: datetime
    revision: str
    counts: dict[str, int]
    hashes: set[str]


def make(controller: Controller, folder: Path, extras: Mapping[str, Path]) -> Made:
    """Into a new or empty folder, or over this service's earlier backup.

    `extras` are files, or folders of files, by their names in the backup. They are taken last, in order.
    """
    tops = list(dict.fromkeys(name.partition("/")[0] for name in extras))
    with contextlib.ExitStack() as stack:
        is_update = (folder / NAME).is_file()
        if not is_update:
            stack.enter_context(filling(folder))
        stack.enter_context(updating.locked(folder))
        updating.settle(folder)
        if is_update:
            _require_continued(controller, folder, tops)
        sizes = _intact_blobs(folder) if is_update else {}
        had = set(sizes)
        draft = stack.enter_context(updating.drafting(folder))
        try:
            view = _copy(controller, draft, FolderBlobs(folder / "blobs"), sizes)
        except BadBlob as error:
            raise BackupError(
                f"{error}, so no backup was made; `proctor audit check` shows what it belongs to"
            ) from None
        (draft / BLOB_LIST).write_text("".join(f"{sha256}\n" for sha256 in sorted(view.hashes)))
        names = [BLOB_LIST, *map(table_file, view.counts)]
        for name, source in extras.items():
            names += _take(source, draft, name)
        if is_update:
            _require_labels_kept(folder, names)
        manifest = Manifest(
            release=__version__,
            revision=view.revision,
            made_at=view.made_at,
            rows=view.counts,
            blobs=len(view.hashes),
            blob_bytes=sum(sizes[sha256] for sha256 in view.hashes),
            extras=tops,
            files={name: file_sha256(draft / name) for name in names},
        )
        for path in {each for name in names for each in (draft / name, (draft / name).parent)}:
            sync(path)
        (draft / NAME).write_text(manifest.text())
        sync(draft / NAME)
        sync(draft)
    return Made(manifest, sum(sizes[sha256] for sha256 in view.hashes - had))


def _require_continued(controller: Controller, folder: Path, extras: list[str]) -> None:
    """An update must not drop what only the earlier backup has."""
    earlier = read_manifest(folder)
    if lacking := sorted(set(earlier.extras) - set(extras)):
        raise BackupError(
            f"the backup in {folder} has {', '.join(lacking)}, which this one would drop; give the same "
            "options as before, or name a new folder"
        )
    last = rows.last_log_entry(folder, earlier)
    with controller.read() as tx:
        ours = last and tx.session.get(LogEntry, last[0])
        if last and (not ours or ours.entry != last[1]):
            raise BackupError(
                f"the backup in {folder} is of another service, or has log entries that this one lacks; "
                "name a new folder"
            )


def _require_labels_kept(folder: Path, names: list[str]) -> None:
    """A grader never deletes labels, so one that lacks some has lost them, and the backup may be the only copy."""
    if lost := [name for name in read_manifest(folder).files.keys() - names if "/answers/" in name]:
        raise BackupError(
            f"the backup in {folder} has labels that the grader now lacks, such as {min(lost)}; restore them, "
            "or name a new folder"
        )


def _intact_blobs(folder: Path) -> dict[str, int]:
    """Sizes by hash. A file is hashed again only if it was changed after the earlier backup was made."""
    blobs, sizes = FolderBlobs(folder / "blobs"), {}
    made = datetime.fromtimestamp((folder / NAME).stat().st_mtime, UTC)
    for each in list(blobs.listing()):
        if each.since < made or file_sha256(blobs.path(each.sha256)) == each.sha256:
            sizes[each.sha256] = each.size
        else:
            blobs.remove(each.sha256)
    return sizes


def _copy(controller: Controller, draft: Path, target: FolderBlobs, sizes: dict[str, int]) -> _View:
    """If a run frees a file before it is copied, a later view is taken. Only what that adds is left to copy."""

    def copy(sha256: str) -> None:
        try:
            sizes[sha256] = copy_blobs(controller.blobs, target, [sha256])
        except MissingBlob:
            with controller.read() as tx:
                # It may also have been freed, and then stored again by another run.
                if not freeing.is_given_up(tx, sha256) and controller.blobs.size(sha256) is None:
                    raise

    for _ in range(_VIEWS):
        view = _dump(controller, draft)
        concurrently.each(copy, sorted(view.hashes - sizes.keys()))
        if view.hashes <= sizes.keys():
            return view
    raise BackupError("runs kept freeing files before they could be copied, so no backup was made; try again")


def _dump(controller: Controller, draft: Path) -> _View:
    (draft / "tables").mkdir(mode=0o700, exist_ok=True)
    with controller.read() as tx:
        connection, made_at = tx.session.connection(), tx.now
        revision = MigrationContext.configure(connection).get_current_revision()
        counts = {
            table.name: rows.dump(connection, table, draft / table_file(table.name))
            for table in rows.tables(connection)
            if table.name in Table.metadata.tables
        }
        return _View(made_at, str(revision), counts, gc_roots.needed(tx))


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
