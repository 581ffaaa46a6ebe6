"""AIRS-Bench's valid submission rate, normalised scores and difficulty groups, with its Elo.

The valid submission rate is the mean over tasks of the share of runs with a final score. A run's normalised
score is max(0, (f(score) - f(worst)) / (f(sota) - f(worst))), or 0 if the run is invalid. `identity` has f(s)
= s, and `march_of_nines` has f(s) = -log10(|s - optimum|). Each is reported as the mean, the median of the
tasks' means, and the interquartile mean of all runs. The difficulty groups are the quarters of the tasks, in
the order of their mean march-of-nines score.

A perfect score counts as 0.001 from the optimum. If another score or the state of the art is within 0.001, it
counts as half of that distance, so that it stays best. If the worst score equals the state of the art, the
scale has no span, and the scores are 0 or 100.

A task's n-th run belongs to the n-th seed. Seeds that some task lacks are dropped, unless `pad_missing`
counts the gaps as failures. A task that a system never ran is a failure in every seed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import fmean, median

import numpy as np

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.elo import Elo, elo
from mlproctor_scoring.stats.figures import (
    OVER_RUNS,
    Coverage,
    Figures,
    Interval,
    coverage,
    mean_interval,
    quotient,
)
from mlproctor_scoring.stats.study import Study, Task
from mlproctor_scoring.wording import quote

_PERFECT_DISTANCE = Fraction(1, 1000)
_INFINITE_SCORE = 100.0
_DIFFICULTIES = ("easy", "medium", "hard", "expert")


class Normalised(Figures):
    mean: float
    interval: Interval | None
    median: float
    interquartile_mean: float
    tasks: dict[str, float]


class Standing(Figures):
    seeds: int
    valid_submission_rate: float
    march_of_nines: Normalised
    identity: Normalised


class Scale(Figures):
    sota: float
    optimum: float
    worst: float | None
    """Null where no run is valid."""


class Airs(Figures):
    systems: dict[str, Standing]
    scales: dict[str, Scale]
    difficulty: dict[str, list[str]]
    ratings: Elo
    coverage: Coverage
    notes: list[str]


@dataclass(frozen=True)
class Normaliser:
    scale: Scale
    sign: int
    perfect: Fraction
    """The distance from the optimum that a perfect score is taken to have."""

    def _transformed(self, score: float, nines: bool) -> Fraction:
        if not nines:
            return self.sign * Fraction(score)
        distance = abs(Fraction(score) - Fraction(self.scale.optimum)) or self.perfect
        return Fraction(math.log10(distance.denominator) - math.log10(distance.numerator))

    def normalise(self, score: float | None, nines: bool) -> float:
        if score is None or self.scale.worst is None:
            return 0.0
        worst = self._transformed(self.scale.worst, nines)
        gain = self._transformed(score, nines) - worst
        span = self._transformed(self.scale.sota, nines) - worst
        if not span:
            return _INFINITE_SCORE if gain > 0 else 0.0
        return max(0.0, quotient(gain, span))


def airs(study: Study) -> Airs:
    study = study.without([t.name for t in study.tasks if t.constants.sota is None], "the constant 'sota'")
    study = study.without(
        [t.name for t in study.tasks if t.constants.optimum is None and _past_optimum(t) is not None],
        "the constant 'optimum', and with scores past its default (1 if higher is better, else 0)",
    )
    notes = [*study.notes, *study.absences("it counts as invalid there")]
    normalisers = {task.name: normaliser_of(task, notes) for task in study.tasks}
    systems = {}
    for system in study.systems:
        finals = study.whole_seeds(system, notes)
        nines, identity = (
            {
                name: [normaliser.normalise(score, transform) for score in scores]
                for (name, normaliser), scores in zip(normalisers.items(), finals, strict=True)
            }
            for transform in (True, False)
        )
        padded = len(finals[0]) if study.settings.pad_missing else 1
        systems[system] = Standing(
            seeds=len(finals[0]),
            valid_submission_rate=fmean(_valid_share(task, system, padded) for task in study.tasks),
            march_of_nines=_summary(nines, study, system),
            identity=_summary(identity, study, system),
        )
    return Airs(
        systems=systems,
        scales={name: normaliser.scale for name, normaliser in normalisers.items()},
        difficulty=_difficulty(list(normalisers), list(systems.values())),
        ratings=elo(study),
        coverage=coverage(study.settings, f"{OVER_RUNS} Each task's worst score is held fixed."),
        notes=notes,
    )


def _valid_share(task: Task, system: str, fewest_runs: int) -> float:
    runs = task.runs.get(system, ())
    return sum(run.final is not None for run in runs) / max(len(runs), fewest_runs)


def _optimum(task: Task) -> float:
    given = task.constants.optimum
    return float(task.sign > 0) if given is None else given


def _known_scores(task: Task) -> list[float]:
    return [*task.finals(), *(s for s in (task.constants.sota, task.constants.worst) if s is not None)]


def _past_optimum(task: Task) -> float | None:
    return task.best(score for score in _known_scores(task) if task.sign * score > task.sign * _optimum(task))


def normaliser_of(task: Task, notes: list[str]) -> Normaliser:
    sota, optimum, worst = task.constants.sota, _optimum(task), task.constants.worst
    assert sota is not None
    if (past := _past_optimum(task)) is not None:
        raise ScoringError(
            f"task {quote(task.name)} has a score of {past}, better than its optimum, {optimum}"
        )
    if worst is None:
        worst = min(task.finals(), key=lambda score: task.sign * score, default=None)
    elif task.sign * worst >= task.sign * sota:
        raise ScoringError(f"the constant 'worst' of task {quote(task.name)} is no worse than its 'sota'")
    if worst is not None and task.sign * worst >= task.sign * sota:
        notes.append(
            f"Every valid run of {quote(task.name)} reaches the state of the art, so its normalised scores "
            "mean nothing; give it the constant 'worst'."
        )
    # Upstream takes |0.999 - optimum|, which puts a perfect error of 0 nearly a whole unit from the optimum.
    distances = [
        abs(Fraction(score) - Fraction(optimum)) for score in _known_scores(task) if score != optimum
    ]
    nearest = min(distances, default=Fraction(1))
    perfect = nearest / 2 if round(nearest, 12) <= _PERFECT_DISTANCE else _PERFECT_DISTANCE
    if optimum in task.finals():
        notes.append(
            f"A perfect score on {quote(task.name)} counts as a distance of {float(perfect):g} from the optimum."
        )
    return Normaliser(Scale(sota=sota, optimum=optimum, worst=worst), task.sign, perfect)


def _summary(scores: dict[str, list[float]], study: Study, system: str) -> Normalised:
    means = {task: fmean(values) for task, values in scores.items()}
    ordered = sorted(value for values in scores.values() for value in values)
    quarter = len(ordered) // 4
    return Normalised(
        mean=fmean(means.values()),
        interval=mean_interval(list(scores.values()), study.settings) if study.is_sample(system) else None,
        median=median(means.values()),
        interquartile_mean=fmean(ordered[quarter : len(ordered) - quarter]),
        tasks=means,
    )


def _difficulty(tasks: Sequence[str], standings: Sequence[Standing]) -> dict[str, list[str]]:
    ranked = sorted(tasks, key=lambda task: -fmean(each.march_of_nines.tasks[task] for each in standings))
    groups = np.array_split(np.arange(len(ranked)), len(_DIFFICULTIES))
    return {name: [ranked[at] for at in group] for name, group in zip(_DIFFICULTIES, groups, strict=True)}
