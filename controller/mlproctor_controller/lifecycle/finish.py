"""How a run ends: its jobs stop, its last good artifact is submitted, and its result is fixed."""

import structlog

from mlproctor.operations import EvaluationState, JobState, RunState, StopReason
from mlproctor_catalog.format.task import Task
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.evaluations import submissions, validation
from mlproctor_controller.jobs import state as job_state
from mlproctor_controller.jobs import workers
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.lost_time import heartbeat, shortages
from mlproctor_controller.models import budgets
from mlproctor_controller.results import compute
from mlproctor_controller.runs import freeing, hosted, workspaces
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.schemas.worker import Artifact, JobCode
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry
from mlproctor_controller.trajectories import events, sealing
from mlproctor_scoring.errors import CheckCrashed

logger = structlog.get_logger()

_CHECK_TRIES = 3


def close(tx: Transaction, run: Run, reason: StopReason) -> None:
    """Repeatable. A running job's worker is told to stop it."""
    if run.state is not RunState.ACTIVE:
        return
    run_state.close(tx, run, reason)
    for place, job in enumerate(job_state.unended(tx, run)):
        if job.state is JobState.QUEUED:
            is_our_fault = place == 0 and workers.all_unwell(tx, run.pool)
            job_state.end(tx, run, job, JobCode.NODE_FAULT if is_our_fault else JobCode.CANCELLED)


def cancel(tx: Transaction, caller: Caller, run: Run) -> None:
    """Close a run from outside. What it has achieved still counts, so cancelling hides nothing."""
    if run_state.is_open(run, tx.now):
        log_entries.intervention(tx, caller.name, "cancel_run", run=run.id, role=caller.role)
        if row := hosted.of(tx, run):
            row.touched_from_outside = True
    close(tx, run, StopReason.CANCELLED)


def note_outsider(tx: Transaction, caller: Caller, run: Run) -> None:
    """Before a `finish`. Whoever chooses when a hosted run ends has helped its agent, so it becomes external."""
    if hosted.is_outsider(caller, run) and run_state.is_open(run, tx.now) and (row := hosted.of(tx, run)):
        row.touched_from_outside = True
        log_entries.intervention(tx, caller.name, "finish_run", run=run.id, role=caller.role)


def advance(controller: Controller, run_id: str) -> None:
    """Take a closed run as far towards `finished` as it can go now. Safe to repeat, from any process."""
    with controller.read() as tx:
        run = tx.session.get_one(Run, run_id)
        if run.state is not RunState.FINALIZING or job_state.unended(tx, run, 1):
            return
        if not run.final_submission_done and (
            heartbeat.is_missing(tx, run) or shortages.is_undecided(tx, run)
        ):
            return  # Judged before that fault's length is known, the run could be blamed for it.
        wanted = run.submissions_left and not run.final_submission_done
        history = workspaces.artifact_history(tx, run) if wanted else []
        if history and _is_known_good(tx, run, history[0]):
            history = []
        task = tx.task(run)
    sealed = None if run.final_submission_done else _seal(controller, run_id)
    if not (sealed or run.final_submission_done):
        return  # A model call is in flight, and the result must have its cost.
    last_good = _last_good(controller, run_id, task, history) if history else None
    with controller.write() as tx:
        run = run_lookup.lock(tx, run_id)
        if sealed and not run.final_submission_done:
            run.final_submission_done = True
            shortages.discard_doubtful(tx, run)
            run.workspace_sha256, run.trajectory_sha256 = sealed.workspace_sha256, sealed.trajectory_sha256
            if last_good and not submissions.by_artifact(tx, run, last_good):
                submissions.spend_slot(tx, run, last_good, automatic=True)
        if run.state is RunState.FINALIZING and all(each.state.final for each in submissions.of_run(tx, run)):
            compute.fix(tx, run)
            freeing.free_superseded(tx, run)


def _is_known_good(tx: Transaction, run: Run, artifact: Artifact) -> bool:
    """Our grader reads a table as the checker does, so one that it has scored need not be checked again."""
    evaluation = submissions.by_artifact(tx, run, artifact)
    return (
        evaluation is not None
        and evaluation.state is EvaluationState.SCORED
        and evaluation.platform == registry.GRADER
        and tx.task(run).is_table
    )


def _seal(controller: Controller, run_id: str) -> sealing.Sealed | None:
    # The agent may go on asking, so what is covered is fixed before it is hashed.
    with controller.write() as tx:
        if not budgets.seal(tx, run_id):
            return None
        events.freeze(tx, run_id)
    with controller.read() as tx:
        return sealing.seal(tx, tx.session.get_one(Run, run_id))


def _last_good(controller: Controller, run_id: str, task: Task, history: list[Artifact]) -> Artifact | None:
    for _ in range(_CHECK_TRIES):
        try:
            verdicts = validation.until_valid(controller, task, history)
        except CheckCrashed:
            logger.exception("could not check the final artifact", run=run_id)
        else:
            return history[len(verdicts) - 1] if verdicts and verdicts[-1].valid else None
    # Our checker's failure must not become a zero, so the platform judges instead.
    return history[0]
