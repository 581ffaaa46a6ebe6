"""Which manuscripts are under review, and under what numbers."""

import secrets
from dataclasses import dataclass

import sqlalchemy as sa

from mlproctor.operations import EvaluationState, RunState
from mlproctor_catalog.format.task import SubmissionKind, Task
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.experiments import declarations
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import ExperimentState, Run
from mlproctor_controller.storage.tables.reviews import Manuscript
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.manuscripts.rules import ManuscriptRules

ENROLLED = "enrol_manuscript"


@dataclass(frozen=True)
class Selection:
    """The manuscript runs that were asked about. In an experiment, each cell's last run."""

    runs: list[Run]
    unstarted: int = 0
    """An experiment's cells with no run."""
    closed: bool = False


def rules_of(task: Task) -> ManuscriptRules | None:
    return (task.manuscript or ManuscriptRules()) if task.kind is SubmissionKind.MANUSCRIPT else None


def rules(tx: Transaction, run: Run) -> ManuscriptRules:
    if (found := rules_of(tx.task(run))) is None:
        raise Refusal(Code.BAD_REQUEST, f"the run {run.id} is not of a manuscript task")
    return found


def select(
    tx: Transaction, caller: Caller, run: str | None, task: str | None, experiment: str | None
) -> Selection:
    if [run, task, experiment].count(None) != 2:
        raise Refusal(Code.BAD_REQUEST, "name one run, one task or one experiment")
    if run is not None:
        rules(tx, found := run_lookup.find(tx, caller, run))
        return Selection([found])
    if experiment is not None:
        declared = declarations.find(tx, caller, experiment)
        cells = [cell for cell in declarations.cells(tx, declared) if rules_of(tx.definition(cell.version))]
        if not cells:
            raise Refusal(Code.BAD_REQUEST, f"the experiment {declared.id} has no manuscript task")
        last = [cell.attempts[-1] for cell in cells if cell.attempts]
        return Selection(last, len(cells) - len(last), declared.state is not ExperimentState.OPEN)
    query = sa.select(Run).where(Run.task_id == task, *run_lookup.visible_to(caller)).order_by(Run.position)
    if of_task := [each for each in tx.session.scalars(query) if rules_of(tx.task(each))]:
        return Selection(of_task)
    raise Refusal(
        Code.NOT_FOUND, f"there is no run of a manuscript task {quoted(str(task))} that this token can read"
    )


def passed(tx: Transaction, run: Run) -> str | None:
    """The last artifact that passed the desk check. Passes tie, and a later one is the agent's revision."""
    scored = [each for each in submissions.of_run(tx, run) if each.state is EvaluationState.SCORED]
    return scored[-1].artifact_sha256 if scored else None


def of_run(tx: Transaction, run: Run) -> Manuscript | None:
    return tx.session.scalar(sa.select(Manuscript).where(Manuscript.run_id == run.id))


def enrol(tx: Transaction, caller: Caller, selection: Selection) -> list[Manuscript]:
    """Each finished run's manuscript, if it passed. One that has a number keeps it."""
    run_lookup.hold_beginnings(tx)
    taken = set(tx.session.scalars(sa.select(Manuscript.number)))
    enrolled = []
    for run in selection.runs:
        manuscript = of_run(tx, run)
        if manuscript is None and run.state is RunState.FINISHED and (sha256 := passed(tx, run)):
            while (number := 1000 + secrets.randbelow(9000 + 10 * len(taken))) in taken:
                pass
            taken.add(number)
            position = log_entries.intervention(
                tx, caller.name, ENROLLED, run=run.id, manuscript=number, artifact_sha256=sha256
            )
            manuscript = Manuscript(number=number, run_id=run.id, artifact_sha256=sha256, position=position)
            tx.add(manuscript)
        enrolled += [manuscript] if manuscript else []
    return enrolled


def find(tx: Transaction, caller: Caller, number: int, *, lock: bool = False) -> tuple[Manuscript, Run]:
    """For a reviewer or an operator."""
    manuscript = tx.session.get(Manuscript, number, with_for_update=lock)
    if manuscript and caller.covers((run := tx.session.get_one(Run, manuscript.run_id)).task_id):
        return manuscript, run
    raise Refusal(
        Code.NOT_FOUND, f"there is no manuscript {number} that this token can read; see `proctor review list`"
    )
