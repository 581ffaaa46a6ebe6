"""Rows gathered into runs and tasks, with every contradiction between them refused."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.stats.inputs import NEVER_STARTED, Action, Constants, Row, Settings
from mlproctor_scoring.wording import counted, quote, some

_Placed = tuple[str, Row]


@dataclass(frozen=True)
class Run:
    attempts: tuple[float, ...]
    """The scores, in order of step. Attempts that got none are not here."""
    final: float | None
    """The score of the last step, if it got one."""
    status: str | None = None


@dataclass(frozen=True)
class Task:
    name: str
    direction: Direction
    constants: Constants
    runs: Mapping[str, Sequence[Run]]
    """By system, in order of seed. A system that never ran the task is not here."""

    @property
    def sign(self) -> int:
        """A score times this is higher when it is better."""
        return 1 if self.direction == Direction.HIGHER else -1

    def best(self, scores: Iterable[float]) -> float | None:
        return max(scores, key=lambda score: self.sign * score, default=None)

    def finals(self) -> list[float]:
        return [run.final for runs in self.runs.values() for run in runs if run.final is not None]


@dataclass(frozen=True)
class Study:
    """Systems and tasks are sorted by name, so that no result depends on the order of the rows."""

    systems: Sequence[str]
    tasks: Sequence[Task]
    actions: Sequence[Action]
    settings: Settings
    notes: Sequence[str] = ()

    def without(self, lacking: Sequence[str], need: str) -> "Study":
        """Refuse because these tasks lack something, or leave them out where the settings allow it."""
        if not lacking:
            return self
        reason = f"{counted(len(lacking), 'task')} ({some(lacking)}) without {need}"
        if not self.settings.partial or len(lacking) == len(self.tasks):
            raise ScoringError(f"cannot be computed for {reason}")
        kept = [task for task in self.tasks if task.name not in lacking]
        systems = sorted({system for task in kept for system in task.runs})
        return replace(self, systems=systems, tasks=kept, notes=[*self.notes, f"Left out {reason}."])

    def started(self) -> "Study":
        """Without the systems that never began a run. Their failures are a rule's, and say nothing of them."""
        idle = [system for system in self.systems if all(self._unstarted(system))]
        if not idle:
            return self
        if len(idle) == len(self.systems):
            raise ScoringError("cannot be computed: no run was started")
        tasks = [
            replace(task, runs=runs)
            for task in self.tasks
            if (runs := {system: own for system, own in task.runs.items() if system not in idle})
        ]
        systems = [system for system in self.systems if system not in idle]
        note = f"Left out, since no run of theirs was started: {some(idle)}."
        return replace(self, systems=systems, tasks=tasks, notes=[*self.notes, note])

    def is_sample(self, system: str) -> bool:
        """Whether its runs may be resampled: one that never started is no sample of the system."""
        return not any(self._unstarted(system))

    def _unstarted(self, system: str) -> Iterable[bool]:
        return (run.status == NEVER_STARTED for task in self.tasks for run in task.runs.get(system, ()))

    def absences(self, consequence: str) -> list[str]:
        return [
            f"{quote(system)} has no run of {counted(len(absent), 'task')} ({some(absent)}): {consequence}."
            for system in self.systems
            if (absent := [task.name for task in self.tasks if system not in task.runs])
        ]

    def whole_seeds(self, system: str, notes: list[str]) -> list[list[float | None]]:
        """Final scores by task, equally many for each: a task's n-th run belongs to the n-th seed."""
        finals = [[run.final for run in task.runs.get(system, ())] for task in self.tasks]
        counts = {len(scores) for scores in finals if scores}
        seeds = max(counts) if self.settings.pad_missing else min(counts)
        if len(counts) > 1:
            rule = "gaps count as failures" if self.settings.pad_missing else f"only the first {seeds} count"
            notes.append(f"{quote(system)} has {min(counts)} to {max(counts)} runs of a task; {rule}.")
        return [[*scores, *[None] * seeds][:seeds] for scores in finals]


def gather(
    rows: Iterable[Row], constants: Mapping[str, Constants], actions: Iterable[Action], settings: Settings
) -> Study:
    first: dict[str, _Placed] = {}
    grouped: dict[tuple[str, str, str], list[_Placed]] = defaultdict(list)
    for number, row in enumerate(rows, 1):
        place = f"row {number}" if row.line is None else f"line {row.line}"
        _check(place, row, first.setdefault(row.task, (place, row)))
        grouped[row.task, row.system, str(row.seed)].append((place, row))
    if not grouped:
        raise ScoringError("there are no runs")
    runs: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for key in sorted(grouped, key=lambda key: (key[0], key[1], _seed_order(key[2]))):
        runs[key[0]][key[1]].append(_run(grouped[key]))
    tasks = []
    for name, by_system in runs.items():
        place, row = first[name]
        task = Task(name, Direction(row.direction), constants.get(name, Constants()), dict(by_system))
        if task.constants.direction not in (None, task.direction):
            raise ScoringError(
                f"{place} gives task {quote(name)} the direction {task.direction}, "
                f"but its constants say {task.constants.direction}"
            )
        tasks.append(task)
    systems = sorted({system for _, system, _ in grouped})
    notes = [*_lookalikes(systems, "systems"), *_lookalikes(runs, "tasks")]
    if unknown := sorted(constants.keys() - runs.keys()):
        notes.append(f"The constants name {counted(len(unknown), 'task')} with no run: {some(unknown)}.")
    return Study(systems, tasks, list(actions), settings, notes)


def _lookalikes(names: Iterable[str], what: str) -> list[str]:
    spellings = defaultdict(list)
    for name in names:
        spellings["".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")].append(name)
    return [f"{some(alike)} count as different {what}." for alike in spellings.values() if len(alike) > 1]


def _check(place: str, row: Row, first: _Placed) -> None:
    if not row.system or not row.task:
        raise ScoringError(f"{place} names no {'task' if row.system else 'system'}")
    if row.direction not in tuple(Direction):
        raise ScoringError(f"{place} has the direction {quote(row.direction)}; write higher or lower")
    if any(number is not None and not math.isfinite(number) for number in (row.score, row.step)):
        raise ScoringError(f"{place} has a score or step that is not finite; a failed run has no score")
    if row.direction != first[1].direction:
        raise ScoringError(
            f"{place} gives task {quote(row.task)} the direction {row.direction}, "
            f"but {first[0]} says {first[1].direction}"
        )


def _seed_order(seed: str) -> tuple[int, int, str]:
    numeric = seed.removeprefix("-").isdecimal() and len(seed) < 100
    return (0, int(seed), seed) if numeric else (1, 0, seed)


def _run(rows: list[_Placed]) -> Run:
    one = rows[0][1]
    run = f"the run of {quote(one.system)} on {quote(one.task)} with seed {quote(str(one.seed))}"
    rows = sorted(rows, key=lambda placed: -math.inf if placed[1].step is None else placed[1].step)
    for (before, earlier), (place, row) in pairwise(rows):
        if earlier.step is None and row.step is not None:
            raise ScoringError(f"{before} has no step, but {place} of {run} has one; number all its attempts")
        if earlier.step == row.step and earlier.score != row.score:
            when = "with no step" if row.step is None else f"at step {row.step:g}"
            raise ScoringError(
                f"{before} and {place} give {run} different scores {when}; "
                "give each run its own seed, and each attempt its own step"
            )
    ended = [(place, row.status) for place, row in rows if row.status]
    for (before, said), (place, status) in pairwise(ended):
        if said != status:
            raise ScoringError(f"{place} ends {run} as {quote(status)}, but {before} says {quote(said)}")
    scores = {row.step: None if row.score is None else float(row.score) for _, row in rows}
    attempts = tuple(score for score in scores.values() if score is not None)
    return Run(attempts, scores[rows[-1][1].step], ended[0][1] if ended else None)
