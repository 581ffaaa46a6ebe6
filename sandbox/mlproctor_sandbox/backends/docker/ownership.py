"""Whose a job's files are. A container has the host's user ids, and a job is never root."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from mlproctor_sandbox.host.disk import walk
from mlproctor_sandbox.runtimes.system import JOB_ID


def job_user() -> tuple[int, int]:
    """An ordinary worker's jobs run as the worker, so that it can read and remove whatever they make."""
    return (os.geteuid(), os.getegid()) if os.geteuid() else (JOB_ID, JOB_ID)


def hand_over(work: Path, inputs: Sequence[Path], hide: Sequence[Path]) -> None:
    """Let the job write all of `work`, in which others may be running, and read all of `inputs`."""
    if os.geteuid() != 0:
        return
    if work.stat().st_uid != JOB_ID:
        os.chown(work, JOB_ID, JOB_ID)
    for folder, name, found, _ in walk(work):
        if found.st_uid != JOB_ID:
            with suppress(FileNotFoundError):
                os.chown(name, JOB_ID, JOB_ID, dir_fd=folder, follow_symlinks=False)
    for top in inputs:
        status = top.stat()
        _make_readable(top, tuple(hide), (status.st_ino, status.st_ctime_ns))


@lru_cache(maxsize=256)
def _make_readable(data: Path, hide: tuple[Path, ...], version: tuple[int, int]) -> None:
    """A data folder never changes and may be huge, so each is gone through once."""
    for path, found in _tree(data, hide):
        needed = 0o055 if stat.S_ISDIR(found.st_mode) or found.st_mode & stat.S_IXUSR else 0o044
        if found.st_mode & needed != needed and not stat.S_ISLNK(found.st_mode):
            os.chmod(path, stat.S_IMODE(found.st_mode) | needed)


def _tree(top: Path, hide: Sequence[Path]) -> Iterator[tuple[str, os.stat_result]]:
    """A folder and all in it but what is hidden. No link is followed."""
    hidden, pending = set(map(str, hide)), [str(top)]
    while pending:
        path = pending.pop()
        try:
            status = os.lstat(path)
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending += {os.path.join(path, name) for name in os.listdir(path)} - hidden
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
                raise
