"""Makes this process's v2 cgroup able to have limited children.

A v2 group may hold processes or pass controllers to its children, never both (the root aside).
So its processes first move into a leaf, and jobs become that leaf's siblings.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path

from mlproctor_sandbox.host.cgroup_mounts import Membership

_LEAF = "mlproctor-service"
_ATTEMPTS = 5


def delegate(own: Membership, wanted: set[str]) -> tuple[Path, set[str]]:
    """The folder to make jobs' groups in, and which of the wanted controllers they will have."""
    folder = own.folder.parent if own.folder.name == _LEAF else own.folder
    with suppress(OSError):
        offered = wanted & set((folder / "cgroup.controllers").read_text().split())
        if not offered:
            return folder, set()
        # Only the true root lacks cgroup.type, and the rule does not bind it.
        bound = (folder / "cgroup.type").exists()
        for _ in range(_ATTEMPTS):
            if bound and not _vacate(folder, all_ours=folder == own.mount or _is_delegated(folder)):
                break
            try:
                (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))
            except OSError as error:
                # Busy: a process forked while its parent was being moved.
                if error.errno != errno.EBUSY:
                    raise
            else:
                return folder, offered
    return folder, set()


def _vacate(folder: Path, *, all_ours: bool) -> bool:
    members = _members(folder)
    strangers = {pid for pid in members if not (all_ours or _is_own_offspring(pid))}
    # One that has ended since it was listed cannot be traced to us, but is no longer in the way.
    if strangers & _members(folder):
        return False
    (folder / _LEAF).mkdir(exist_ok=True)
    for pid in members - strangers:
        with suppress(ProcessLookupError):
            (folder / _LEAF / "cgroup.procs").write_text(str(pid))
    return True


def _members(folder: Path) -> set[int]:
    return set(map(int, (folder / "cgroup.procs").read_text().split()))


def _is_delegated(folder: Path) -> bool:
    """Whether systemd has marked the group as its unit's to manage (Delegate=yes)."""
    for attribute in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(folder, attribute) == b"1"
    return False


def _is_own_offspring(pid: int) -> bool:
    with suppress(OSError):
        while pid not in (0, os.getpid()):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid == os.getpid()
