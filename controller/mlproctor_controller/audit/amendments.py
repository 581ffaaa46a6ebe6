"""Withdrawing a task and correcting a snapshot. Both add entries, and the earlier results and totals stay."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from mlproctor._admin.tasks import Amended, ChangedTotal
from mlproctor.operations import RunState
from mlproctor_catalog.format.admission_report import MAX_BLIND_SCORE, Group, ProbeStatus
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.experiments import totals
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.results import compute
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import (
    Amendment,
    Experiment,
    ExperimentState,
    ExperimentTask,
    Run,
    TaskVersion,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import admissions, snapshots
from mlproctor_scoring.audit.entries import SnapshotCorrected, TaskWithdrawn
from mlproctor_scoring.audit.inclusion import MAX_PART_DEPTH, too_deep_to_bundle
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.rank import rank
from mlproctor_scoring.snapshot import Snapshot

_SAME_CONTEST = ("competition_id", "metric", "direction", "test_set_id", "split", "track")


def withdraw(tx: Transaction, caller: Caller, task_id: str, reason: str, only: str | None) -> Amended:
    """Every version so far, or only one. It cannot be begun, and no longer counts in any experiment."""
    versions = [
        each for each in versions_of(tx, task_id) if only in (None, each.sha256) and not each.withdrawn
    ]
    if not versions:
        raise Refusal(Code.CONFLICT, f"{quoted(task_id)} is already withdrawn, or has no such version")
    finished = _hold_runs(tx, versions)
    for version in versions:
        version.withdrawn = True
        version.current = False
    hashes = [version.sha256 for version in versions]
    entry = TaskWithdrawn(
        at=log_entries.timestamp(tx.now), by=caller.name, task=task_id, task_sha256s=hashes, reason=reason
    )
    return _amend_experiments(tx, caller, log_entries.record(tx, entry), hashes, len(finished))


def correct(
    tx: Transaction, caller: Caller, task_id: str, old_sha256: str, sealed: Mapping[str, Any], reason: str
) -> Amended:
    """Rank every run of the task that was on the old snapshot against the new one, from now on too."""
    every = versions_of(tx, task_id)
    if not any(each.snapshot_sha256 for each in every):
        raise Refusal(
            Code.CONFLICT,
            f"{quoted(task_id)} has no board to correct; give it private/reference.csv and add it again",
        )
    versions = [each for each in every if each.snapshot_sha256 == old_sha256]
    if not versions:
        raise Refusal(Code.CONFLICT, f"{quoted(task_id)} is not ranked against the snapshot {old_sha256}")
    new = _correction(snapshots.parsed(tx, old_sha256), sealed)
    _require_no_bypass(tx, task_id, versions, new)
    finished = _hold_runs(tx, versions)
    sha256 = snapshots.store(tx, sealed)
    for version in versions:
        version.snapshot_sha256 = sha256
    entry = SnapshotCorrected(
        at=log_entries.timestamp(tx.now),
        by=caller.name,
        task=task_id,
        task_sha256s=[version.sha256 for version in versions],
        old_snapshot_sha256=old_sha256,
        snapshot_sha256=sha256,
        reason=reason,
    )
    position = log_entries.record(tx, entry)
    for run in finished:
        compute.fix(tx, run)
    return _amend_experiments(tx, caller, position, entry.task_sha256s, len(finished))


def versions_of(tx: Transaction, task_id: str) -> list[TaskVersion]:
    """It holds beginnings, so that no run begins on the old terms."""
    run_lookup.hold_beginnings(tx)
    versions = sa.select(TaskVersion).where(TaskVersion.task_id == task_id).order_by(TaskVersion.sha256)
    if found := list(tx.session.scalars(versions)):
        return found
    raise Refusal(Code.NOT_FOUND, f"there is no task {quoted(task_id)}; `proctor task list` shows them")


def _hold_runs(tx: Transaction, versions: list[TaskVersion]) -> list[Run]:
    """Lock live runs too, so that none finishes on the old terms meanwhile. Returns the finished ones."""
    theirs = sa.select(Run).where(Run.task_sha256.in_([version.sha256 for version in versions]))
    held = tx.session.scalars(theirs.order_by(Run.position).with_for_update())
    return [run for run in held if run.state is RunState.FINISHED]


def _correction(old: Snapshot, sealed: Mapping[str, Any]) -> Snapshot:
    if too_deep_to_bundle(sealed):
        raise Refusal(Code.BAD_REQUEST, f"the snapshot is nested more than {MAX_PART_DEPTH} deep; flatten it")
    try:
        new = Snapshot.parse(sealed)
    except ScoringError as error:
        raise Refusal(Code.BAD_REQUEST, str(error)) from None
    if new.sha256 == old.sha256:
        raise Refusal(Code.CONFLICT, "the task already has that snapshot, so there is nothing to correct")
    if unlike := [name for name in _SAME_CONTEST if getattr(new, name) != getattr(old, name)]:
        raise Refusal(
            Code.BAD_REQUEST,
            f"a correction cannot change the snapshot's {' and '.join(unlike)}; to change that, add a new task",
        )
    return new


def _require_no_bypass(tx: Transaction, task_id: str, versions: list[TaskVersion], board: Snapshot) -> None:
    """Admission logged the raw score of each file that some board would make a bypass, so it can be ranked again."""
    latest = {each.admission.task_sha256: each.admission for each in admissions.history(tx, task_id)}
    reports = (latest[each.sha256] for each in versions if each.sha256 in latest and not each.withdrawn)
    for probe in (probe for report in reports for probe in report.probes):
        is_attack = probe.group in (Group.BLIND, Group.MALFORMED, Group.LEARNED)
        if is_attack and probe.raw_score and probe.outcome is not ProbeStatus.ACCEPTED:
            score = rank(board, probe.raw_score).quadratic_score
            if score > MAX_BLIND_SCORE:
                raise Refusal(
                    Code.BAD_REQUEST,
                    f"on that board the {probe.group} file {quoted(probe.name)} gets a task score of {score:.1f}, and "
                    f"at most {MAX_BLIND_SCORE} is allowed; if the board is right, withdraw the task"
                    + ", or accept the finding in task.toml and add the task again"
                    * (probe.group is Group.LEARNED),
                )


def _amend_experiments(
    tx: Transaction, caller: Caller, position: int, hashes: list[str], touched: int
) -> Amended:
    for sha256 in hashes:
        tx.add(Amendment(task_sha256=sha256, position=position))
    including = sa.select(ExperimentTask.experiment_id).where(ExperimentTask.task_sha256.in_(hashes))
    closed = sa.select(Experiment).where(
        Experiment.state == ExperimentState.CLOSED, Experiment.id.in_(including)
    )
    changed = []
    for experiment in tx.session.scalars(closed.order_by(Experiment.position)).all():
        totals.record(tx, caller, experiment)
        *_, old, new = (each.totals.overall for each in totals.history(tx, experiment).values())
        changed.append(ChangedTotal(experiment=experiment.id, old_overall=old, overall=new))
    return Amended(log_index=position, task_sha256s=hashes, runs=touched, experiments=changed)
