"""A task as the service stores it: everything in its folder but the labels, with files by hash."""

from collections.abc import Iterable
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from mlproctor_catalog.format.benchmark import Benchmark
from mlproctor_catalog.format.frozen import Frozen
from mlproctor_catalog.format.grading import Grading
from mlproctor_catalog.format.literature import Literature
from mlproctor_catalog.format.protocol import Budget
from mlproctor_scoring.canonical import canonical_sha256
from mlproctor_scoring.manuscripts.rules import ManuscriptRules
from mlproctor_scoring.spec import Direction, SubmissionSpec, Tier, Track

SAMPLE_SUBMISSION = "sample_submission.csv"

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
TASK_ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
TASK_ID_RULE = "1 to 128 letters, digits, dots, dashes or underscores, a letter or digit first"
TaskId = Annotated[str, Field(pattern=TASK_ID_PATTERN)]


def matches(path: str, globs: Iterable[str]) -> bool:
    """`*` crosses slashes."""
    return any(fnmatchcase(path, glob) for glob in globs)


class SubmissionKind(StrEnum):
    FILE = "file"
    CODE = "code"
    MODEL = "model"
    MANUSCRIPT = "manuscript"


class TaskFile(Frozen):
    path: str
    """Relative to `data/` or `starter/`, with forward slashes."""
    sha256: Sha256
    size: Annotated[int, Field(ge=0)]
    executable: bool = False


class Source(Frozen):
    """Where a task comes from. Never shown to an agent."""

    names: tuple[str, ...] = ()
    url: str | None = None
    credit: str | None = None
    platform: str | None = None
    competition: str | None = None
    score_field: str | None = None


class Task(Frozen):
    format: Literal[1] = 1
    id: TaskId
    tier: Tier
    track: Track
    direction: Direction
    brief: str
    kind: SubmissionKind
    artifact_path: str
    spec: SubmissionSpec
    """It always names the metric. Its columns are empty unless the artifact is a table."""
    budget: Budget
    source: Source
    data: Annotated[tuple[TaskFile, ...], Field(fail_fast=True)]
    starter: Annotated[tuple[TaskFile, ...], Field(fail_fast=True)]
    answers_sha256: Sha256 | None
    """Of `private/answers.csv`, or of `private/grader/` as packed. None for a manuscript or an official task."""
    snapshot: dict[str, JsonValue] | None
    """Sealed, and kept as read so that its hash holds. Without one, a run has a raw score and no task score."""
    grading: Grading | None = None
    benchmark: Benchmark | None = None
    manuscript: ManuscriptRules | None = None
    runtime: TaskId | None = None
    """What its jobs run in, if not the standard runtime."""
    literature: Literature | None = None
    read_only: tuple[str, ...] = ()
    """Globs over the starter's files."""
    links: dict[str, str] = Field(default={})
    """Symbolic links of the first /work: each path there, and where in /data it points."""
    required: tuple[str, ...] = ()
    """Globs, each of which a zipped artifact must match."""
    boardless: bool = False
    """Its author declared that it has no board, so none was forgotten."""

    @property
    def is_table(self) -> bool:
        """Whether the artifact is a prediction table that is held to the sample, and has no judge."""
        return self.kind is SubmissionKind.FILE and self.grading is None

    @property
    def needs_sample(self) -> bool:
        return self.is_table or self.track is Track.OFFICIAL

    @property
    def needs_board(self) -> bool:
        return not (self.boardless or self.grading or self.benchmark or self.manuscript)

    @property
    def is_archive(self) -> bool:
        return self.artifact_path.lower().endswith(".zip")

    @property
    def read_only_files(self) -> tuple[str, ...]:
        return tuple(file.path for file in self.starter if matches(file.path, self.read_only))

    @property
    def test_set_id(self) -> str:
        if self.snapshot:
            return str(self.snapshot["test_set_id"])
        return f"answers-{self.answers_sha256[:16]}" if self.answers_sha256 else f"task-{self.id}"

    def sha256(self) -> str:
        return canonical_sha256(self.identity())

    def identity(self) -> dict[str, JsonValue]:
        """What is hashed. It leaves out when the board was sealed, so a copied folder is the same task."""
        content = self.model_dump(mode="json", exclude={part for part in _EXTRAS if not getattr(self, part)})
        if self.snapshot:
            content["snapshot"] = {k: v for k, v in self.snapshot.items() if k not in ("frozen_at", "sha256")}
        return content


# A part that a task does not use is no part of its hash.
_EXTRAS = (
    "grading",
    "benchmark",
    "manuscript",
    "runtime",
    "literature",
    "read_only",
    "links",
    "required",
    "boardless",
)
