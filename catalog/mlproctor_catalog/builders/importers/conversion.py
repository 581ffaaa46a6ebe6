"""One task on its way in: what the user asked for, what the caller lends, and the folder that is being filled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, Protocol

from mlproctor._errors import Error
from mlproctor_catalog.builders.importers.outcome import ImportResult, Lack, Move, Need
from mlproctor_catalog.format.grading import FOLDER, Grading
from mlproctor_catalog.format.literature import Literature
from mlproctor_scoring.spec import Direction, Tier

GRADER_SECONDS = 3600  # for one attempt of a benchmark's own grader
REWRITE = "write a judge of your own for it (docs/tasks.md)"
FETCHES_LABELS = "its grader downloads its labels, from the public data set that the agent loads too"
TABULATE = (
    "make a table task of that data set with `proctor task new`, its test labels in private/ (docs/tasks.md)"
)


@dataclass(frozen=True)
class Options:
    raw: Path | None = None
    allow_download: bool = False
    build: bool = True
    runtime: str | None = None
    """Used for everything, in place of the runtimes that would be built."""
    packages: tuple[str, ...] = ()
    metric: str | None = None
    direction: Direction | None = None
    example: Path | None = None
    board: Path | None = None
    tier: Tier | None = None
    id: str | None = None
    literature: Literature | None = None


@dataclass(frozen=True)
class Ran:
    succeeded: bool
    output: str


@dataclass(frozen=True)
class Graded:
    raw_score: str | None
    output: str


class Sandboxes(Protocol):
    """What the caller lends, since the catalog may not open a sandbox itself."""

    def tell(self, step: str) -> None: ...

    def build(self, name: str, requirements: Sequence[str]) -> str | None:
        """Make a named runtime unless it exists. Returns why that failed, if it did."""

    def run(
        self, argv: Sequence[str], work: Path, runtime: str | None, *, seconds: float, online: bool = False
    ) -> Ran:
        """Run a command in `work`, which is all that it sees unless it is `online`."""

    def grade(self, grading: Grading, bundle: Path, artifact: Path, name: str) -> Graded: ...


class Stopped(Error):
    """The outcome says why."""


@dataclass
class Conversion:
    source: Path
    """The task's folder or file in the checkout."""
    alone: bool
    """No other task is being imported, so `options.raw` may be this one's very files."""
    options: Options
    sandboxes: Sandboxes
    outcome: ImportResult
    scratch: Path
    built: dict[str, list[str]] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        return self.scratch / "task"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def starter(self) -> Path:
        return self.root / "starter"

    @property
    def grader(self) -> Path:
        return self.root / FOLDER

    @property
    def original(self) -> Path:
        """Their grader with its labels, laid out as it expects."""
        return self.grader / "original"

    def lack(self, need: Need, what: str, remedy: str) -> None:
        if (lack := Lack(need, what, remedy)) not in self.outcome.missing:
            self.outcome.missing.append(lack)

    def refuse(self, why: str, remedy: str = REWRITE) -> None:
        self.lack(Need.SOUND_GRADING, why, remedy)

    def stop(self, need: Need, what: str, remedy: str) -> NoReturn:
        self.lack(need, what, remedy)
        raise Stopped

    def moved(self, file: str, why: str) -> None:
        self.outcome.moved.append(Move(file, why))

    def note(self, text: str) -> None:
        if text not in self.outcome.notes:
            self.outcome.notes.append(text)


@dataclass
class Draft:
    """What a benchmark's reader has found out, once it has filled `data/`, `starter/` and the grader's folder."""

    metric: str
    direction: Direction
    prompt: str
    benchmark: dict[str, object]
    adapter: dict[str, object]
    """Tells `task_scripts/judge.py` how to call their grader."""
    artifact: str = "submission.csv"
    required: list[str] = field(default_factory=list)
    """Globs that a zip must match."""
    kind: str | None = None
    """`submission.kind`, if it is not file or code."""
    grading: Grading = field(default_factory=Grading)
    tier: Tier = Tier.EASY
    names: list[str] = field(default_factory=list)
    """What would tell an agent where the task comes from."""
    links: dict[str, str] = field(default_factory=dict)
    read_only: list[str] = field(default_factory=list)
    """fnmatch patterns over `starter/`."""
    job_packages: list[str] = field(default_factory=list)
    grader_packages: list[str] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)
    examples: list[Path] = field(default_factory=list)
    """Submissions that may grade. The first that does is the known good one."""
    perfect: Path | None = None
    """A submission that should have the best score, by which the direction is checked."""
    baseline: str | None = None
    """The starter script that writes a submission, for when no example grades."""
    stale: list[str] = field(default_factory=list)
    """A sentence of the prompt that holds one of these is about their harness, and is left out."""
    rules: list[str] = field(default_factory=list)
    """Sentences for the brief."""
    credit: str = ""
    job_runtime: str | None = None
