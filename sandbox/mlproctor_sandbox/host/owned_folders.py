"""Folders that belong to a live process, so that what a killed one left can be told apart and removed.

The claim is a lock on the folder. Unlike a process id in the name, it means the same in every PID namespace.
"""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

_PREFIX = "mlproctor-job-"


def claim(parent: Path, held: ExitStack) -> Path:
    """Make a new folder in `parent`, claimed until `held` closes. The caller removes it."""
    while True:
        folder = parent / f"{_PREFIX}{secrets.token_hex(8)}"
        folder.mkdir(mode=0o700)
        # Until it is locked, a service that is starting may take the folder for a leftover.
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            continue
        held.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if folder.exists():
            return folder


def abandoned(parent: Path) -> Iterator[Path]:
    """Each folder in `parent` whose maker is dead, locked while the caller removes it."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with ExitStack() as held:
            try:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                continue
            yield folder
