from types import SimpleNamespace

from mlproctor_controller.limits import LISTED_FILE_BYTES
from mlproctor_controller.schemas.worker import Changes, FileEntry
from mlproctor_workers.workspace.change_limits import within_list

FILE = FileEntry(type="file", sha256="0" * 64, size=2**40, mode=0o644)
# A standard budget's files and the default setting, each a thousand times smaller.
FILES, JOB = 200, SimpleNamespace(artifact_path="out", listed_files=250)


def named(folder, length):
    return [f"{folder}/{number:0{length - 2}}" for number in range(FILES)]


def move(length):
    return Changes(put=dict.fromkeys(["out", *named("b", length)], FILE), deleted=named("a", length))


def test_a_job_may_move_every_file_of_a_full_workspace():
    changes = move(150)
    assert within_list(changes, JOB) == (changes, [])
    assert len(changes.model_dump_json()) <= JOB.listed_files * LISTED_FILE_BYTES


def test_a_move_too_long_to_list_deletes_nothing_and_keeps_the_artifact():
    kept, unlisted = within_list(move(250), JOB)
    assert (kept, len(unlisted)) == (Changes(put={"out": FILE}), 2 * FILES)


def test_deletions_alone_are_kept_as_far_as_they_fit():
    kept, unlisted = within_list(Changes(deleted=named("a", 997)), JOB)
    assert (len(kept.deleted), len(unlisted)) == (96, 104)
