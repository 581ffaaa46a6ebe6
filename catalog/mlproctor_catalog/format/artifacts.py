"""The label-free check of an artifact that is not a prediction table. Nothing in it is run."""

import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from mlproctor_catalog.format.task import Task
from mlproctor_scoring.archive import MAX_SCRIPT_BYTES
from mlproctor_scoring.isolated import check_archives_until_valid
from mlproctor_scoring.manuscripts import desk
from mlproctor_scoring.spec import Check, Track


def check_until_valid(task: Task, files: Sequence[Path]) -> list[Check]:
    """Check the files in order, stopping after the first valid one. Raises `CheckCrashed` if a checker broke."""
    name = PurePosixPath(task.artifact_path).name
    if task.track is Track.OFFICIAL:
        return check_archives_until_valid(files)
    if task.is_archive and task.manuscript is None:
        return check_archives_until_valid(files, task.required)
    if name.endswith(".py"):
        return _check_scripts(name, files)
    checks = []
    for file in files:
        if task.manuscript:
            checks.append(
                Check(**desk.check_isolated(task.manuscript, file).model_dump(exclude={"raw_score"}))
            )
        else:
            problems = () if file.stat().st_size else (f"{name} is empty",)
            checks.append(Check(valid=not problems, problems=problems))
        if checks[-1].valid:
            break
    return checks


def _check_scripts(name: str, files: Sequence[Path]) -> list[Check]:
    """Each goes as an archive of one file, since that checker already parses Python in a bounded process."""
    with tempfile.TemporaryDirectory(prefix="mlproctor-scripts-") as scratch:
        archives = [Path(scratch, str(number)) for number in range(len(files))]
        for file, path in zip(files, archives, strict=True):
            with file.open("rb") as source, zipfile.ZipFile(path, "w") as archive:
                archive.writestr(name, source.read(MAX_SCRIPT_BYTES + 1))
        return check_archives_until_valid(archives, [name])
