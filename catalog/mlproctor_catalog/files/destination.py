"""Write a new task folder without ever replacing a file."""

import re
from collections.abc import Mapping
from pathlib import Path

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.task import TASK_ID_PATTERN, TASK_ID_RULE


def id_from_name(name: str) -> str:
    """The nearest task id to a folder's or a file's name."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")[:128] or "my-task"


def require_task_id(task_id: str) -> None:
    if not re.fullmatch(TASK_ID_PATTERN, task_id):
        raise TaskError(f"{task_id!r} cannot be a task's id; give --id with {TASK_ID_RULE}")


def require_vacant(path: Path) -> None:
    """Refuse anything but a new or an empty folder."""
    try:
        taken = any(path.iterdir()) if path.is_dir() else path.exists() or path.is_symlink()
    except OSError as error:
        raise TaskError(f"{path} cannot be used: {error.strerror}") from error
    if taken:
        raise TaskError(f"{path} already exists and is not an empty folder; choose a new one")


def write_folder(path: Path, contents: Mapping[str, bytes]) -> None:
    require_vacant(path)
    try:
        for name, content in contents.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            with (path / name).open("xb") as file:
                file.write(content)
    except OSError as error:
        raise TaskError(f"{path} cannot be written: {error.strerror}") from error
