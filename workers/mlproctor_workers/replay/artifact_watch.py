"""Looks out for particular bytes at the artifact's path while a job is replayed."""

import contextlib
import hashlib
import os
import stat
import threading
from collections.abc import Iterator, Set
from pathlib import Path

from mlproctor_controller import limits
from mlproctor_controller.schemas import frames
from mlproctor_workers.jobs.artifact_autosave import open_inside
from mlproctor_workers.workspace.scan import stamp

# Far more often than a worker looks, so that a draft which lasted is seen again.
PERIOD_SECONDS = 0.01


@contextlib.contextmanager
def sighting(root: Path, path: str, sought: Set[str], seen: set[str]) -> Iterator[None]:
    """Adds to `seen` each of the hashes in `sought` that the file has at some moment, the last one included."""
    over = threading.Event()

    def watch() -> None:
        last, ended = None, False
        while not ended and not sought <= seen:
            ended = over.wait(PERIOD_SECONDS)
            with contextlib.suppress(OSError):  # a job may close its own folder to us
                descriptor = open_inside(root, path)
                if descriptor is None:
                    continue
                try:
                    facts = os.fstat(descriptor)
                    if stat.S_ISREG(facts.st_mode) and (ended or stamp(facts) != last):
                        last = stamp(facts)
                        seen.update(sought & {_sha256(descriptor, min(facts.st_size, limits.ARTIFACT_BYTES))})
                finally:
                    os.close(descriptor)

    thread = threading.Thread(target=watch, name="sighting", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _sha256(descriptor: int, size: int) -> str:
    digest = hashlib.sha256()
    while size > 0 and (chunk := os.read(descriptor, frames.CHUNK)):
        digest.update(chunk)
        size -= len(chunk)
    return digest.hexdigest()
