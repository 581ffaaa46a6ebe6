"""What processes have open, from their folders in a /proc. A process may go at any moment, and is then passed over.

This is also sent to a container's keeper, so it imports nothing of ours and runs on Python 3.8.
"""

from __future__ import annotations

import os
import re
import stat
import time

NO_HANDLE, CANNOT_TELL, HAS_HANDLE = range(3)

_MOST_CPU_SECONDS = 0.5
# Memory devices such as /dev/null, and terminals. A job with no GPU is given no others.
_USUAL_MAJORS = (1, 5, *range(136, 144))
# Once its own sandbox has gone, a node's path starts from its mount, which may be the node itself.
_MAPPED_NODE = re.compile(rb" /((dev/)?nvidia[^/\n]*|/deleted| \(deleted\))?\n")
_WAITING_DESCRIPTORS = re.compile(rb"scm_fds:\s*[1-9]")


def names_in(folder: str) -> list[str]:
    """Empty if the folder has gone, or is closed to us."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def unlinked_bytes(processes: list[str], device: int, tmp: str = "/tmp") -> tuple[int, int]:
    """The size of files in /work, and in `tmp`, that are deleted but still open, which no scan would find."""
    in_work: dict[int, int] = {}
    in_tmp: dict[int, int] = {}
    for process in processes:
        for name in names_in(f"{process}/fd"):
            try:
                status = os.stat(f"{process}/fd/{name}")
                if stat.S_ISREG(status.st_mode) and status.st_nlink == 0 and status.st_dev == device:
                    is_tmp = os.readlink(f"{process}/fd/{name}").startswith(f"{tmp}/")
                    (in_tmp if is_tmp else in_work)[status.st_ino] = status.st_size
            except OSError:
                continue
    return min(sum(in_work.values()), 2**63), min(sum(in_tmp.values()), 2**63)


def gpu_handles(processes: list[str]) -> int:
    """Whether any of them has a GPU open."""
    found, give_up = NO_HANDLE, time.thread_time() + _MOST_CPU_SECONDS
    for process in processes:
        try:
            found = max(found, _handles_of(process, give_up))
        except (FileNotFoundError, ProcessLookupError):
            continue
        except OSError:
            found = max(found, CANNOT_TELL)
    return found


def _handles_of(process: str, give_up: float) -> int:
    """Any living thread will do, since the system call filter makes them all share their descriptors."""
    for thread in os.listdir(f"{process}/task"):
        if time.thread_time() > give_up:
            return CANNOT_TELL
        folder = f"{process}/task/{thread}"
        try:
            # One that has ended has no pages, and its other files are closed to us.
            if _read_whole(f"{folder}/statm").startswith(b"0 "):
                continue
            if _MAPPED_NODE.search(_read_whole(f"{folder}/maps")):
                return HAS_HANDLE
            return _handles_among_descriptors(folder, give_up)
        except (FileNotFoundError, ProcessLookupError):
            continue
    return NO_HANDLE


def _handles_among_descriptors(thread: str, give_up: float) -> int:
    found = NO_HANDLE
    for name in os.listdir(f"{thread}/fd"):
        if time.thread_time() > give_up:
            return CANNOT_TELL
        try:
            status = os.stat(f"{thread}/fd/{name}")
            if stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) not in _USUAL_MAJORS:
                return HAS_HANDLE
            if stat.S_ISSOCK(status.st_mode) and _WAITING_DESCRIPTORS.search(
                _read_whole(f"{thread}/fdinfo/{name}")
            ):
                found = CANNOT_TELL
        except FileNotFoundError:
            continue
    return found


def _read_whole(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
