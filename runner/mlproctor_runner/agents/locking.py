"""One command at a time, on this machine, for an experiment, a promotion or a rollout."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from mlproctor_runner.errors import RunnerError


@contextlib.contextmanager
def alone(url: str, subject: str) -> Iterator[None]:
    """A second command would put a second agent on each live run."""
    name = hashlib.sha256(f"{os.getuid()} {url.rstrip('/')} {subject}".encode()).hexdigest()[:32]
    path = Path(tempfile.gettempdir(), f"mlproctor-{name}.lock")
    try:
        held = filelock.FileLock(path, mode=0o600).acquire(timeout=0.5)  # its holder may be just leaving
    except filelock.Timeout:
        raise RunnerError(f"another command on this machine is running {subject}") from None
    with held:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)  # filelock does not count a lock on a removed file as held
