"""Refusing a step that would fill the disk, before it does."""

import shutil
from pathlib import Path

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.progress import size_text

RESERVE_BYTES = 256 * 2**20


def require_room(folder: Path, size: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if size + RESERVE_BYTES > free:
        raise TaskError(
            f"{purpose} needs {size_text(size + RESERVE_BYTES)} of disk, and {folder} has {size_text(free)} "
            "free; make room, or choose another place with --dir"
        )
