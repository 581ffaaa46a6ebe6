"""MLGym's performance profiles, and the area under them (AUP).

`best_attempt` takes a system's best score at any step of any run, and `best_submission` the best of its runs'
last scores. A system is feasible on a task if its score is at least 0 and no worse than the baseline's. Its
ratio is the factor by which it trails the best system. An infeasible system gets a penalty ratio of 1.05
times the largest feasible one.

The profile at tau is the share of tasks whose log10 ratio is at most tau. AUP is the profile's left sum on
500 evenly spaced points from 0 to `tau_max`, rounded to three decimals. If P is the largest penalty on any
task in either view, `tau_max` is log10(ceil(P)), rounded up to one decimal.

These rules are ours. A feasible 0 counts as half of the task's smallest other feasible score, and if all are
0 their ratios are 1. If the baseline failed, any score of 0 or more is feasible. A task with no feasible
system adds to nobody's area. A run that ends with no score and a status in `_NOTHING_STANDS` has attempts,
but no submission.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from statistics import fmean

import numpy as np

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.figures import Coverage, Figures, Interval, coverage, mean_interval, quotient
from mlproctor_scoring.stats.inputs import BASELINE
from mlproctor_scoring.stats.study import Run, Study, Task
from mlproctor_scoring.wording import quote, some

_PENALTY = 1.05
_GRID_STEPS = 499
# Our own failures. An attempt that was scored afterwards must not pass for such a run's submission.
_NOTHING_STANDS = ("agent_failure", "invalid_submission", "budget_exceeded")
_COVERS = (
    "The choice of tasks: tasks are resampled, with their ratios and the range held fixed. "
    "It leaves out run-to-run variation."
)


class Cell(Figures):
    score: float | None
    feasible: bool
    ratio: float | None
    """Null where no system is feasible on the task."""


class View(Figures):
    tasks: dict[str, dict[str, Cell]]
    profiles: dict[str, list[tuple[float, float]]]
    """Each system's steps: from this log10 ratio on, this share of the tasks is within it."""
    intervals: dict[str, Interval | None]
    unscored: tuple[str, ...] = ()
    """The systems with no score on any task. MLGym's formula gives them an area, which is its penalty alone."""


class Aup(Figures):
    best_attempt: dict[str, float]
    best_submission: dict[str, float]
    tau_max: float
    views: dict[str, View]
    coverage: Coverage
    notes: list[str]


@dataclass(frozen=True)
class _Ranking:
    cells: dict[str, Cell]
    penalty: float


def aup(study: Study) -> Aup:
    study = _fill_baseline(study)
    rivals = [system for system in study.systems if system != BASELINE]
    if len(rivals) > 1 and all(len(task.runs.keys() - {BASELINE}) < 2 for task in study.tasks):
        raise ScoringError(f"cannot be computed: no two of {some(rivals)} ran the same task")
    notes = [*study.notes, *study.absences("it is infeasible there")]
    rankings = {
        view: {task.name: _rank(task, _scores(task, study.systems, view), notes) for task in study.tasks}
        for view in ("best_attempt", "best_submission")
    }
    penalty = max(ranking.penalty for tasks in rankings.values() for ranking in tasks.values())
    tau_max = math.ceil(10 * math.log10(math.ceil(penalty))) / 10
    # The published figures are left sums on this grid; the exact area differs in the third decimal.
    grid = np.linspace(0, tau_max, _GRID_STEPS + 1)[:-1]
    areas: dict[str, dict[str, float]] = {}
    views = {}
    for view, tasks in rankings.items():
        areas[view], profiles, intervals = {}, {}, {}
        unscored = [s for s in study.systems if all(each.cells[s].score is None for each in tasks.values())]
        for system in study.systems:
            ratios = [ranking.cells[system].ratio for ranking in tasks.values()]
            taus = [math.inf if ratio is None else math.log10(ratio) for ratio in ratios]
            by_task = [tau_max * float(np.mean(grid >= tau)) for tau in taus]
            areas[view][system] = round(fmean(by_task), 3)
            profiles[system] = _profile(taus)
            intervals[system] = None if system in unscored else mean_interval([by_task], study.settings)
        cells = {name: ranking.cells for name, ranking in tasks.items()}
        views[view] = View(tasks=cells, profiles=profiles, intervals=intervals, unscored=tuple(unscored))
    if failed := [system for system in views["best_submission"].unscored if system != BASELINE]:
        notes.append(
            f"No submission of {some(failed)} has a score, so its area would reflect only the penalty for failing."
        )
    return Aup(
        best_attempt=areas["best_attempt"],
        best_submission=areas["best_submission"],
        tau_max=tau_max,
        views=views,
        coverage=coverage(study.settings, _COVERS),
        notes=list(dict.fromkeys(notes)),
    )


def require_baseline(study: Study) -> Study:
    lacking = [t.name for t in study.tasks if BASELINE not in t.runs and t.constants.reference is None]
    return study.without(lacking, "a row of the system 'baseline' or the constant 'reference'")


def _fill_baseline(study: Study) -> Study:
    """A task's reference stands in for a baseline that has no score."""
    study = require_baseline(study)
    tasks = []
    for task in study.tasks:
        reference = task.constants.reference
        if reference is not None and not any(run.attempts for run in task.runs.get(BASELINE, ())):
            task = replace(task, runs={**task.runs, BASELINE: [Run((reference,), reference)]})
        tasks.append(task)
    return replace(study, tasks=tasks, systems=sorted({*study.systems, BASELINE}))


def _scores(task: Task, systems: Sequence[str], view: str) -> dict[str, float | None]:
    def counted(run: Run) -> Sequence[float]:
        if view == "best_attempt":
            return run.attempts
        return () if run.final is None and run.status in _NOTHING_STANDS else run.attempts[-1:]

    return {
        system: task.best(score for run in task.runs.get(system, ()) for score in counted(run))
        for system in systems
    }


def _rank(task: Task, scores: Mapping[str, float | None], notes: list[str]) -> _Ranking:
    floor = scores[BASELINE]
    if floor is None:
        notes.append(f"The baseline failed on {quote(task.name)}: any score of 0 or more is feasible there.")
    feasible = {
        system: score
        for system, score in scores.items()
        if score is not None and score >= 0 and (floor is None or task.sign * score >= task.sign * floor)
    }
    if not feasible:
        notes.append(f"No system is feasible on {quote(task.name)}: it adds to nobody's area.")
    elif 0 in feasible.values() and any(feasible.values()):
        notes.append(f"A feasible 0 on {quote(task.name)} counts as half of its smallest other score.")
    ratios = _ratios(feasible, task.sign)
    penalty = _PENALTY * max(ratios.values(), default=1)
    otherwise = penalty if feasible else None
    cells = {
        system: Cell(score=score, feasible=system in feasible, ratio=ratios.get(system, otherwise))
        for system, score in scores.items()
    }
    return _Ranking(cells, penalty)


def _ratios(feasible: Mapping[str, float], sign: int) -> dict[str, float]:
    # A ratio to 0 is infinite. This stand-in keeps the systems' order, whatever the metric's unit.
    zero = Fraction(min((score for score in feasible.values() if score), default=1)) / 2
    sizes = {system: Fraction(score) or zero for system, score in feasible.items()}
    best = max(sizes.values(), key=lambda size: sign * size, default=zero)
    return {system: quotient(max(size, best), min(size, best)) for system, size in sizes.items()}


def _profile(taus: Sequence[float]) -> list[tuple[float, float]]:
    steps = {0.0: 0.0}
    for within, tau in enumerate(sorted(filter(math.isfinite, taus)), 1):
        steps[tau] = within / len(taus)
    return list(steps.items())
