"""What the commands remember for this user on this machine."""

import hashlib
import os
from pathlib import Path

from mlproctor._atomic import atomic_write


def folder() -> Path:
    """A confined agent can neither read nor change it."""
    return _base_folder("XDG_STATE_HOME", "~/.local/state") / "mlproctor"


def caches() -> Path:
    """Where every program keeps its cache. Ours is the folder `mlproctor` in it."""
    return _base_folder("XDG_CACHE_HOME", "~/.cache")


def file(kind: str, key: str) -> Path:
    return folder() / kind / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def save(kind: str, key: str, content: bytes) -> None:
    path = file(kind, key)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_write(path, mode=0o600) as draft:
        draft.write(content)


def _base_folder(variable: str, default: str) -> Path:
    """The XDG specification says to ignore a relative path."""
    configured = os.environ.get(variable, "")
    return Path(configured if os.path.isabs(configured) else os.path.expanduser(default))
