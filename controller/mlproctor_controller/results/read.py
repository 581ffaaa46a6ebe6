"""A run's result as its readers get it. Its score is read from the log, so the two cannot disagree."""

from typing import Any

from mlproctor.results import Conditions, EvaluationRecord, LossCause, Result
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.lost_time import spans
from mlproctor_controller.models import budgets
from mlproctor_controller.results import benchmarks, compute
from mlproctor_controller.runs import descriptions
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage.tables import Evaluation, Experiment, ExperimentState, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import snapshots
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.entries import Resulted

_FROM_ENTRY = {
    "agent",
    "model_usage",
    "status",
    "blame",
    "score",
    "raw_score",
    "submission_id",
    "artifact_sha256",
    "snapshot_sha256",
    "workspace_sha256",
    "trajectory_sha256",
    "resources",
    "finished_at",
    "lost_seconds",
    "cancelled_by",
    "cancelled_at",
}


def view(tx: Transaction, run: Run) -> Result:
    task = tx.task(run)
    state, stop_reason = run_state.phase(run, tx.now)
    entry = compute.current(tx, run)
    earlier = [position for position in compute.positions(tx, run) if position != run.result_position]
    return Result.model_validate(
        {
            **{name: value for name, value in descriptions.identity(tx, run).items() if name != "at"},
            "agent": descriptions.agent_now(tx, run),
            "model_usage": budgets.usage(tx, run) if run.hosted and not entry else None,
            "state": state,
            "tier": task.tier,
            "track": task.track,
            "metric": task.spec.metric,
            "direction": task.direction,
            "begun_at": run.begun_at,
            "stop_reason": stop_reason,
            "released": run.released,
            "superseded": [
                {"log_index": index} | {name: old[name] for name in ("status", "score", "snapshot_sha256")}
                for index, old in log_entries.documents(tx, earlier).items()
            ],
            **(_finished(tx, run, entry) if entry else {}),
        }
    )


def _finished(tx: Transaction, run: Run, entry: Resulted) -> dict[str, Any]:
    withdrawn = tx.task_version(run).withdrawn
    board, raw_score = entry.snapshot_sha256, entry.raw_score
    had = entry.model_dump(mode="json", include=set(Conditions.model_fields))
    return entry.model_dump(mode="json", include=_FROM_ENTRY) | {
        "log_index": run.result_position,
        "lost_to": _lost_to(tx, run) if float(entry.lost_seconds or 0) else {},
        "rank": snapshots.grade(tx, board, raw_score).to_json() if board and raw_score else None,
        "benchmark": benchmarks.of_run(tx, tx.task_version(run), entry),
        "ranked": entry.ranked and not withdrawn and _can_count(tx, run, entry),
        "flags": entry.flags + ["task_withdrawn"] * withdrawn,
        "evaluations": [_record(tx, run, each) for each in submissions.of_run(tx, run)],
        "conditions": had | {"below_tier": "below_tier" in entry.flags},
    }


def _lost_to(tx: Transaction, run: Run) -> dict[LossCause, float]:
    return {cause: round(spans.seconds(each), 3) for cause, each in lost_time.of_run(tx, run).items() if each}


def _can_count(tx: Transaction, run: Run, entry: Resulted) -> bool:
    """An `infra_failure` never counts, and no other run is ever replaced."""
    abandoned = tx.session.get_one(Experiment, run.experiment_id).state is ExperimentState.ABANDONED
    return not abandoned and entry.status is not RunStatus.INFRA_FAILURE


def _record(tx: Transaction, run: Run, evaluation: Evaluation) -> EvaluationRecord:
    return EvaluationRecord(
        **dict(submissions.view(tx, run, evaluation)) | {"raw_score": evaluation.raw_score},
        submission_id=evaluation.submission_id,
        uploaded_sha256=evaluation.uploaded_sha256,
        snapshot_sha256=evaluation.snapshot_sha256,
        platform=evaluation.platform,
        platform_message=evaluation.platform_message,
        settled_at=evaluation.settled_at,
    )
