"""Finding and locking a run, and what its agent is told about it."""

import hashlib
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor.operations import RunState, StopReason
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Counter, Experiment, Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import registry
from mlproctor_scoring.spec import Tier

RECORDS = {
    "EXPERIMENTS.md": ["Motivation", "Change", "Validation", "Result", "Next step"],
    "SUMMARY.md": [
        "Selected approach",
        "Selection rationale",
        "Alternatives tried",
        "Limitations",
        "Best evaluated submission",
    ],
}

_NAMED = among(Run.id, "ids")
_BY_ID = sa.select(Run).where(_NAMED)
_SUM_OF_REVISIONS = sa.select(sa.func.sum(Run.revision)).where(_NAMED)
_REVISIONS = sa.select(Run.id, Run.revision).where(_NAMED)


def find(tx: Transaction, caller: Caller, run_id: str, *, lock: bool = False) -> Run:
    return require_seen(caller, run_id, tx.session.get(Run, run_id, with_for_update=lock))


def by_id(tx: Transaction, run_ids: Collection[str]) -> dict[str, Run]:
    """Those that exist, whoever may see them."""
    return {run.id: run for run in tx.session.scalars(_BY_ID, {"ids": list(run_ids)}).all()}


def require_seen(caller: Caller, run_id: str, run: Run | None) -> Run:
    """Another's run is answered exactly as one that does not exist."""
    if run is None or not caller.sees(run):
        raise Refusal(Code.NOT_FOUND, f"this token has no run {quoted(run_id)}; use the id that `begin` gave")
    return run


def lock(tx: Transaction, run_id: str) -> Run:
    return tx.session.get_one(Run, run_id, with_for_update=True, populate_existing=True)


def visible_to(caller: Caller) -> list[sa.ColumnElement[bool]]:
    """For a team, an auditor or an operator."""
    own = [Run.team == caller.name] if caller.role is Role.TEAM else []
    return own + ([] if caller.scope is None else [Run.task_id.in_(caller.scope)])


def listing(tx: Transaction, caller: Caller, before: str | None, most: int) -> list[Run]:
    """Newest first, from the one that follows `before`."""
    query = sa.select(Run).where(*visible_to(caller)).order_by(Run.position.desc()).limit(most)
    if before:
        query = query.where(Run.position < find(tx, caller, before).position)
    return list(tx.session.scalars(query))


def hold_beginnings(tx: Transaction) -> None:
    """Until the commit no run begins and no experiment changes, so counts of attempts and live runs are exact.

    Locks are taken in this order: this one, then runs, then the log's.
    """
    tx.session.get_one(Counter, "begin", with_for_update=True)


def live_in(tx: Transaction, pool: Tier) -> int:
    live = (Run.state == RunState.ACTIVE, Run.deadline > tx.now, Run.pool == pool)
    return tx.session.scalars(sa.select(sa.func.count()).where(*live)).one()


def identity(tx: Transaction, run: Run) -> dict[str, Any]:
    """What a run's `begin` and its result both say in the log."""
    experiment = tx.session.get(Experiment, run.experiment_id) if run.experiment_id else None
    return {
        "at": log_entries.timestamp(tx.now),
        "run": run.id,
        "team": run.team,
        "task": run.task_id,
        "seed": run.seed,
        "attempt": run.attempt,
        "model": run.model,
        "effort": run.effort,
        "experiment": run.experiment_id,
        "experiment_attempt": run.experiment_attempt,
        "system_id": experiment and experiment.system_id,
        "profile_manifest_sha256": experiment and hashlib.sha256(experiment.profile).hexdigest(),
        "task_sha256": run.task_sha256,
        "protocol_sha256": registry.protocol(tx.task(run)),
        "snapshot_sha256": tx.task_version(run).snapshot_sha256,
        "deadline": log_entries.timestamp(run.deadline),
        "purpose": run.purpose.value,
        "suite": run.suite_id,
        "promotion": run.promotion_id,
        "kit_sha256": run.kit_sha256,
    }


def revised(tx: Transaction, seen: Mapping[str, int]) -> dict[str, int]:
    """The revisions of those runs that have moved on from the ones seen."""
    connection, named = tx.session.connection(), {"ids": list(seen)}
    # Revisions only go up, so an equal sum means that none has changed, and no row need be read.
    if connection.scalar(_SUM_OF_REVISIONS, named) == sum(seen.values()):
        return {}
    return {run: now for run, now in connection.execute(_REVISIONS, named).all() if now != seen[run]}


def close(tx: Transaction, run: Run, reason: StopReason) -> None:
    """Past the deadline, that is the reason and the time, whoever comes to close the run."""
    run.stop_reason = phase(run, tx.now)[1] or reason
    run.state = RunState.FINALIZING
    run.closed_at = min(tx.now, run.deadline)
    tx.notify(run)


def finish(tx: Transaction, run: Run, result_position: int) -> None:
    run.state = RunState.FINISHED
    run.result_position = result_position
    tx.notify(run)


def reopen_result(tx: Transaction, run: Run) -> None:
    """The run stays closed to its agent, and is finished again once its evaluations are final."""
    if run.state is RunState.FINISHED:
        run.state = RunState.FINALIZING
        run.result_position = None
    tx.notify(run)


def phase(run: Run, now: datetime) -> tuple[RunState, StopReason | None]:
    """A run is closed from the instant of its deadline, whether or not the sweeper has come by."""
    if run.state is RunState.ACTIVE and now >= run.deadline:
        return RunState.FINALIZING, StopReason.DEADLINE
    return run.state, run.stop_reason


def is_open(run: Run, now: datetime) -> bool:
    return phase(run, now)[0] is RunState.ACTIVE


def require_open(tx: Transaction, run: Run) -> None:
    """Checked now, and again at the commit, so that a slow transaction cannot slip past the deadline."""

    def check(now: datetime) -> None:
        if not is_open(run, now):
            raise Refusal(
                Code.RUN_CLOSED,
                f"the run has closed ({phase(run, now)[1]}); its files and results can be read, but not changed",
            )

    check(tx.now)
    tx.commit_checks.append(check)


def seconds_left(tx: Transaction, run: Run) -> float:
    return (run.deadline - tx.now).total_seconds() if is_open(run, tx.now) else 0.0


def gpu_seconds_left(tx: Transaction, run: Run) -> float:
    return max(0.0, tx.task(run).budget.gpu_seconds - run.gpu_seconds)


def budget(tx: Transaction, run: Run) -> ops.Budget:
    return ops.Budget(**tx.task(run).budget.model_dump(mode="json"))


def status(tx: Transaction, run: Run) -> ops.StatusReply:
    state, stop_reason = phase(run, tx.now)
    return ops.StatusReply(
        run=run.id,
        state=state,
        deadline=run.deadline,
        seconds_left=seconds_left(tx, run),
        submissions_left=run.submissions_left,
        gpu_seconds_left=gpu_seconds_left(tx, run),
        stop_reason=stop_reason,
    )


def briefing(tx: Transaction, run: Run) -> ops.TaskReply:
    """The task as an agent may know it: no id, no source and no leaderboard."""
    task = tx.task(run)
    has_sample = any(file.path == SAMPLE_SUBMISSION for file in task.data)
    return ops.TaskReply(
        brief=task.brief,
        metric=task.spec.metric,
        metric_options=task.spec.metric_options,
        direction=task.direction,
        submission=ops.SubmissionRules(
            kind=task.kind,
            path=task.artifact_path,
            sample=f"/data/{SAMPLE_SUBMISSION}" if has_sample else "",
            id_column=task.spec.id_column,
            target_columns=list(task.spec.target_columns),
            required=list(task.required),
            manuscript=task.manuscript.model_dump(mode="json") if task.manuscript else None,
        ),
        budget=budget(tx, run),
        seed=run.seed,
        records=RECORDS,
        read_only=list(task.read_only_files),
        runtime=task.runtime,
    )
