"""Our own speed task and game task. Each is a plain task folder beside this file; neither is installed at start."""

from pathlib import Path

from mlproctor_catalog.errors import TaskError

JUDGED_TASKS: tuple[str, ...] = ("near-points", "outguess")


def judged_folder(task_id: str) -> Path:
    if task_id not in JUDGED_TASKS:
        raise TaskError(f"there is no judged task {task_id!r}; choose one of {', '.join(JUDGED_TASKS)}")
    return Path(__file__).parent / task_id
