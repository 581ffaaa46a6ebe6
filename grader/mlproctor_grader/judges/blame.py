"""Whose fault it is when a judge crashes on a submission, and has no starter of its own to show it."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from mlproctor_catalog.format.grading import STARTER, write_nonsense
from mlproctor_grader.judges.grade import JudgeCrashed
from mlproctor_scoring.isolated.control import unless_it_crashes
from mlproctor_scoring.spec import Verdict

UNJUDGEABLE = "the task's judge cannot use the submission: it fails on this one, and not on others"


def graded(
    grade: Callable[[Path], Verdict],
    bundle: Path,
    artifact: Path,
    example: Path | None,
    *,
    name: str,
    required: Sequence[str],
    scratch: Path,
) -> Verdict:
    """The control is one on which admission saw the judge reach a verdict, and if possible a score."""

    def control() -> None:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            made = Path(folder, "control")
            if _pack_starter(bundle, name, made):
                grade(made)
            elif example:
                grade(example)
            else:
                write_nonsense(made, name, required)
                grade(made)

    verdict = unless_it_crashes(lambda: grade(artifact), control, JudgeCrashed)
    return verdict or Verdict(valid=False, problems=(UNJUDGEABLE,))


def _pack_starter(bundle: Path, artifact_path: str, destination: Path) -> bool:
    """Write the judge's starter as an artifact, if it has one."""
    with zipfile.ZipFile(bundle) as source:
        entries = {
            entry.filename.removeprefix(f"{STARTER}/"): entry
            for entry in source.infolist()
            if entry.filename.startswith(f"{STARTER}/")
        }
        if artifact_path.lower().endswith(".zip"):
            with zipfile.ZipFile(destination, "w") as target:
                for name, entry in entries.items():
                    copy = zipfile.ZipInfo(name)
                    copy.file_size, copy.external_attr = entry.file_size, entry.external_attr
                    with source.open(entry) as reading, target.open(copy, "w") as writing:
                        shutil.copyfileobj(reading, writing)
            return bool(entries)
        if found := entries.get(PurePosixPath(artifact_path).name):
            with source.open(found) as reading, destination.open("wb") as file:
                shutil.copyfileobj(reading, file)
        return found is not None
