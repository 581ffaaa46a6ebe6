"""What became of one task: what was written and changed, or what it lacks."""

from dataclasses import dataclass, field
from enum import StrEnum

from mlproctor_catalog.format.benchmark import BenchmarkName


class Need(StrEnum):
    DOWNLOAD = "download"
    LFS_POINTER = "lfs_pointer"
    PACKAGE = "package"
    GPU = "gpu"
    GRADER = "grader"
    FILE = "file"
    SETTING = "setting"
    PREPARATION = "preparation"
    EXAMPLE = "example"
    SOUND_GRADING = "sound_grading"
    """Nothing that the user can fetch supplies this, so the task is refused."""


class Status(StrEnum):
    IMPORTED = "imported"
    LACKING = "lacking"
    REFUSED = "refused"


@dataclass(frozen=True)
class Lack:
    need: Need
    what: str
    remedy: str


@dataclass(frozen=True)
class Move:
    file: str
    why: str


@dataclass
class ImportResult:
    benchmark: BenchmarkName
    task: str
    """The name of its folder or file in the checkout."""
    id: str
    status: Status = Status.LACKING
    path: str | None = None
    missing: list[Lack] = field(default_factory=list)
    """An imported task can still miss something, such as its board."""
    moved: list[Move] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runtimes: dict[str, list[str]] = field(default_factory=dict)
    """The requirements of each named runtime that the task's jobs or its grading need."""
    example_score: str | None = None
    """The raw score of the submission with which the grader was proved."""
