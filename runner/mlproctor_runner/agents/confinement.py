"""The machine as a confined program sees it: its user's files and network, less some paths and every other process.

It hides paths and builds no root of its own, since an agent must keep its user's files and tools.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

# Root keeps its rights over files and users. With almost any other, it could get behind a mount.
_ROOT_KEEPS = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE")
_CAP_SYS_ADMIN = 21
# Accelerators, shared memory and the system's log. A disk's device would give every file on it.
_DEVICES = ("shm", "log", "nvidia*", "dri", "kfd", "dxg", "accel*", "infiniband")


@dataclass(frozen=True)
class Confinement:
    bubblewrap: str
    hidden: Callable[[], Iterable[Path]]
    """Asked at each start, since a task may have been installed meanwhile."""

    def covered(self) -> list[Path]:
        """The hidden paths that exist, with links resolved, and none within another."""
        found = {
            Path(os.path.realpath(path))
            for path in (*self.hidden(), *map(Path, _ways_out()))
            if os.path.exists(path)
        }
        return sorted(path for path in found if found.isdisjoint(path.parents))

    def options(self) -> list[str]:
        covered = self.covered()
        options = ["--unshare-pid", "--as-pid-1", "--bind", "/", "/", "--proc", "/proc", *_rights()]
        options += [*_held_in_place(covered), "--dev", "/dev"]
        for device in (path for name in _DEVICES for path in glob.glob(f"/dev/{name}")):
            options += ["--dev-bind-try", device, device]
        for path in covered:
            options += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
        return [*options, "--chdir", os.getcwd()]


def _rights() -> list[str]:
    if os.geteuid() != 0:
        return ["--unshare-user", "--cap-drop", "ALL"]
    # These ask only that the writer be root, and can have the kernel run a program outside.
    options = ["--ro-bind", "/proc/sys", "/proc/sys", "--ro-bind-try", "/sys", "/sys", "--cap-drop", "ALL"]
    # In a user namespace root has no rights over other users' files, so it gets one only if it cannot mount without.
    held = int(re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0], 16)
    if not held >> _CAP_SYS_ADMIN & 1:
        return [*options, "--unshare-user"]
    return [*options, *(word for name in _ROOT_KEEPS for word in ("--cap-add", f"CAP_{name}"))]


def _held_in_place(covered: list[Path]) -> list[str]:
    """Stops the program from renaming a folder above a hidden path, which its next start would then not find.

    A mount point cannot be renamed, whichever view of its file system the mount was made in. These are made in a
    second view, which /dev then covers, so files can still be moved between those folders.
    """
    above = {folder for path in covered for folder in path.parents[:-1]}
    mounts = (word for folder in sorted(above, reverse=True) for word in ("--tmpfs", f"/dev{folder}"))
    return ["--bind", "/", "/dev", *mounts]


def _ways_out() -> Iterator[str]:
    """Container engines and systemd start whatever they are asked to, outside. Docker's volumes may hold labels."""
    yield "/var/lib/docker/volumes"
    if (engine := os.environ.get("DOCKER_HOST", "")).startswith("unix://"):
        yield engine.removeprefix("unix://")
    for folder in ("/run", os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"):
        for name in (
            "docker.sock",
            "containerd",
            "podman",
            "systemd/private",
            "dbus/system_bus_socket",
            "bus",
        ):
            yield f"{folder}/{name}"
