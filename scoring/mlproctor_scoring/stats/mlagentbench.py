"""MLAgentBench's success rate and average improvement, in percent.

A run is valid if its final score is above 0. Its improvement is its gain over the reference, divided by the
reference's absolute value, and it succeeds if that exceeds the threshold. The reference is the constant
`reference`, or else the mean valid final score of `baseline`. `success_rate` counts all runs, and
`success_rate_any_step` takes each run's best attempt. `average_improvement` counts valid runs only, and is 0
if there are none. All three are averaged over tasks.

These rules are ours. The comparison is exact in decimals. Against a reference of 0, any valid run that beats
it succeeds, and the task is left out of the average improvement. A task that a system never ran counts as 0.
"""

from collections.abc import Sequence
from fractions import Fraction
from statistics import fmean, mean
from typing import Literal

from mlproctor_scoring.stats.figures import (
    OVER_RUNS,
    Coverage,
    Figures,
    Interval,
    coverage,
    mean_interval,
    quotient,
)
from mlproctor_scoring.stats.inputs import BASELINE
from mlproctor_scoring.stats.study import Run, Study, Task
from mlproctor_scoring.wording import quote


class Reference(Figures):
    value: float
    source: Literal["fixed", "control_mean"]


class Cell(Figures):
    runs: int
    valid: int
    success_rate: float
    success_rate_any_step: float
    average_improvement: float | None
    """Null where the reference is 0."""


class Standing(Figures):
    success_rate: float
    success_rate_interval: Interval | None
    success_rate_any_step: float
    average_improvement: float | None
    tasks: dict[str, Cell]


class MlAgentBench(Figures):
    threshold: float
    systems: dict[str, Standing]
    references: dict[str, Reference]
    coverage: Coverage
    notes: list[str]


def mlagentbench(study: Study) -> MlAgentBench:
    study = study.without(
        [task.name for task in study.tasks if task.constants.reference is None and not _control(task)],
        "the constant 'reference' or a final score above 0 by the system 'baseline'",
    )
    references = {task.name: _reference(task) for task in study.tasks}
    notes = [*study.notes, *study.absences("both figures are 0 there")]
    for task in study.tasks:
        if not references[task.name]:
            notes.append(
                f"The reference of {quote(task.name)} is 0: any valid run that beats it succeeds, "
                "and the task is left out of the average improvement."
            )
        if any(score <= 0 for score in task.finals()):
            notes.append(f"Final scores of 0 or less on {quote(task.name)} count as invalid runs.")
    threshold = _as_written(study.settings.threshold)
    systems = {}
    for system in study.systems:
        cells = {
            task.name: _cell(task, task.runs.get(system, ()), references[task.name], threshold)
            for task in study.tasks
        }
        gains = [cell.average_improvement for cell in cells.values() if cell.average_improvement is not None]
        systems[system] = Standing(
            success_rate=fmean(cell.success_rate for cell in cells.values()),
            success_rate_interval=mean_interval([_outcomes(cell) for cell in cells.values()], study.settings)
            if study.is_sample(system)
            else None,
            success_rate_any_step=fmean(cell.success_rate_any_step for cell in cells.values()),
            average_improvement=fmean(gains) if gains else None,
            tasks=cells,
        )
    return MlAgentBench(
        threshold=study.settings.threshold,
        systems=systems,
        references={
            task.name: Reference(
                value=float(references[task.name]),
                source="control_mean" if task.constants.reference is None else "fixed",
            )
            for task in study.tasks
        },
        coverage=coverage(study.settings, f"{OVER_RUNS} The references are held fixed."),
        notes=notes,
    )


def _as_written(number: float) -> Fraction:
    """In floats, 0.55 is a little more than 10% above 0.5, and would pass a strict threshold."""
    return Fraction(repr(float(number)))


def _valid(scores: Sequence[float | None]) -> list[Fraction]:
    return [_as_written(score) for score in scores if score is not None and score > 0]


def _control(task: Task) -> list[Fraction]:
    return _valid([run.final for run in task.runs.get(BASELINE, ())])


def _reference(task: Task) -> Fraction:
    fixed = task.constants.reference
    return mean(_control(task)) if fixed is None else _as_written(fixed)


def _cell(task: Task, runs: Sequence[Run], reference: Fraction, threshold: Fraction) -> Cell:
    def rate(scores: Sequence[Fraction]) -> float:
        successes = sum(task.sign * (score - reference) > threshold * abs(reference) for score in scores)
        return 100 * successes / max(len(runs), 1)

    finals = _valid([run.final for run in runs])
    peaks = _valid([task.best(score for score in run.attempts if score > 0) for run in runs])
    gain = task.sign * (mean(finals) - reference) if finals else Fraction(0)
    return Cell(
        runs=len(runs),
        valid=len(finals),
        success_rate=rate(finals),
        success_rate_any_step=rate(peaks),
        average_improvement=quotient(100 * gain, abs(reference)) if reference else None,
    )


def _outcomes(cell: Cell) -> list[float]:
    successes = round(cell.success_rate * cell.runs / 100)
    return [100.0] * successes + [0.0] * (max(cell.runs, 1) - successes)
