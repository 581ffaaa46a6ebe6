"""Attempts as the sweeper and a broker see them: one at a time, begun only while no evaluation awaits the grader."""

import sqlalchemy as sa

from mlproctor.operations import EvaluationState
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.evaluations.deliveries import LEASE_SECONDS, Delivery, patience
from mlproctor_controller.evaluations.submissions import REPUBLISH_SECONDS
from mlproctor_controller.experiments import attempts
from mlproctor_controller.queue.celery import BROKER_QUEUE
from mlproctor_controller.storage.tables import Evaluation, Run
from mlproctor_controller.storage.tables.evaluations import Attempt
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry
from mlproctor_scoring.spec import Verdict

_PENDING = Attempt.state == EvaluationState.PENDING
_BEGUN = Attempt.give_up_at.is_not(None)
_IN_HAND = sa.select(Attempt.id).where(_PENDING, _BEGUN).correlate(None)
_EVALUATING = sa.exists().where(
    Evaluation.state == EvaluationState.PENDING, Evaluation.platform == registry.GRADER
)

DUE = _IN_HAND.where(Attempt.due_at <= sa.bindparam("now", type_=Attempt.due_at.type))
NEXT = (
    sa.select(Attempt.id)
    .where(_PENDING, ~_BEGUN, ~_IN_HAND.exists(), ~_EVALUATING)
    .order_by(Attempt.position, Attempt.step)
    .limit(1)
)


def is_attempt(subject: str) -> bool:
    return subject.startswith(f"{attempts.ID_PREFIX}_")


def offer(tx: Transaction, attempt_id: str) -> None:
    """For the first time, or after a pause, a lost message or a lapsed lease."""
    attempt = tx.session.get_one(Attempt, attempt_id, with_for_update=True, populate_existing=True)
    if attempt.state.final or (attempt.give_up_at and attempt.due_at > tx.now):
        return
    if attempt.give_up_at and attempt.give_up_at <= tx.now:
        _block(tx, attempt, "the grader gave no verdict in time")
        return
    if attempt.give_up_at is None:
        attempt.give_up_at = tx.after(patience(tx, tx.task(tx.session.get_one(Run, attempt.run_id))))
    attempt.lease, attempt.due_at = None, tx.after(REPUBLISH_SECONDS)
    tx.publish(BROKER_QUEUE, attempt.id)


def claim(tx: Transaction, attempt_id: str, broker: str) -> Delivery | None:
    lease = new_id("lease")
    attempt = tx.session.scalar(
        sa.update(Attempt)
        .where(Attempt.id == attempt_id, _PENDING, _BEGUN, Attempt.lease.is_(None))
        .values(lease=lease, due_at=tx.after(LEASE_SECONDS), tries=Attempt.tries + 1)
        .returning(Attempt)
    )
    if attempt is None:
        return None
    run = tx.session.get_one(Run, attempt.run_id)
    return Delivery(
        # The grader scores a tag once, however often it is sent, so asking again takes a new one.
        evaluation=f"{attempt.id}-{attempt.retries}",
        run=run.id,
        lease=lease,
        platform=registry.GRADER,
        task=tx.task(run),
        artifact_sha256=attempt.artifact_sha256,
        seed=run.seed,
        claimed_at=tx.now,
        tries=attempt.tries,
        retries=0,
        notes={},
        intent_at=None,
        submission_id=attempt.submission_id,
    )


def renew(tx: Transaction, delivery: Delivery) -> None:
    _held(tx, delivery).due_at = tx.after(LEASE_SECONDS)


def record_submission(tx: Transaction, delivery: Delivery, submission_id: str) -> None:
    _held(tx, delivery).submission_id = submission_id


def record_verdict(tx: Transaction, delivery: Delivery, verdict: Verdict, message: str | None = None) -> None:
    attempt = _held(tx, delivery)
    attempt.raw_score, attempt.problems = verdict.raw_score, list(verdict.problems)
    attempts.settle(tx, attempt, EvaluationState.SCORED if verdict.valid else EvaluationState.INVALID)


def postpone(tx: Transaction, delivery: Delivery, cause: str, pause: float) -> None:
    attempt = _held(tx, delivery)
    attempt.lease, attempt.due_at = None, tx.after(pause)


def block(tx: Transaction, delivery: Delivery, cause: str) -> None:
    _block(tx, _held(tx, delivery), cause)


def _block(tx: Transaction, attempt: Attempt, cause: str) -> None:
    tx.log_after_commit("attempt blocked", run=attempt.run_id, attempt=attempt.id, cause=cause)
    attempts.settle(tx, attempt, EvaluationState.BLOCKED)


def _held(tx: Transaction, delivery: Delivery) -> Attempt:
    attempt = tx.session.get_one(Attempt, delivery.evaluation.rpartition("-")[0], with_for_update=True)
    if attempt.lease != delivery.lease:
        raise Refusal(Code.LEASE_LOST, "another broker has taken this attempt over")
    return attempt
