"""Uploads a job's files so that a store which cannot take them all gets the artifact, and then the smallest."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from mlproctor_controller import limits
from mlproctor_controller.errors import Code
from mlproctor_controller.schemas.worker import FileEntry
from mlproctor_workers.client import GatewayRefused
from mlproctor_workers.workspace.staging import Source

_BATCH_BYTES = 64 * limits.MIB


def upload(
    source: Source, root: Path, files: Mapping[str, FileEntry], remove: Callable[[str], None]
) -> dict[str, str]:
    """Gives the code of the refusal for each file that was not stored.

    Those are removed one by one, the largest first, since the store may be on the same disk.
    """
    copies = defaultdict(list)
    for path, entry in files.items():
        copies[entry.sha256].append(path)
    artifact = files.get(source.assignment.artifact_path)
    first = artifact and artifact.sha256
    # The next to be sent is at the end.
    waiting = sorted(
        (files[paths[0]] for paths in copies.values()), key=lambda each: (each.sha256 == first, -each.size)
    )
    refused: dict[str, str] = {}
    most = limits.SMALL_UPLOAD_BYTES
    while waiting:
        batch = _batch(waiting, most)
        hashes = [str(each.sha256) for each in batch]
        try:
            source.upload(
                [root / copies[each.sha256][0] for each in batch], hashes, artifact=batch[0].sha256 == first
            )
        except GatewayRefused as refusal:
            if refusal.code not in (Code.STORAGE_FULL, Code.TOO_LARGE):
                raise
            # Many small files are given up a part at a time, which bounds the number of tries.
            count = 1 if waiting[0].size > limits.SMALL_UPLOAD_BYTES else max(1, len(waiting) // 4)
            for path in (path for each in waiting[:count] for path in copies[each.sha256]):
                refused[path] = refusal.code
                remove(path)
            del waiting[:count]
        else:
            del waiting[-len(batch) :]
            most = _BATCH_BYTES
    return refused


def _batch(waiting: list[FileEntry], most_bytes: int) -> list[FileEntry]:
    """At least one file."""
    batch: list[FileEntry] = []
    for entry in reversed(waiting):
        most_bytes -= entry.size
        if batch and most_bytes < 0:
            break
        batch.append(entry)
    return batch
