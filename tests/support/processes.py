"""This machine's processes, by their ids."""

import contextlib
import os
from pathlib import Path


def processes_with(text):
    """The ids of this machine's processes whose command line holds the text."""
    return [pid for pid in _listed() if text.encode() in read(pid, "cmdline")]


def children_of(parent):
    return [pid for pid in _listed() if _status(pid)[1:] == [b"%d" % parent]]


def is_alive(pid):
    return _status(pid)[:1] not in ([], [b"Z"])


def read(pid, name):
    """One of a process's files in /proc, which is empty if the process has gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


def _listed():
    """Not by `glob`, which fails if a process goes while it looks at that one."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _status(pid):
    """The state and the parent of a process; nothing if it has gone."""
    return read(pid, "stat").rpartition(b")")[2].split()[:2]
