"""One command at a time, on this machine, for an experiment, a promotion or a rollout."""

import contextlib
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mlproctor_cli.output.errors import CommandError


@contextlib.contextmanager
def alone(url: str, subject: str) -> Iterator[None]:
    """A second command would put a second agent on each live run."""
    name = hashlib.sha256(f"{os.getuid()} {url.rstrip('/')} {subject}".encode()).hexdigest()[:32]
    path = Path(tempfile.gettempdir(), f"mlproctor-{name}.lock")
    while True:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CommandError(f"another command on this machine is running {subject}") from None
            # The last holder may have removed the file after we opened it, and then it locks nobody out.
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return
