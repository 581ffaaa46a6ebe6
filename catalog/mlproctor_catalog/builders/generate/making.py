"""From a key to admitted task folders. Each is made aside, and appears only once it is whole and admitted."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from threadpoolctl import threadpool_limits

from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.builders.generate import SKILLS, VERSION, Size, boards, writing
from mlproctor_catalog.builders.generate.families import FAMILIES
from mlproctor_catalog.builders.generate.problem import Plan
from mlproctor_catalog.builders.generate.randomness import Random, keyed
from mlproctor_catalog.builders.generate.stories import STORIES
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.files.destination import require_vacant, write_folder
from mlproctor_catalog.format.folder import GENERATED, load

MAX_DRAWS = 3

_TRAIN_ROWS = {Size.MICRO: (700, 900), Size.FULL: (7000, 9000)}


class Record(BaseModel):
    """What only the operator may know of a task. It holds nothing of the secret."""

    id: str
    family: str
    skill: str
    size: Size
    version: int
    metric: str
    constant: float
    best_system: float
    best_possible: float
    systems: int
    task_sha256: str
    refused_draws: list[tuple[str, ...]]
    """Admission's problems with each earlier draw."""


@dataclass(frozen=True)
class Generated:
    path: Path
    record: Record
    kept: bool
    """It was there already, unchanged."""


def generate(key: bytes, out: Path, count: int, families: Sequence[str], size: Size) -> Iterator[Generated]:
    """The families take turns. A family's nth task depends on neither the count nor the other families."""
    for at in range(count):
        number, turn = divmod(at, len(families))
        own = keyed(key, VERSION, size, families[turn], number)
        path = out / f"task-{keyed(own, 'id').hex()[:12]}"
        try:
            earlier = _earlier(path)
            record = earlier or _make(own, path, families[turn], size)
        except OSError as error:
            raise TaskError(f"{path} cannot be written: {error.strerror}") from error
        yield Generated(path, record, kept=earlier is not None)


def _earlier(path: Path) -> Record | None:
    if not (path / GENERATED).is_file():
        require_vacant(path)
        return None
    changed = TaskError(f"{path} has changed since it was generated; move it away to make it again")
    try:
        record = Record.model_validate_json((path / GENERATED).read_bytes())
        if load(path).task.sha256() == record.task_sha256:
            return record
    except (ValidationError, TaskError) as error:
        raise changed from error
    raise changed


def _make(key: bytes, path: Path, family: str, size: Size) -> Record:
    path.parent.mkdir(parents=True, exist_ok=True)
    refused: list[tuple[str, ...]] = []
    for draw in range(MAX_DRAWS):
        with tempfile.TemporaryDirectory(prefix=".generating-", dir=path.parent) as scratch:
            draft = Path(scratch, "task")
            board = _write(Random(keyed(key, "draw", draw)), draft, path.name, family, size)
            report = admit(draft)
            if not (report.admitted and report.folder):
                refused.append(report.problems)
                continue
            record = Record(
                id=path.name,
                family=family,
                skill=SKILLS[family],
                size=size,
                version=VERSION,
                metric=report.folder.task.spec.metric,
                constant=board.constant,
                best_system=next(iter(board.scores.values())),
                best_possible=board.best_possible,
                systems=len(board.scores),
                task_sha256=report.folder.task.sha256(),
                refused_draws=refused,
            )
            (draft / GENERATED).write_bytes(f"{record.model_dump_json(indent=1)}\n".encode())
            draft.replace(path)
            return record
    raise TaskError(
        [
            f"admission refused all {MAX_DRAWS} draws of {path.name} ({family}); the last one had these problems:",
            *refused[-1],
        ]
    )


def _write(random: Random, folder: Path, task_id: str, family: str, size: Size) -> boards.Board:
    story, rows = random.pick(STORIES), random.integer(*_TRAIN_ROWS[size])
    plan = Plan(story, random.shuffled(story.measures), rows, round(rows * random.between(0.6, 0.8)))
    # One thread, so that sums are taken in the same order on any number of cores.
    with threadpool_limits(1):
        problem = FAMILIES[family].draw(random, plan)
        board = boards.fit(problem, FAMILIES[family].views(problem.public))
    write_folder(folder, writing.files(random, task_id, size, problem, board))
    return board
