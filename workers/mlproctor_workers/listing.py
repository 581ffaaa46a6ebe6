"""Keeping a job's changes to a list that the gateway will take."""

from pydantic_core import to_json

from mlproctor_controller import limits, paths
from mlproctor_controller.messages import Assignment, Changes

_ENTRY_BYTES = 160  # of an entry's JSON, without its path and its target
_DELETION_BYTES = -(-limits.LISTED_FILE_BYTES // limits.LISTED_FILE_VALUES)  # it is one value


def within_list(changes: Changes, job: Assignment) -> tuple[Changes, list[str]]:
    """The changes that fit, and the paths of the others. The artifact is taken first, then the deletions.

    A folder sorts before its content, so nothing is kept whose folder is not.
    """
    precious = {job.artifact_path, *paths.ancestors(job.artifact_path)} & changes.put.keys()
    order = [
        *sorted(precious),
        *sorted(changes.deleted, reverse=True),
        *sorted(changes.put.keys() - precious),
    ]
    room = job.listed_files * limits.LISTED_FILE_BYTES
    for at, path in enumerate(order):
        if entry := changes.put.get(path):
            room -= max(limits.LISTED_FILE_BYTES, _ENTRY_BYTES + len(to_json([path, entry.target])))
        else:
            room -= max(_DELETION_BYTES, len(to_json(path)) + 1)
        if room < 0:
            put = {each: changes.put[each] for each in order[:at] if each in changes.put}
            return Changes(put=put, deleted=[each for each in order[:at] if each not in put]), order[at:]
    return changes, []
