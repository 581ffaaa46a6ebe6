"""A reference system's raw score, from its file, which is scored as an agent's would be."""

from pathlib import Path

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.folder import ANSWERS
from mlproctor_scoring import submission
from mlproctor_scoring.spec import SubmissionSpec


def raw_score(spec: SubmissionSpec, folder: Path, file: Path) -> str:
    verdict = submission.score(spec, folder / ANSWERS, file)
    if verdict.raw_score is None:
        raise TaskError(f"{file.name} is not a valid submission: {problem}" for problem in verdict.problems)
    return verdict.raw_score
