"""Submission slots: freezing an artifact, and what its agent may learn of the verdict."""

import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor.operations import EvaluationState
from mlproctor_catalog.format.protocol import Feedback
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.evaluations import log_fields, validation
from mlproctor_controller.evaluations import state as evaluation_state
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.runs import workspaces
from mlproctor_controller.schemas.worker import Artifact
from mlproctor_controller.storage.tables import Evaluation, EvaluationRequest, Run
from mlproctor_controller.storage.transaction import Transaction, new_id
from mlproctor_controller.tasks import registry
from mlproctor_scoring.audit.entries import Kind

_BLOCKED = "the scoring platform gave no verdict, which is not the agent's fault; an operator can retry it"


def freeze(tx: Transaction, run: Run, request_id: str | None) -> Evaluation:
    """Spend a slot on the current artifact, unless this request or these bytes were seen before."""
    if request_id and (earlier := tx.session.get(EvaluationRequest, (run.id, request_id))):
        return tx.session.get_one(Evaluation, earlier.evaluation_id)
    run_state.require_open(tx, run)
    artifact = workspaces.artifact(tx, run)
    evaluation = by_artifact(tx, run, artifact) or spend_slot(tx, run, artifact, automatic=False)
    if request_id:
        tx.add(EvaluationRequest(run_id=run.id, request_id=request_id, evaluation_id=evaluation.id))
    return evaluation


def by_artifact(tx: Transaction, run: Run, artifact: Artifact) -> Evaluation | None:
    same = sa.select(Evaluation).where(
        Evaluation.run_id == run.id, Evaluation.artifact_sha256 == artifact.sha256
    )
    return tx.session.scalar(same)


def spend_slot(tx: Transaction, run: Run, artifact: Artifact, *, automatic: bool) -> Evaluation:
    task = tx.task(run)
    if run.submissions_left == 0:
        raise Refusal(
            Code.NO_SUBMISSIONS_LEFT,
            f"all {task.budget.submissions} submission slots are used; the best result stands, so call `finish`",
        )
    run.submissions_left -= 1
    evaluation = Evaluation(
        id=new_id("eval"),
        run_id=run.id,
        slot=task.budget.submissions - run.submissions_left,
        automatic=automatic,
        artifact_sha256=artifact.sha256,
        snapshot_sha256=tx.task_version(run).snapshot_sha256,
        workspace_version=run.workspace_version,
        platform=registry.platform(task),
        submitted_at=tx.now,
        give_up_at=tx.after(tx.settings.patience(registry.platform(task))),
        due_at=tx.now,
    )
    tx.add(evaluation)
    log_entries.append(tx, Kind.ARTIFACT_FROZEN, **log_fields.frozen(evaluation))
    if oversize := validation.oversize(artifact):
        evaluation.problems = list(oversize.problems)
        evaluation_state.settle(tx, run, evaluation, EvaluationState.INVALID)
    else:
        evaluation_state.offer(tx, evaluation)
    return evaluation


def of_run(tx: Transaction, run: Run) -> list[Evaluation]:
    return list(
        tx.session.scalars(sa.select(Evaluation).where(Evaluation.run_id == run.id).order_by(Evaluation.slot))
    )


def find(tx: Transaction, run: Run, evaluation_id: str) -> Evaluation:
    evaluation = tx.session.get(Evaluation, evaluation_id)
    if evaluation is None or evaluation.run_id != run.id:
        raise Refusal(Code.NOT_FOUND, f"the run has no evaluation {quoted(evaluation_id)}")
    return evaluation


def view(tx: Transaction, run: Run, evaluation: Evaluation) -> ops.EvaluationReply:
    """The raw metric and our own words: no rank, and nothing that the platform said."""
    errors = {EvaluationState.INVALID: "; ".join(evaluation.problems), EvaluationState.BLOCKED: _BLOCKED}
    return ops.EvaluationReply(
        evaluation=evaluation.id,
        state=evaluation.state,
        raw_score=evaluation.raw_score if tx.task(run).budget.feedback is Feedback.SCORE else None,
        artifact_sha256=evaluation.artifact_sha256,
        error=errors.get(evaluation.state),
        repairs=evaluation.repairs,
        slot=evaluation.slot,
        automatic=evaluation.automatic,
        submitted_at=evaluation.submitted_at,
    )
