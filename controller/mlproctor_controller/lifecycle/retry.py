"""An operator's retry of blocked evaluations, which reopens a finished run's result."""

from mlproctor.operations import EvaluationState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.evaluations import deliveries, submissions
from mlproctor_controller.evaluations import state as evaluation_state
from mlproctor_controller.experiments import declarations
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.storage.transaction import Transaction


def retry_run(tx: Transaction, caller: Caller, run_id: str) -> Run:
    run_lookup.hold_beginnings(tx)  # or a rerun could begin meanwhile
    run = run_lookup.find(tx, caller, run_id, lock=True)
    retry_blocked(tx, caller, run)
    return run


def retry_blocked(tx: Transaction, caller: Caller, run: Run) -> None:
    """Carry the run's blocked evaluations again, in the slots that they kept. The result is then redone."""
    blocked = [each for each in submissions.of_run(tx, run) if each.state is EvaluationState.BLOCKED]
    if not blocked:
        raise Refusal(Code.CONFLICT, "the run has no blocked evaluation, so there is nothing to retry")
    declarations.require_retryable(tx, run)
    for evaluation in blocked:
        evaluation_state.reopen(evaluation)
        evaluation.give_up_at = tx.after(deliveries.patience(tx, tx.task(run)))
        evaluation_state.offer(tx, evaluation)
        log_entries.intervention(tx, caller.name, "retry_evaluation", run=run.id, evaluation=evaluation.id)
    run_state.reopen_result(tx, run)
