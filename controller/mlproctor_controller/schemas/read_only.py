"""Starter files that a run cannot change. Workers, replays and the controller all apply this one rule.

Such a file is marked in the manifest itself, by the mode bit `READ_ONLY`.
"""

from collections.abc import Collection

from mlproctor.operations import EntryType
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.worker import Changes


def sparing(protected: Collection[str], changes: Changes) -> tuple[Changes, dict[str, str]]:
    """The changes that leave these files and the folders above them standing, and why others were dropped."""
    if not protected:
        return changes, {}
    folders = {folder for path in protected for folder in paths.ancestors(path)}
    reasons = {}
    for path in (*changes.deleted, *changes.put):
        if path in protected:
            reasons[path] = "is a read-only file of the task, and stays as it was"
        elif path in folders and (
            path not in changes.put or changes.put[path].type is not EntryType.DIRECTORY
        ):
            reasons[path] = "holds a read-only file of the task, and stays a folder"
    put = {
        path: entry
        for path, entry in changes.put.items()
        if path not in reasons and not any(folder in protected for folder in paths.ancestors(path))
    }
    deleted = [path for path in changes.deleted if path not in reasons]
    return Changes(put=put, deleted=deleted), dict(sorted(reasons.items()))
