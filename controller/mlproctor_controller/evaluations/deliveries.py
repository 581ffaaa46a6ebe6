"""Evaluations and attempts as a broker sees them: one holder at a time, and the intent on record before any upload."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import EvaluationState
from mlproctor_catalog.format.task import Task
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.evaluations import state as evaluation_state
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Evaluation, Run
from mlproctor_controller.storage.tables.evaluations import DELIVERABLES, Attempt, Deliverable
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry
from mlproctor_scoring.spec import Verdict

LEASE_SECONDS = 20
# Longer than the grader's `submit` may take, so that two brokers are never both sending, renewals or none.
# An adapter whose call can take longer waits, by `intent_at`, before it says that nothing was sent.
SENDING_SECONDS = 60


@dataclass(frozen=True)
class Delivery:
    id: str
    """Of the evaluation or the attempt."""
    tag: str
    """By which the upload is found on the platform."""
    run: str
    lease: str
    platform: str
    task: Task
    artifact_sha256: str
    seed: int
    claimed_at: datetime
    tries: int
    retries: int
    notes: Mapping[str, Any]
    intent_at: datetime | None
    """If it is set, the artifact may have been submitted."""
    submission_id: str | None
    weights_sha256: str | None = None


def patience(tx: Transaction, task: Task) -> float:
    """How long to wait for a score. A judge has its own time on top, and its players'."""
    return tx.settings.patience(registry.platform(task)) + (
        task.grading.longest_seconds if task.grading else 0
    )


def due(table: type[Deliverable], now: sa.BindParameter[datetime]) -> sa.Select[str]:
    """Those for `republish_or_block`."""
    return sa.select(table.id).where(*_under_way(table), table.due_at <= now)


def republish_or_block(tx: Transaction, row_id: str) -> None:
    run, row = lock(tx, row_id)
    if row.state.final or row.give_up_at is None or row.due_at > tx.now:
        return
    # A broker blocks an evaluation itself after a last try; this is for when no broker comes at all.
    if row.unanswered and _patience_left(tx, row) <= 0:
        row.platform_message = "no broker accepted the evaluation"
        evaluation_state.settle(tx, run, row, EvaluationState.BLOCKED)
    else:
        evaluation_state.offer(tx, row)


def claim(tx: Transaction, row_id: str, broker: str) -> Delivery | None:
    lease = new_id("lease")
    taken = {"lease": lease, "broker": broker, "unanswered": False, "due_at": tx.after(LEASE_SECONDS)}
    for table in DELIVERABLES:
        free = sa.update(table).where(table.id == row_id, *_under_way(table), table.lease.is_(None))
        if row := tx.session.scalar(free.values(**taken, tries=table.tries + 1).returning(table)):
            break
    else:
        return None
    run = tx.session.get_one(Run, row.run_id)
    return Delivery(
        id=row.id,
        tag=row.tag,
        run=row.run_id,
        lease=lease,
        platform=row.platform,
        task=tx.task(run),
        artifact_sha256=row.artifact_sha256,
        seed=run.seed,
        weights_sha256=run.weights_sha256,
        claimed_at=tx.now,
        tries=row.tries,
        retries=row.retries,
        notes=dict(row.notes),
        intent_at=row.intent_at,
        submission_id=row.submission_id,
    )


def renew(tx: Transaction, delivery: Delivery) -> None:
    _, row = _held(tx, delivery)
    row.due_at = max(row.due_at, tx.after(LEASE_SECONDS))


def record_notes(tx: Transaction, delivery: Delivery, notes: Mapping[str, Any]) -> None:
    _, row = _held(tx, delivery)
    row.notes = dict(notes)


def record_intent(
    tx: Transaction, delivery: Delivery, staged_sha256: str | None = None, repairs: Sequence[str] = ()
) -> None:
    _, row = _held(tx, delivery)
    row.uploaded_sha256 = None if staged_sha256 == row.artifact_sha256 else staged_sha256
    row.repairs = list(repairs)
    row.intent_at = tx.now
    row.due_at = tx.after(SENDING_SECONDS)


def withdraw_intent(tx: Transaction, delivery: Delivery) -> None:
    """This call certainly did nothing. An earlier doubtful one is still looked for before each try."""
    _, row = _held(tx, delivery)
    row.intent_at = delivery.intent_at
    if delivery.intent_at is None:
        row.uploaded_sha256 = None


def record_submission(tx: Transaction, delivery: Delivery, submission_id: str) -> None:
    _, row = _held(tx, delivery)
    row.submission_id = submission_id
    # The wait for quota or for a notebook is not taken from the wait for the score.
    row.tries = 1
    row.give_up_at = tx.after(patience(tx, delivery.task))
    row.due_at = tx.after(LEASE_SECONDS)


def record_verdict(tx: Transaction, delivery: Delivery, verdict: Verdict, message: str | None = None) -> None:
    run, row = _held(tx, delivery)
    row.raw_score = verdict.raw_score
    row.problems = list(verdict.problems)
    row.repairs = list(verdict.repairs) or row.repairs
    row.platform_message = message
    evaluation_state.settle(
        tx, run, row, EvaluationState.SCORED if verdict.valid else EvaluationState.INVALID
    )


def postpone(
    tx: Transaction, delivery: Delivery, cause: str, pause: float = 0.5, is_working: bool = False
) -> None:
    """Try again after the pause; once patience has run out, the evaluation is blocked.

    The time in which a judge `is_working`, or waits its turn, does not count: slow submissions can make it long.
    """
    run, row = _held(tx, delivery)
    if is_working and row.give_up_at:
        row.give_up_at = max(row.give_up_at + timedelta(seconds=pause), tx.after(2 * pause))
    row.platform_message = cause
    left = _patience_left(tx, row)
    if left <= 0:
        evaluation_state.settle(tx, run, row, EvaluationState.BLOCKED)
    else:
        row.lease = None
        row.due_at = tx.after(min(pause, left))


def block(tx: Transaction, delivery: Delivery, cause: str) -> None:
    run, row = _held(tx, delivery)
    row.platform_message = cause
    evaluation_state.settle(tx, run, row, EvaluationState.BLOCKED)


def release_all(tx: Transaction, broker: str) -> None:
    """A restarted broker holds nothing, so what it had claimed need not wait for the lease to end."""
    for table in DELIVERABLES:
        mine = sa.update(table).where(*_under_way(table), table.broker == broker)
        tx.session.execute(mine.values(lease=None, due_at=tx.now))


def republish_all(tx: Transaction) -> None:
    """Have the sweeper publish at once whatever was waiting on a queue, which a restart may have emptied."""
    for table in DELIVERABLES:
        unheld = (*_under_way(table), table.lease.is_(None))
        for platform in tx.session.scalars(sa.select(table.platform).where(*unheld).distinct()).all():
            waiting = sa.update(table).where(*unheld, table.platform == platform)
            # Our own absence must not use up our patience with the platform.
            at_least = tx.after(tx.settings.patience(platform))
            tx.session.execute(waiting.values(due_at=tx.now, unanswered=False))
            tx.session.execute(waiting.where(table.give_up_at < at_least).values(give_up_at=at_least))


def lock(tx: Transaction, row_id: str) -> tuple[Run, Deliverable]:
    """Lock its run, and only then read it."""
    row = tx.session.get(Evaluation, row_id) or tx.session.get_one(Attempt, row_id)
    run = run_lookup.lock(tx, row.run_id)
    tx.session.refresh(row, with_for_update=True)
    return run, row


def _held(tx: Transaction, delivery: Delivery) -> tuple[Run, Deliverable]:
    run, row = lock(tx, delivery.id)
    if row.lease != delivery.lease:
        raise Refusal(Code.LEASE_LOST, "another broker has taken this evaluation over")
    return run, row


def _under_way(table: type[Deliverable]) -> list[sa.ColumnElement[bool]]:
    """An attempt has no `give_up_at` until it has its turn."""
    return [table.state == EvaluationState.PENDING, table.give_up_at.is_not(None)]


def _patience_left(tx: Transaction, row: Deliverable) -> float:
    return ((row.give_up_at or tx.now) - tx.now).total_seconds()
