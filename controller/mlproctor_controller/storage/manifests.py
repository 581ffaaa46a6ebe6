"""Manifests, stored as rows that each span a range of versions.

A change costs rows only for the paths it touches, and every earlier version stays readable.

So a write costs one row however large the workspace is, and a worker can ask for the difference since its checkout. A
task's data is stored in the same way, under its manifest's hash.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import EntryType
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import DIRECTORY, Changes, FileEntry
from mlproctor_controller.storage.tables import TreeEntry
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.canonical import canonical_json

_ENTRIES = sa.select(
    TreeEntry.path, TreeEntry.type, TreeEntry.sha256, TreeEntry.size, TreeEntry.mode, TreeEntry.target
)
_BATCH = 500


@dataclass
class Growth:
    bytes: int
    files: int
    stored_bytes: int
    stored_files: int
    """These two count what was put, whatever it replaced."""


def manifest_json(manifest: Mapping[str, FileEntry]) -> bytes:
    return canonical_json({path: entry.model_dump(mode="json") for path, entry in manifest.items()})


def manifest_sha256(manifest: Mapping[str, FileEntry]) -> str:
    return hashlib.sha256(manifest_json(manifest)).hexdigest()


def lookup(
    tx: Transaction, tree: str, wanted: Collection[str], version: int | None = None
) -> dict[str, FileEntry]:
    """The entries of those paths that exist, now or at an earlier version."""
    found: dict[str, FileEntry] = {}
    for batch in _batches(wanted):
        found |= _entries(tx, _ENTRIES.where(*in_tree(tree, version), TreeEntry.path.in_(batch)))
    return found


def entry(tx: Transaction, tree: str, path: str) -> FileEntry | None:
    return lookup(tx, tree, [path]).get(path) if path else DIRECTORY


def children(tx: Transaction, tree: str, folder: str, after: str, most: int) -> dict[str, FileEntry]:
    """A folder's entries by name, in order, from the first name beyond `after`."""
    prefix = f"{folder}/" if folder else ""
    query = _ENTRIES.where(*in_tree(tree), TreeEntry.parent == folder, TreeEntry.path > prefix + after)
    listed = _entries(tx, query.order_by(TreeEntry.path).limit(most))
    return {path.removeprefix(prefix): value for path, value in listed.items()}


def manifest(tx: Transaction, tree: str, version: int | None = None) -> dict[str, FileEntry]:
    return _entries(tx, _ENTRIES.where(*in_tree(tree, version)))


def difference(tx: Transaction, tree: str, since: int, version: int) -> Changes:
    put = _entries(tx, _ENTRIES.where(*in_tree(tree, version), TreeEntry.added > since))
    gone = sa.select(TreeEntry.path).where(
        TreeEntry.tree == tree,
        TreeEntry.removed > since,
        TreeEntry.removed <= version,
        TreeEntry.added <= since,
    )
    return Changes(put=put, deleted=sorted(path for path in tx.session.scalars(gone) if path not in put))


def changed_in(tx: Transaction, tree: str, versions: sa.Select[int]) -> set[str]:
    """The paths that any of these versions put or deleted."""
    rows = sa.select(TreeEntry.path).where(TreeEntry.tree == tree)
    changed = sa.union(rows.where(TreeEntry.added.in_(versions)), rows.where(TreeEntry.removed.in_(versions)))
    return set(tx.session.scalars(changed))


def apply(tx: Transaction, tree: str, version: int, changes: Changes) -> Growth:
    """Make the next version. Where the changes meet something else at a path, they win.

    A deleted folder stays if something was put in it that its deleter never saw.
    """
    parents = {paths.parent(path) for path in changes.put} - {""}
    above = parents.union(*map(paths.ancestors, parents))
    put = dict.fromkeys(above, DIRECTORY) | changes.put
    deleted = [path for path in changes.deleted if path not in put]
    before = lookup(tx, tree, [*put, *deleted])
    put = {path: value for path, value in put.items() if before.get(path) != value}
    added = sum(value.size for value in put.values())
    growth = Growth(added, len(put), added, len(put))

    folders = {path for path, value in before.items() if value.type is EntryType.DIRECTORY}
    doomed = {path for path in (*put, *deleted) if path in before and path not in folders}
    emptied = folders.intersection(deleted)
    inside = _inside(tx, tree, emptied)
    for folder in sorted(emptied, reverse=True):  # the deepest first
        if doomed.issuperset(inside[folder]):
            doomed.add(folder)
    replaced = folders.intersection(put)
    while replaced:
        doomed |= replaced
        replaced = {path for listed in _inside(tx, tree, replaced).values() for path in listed}
    for batch in _batches(doomed):
        removal = (
            sa.update(TreeEntry).where(*in_tree(tree), TreeEntry.path.in_(batch)).values(removed=version)
        )
        for size in tx.session.connection().scalars(removal.returning(TreeEntry.size)):
            growth.bytes -= size
            growth.files -= 1
    for batch in _batches(put):
        rows = [
            {"tree": tree, "path": path, "parent": paths.parent(path), "added": version, **dict(put[path])}
            for path in batch
        ]
        tx.session.connection().execute(sa.insert(TreeEntry), rows)
    return growth


def _inside(tx: Transaction, tree: str, folders: Collection[str]) -> defaultdict[str, list[str]]:
    """The paths directly in each folder."""
    found = defaultdict(list)
    for batch in _batches(folders):
        query = sa.select(TreeEntry.parent, TreeEntry.path).where(*in_tree(tree), TreeEntry.parent.in_(batch))
        for folder, path in tx.session.connection().execute(query):
            found[folder].append(path)
    return found


def in_tree(tree: str, version: int | None = None) -> list[sa.ColumnElement[bool]]:
    if version is None:
        return [TreeEntry.tree == tree, TreeEntry.removed.is_(None)]
    still_there = sa.or_(TreeEntry.removed.is_(None), TreeEntry.removed > version)
    return [TreeEntry.tree == tree, TreeEntry.added <= version, still_there]


def _entries(tx: Transaction, query: sa.Select[*tuple[Any, ...]]) -> dict[str, FileEntry]:
    return {
        path: FileEntry(type=kind, sha256=sha256, size=size, mode=mode, target=target)
        for path, kind, sha256, size, mode, target in tx.session.connection().execute(query)
    }


def _batches(items: Collection[str]) -> Iterator[list[str]]:
    listed = list(items)
    return (listed[start : start + _BATCH] for start in range(0, len(listed), _BATCH))
