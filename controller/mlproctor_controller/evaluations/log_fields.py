"""What the log says of an evaluation or an attempt. `audit check` compares the rows with it by the same code."""

from pydantic import JsonValue

from mlproctor_controller.storage.tables.evaluations import Attempt, Deliverable, Evaluation
from mlproctor_scoring.audit.entries import Kind


def frozen(evaluation: Evaluation) -> dict[str, JsonValue]:
    return _subject(evaluation) | {
        "slot": evaluation.slot,
        "automatic": evaluation.automatic,
        "snapshot_sha256": evaluation.snapshot_sha256,
    }


def requested(attempt: Attempt) -> dict[str, JsonValue]:
    return {"attempt": attempt.id, "step": attempt.step, "artifact_sha256": attempt.artifact_sha256}


def verdict(row: Deliverable) -> tuple[Kind, dict[str, JsonValue]]:
    said: dict[str, JsonValue] = {
        "status": row.state.value,
        "raw_score": row.raw_score,
        "problems": list(row.problems),
    }
    if isinstance(row, Attempt):
        return Kind.ATTEMPT_SCORED, {"run": row.run_id, **requested(row), **said}
    return Kind.VERDICT, _subject(row) | said | {
        "submission_id": row.submission_id,
        "uploaded_sha256": row.uploaded_sha256,
        "repairs": list(row.repairs),
    }


def _subject(evaluation: Evaluation) -> dict[str, JsonValue]:
    return {
        "run": evaluation.run_id,
        "evaluation": evaluation.id,
        "platform": evaluation.platform,
        "artifact_sha256": evaluation.artifact_sha256,
    }
