"""This machine's processes, by their ids."""

import contextlib
from pathlib import Path


def processes_with(text):
    """The ids of this machine's processes whose command line holds the text."""
    found = []
    for line in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if text.encode() in line.read_bytes():
                found.append(int(line.parent.name))
    return found


def children_of(parent):
    pids = (int(each.name) for each in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if _status(pid)[1:] == [str(parent)]]


def is_alive(pid):
    return _status(pid)[:1] not in ([], ["Z"])


def _status(pid):
    """The state and the parent of a process; nothing if it has gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    return []
