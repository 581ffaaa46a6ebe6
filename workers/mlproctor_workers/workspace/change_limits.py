"""Keeping a job's changes to a list that the gateway will take."""

from pydantic_core import to_json

from mlproctor_controller import limits
from mlproctor_controller.schemas.worker import Assignment, Changes
from mlproctor_workers.workspace.scan import artifact_and_folders

_ENTRY_BYTES = 160  # of an entry's JSON, without its path and its target


def within_list(changes: Changes, job: Assignment) -> tuple[Changes, list[str]]:
    """The changes that fit, and the paths of the others. The artifact is taken first.

    A folder sorts before its content, so nothing is kept whose folder is not.
    """
    precious = sorted(artifact_and_folders(job) & changes.put.keys())
    others = sorted(changes.put.keys() - set(precious))
    order = [*precious, *sorted(changes.deleted, reverse=True), *others]
    kept = _fitting(order, changes, job.listed_files)
    if kept == len(order):
        return changes, []
    if others and changes.deleted:  # Half of a move would leave files under neither name.
        kept = min(kept, len(precious))
    put = {path: changes.put[path] for path in order[:kept] if path in changes.put}
    return Changes(put=put, deleted=[path for path in order[:kept] if path not in put]), order[kept:]


def _fitting(order: list[str], changes: Changes, listed_files: int) -> int:
    """How many of them stay within the gateway's bounds on a list's values and its bytes."""
    values, size = listed_files * limits.LISTED_FILE_VALUES, listed_files * limits.LISTED_FILE_BYTES
    for at, path in enumerate(order):
        entry = changes.put.get(path)
        values -= limits.LISTED_FILE_VALUES if entry else 1
        size -= _ENTRY_BYTES + len(to_json([path, entry.target])) if entry else len(to_json(path)) + 1
        if values < 0 or size < 0:
            return at
    return len(order)
