"""An experiment's tasks and seeds, with every run that each has had."""

from dataclasses import dataclass

from mlproctor_controller.experiments import declarations
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage.tables import Experiment, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.entries import DeclaredTask, Resulted


@dataclass(frozen=True)
class Try:
    run: Run
    state: str
    """The result's status, or the run's state until it has one."""
    result: Resulted | None

    def submission_scores(self) -> tuple[float, float] | None:
        """The task scores of its first two submissions, if both have one. As in the report, a failed run has none."""
        made = self.result.evaluations if self.result and self.result.status is RunStatus.OK else []
        scores = [each.score for each in made[:2]]
        return (float(scores[0]), float(scores[1])) if len(scores) == 2 and scores[0] and scores[1] else None


@dataclass(frozen=True)
class Square:
    task: DeclaredTask
    seed: int
    tries: list[Try]
    """The last is the one that counts."""


def squares(tx: Transaction, experiment: Experiment, made: list[Try]) -> list[Square]:
    """In the declared order: each task's seeds, then the next task's."""
    declared = declarations.declared(tx, experiment)
    grid = {(task.id, seed): Square(task, seed, []) for task in declared.tasks for seed in declared.seeds}
    for each in made:
        grid[each.run.task_id, each.run.seed].tries.append(each)
    return list(grid.values())


def tries(tx: Transaction, shown: list[Run]) -> list[Try]:
    entries = log_entries.documents(
        tx, (run.result_position for run in shown if run.result_position is not None)
    )
    results = {index: Resulted.model_validate(entry) for index, entry in entries.items()}
    return [
        Try(run, result.status if result else run_state.phase(run, tx.now)[0], result)
        for run in shown
        for result in [None if run.result_position is None else results[run.result_position]]
    ]
