"""Where this process's own cgroups are in the file system."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

UNIFIED = ""
"""The key of the v2 hierarchy, which /proc/self/cgroup lists with no controller."""


@dataclass(frozen=True)
class Membership:
    mount: Path
    folder: Path

    def lineage(self) -> list[Path]:
        """The group and every ancestor that can be seen. The limits of each apply."""
        return [folder for folder in (self.folder, *self.folder.parents) if folder.is_relative_to(self.mount)]


def own_cgroups(proc: Path = Path("/proc/self")) -> dict[str, Membership]:
    """By v1 controller name, and under UNIFIED for v2. Empty where there are no cgroups."""
    try:
        groups = (proc / "cgroup").read_text(errors="surrogateescape").splitlines()
        mounts = (proc / "mountinfo").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return {}
    paths = {}
    for line in groups:
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))

    found = {}
    for line in mounts:
        place, _, source = line.partition(" - ")
        kind, *_, options = source.split(" ")
        if kind not in ("cgroup", "cgroup2"):
            continue
        # A container sees only a subtree, whose top is `root`.
        root, mount = (_unescaped(field) for field in place.split(" ")[3:5])
        for name in [UNIFIED] if kind == "cgroup2" else options.split(","):
            if name in paths and paths[name].is_relative_to(root) and ".." not in paths[name].parts:
                found[name] = Membership(Path(mount), Path(mount) / paths[name].relative_to(root))
    return found


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
