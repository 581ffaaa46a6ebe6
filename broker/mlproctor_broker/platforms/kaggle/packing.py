"""Makes of a frozen artifact the file that Kaggle is sent: checked, repaired if it needs it, zipped if large."""

import contextlib
import hashlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mlproctor_broker.platform import Rejected
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, SubmissionKind, Task
from mlproctor_controller.storage.blobs import Blobs
from mlproctor_scoring.isolated import repair_archive_isolated, repair_isolated


@dataclass(frozen=True)
class PackedFile:
    file: Path
    name: str
    sha256: str
    repairs: tuple[str, ...] = ()

    @classmethod
    def of(cls, file: Path, name: str, repairs: tuple[str, ...] = ()) -> "PackedFile":
        with file.open("rb") as content:
            return cls(file, name, hashlib.file_digest(content, "sha256").hexdigest(), repairs)


@contextlib.contextmanager
def packed(task: Task, artifact_sha256: str, blobs: Blobs, zip_above_bytes: int) -> Iterator[PackedFile]:
    """Raises Rejected for a file that our own check refuses, which then costs none of the account's quota."""
    sample = next(file.sha256 for file in task.data if file.path == SAMPLE_SUBMISSION)
    is_code = task.kind is SubmissionKind.CODE
    with (
        blobs.local([artifact_sha256, sample]) as (file, sample_file),
        tempfile.TemporaryDirectory() as scratch,
    ):
        repaired = Path(scratch, "repaired")
        if is_code:
            check = repair_archive_isolated(file, repaired)
        else:
            check = repair_isolated(task.spec, sample_file, file, repaired)
        if not check.valid:
            raise Rejected(check.problems, "our own check refused it, so nothing was sent")
        if check.repairs:
            file = repaired
        if is_code:
            yield PackedFile.of(file, "submission.zip", check.repairs)
        elif file.stat().st_size > zip_above_bytes:
            yield PackedFile.of(zipped(file, Path(scratch, "zipped")), "submission.zip", check.repairs)
        else:
            yield PackedFile.of(file, "submission.csv", check.repairs)


def zipped(file: Path, destination: Path) -> Path:
    """With no date in it, so that the same file gives the same bytes."""
    member = zipfile.ZipInfo("submission.csv")
    member.compress_type = zipfile.ZIP_DEFLATED
    member.file_size = file.stat().st_size
    with (
        zipfile.ZipFile(destination, "w") as archive,
        archive.open(member, "w") as out,
        file.open("rb") as source,
    ):
        shutil.copyfileobj(source, out)
    return destination
