"""Read a task folder into a `Task`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format import consistency, grading
from mlproctor_catalog.format.admission_report import Admission
from mlproctor_catalog.format.board import REFERENCE, seal_board
from mlproctor_catalog.format.classes import find_classes
from mlproctor_catalog.format.config import SETTINGS, Settings, read_settings
from mlproctor_catalog.format.files import file_sha256, list_files
from mlproctor_catalog.format.tables import delimited_files
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, SubmissionKind, Task, TaskFile
from mlproctor_catalog.format.text import read_text
from mlproctor_scoring import metrics
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.manuscripts.rules import ManuscriptRules
from mlproctor_scoring.spec import SubmissionSpec, Track

ANSWERS = "private/answers.csv"
GENERATED = "private/generated.json"


@dataclass(frozen=True)
class TaskFolder:
    root: Path
    task: Task
    answers: Path | None
    """A table's labels. A judge's are among its own files."""
    files: dict[str, Path]
    """Where each SHA-256 of `task.data` and `task.starter` lies on disk."""
    admission: Admission | None = None
    """The report, if the folder came from `admit`."""

    @contextmanager
    def for_the_grader(self) -> Iterator[Path | None]:
        """The file whose hash is `task.answers_sha256`."""
        if self.task.grading is None:
            yield self.answers
        else:
            with _packed(self.root) as bundle:
                yield bundle


@contextmanager
def _packed(root: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mlproctor-grader-") as scratch:
        bundle = Path(scratch, "grader.zip")
        grading.pack(root / grading.FOLDER, bundle)
        yield bundle


@dataclass(frozen=True)
class Draft:
    """As much of a folder as could be read, so that admission can report every fault at once."""

    problems: tuple[str, ...]
    brief: str = ""
    settings: Settings | None = None
    folder: TaskFolder | None = None
    """With problems, parts of its task may be empty."""


def load(path: Path) -> TaskFolder:
    """Raises `TaskError` with all that stops the folder being read. Admission's own checks are not run."""
    draft = read_draft(path)
    if draft.problems or draft.folder is None:
        raise TaskError(draft.problems)
    return draft.folder


def read_draft(path: Path) -> Draft:
    root = path.absolute()
    try:
        if not root.is_dir():
            return Draft((f"{path} is not a folder; give the folder that holds {SETTINGS}",))
        if not (root / SETTINGS).exists():
            return Draft((f"{path} has no {SETTINGS}; `proctor task new DIR` writes a complete example",))
        return _read(root)
    except OSError as error:
        return Draft((f"{error.filename or path} cannot be read: {error.strerror}",))


def _read(root: Path) -> Draft:
    problems: list[str] = []
    settings = read_settings(root, problems)
    brief = _read_brief(root, problems)
    data, starter = (list_files(root, area, problems) for area in ("data", "starter"))
    if settings is None:
        return Draft(tuple(problems), brief)

    sample = next((file for file in data if file.path == SAMPLE_SUBMISSION), None)
    is_manuscript = settings.submission.kind is SubmissionKind.MANUSCRIPT
    if sample is None and _has_our_columns(settings):
        problems.append(f"data/{SAMPLE_SUBMISSION} is missing; it gives agents the expected ids and columns")
    answers = _find_answers(root, settings, problems)
    answers_sha256 = file_sha256(answers) if answers else _judge_sha256(root, settings, problems)
    test_set_id = settings.test_set_id or _default_test_set_id(settings, answers_sha256, sample)
    spec = _make_spec(root, settings, data, answers, problems)
    snapshot = None
    excused = not settings.board or settings.grading or settings.benchmark or is_manuscript
    if (root / REFERENCE).exists() or not excused:
        try:
            snapshot = seal_board(root, settings, test_set_id)
        except TaskError as error:
            snapshot = {}
            problems += error.problems
            if settings.track is Track.OFFLINE and not (root / REFERENCE).exists():
                problems[-1] += f"; or, for raw scores alone, put `board = false` at the top of {SETTINGS}"

    task = Task(
        id=settings.id,
        tier=settings.tier,
        track=settings.track,
        direction=settings.direction,
        brief=brief,
        kind=settings.submission.kind,
        artifact_path=settings.submission.path,
        spec=spec,
        budget=settings.budget,
        source=settings.source,
        data=data,
        starter=starter,
        answers_sha256=answers_sha256,
        snapshot=snapshot,
        grading=settings.grading,
        benchmark=settings.benchmark,
        manuscript=settings.manuscript or (ManuscriptRules() if is_manuscript else None),
        runtime=settings.runtime,
        literature=settings.literature,
        read_only=settings.workspace.read_only,
        links=settings.workspace.links,
        required=settings.submission.required,
        boardless=not settings.board,
    )
    problems += (f"{SETTINGS}: {problem}" for problem in consistency.problems(task))
    areas = {"starter": starter, "data": data}
    files = {file.sha256: root / area / file.path for area, listed in areas.items() for file in listed}
    return Draft(tuple(problems), brief, settings, TaskFolder(root, task, answers, files))


def _read_brief(root: Path, problems: list[str]) -> str:
    try:
        brief = read_text(root, "brief.md")
    except TaskError as error:
        problems += error.problems
        return ""
    if not brief.strip():
        problems.append("brief.md is empty; tell the agent what to predict and from which files")
    return brief


def _find_answers(root: Path, settings: Settings, problems: list[str]) -> Path | None:
    answers = root / ANSWERS
    if settings.track is Track.OFFICIAL:
        if answers.exists():
            problems.append(f"an official task is scored by its platform; remove {ANSWERS}")
        return None
    if not _has_our_columns(settings):
        if answers.exists() and settings.grading:
            problems.append(f"a judge reads only {grading.FOLDER}/; move {ANSWERS} there")
        elif answers.exists() and settings.submission.kind is SubmissionKind.MANUSCRIPT:
            problems.append(f"a manuscript has no labels; remove {ANSWERS}")
        return None
    if answers.is_file():
        return answers
    problems.append(f"{ANSWERS} is missing; an offline task needs the id and target of every test row")
    return None


def _has_our_columns(settings: Settings) -> bool:
    is_table = settings.submission.kind is SubmissionKind.FILE and settings.grading is None
    return is_table or settings.track is Track.OFFICIAL


def _judge_sha256(root: Path, settings: Settings, problems: list[str]) -> str | None:
    if settings.grading is None or settings.track is Track.OFFICIAL:
        return None
    if lacking := settings.grading.problems(root / grading.FOLDER):
        problems += lacking
        return None
    try:
        with _packed(root) as bundle:
            return file_sha256(bundle)
    except TaskError as error:
        problems += error.problems
        return None


def _default_test_set_id(settings: Settings, answers_sha256: str | None, sample: TaskFile | None) -> str:
    if answers_sha256:
        return f"answers-{answers_sha256[:16]}"
    return f"sample-{sample.sha256[:16]}" if sample else f"task-{settings.id}"


def _make_spec(
    root: Path, settings: Settings, data: tuple[TaskFile, ...], answers: Path | None, problems: list[str]
) -> SubmissionSpec:
    classes = settings.submission.classes
    if _has_our_columns(settings):
        classes = _classes_for_the_metric(root, settings, data, answers, problems)
    return SubmissionSpec(
        id_column=settings.submission.id_column,
        target_columns=settings.submission.target_columns,
        metric=settings.metric,
        metric_options=settings.metric_options,
        classes=classes,
    )


def _classes_for_the_metric(
    root: Path, settings: Settings, data: tuple[TaskFile, ...], answers: Path | None, problems: list[str]
) -> tuple[str, ...] | None:
    targets, classes = settings.submission.target_columns, settings.submission.classes
    try:
        metric = metrics.lookup(settings.metric)
    except ScoringError as error:
        if settings.track is Track.OFFLINE:  # A platform computes its own metric, whatever that is.
            problems.append(f"{SETTINGS}: {error}")
        return classes
    if metric.direction != settings.direction:
        problems.append(
            f'{SETTINGS}: direction is "{settings.direction}", but {metric.direction} is better for '
            f"{settings.metric}; correct one of the two"
        )
    if classes and not metric.compares_labels:
        taken = "free text" if metric.takes_text else "numbers"
        problems.append(f"{SETTINGS}: {settings.metric} takes {taken}, not labels; remove submission.classes")
        return None
    if classes is None and metric.compares_labels:
        classes = find_classes(
            targets, (root / "data" / file.path for file in delimited_files(data)), answers
        )
        if metric.cells is metrics.Cells.RATING and not all(c.lstrip("-").isdecimal() for c in classes or ()):
            # Alphabetical order would pass for the scale: high, low, medium.
            problems.append(f"{SETTINGS}: list the ratings in submission.classes, from lowest to highest")
    return classes
