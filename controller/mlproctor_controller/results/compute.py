"""A run's status, blame and score, worked out from its rows and fixed as an entry of the log."""

import json
import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from mlproctor.operations import EntryType
from mlproctor_catalog.format.grading import NO_ROOM, UNISOLATED
from mlproctor_controller import limits
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.models import budgets
from mlproctor_controller.results import benchmarks, blame
from mlproctor_controller.runs import descriptions, hosted
from mlproctor_controller.runs import state as run_state
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import Evaluation, Job, LogEntry, Run, RunResult
from mlproctor_controller.storage.tables.evaluations import Attempt
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import retired, snapshots
from mlproctor_scoring.aggregate import RunStatus
from mlproctor_scoring.audit.entries import (
    ENDED_FROM_OUTSIDE,
    EXTERNAL,
    FOREIGN_BOARD,
    NO_BOARD,
    Evaluated,
    Kind,
    ModelUsage,
    Resulted,
    Spent,
)
from mlproctor_scoring.isolated.control import CRASHES_THE_CHECKER
from mlproctor_scoring.rank import Grade
from mlproctor_scoring.spec import Direction


def fix(tx: Transaction, run: Run) -> None:
    """Give a result to a run whose jobs are committed and whose evaluations are final. Any earlier one stays."""
    entry = worked_out(tx, run)
    if corrected := current(tx, run):
        entry = entry.model_copy(update={"finished_at": corrected.finished_at})
    position = log_entries.record(tx, entry)
    run_state.finish(tx, run, position, entry.status)
    tx.add(RunResult(position=position, run_id=run.id, snapshot_sha256=entry.snapshot_sha256, at=tx.now))
    tx.log_after_commit("run finished", run=run.id, status=entry.status.value, score=entry.score)


def current(tx: Transaction, run: Run) -> Resulted | None:
    return None if run.result_position is None else log_entries.read(tx, Resulted, run.result_position)


def positions(tx: Transaction, run: Run) -> list[int]:
    """Of every result that the run has had, oldest first."""
    mine = sa.select(RunResult.position).where(RunResult.run_id == run.id)
    return list(tx.session.scalars(mine.order_by(RunResult.position)))


def worked_out(tx: Transaction, run: Run) -> Resulted:
    task, version = tx.task(run), tx.task_version(run)
    evaluations = submissions.of_run(tx, run)
    board = version.snapshot_sha256
    grades = {
        each: snapshots.grade(tx, board, each.raw_score) for each in evaluations if board and each.raw_score
    }
    earlier = positions(tx, run)
    judged = blame.judge(
        tx, run, evaluations, log_entries.read(tx, Resulted, earlier[0]) if earlier else None
    )
    status = judged.status
    best = _standing(evaluations, task.direction) if status is RunStatus.OK else None
    grade = grades.get(best) if best else None
    failed_score = None if status is RunStatus.INFRA_FAILURE or not board else repr(0.0)
    conditions = _conditions(tx, run, evaluations)
    flags = _flags(tx, run, grade, evaluations, conditions) + judged.flags
    return Resulted(
        **descriptions.identity(tx, run) | {"agent": descriptions.agent_now(tx, run)},
        **conditions,
        status=status,
        blame=judged.blame,
        lost_seconds=judged.lost_seconds,
        cancelled_by=judged.cancelled_by,
        cancelled_at=judged.cancelled_at,
        stop_reason=str(run.stop_reason),
        submission_id=best.submission_id if best else None,
        artifact_sha256=best.artifact_sha256 if best else None,
        raw_score=best.raw_score if best else None,
        score=repr(grade.quadratic_score) if grade else failed_score,
        tier=task.tier,
        track=task.track,
        metric=task.spec.metric,
        direction=task.direction,
        evaluations=[_evaluated(each, grades.get(each)) for each in evaluations],
        workspace_sha256=str(run.workspace_sha256),
        trajectory_sha256=str(run.trajectory_sha256),
        resources=_spent(tx, run),
        model_usage=_metered(tx, run),
        flags=flags,
        ranked=bool(run.experiment_id and board) and "unisolated" not in flags and not version.withdrawn,
        begun_at=log_entries.timestamp(run.begun_at),
        finished_at=log_entries.timestamp(max(tx.now, run.closed_at or tx.now)),
        supersedes=max(earlier, default=None),
        **_other_runs(tx, run, earlier[0] if earlier else signing.hold_log(tx)),
    )


def _other_runs(tx: Transaction, run: Run, first_result: int) -> dict[str, Any]:
    """What else the team had tried on the task when this run closed.

    Only what the log held before the run's first result is counted. By the clock alone, a transaction that
    committed late would change the counts when they are worked out again.
    """
    frozen = sa.func.count().filter(LogEntry.kind == Kind.ARTIFACT_FROZEN, LogEntry.position < first_result)
    logged = sa.select(frozen).where(LogEntry.run_id == Evaluation.run_id).correlate(Evaluation)
    made = sa.select(sa.func.count()).where(
        Evaluation.run_id == Run.id,
        Evaluation.submitted_at <= run.closed_at,
        Evaluation.slot <= logged.scalar_subquery(),
    )
    afterwards = sa.select(sa.func.count()).where(Attempt.run_id == Run.id, Attempt.position < first_result)
    feedback = made.correlate(Run).scalar_subquery() + afterwards.correlate(Run).scalar_subquery()
    others = sa.select(Run.experiment_id, feedback).where(
        Run.team == run.team,
        Run.task_id == run.task_id,
        Run.id != run.id,
        Run.begun_at <= run.closed_at,
        Run.position < first_result,
    )
    rows = tx.session.execute(others).all()
    outside = [count for experiment, count in rows if experiment is None or experiment != run.experiment_id]
    return {
        "other_runs": len(rows),
        "other_evaluations": sum(count for _, count in rows),
        "outside_runs": len(outside),
        "outside_evaluations": sum(outside),
    }


def _standing(evaluations: list[Evaluation], direction: Direction) -> Evaluation:
    """The better unrounded score. `max` and `min` both keep the earlier of two equals."""
    scores = {each: Decimal(each.raw_score) for each in evaluations if each.raw_score is not None}
    return (max if direction is Direction.HIGHER else min)(scores, key=scores.__getitem__)


def _evaluated(evaluation: Evaluation, grade: Grade | None) -> Evaluated:
    return Evaluated.model_validate(
        {
            "evaluation": evaluation.id,
            "slot": evaluation.slot,
            "automatic": evaluation.automatic,
            "status": evaluation.state.value,
            "platform": evaluation.platform,
            "submission_id": evaluation.submission_id,
            "artifact_sha256": evaluation.artifact_sha256,
            "uploaded_sha256": evaluation.uploaded_sha256,
            "raw_score": evaluation.raw_score,
            "score": repr(grade.quadratic_score) if grade else None,
            "submitted_at": log_entries.timestamp(evaluation.submitted_at),
            "settled_at": evaluation.settled_at and log_entries.timestamp(evaluation.settled_at),
            "over_limit": NO_ROOM in evaluation.problems or CRASHES_THE_CHECKER in evaluation.problems,
        }
    )


def _flags(
    tx: Transaction, run: Run, grade: Grade | None, evaluations: list[Evaluation], conditions: dict[str, Any]
) -> list[str]:
    """What a reader should know. None of these changes the score."""
    found = manifests.lookup(tx, run.id, descriptions.RECORDS)
    written = {name for name, entry in found.items() if entry.type is EntryType.FILE and entry.size}
    budget = tx.task(run).budget
    retirement = retired.since(tx, tx.task_version(run))
    raised = {
        **{f"missing_{name.lower().replace('.', '_')}": name not in written for name in descriptions.RECORDS},
        "beats_every_reference": grade is not None and grade.beaten == grade.reference_count,
        "unisolated": "isolation" in conditions["unenforced_limits"],
        "below_tier": run.lacks_gpu
        or any(
            each["cores"] < budget.cores or each["memory_bytes"] < budget.memory_mib * limits.MIB
            for each in conditions["hardware"]
        )
        or run.short_of_disk
        or any(NO_ROOM in each.problems for each in evaluations),
        NO_BOARD: tx.task_version(run).snapshot_sha256 is None,
        FOREIGN_BOARD: benchmarks.has_foreign_board(tx.task(run)),
        f"overran_{run.overrun}": run.overrun is not None,
        retired.FLAG: retirement is not None and retirement < run.position,
        ENDED_FROM_OUTSIDE: run.hosted and hosted.mode(tx, run) == EXTERNAL,
    }
    return [flag for flag, holds in raised.items() if holds]


def _conditions(tx: Transaction, run: Run, evaluations: list[Evaluation]) -> dict[str, Any]:
    started = sa.select(Job.conditions, Job.concurrent_jobs).where(
        Job.run_id == run.id, Job.conditions.is_not(None)
    )
    rows = tx.session.execute(started.order_by(Job.number)).all()
    had = _distinct(conditions for conditions, _ in rows)
    unenforced = {limit for each in had for limit in each["unenforced"]}
    if any(UNISOLATED in each.repairs for each in evaluations):
        unenforced.add("isolation")
    return {
        "sandboxes": _distinct(each["sandbox"] for each in had),
        "runtimes": _distinct(each["runtime"] for each in had),
        "hardware": _distinct(each["hardware"] for each in had),
        "unenforced_limits": sorted(unenforced),
        "most_concurrent_jobs": max((count for _, count in rows), default=0),
    }


def _spent(tx: Transaction, run: Run) -> Spent:
    used = sa.select(Job.wall_seconds, Job.cpu_seconds, Job.peak_memory_bytes).where(Job.run_id == run.id)
    jobs = tx.session.execute(used).all()
    return Spent(
        jobs=run.job_count,
        wall_seconds=f"{((run.closed_at or tx.now) - run.begun_at).total_seconds():.3f}",
        # fsum, so that the order in which a database returns the rows cannot change a digit.
        job_seconds=f"{math.fsum(job.wall_seconds for job in jobs):.3f}",
        cpu_seconds=f"{math.fsum(job.cpu_seconds for job in jobs):.3f}",
        gpu_seconds=f"{run.gpu_seconds:.3f}",
        peak_memory_bytes=max((job.peak_memory_bytes for job in jobs), default=0),
    )


def _metered(tx: Transaction, run: Run) -> ModelUsage | None:
    usage = budgets.usage(tx, run) if run.hosted else None
    if usage is None:
        return None
    return ModelUsage(**usage.model_dump() | {"cost": None if usage.cost is None else f"{usage.cost:.9f}"})


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())
