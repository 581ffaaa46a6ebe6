"""Evaluations as a broker sees them: one holder at a time, and the intent on record before any upload."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import EvaluationState
from mlproctor_catalog.format.task import Task
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage.tables import Evaluation, Run
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry
from mlproctor_scoring.spec import Verdict

LEASE_SECONDS = 20
# Longer than the grader's `submit` may take, so that two brokers are never both sending, renewals or none.
# An adapter whose call can take longer waits, by `intent_at`, before it says that nothing was sent.
SENDING_SECONDS = 60


@dataclass(frozen=True)
class Delivery:
    evaluation: str
    """Also the tag by which the upload is found on the platform."""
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


def patience(tx: Transaction, task: Task) -> float:
    """How long to wait for a score. A judge has its own time on top, and its players'."""
    return tx.settings.patience(registry.platform(task)) + (
        task.grading.longest_seconds if task.grading else 0
    )


def claim(tx: Transaction, evaluation_id: str, broker: str) -> Delivery | None:
    lease = new_id("lease")
    evaluation = tx.session.scalar(
        sa.update(Evaluation)
        .where(
            Evaluation.id == evaluation_id,
            Evaluation.state == EvaluationState.PENDING,
            Evaluation.lease.is_(None),
        )
        .values(
            lease=lease,
            broker=broker,
            unanswered=False,
            due_at=tx.after(LEASE_SECONDS),
            tries=Evaluation.tries + 1,
        )
        .returning(Evaluation)
    )
    if evaluation is None:
        return None
    run = tx.session.get_one(Run, evaluation.run_id)
    return Delivery(
        evaluation=evaluation.id,
        run=evaluation.run_id,
        lease=lease,
        platform=evaluation.platform,
        task=tx.task(run),
        artifact_sha256=evaluation.artifact_sha256,
        seed=run.seed,
        claimed_at=tx.now,
        tries=evaluation.tries,
        retries=evaluation.retries,
        notes=dict(evaluation.notes),
        intent_at=evaluation.intent_at,
        submission_id=evaluation.submission_id,
    )


def renew(tx: Transaction, delivery: Delivery) -> None:
    _, evaluation = _held(tx, delivery)
    evaluation.due_at = max(evaluation.due_at, tx.after(LEASE_SECONDS))


def record_notes(tx: Transaction, delivery: Delivery, notes: Mapping[str, Any]) -> None:
    _, evaluation = _held(tx, delivery)
    evaluation.notes = dict(notes)


def record_intent(
    tx: Transaction, delivery: Delivery, staged_sha256: str | None = None, repairs: Sequence[str] = ()
) -> None:
    _, evaluation = _held(tx, delivery)
    evaluation.uploaded_sha256 = None if staged_sha256 == evaluation.artifact_sha256 else staged_sha256
    evaluation.repairs = list(repairs)
    evaluation.intent_at = tx.now
    evaluation.due_at = tx.after(SENDING_SECONDS)


def withdraw_intent(tx: Transaction, delivery: Delivery) -> None:
    """This call certainly did nothing. An earlier doubtful one is still looked for before each try."""
    _, evaluation = _held(tx, delivery)
    evaluation.intent_at = delivery.intent_at
    if delivery.intent_at is None:
        evaluation.uploaded_sha256 = None


def record_submission(tx: Transaction, delivery: Delivery, submission_id: str) -> None:
    _, evaluation = _held(tx, delivery)
    evaluation.submission_id = submission_id
    # The wait for quota or for a notebook is not taken from the wait for the score.
    evaluation.tries = 1
    evaluation.give_up_at = tx.after(patience(tx, delivery.task))
    evaluation.due_at = tx.after(LEASE_SECONDS)


def record_verdict(tx: Transaction, delivery: Delivery, verdict: Verdict, message: str | None = None) -> None:
    run, evaluation = _held(tx, delivery)
    evaluation.raw_score = verdict.raw_score
    evaluation.problems = list(verdict.problems)
    evaluation.repairs = list(verdict.repairs) or evaluation.repairs
    evaluation.platform_message = message
    submissions.settle(
        tx, run, evaluation, EvaluationState.SCORED if verdict.valid else EvaluationState.INVALID
    )


def postpone(tx: Transaction, delivery: Delivery, cause: str, pause: float = 0.5) -> None:
    """Try again after the pause; once patience has run out, the evaluation is blocked."""
    run, evaluation = _held(tx, delivery)
    evaluation.platform_message = cause
    if tx.now >= evaluation.give_up_at:
        submissions.settle(tx, run, evaluation, EvaluationState.BLOCKED)
    else:
        evaluation.lease = None
        evaluation.due_at = tx.after(min(pause, (evaluation.give_up_at - tx.now).total_seconds()))


def block(tx: Transaction, delivery: Delivery, cause: str) -> None:
    run, evaluation = _held(tx, delivery)
    evaluation.platform_message = cause
    submissions.settle(tx, run, evaluation, EvaluationState.BLOCKED)


def release_all(tx: Transaction, broker: str) -> None:
    """A restarted broker holds nothing, so what it had claimed need not wait for the lease to end."""
    mine = sa.update(Evaluation).where(
        Evaluation.state == EvaluationState.PENDING, Evaluation.broker == broker
    )
    tx.session.execute(mine.values(lease=None, due_at=tx.now))


def _held(tx: Transaction, delivery: Delivery) -> tuple[Run, Evaluation]:
    run = run_state.lock(tx, delivery.run)
    evaluation = tx.session.get_one(Evaluation, delivery.evaluation, with_for_update=True)
    if evaluation.lease != delivery.lease:
        raise Refusal(Code.LEASE_LOST, "another broker has taken this evaluation over")
    return run, evaluation
