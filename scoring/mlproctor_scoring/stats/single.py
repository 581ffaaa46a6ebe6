"""What a task's own benchmark says of one run, from the task's constants alone."""

from dataclasses import replace
from typing import Any

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.stats import airs
from mlproctor_scoring.stats.inputs import Constants, Kind, Row, Settings
from mlproctor_scoring.stats.mlagentbench import mlagentbench
from mlproctor_scoring.stats.mlebench import mlebench
from mlproctor_scoring.stats.study import Study, gather

_RUN = "run"


def of_one_run(
    kind: Kind, task: str, constants: Constants, baseline: float | None, score: float | None
) -> dict[str, Any]:
    """The figures by name, or only a `reason`. `constants` has the direction, and a failed run no score."""
    if constants.reference is None:
        constants = replace(constants, reference=baseline)
    row = Row(_RUN, task, constants.direction or Direction.HIGHER, 0, None, score)
    try:
        study = gather([row], {task: constants}, (), Settings(draws=100))
        if kind is Kind.MLGYM:
            return _against_baseline(study, baseline, score)
        return {Kind.MLAGENTBENCH: _improvement, Kind.AIRS: _normalised, Kind.MLEBENCH: _medal}[kind](study)
    except ScoringError as error:
        return {"reason": str(error)}


def _against_baseline(study: Study, baseline: float | None, score: float | None) -> dict[str, Any]:
    if baseline is None:
        raise ScoringError("the task gives no baseline; compare the run's experiment with a control")
    beaten = score is not None and study.tasks[0].sign * (score - baseline) > 0
    return {"reference": baseline, "beats_baseline": beaten}


def _improvement(study: Study) -> dict[str, Any]:
    (task,) = study.tasks
    if task.constants.reference is None:
        raise ScoringError("the reference is a control's mean; compare the run's experiment with a control")
    cell = mlagentbench(study).systems[_RUN].tasks[task.name]
    return {
        "reference": task.constants.reference,
        "improvement_percent": cell.average_improvement if cell.valid else None,
        "success": cell.success_rate > 0,
    }


def _normalised(study: Study) -> dict[str, Any]:
    (task,) = study.tasks
    if task.constants.sota is None or task.constants.worst is None:
        raise ScoringError(
            "to normalise the score of a single run, the task needs the constants 'worst' and 'sota'"
        )
    scale, score = airs.normaliser_of(task, []), task.runs[_RUN][0].final
    return {
        "reference": task.constants.sota,
        "normalised_score": scale.normalise(score, nines=True),
        "normalised_score_identity": scale.normalise(score, nines=False),
    }


def _medal(study: Study) -> dict[str, Any]:
    (grade,) = mlebench(study).systems[_RUN].tasks[study.tasks[0].name]
    return {"medal": grade.medal, "above_median": grade.above_median}
