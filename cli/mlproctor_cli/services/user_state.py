"""What the commands remember for this user on this machine. A confined agent can neither read nor change it."""

import hashlib
import os
from pathlib import Path

from mlproctor._atomic import atomic_write


def folder() -> Path:
    configured = os.environ.get("XDG_STATE_HOME", "")
    return Path(
        configured if os.path.isabs(configured) else os.path.expanduser("~/.local/state"), "mlproctor"
    )


def file(kind: str, key: str) -> Path:
    return folder() / kind / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def save(kind: str, key: str, content: bytes) -> None:
    path = file(kind, key)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with atomic_write(path, mode=0o600) as draft:
        draft.write(content)
