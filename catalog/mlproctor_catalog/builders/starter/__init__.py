"""The tasks that every install has. Each is a plain task folder beside this file."""

from pathlib import Path

from mlproctor_catalog.errors import TaskError

STARTER_TASKS: tuple[str, ...] = ("synthetic-linear", "concrete", "bikeshare", "tecator")


def starter_folder(task_id: str) -> Path:
    if task_id not in STARTER_TASKS:
        raise TaskError(f"there is no starter task {task_id!r}; choose one of {', '.join(STARTER_TASKS)}")
    return Path(__file__).parent / "tasks" / task_id
