"""Task folders among the values of `--task`."""

import os
from collections.abc import Callable
from pathlib import Path

from mlproctor._admin.client import AdminClient
from mlproctor_cli.output.errors import CommandError


def installed(client: AdminClient, given: list[str], progress: Callable[[str], None]) -> list[str]:
    """The ids, once every folder is admitted and installed. An installed task's id is never taken for a folder."""
    known = {task.id: task.task_sha256 for task in client.tasks.all()}
    ids = [name for name in given if name in known or not os.path.isdir(name)]
    if ids == given:
        return ids

    from mlproctor_catalog.format.folder import TaskFolder
    from mlproctor_cli.services.installation import install, task_folders
    from mlproctor_cli.services.local_grader import admit_here

    admitted: dict[str, TaskFolder] = {}
    paths = (path.resolve() for name in given if name not in ids for path in task_folders(Path(name)))
    for path in dict.fromkeys(paths):
        progress(f"Checking {path}")
        report = admit_here(path)
        if not report.admitted or report.folder is None:
            raise CommandError(
                f"nothing was begun, because {path} is not admitted: {'; '.join(report.problems)}"
            )
        task = report.folder.task
        if known.get(task.id, task.sha256()) != task.sha256():
            raise CommandError(
                f"the service has another version of {task.id}; to replace it, run `proctor task add {path}`"
            )
        if admitted.setdefault(task.id, report.folder).task.sha256() != task.sha256():
            raise CommandError(
                f"{admitted[task.id].root} and {path} have the same id; change the id in one task.toml"
            )
    for task_id, folder in admitted.items():
        if task_id not in known:
            install(client, folder)
            progress(f"Installed {task_id}")
    return [*ids, *(task_id for task_id in admitted if task_id not in ids)]
