"""MLE-bench's medals, above-median rate, mean ± SEM over seeds and pass@k, in percent.

A final score is rounded to five decimals. It earns the highest medal whose threshold it equals or beats, and
is above the median only if it is strictly better. `medal_thresholds` has the positions. For a task with c
medals in n seeds, pass@k is 1 - C(n - c, k) / C(n, k), and it is averaged over tasks. Seeds are paired across
tasks as in `airs`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, mean, stdev
from typing import Literal

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.stats.figures import Figures
from mlproctor_scoring.stats.inputs import Thresholds
from mlproctor_scoring.stats.study import Study, Task
from mlproctor_scoring.wording import quote

_DECIMALS = 5
_ADVISED_SEEDS = 3
_SEM_COVERS = (
    "One standard error of the mean over seeds, on these same tasks. It says nothing of other tasks."
)


class Grade(Figures):
    score: float | None
    medal: Literal["gold", "silver", "bronze"] | None
    above_median: bool


class Rate(Figures):
    mean: float
    sem: float


class Rates(Figures):
    valid_submission: Rate
    above_median: Rate
    bronze: Rate
    silver: Rate
    gold: Rate
    any_medal: Rate
    pass_at_k: dict[str, float]


class Standing(Rates):
    seeds: int
    groups: dict[str, Rates]
    tasks: dict[str, list[Grade]]


class MleBench(Figures):
    systems: dict[str, Standing]
    thresholds: dict[str, Thresholds]
    sem_covers: str = _SEM_COVERS
    notes: list[str]


def medal_thresholds(board: Sequence[float], direction: Direction) -> Thresholds:
    """Kaggle's medal positions on a board of one score a team, in any order."""
    scores = sorted(board, reverse=direction == Direction.HIGHER)
    teams = len(scores)
    if teams < 100:
        positions = teams // 10, teams // 5, teams * 2 // 5
    elif teams < 250:
        positions = 10, teams // 5, teams * 2 // 5
    elif teams < 1000:
        positions = 10 + teams // 500, 50, 100
    else:
        positions = 10 + teams // 500, teams // 20, teams // 10
    gold, silver, bronze = (scores[max(position, 1) - 1] for position in positions)
    return Thresholds(gold, silver, bronze, mean(scores[(teams - 1) // 2 : teams // 2 + 1]))


def mlebench(study: Study) -> MleBench:
    study = study.without(
        [task.name for task in study.tasks if not (task.constants.board or task.constants.thresholds)],
        "the constant 'board', or the thresholds 'gold', 'silver', 'bronze' and 'median'",
    )
    notes = [*study.notes, *study.absences("it counts as a failure there")]
    thresholds = {task.name: _thresholds(task) for task in study.tasks}
    groups = sorted({task.constants.group for task in study.tasks if task.constants.group})
    systems = {}
    for system in study.systems:
        finals = study.whole_seeds(system, notes)
        grades = {
            task.name: [_grade(score, thresholds[task.name], task.sign) for score in scores]
            for task, scores in zip(study.tasks, finals, strict=True)
        }
        seeds = len(finals[0])
        if seeds < _ADVISED_SEEDS:
            notes.append(f"{quote(system)} has fewer than the {_ADVISED_SEEDS} seeds that MLE-bench advises.")
        by_group = {
            group: _rates({t.name: grades[t.name] for t in study.tasks if t.constants.group == group})
            for group in groups
        }
        systems[system] = Standing(**dict(_rates(grades)), seeds=seeds, groups=by_group, tasks=grades)
    return MleBench(systems=systems, thresholds=thresholds, notes=notes)


def _thresholds(task: Task) -> Thresholds:
    given = task.constants.thresholds
    if given is None:
        return medal_thresholds(task.constants.board or (), task.direction)
    if not task.sign * given.gold >= task.sign * given.silver >= task.sign * given.bronze:
        raise ScoringError(
            f"{task.direction} is better on task {quote(task.name)}, but its thresholds are "
            f"gold {given.gold}, silver {given.silver} and bronze {given.bronze}"
        )
    return given


def _grade(score: float | None, thresholds: Thresholds, sign: int) -> Grade:
    if score is None:
        return Grade(score=None, medal=None, above_median=False)
    score = round(score, _DECIMALS)
    medal: Literal["gold", "silver", "bronze"] | None = None
    if sign * score >= sign * thresholds.gold:
        medal = "gold"
    elif sign * score >= sign * thresholds.silver:
        medal = "silver"
    elif sign * score >= sign * thresholds.bronze:
        medal = "bronze"
    return Grade(score=score, medal=medal, above_median=sign * score > sign * thresholds.median)


def _rates(grades: Mapping[str, Sequence[Grade]]) -> Rates:
    seeds = list(zip(*grades.values(), strict=True))
    medals = [sum(grade.medal is not None for grade in runs) for runs in grades.values()]
    return Rates(
        valid_submission=_rate([grade.score is not None for grade in seed] for seed in seeds),
        above_median=_rate([grade.above_median for grade in seed] for seed in seeds),
        bronze=_rate([grade.medal == "bronze" for grade in seed] for seed in seeds),
        silver=_rate([grade.medal == "silver" for grade in seed] for seed in seeds),
        gold=_rate([grade.medal == "gold" for grade in seed] for seed in seeds),
        any_medal=_rate([grade.medal is not None for grade in seed] for seed in seeds),
        pass_at_k={
            str(k): 100
            * fmean(1 - math.comb(len(seeds) - won, k) / math.comb(len(seeds), k) for won in medals)
            for k in range(1, len(seeds) + 1)
        },
    )


def _rate(seeds: Iterable[Sequence[bool]]) -> Rate:
    percents = [100 * sum(flags) / len(flags) for flags in seeds]
    sem = stdev(percents) / math.sqrt(len(percents)) if len(percents) > 1 else 0.0
    return Rate(mean=fmean(percents), sem=sem)
