"""A run's status, and whose doing it is."""

import json
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import EvaluationState, StopReason
from mlproctor.results import Blame
from mlproctor_controller.lost_time import record
from mlproctor_controller.runs import workspaces
from mlproctor_controller.storage.tables import Evaluation, LogEntry, Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit import lost_time
from mlproctor_scoring.audit.entries import BLOCKED_EVALUATION, LOST_TIME, Kind, Resulted


@dataclass(frozen=True)
class Judgement:
    status: RunStatus
    blame: Blame | None
    flags: list[str]
    lost_seconds: str | None = None
    cancelled_by: str | None = None
    cancelled_at: str | None = None


def judge(tx: Transaction, run: Run, evaluations: list[Evaluation], first: Resulted | None) -> Judgement:
    """`first` is the run's first result, if it has had one. What that says of lost time is final."""
    states = {each.state for each in evaluations}
    scored, blocked = EvaluationState.SCORED in states, EvaluationState.BLOCKED in states
    lost_seconds = first.lost_seconds if first else f"{record.seconds(tx, run):.3f}"
    if lost_seconds is None:
        assert first
        return _with_no_record(tx, run, states, first)
    lost = lost_time.share(lost_seconds, run.begun_at, run.deadline)
    cancel = _cancellation(tx, run)
    blame: Blame | None
    if blocked and not scored:
        status, blame = RunStatus.INFRA_FAILURE, Blame.PLATFORM
    elif lost >= lost_time.FAILS or (not scored and record.was_denied_work(tx, run)):
        status, blame = RunStatus.INFRA_FAILURE, Blame.SERVICE
    else:
        status, blame = _of_its_own(tx, run, states)
    if status is RunStatus.AGENT_FAILURE and cancel.get("role") == Role.OPERATOR:
        blame = Blame.OPERATOR
    flags = [LOST_TIME] * (lost >= lost_time.FLAGGED) + [BLOCKED_EVALUATION] * (blocked and scored)
    return Judgement(status, blame, flags, lost_seconds, cancel.get("by"), cancel.get("at"))


def _of_its_own(tx: Transaction, run: Run, states: set[EvaluationState]) -> tuple[RunStatus, Blame | None]:
    if run.overrun:
        return RunStatus.BUDGET_EXCEEDED, Blame.AGENT
    if EvaluationState.SCORED in states:
        return RunStatus.OK, None
    if states or workspaces.artifact_history(tx, run):
        return RunStatus.INVALID_SUBMISSION, Blame.AGENT
    return RunStatus.AGENT_FAILURE, Blame.AGENT


def _with_no_record(tx: Transaction, run: Run, states: set[EvaluationState], first: Resulted) -> Judgement:
    """0.1.0 finished this run, and kept no record of lost time. What it logged of its own faults stands."""
    flags = [flag for flag in first.flags if flag == "job_never_started"]
    if EvaluationState.BLOCKED in states:
        return Judgement(RunStatus.INFRA_FAILURE, Blame.PLATFORM, flags)
    if first.blame == Blame.SERVICE:
        return Judgement(RunStatus.INFRA_FAILURE, Blame.SERVICE, flags)
    return Judgement(*_of_its_own(tx, run, states), flags)


def _cancellation(tx: Transaction, run: Run) -> dict[str, Any]:
    if run.stop_reason is not StopReason.CANCELLED:
        return {}
    logged = sa.select(LogEntry.entry).where(LogEntry.run_id == run.id, LogEntry.kind == Kind.INTERVENTION)
    entries = map(json.loads, tx.session.scalars(logged))
    return next((entry for entry in entries if entry["action"] == "cancel_run"), {})
