"""Looks out for particular bytes at the artifact's path while a job is replayed."""

import contextlib
import os
import stat
import threading
from collections.abc import Iterator, Set
from pathlib import Path

from mlproctor_controller import limits
from mlproctor_workers.workspace import live_files
from mlproctor_workers.workspace.scan import stamp

# Far more often than a worker looks, so that a draft which lasted is seen again.
PERIOD_SECONDS = 0.01


@contextlib.contextmanager
def watching_for(root: Path, path: str, sought: Set[str], seen: set[str]) -> Iterator[None]:
    """Adds to `seen` each of the hashes in `sought` that the file has at some moment, the last one included."""
    over = threading.Event()

    def watch() -> None:
        last, ended = None, False
        while not ended and not sought <= seen:
            ended = over.wait(PERIOD_SECONDS)
            # A job may close its own folder to us.
            with contextlib.suppress(OSError), live_files.opened(root, path) as file:
                if (
                    file is not None
                    and stat.S_ISREG((facts := os.fstat(file)).st_mode)
                    and (ended or stamp(facts) != last)
                ):
                    last = stamp(facts)
                    seen.update(
                        sought & {live_files.digest(file, min(facts.st_size, limits.ARTIFACT_BYTES))[0]}
                    )

    thread = threading.Thread(target=watch, name="artifact", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
