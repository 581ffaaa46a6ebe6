"""Every change of state of an evaluation or an attempt.

pending ──settle──▶ scored, invalid or blocked
   ▲                                      │
   └────────────────reopen────────────────┘
"""

from mlproctor.operations import EvaluationState
from mlproctor_controller.evaluations import log_fields
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.storage.tables.evaluations import Deliverable
from mlproctor_controller.storage.transaction import Transaction

REPUBLISH_SECONDS = 10


def offer(tx: Transaction, row: Deliverable) -> None:
    """To the brokers: for the first time, or after a pause, a lost message or a lapsed lease."""
    row.lease = None
    row.unanswered = True
    row.due_at = tx.after(REPUBLISH_SECONDS)
    tx.publish(row.id)


def settle(tx: Transaction, run: Run, row: Deliverable, state: EvaluationState) -> None:
    row.state = state
    row.settled_at = tx.now
    row.lease = None
    kind, fields = log_fields.verdict(row)
    log_entries.append(tx, kind, **fields)
    tx.log_after_commit("evaluation settled", run=run.id, evaluation=row.id, state=state.value)
    tx.notify(run)


def reopen(row: Deliverable) -> None:
    row.state = EvaluationState.PENDING
    row.settled_at = None
    row.tries = 0
    row.retries += 1
