"""Installing a task: its public files go to the gateway, and its labels or judge to the grader."""

import os
from pathlib import Path

from mlproctor._admin.client import AdminClient
from mlproctor._admin.papers import Collection, NewCollection
from mlproctor._admin.resource import unchecked
from mlproctor._admin.tasks import Installed, UploadRequest
from mlproctor_catalog.format.config import SETTINGS
from mlproctor_catalog.format.folder import TaskFolder
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.labels import notes
from mlproctor_controller.schemas import frames


def task_folders(directory: Path) -> list[Path]:
    """The tasks in a folder of tasks. Any other path is taken for one task, so that admission says what it lacks."""
    if os.path.exists(directory / SETTINGS):
        return [directory]
    return sorted(found.parent for found in directory.glob(f"[!.]*/{SETTINGS}")) or [directory]


def install(admin: AdminClient, folder: TaskFolder) -> Installed:
    from mlproctor_cli.services.local_grader import admit_here

    admission = folder.admission or admit_here(folder.root).admission
    if not admission.admitted:
        raise CommandError(f"{folder.task.id} is not admitted: {'; '.join(admission.problems)}")
    return admin.tasks.install(folder.task, admission, upload(admin, folder))


def upload(admin: AdminClient, folder: TaskFolder) -> str | None:
    """Gives the grader's acknowledgement, if the task has anything for it."""
    notes.add_task(folder.root)
    wanted = unchecked(UploadRequest, files=list(folder.files), answers_sha256=folder.task.answers_sha256)
    plan = admin.tasks.plan_upload(wanted)
    for files, headers in frames.in_requests([folder.files[sha256] for sha256 in plan.missing], plan.missing):
        admin.tasks.send_files(frames.pack_files(files), headers)
    with folder.for_the_grader() as private:
        inside = os.environ.get("PROCTOR_GRADER_URL")  # within a cluster, the grader has another address
        return admin.tasks.send_answers(private, plan, inside) if private else None


def install_papers(admin: AdminClient, name: str, file: Path, sha256: str) -> Collection:
    """Nothing refers to the file until the last call, so one that is left behind is collected as garbage."""
    for files, headers in frames.in_requests([file], [sha256]):
        admin.tasks.send_files(frames.pack_files(files), headers)
    return admin.papers.add(unchecked(NewCollection, name=name, sha256=sha256))


def install_starter(admin: AdminClient, task: str) -> None:
    from mlproctor_catalog.admission.admit import admit
    from mlproctor_catalog.builders.starter import starter_folder

    report = admit(starter_folder(task))
    if not report.admitted or report.folder is None:
        raise CommandError(f"{task}: {'; '.join(report.problems)}")
    install(admin, report.folder)
