"""Pruning finished runs, and removing the blobs that runs have freed.

A file is first marked as freed, in the transaction that logs it. Its blob goes afterwards, under a lock that
whoever refers to a large blob takes too. Either step can be interrupted, and any process can take the second.
"""

from datetime import timedelta

import sqlalchemy as sa

from mlproctor._admin.storage import Pruned, PrunedRun, Pruning
from mlproctor.operations import JobState, RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.runs import freeing
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage import freed
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import FreedFile, Job, Retention, Run, TreeEntry
from mlproctor_controller.storage.tables.files import IS_LARGE
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.trajectories import sealing
from mlproctor_controller.weights import sets as weight_sets

_PENDING = sa.select(FreedFile.run_id, FreedFile.sha256).where(FreedFile.pending)
_UPLOADS = sa.select(Job.large_uploads).where(Job.state == JobState.RUNNING, Job.large_uploads.is_not(None))


def prune(controller: Controller, caller: Caller, request: Pruning) -> Pruned:
    """Free the large files of one finished run or of all, whichever release stored them."""
    with controller.read() as tx:
        chosen = run_lookup.visible_to(caller)
        if request.run is not None:
            chosen.append(Run.id == sealing.finished(tx, caller, request.run).id)
        run_ids = _prunable(tx, timedelta(seconds=request.older_than_seconds), *chosen)
    done = Pruned(dry_run=request.dry_run, runs=[])
    if not request.dry_run:
        if controller.reserve:
            controller.reserve.draw()
        remove_freed(controller)
    for run_id in run_ids:
        with controller.read() as tx:
            run = tx.session.get_one(Run, run_id)
            files = freeing.freeable(tx, run, final=True)
        if (files or run.weights_sha256) and not request.dry_run:
            files = _prune(controller, run_id, caller.name)
            # At once, since a full disk has no room for the next run's rows.
            remove_freed(controller)
        if files:
            done.runs.append(
                PrunedRun(run=run_id, team=run.team, files=len(files), bytes=sum(files.values()))
            )
    if not request.dry_run:
        release_weights(controller)
    return done


def enforce(controller: Controller) -> None:
    """Remove what runs freed as they finished, and prune those that are older than the retention setting."""
    remove_freed(controller)
    if (days := controller.settings.retention_days) is not None:
        with controller.read() as tx:
            run_ids = _prunable(tx, timedelta(days=days), Run.retention == Retention.AUTOMATIC)
        for run_id in run_ids:
            _prune(controller, run_id, freeing.BY_THE_SERVICE)
            remove_freed(controller)
    if controller.reserve:
        controller.reserve.fill()


def remove_freed(controller: Controller) -> None:
    """A blob that is still needed goes when its last run frees it."""
    with controller.read() as tx:
        pending = tx.session.execute(_PENDING).all()
        if pending:
            freeing.large_starters(tx)  # or they would be read under the lock
    for run_id, sha256 in pending:
        with controller.write() as tx:
            freed.hold_blobs(tx, to_remove=True)
            # In this order: a job's upload becomes a reference in the commit that ends the job.
            if any(sha256 in (uploads or ()) for uploads in tx.session.scalars(_UPLOADS).all()):
                continue
            if not freeing.is_needed(tx, sha256):
                tx.blobs.remove(sha256)
            tx.session.get_one(FreedFile, (run_id, sha256)).pending = False


def release_weights(controller: Controller) -> None:
    """Give up the sets of weights that only pruned runs had."""
    with controller.read() as tx:
        if not weight_sets.unneeded(tx):
            return
    with controller.write() as tx:
        run_lookup.hold_beginnings(tx)
        weight_sets.release_unneeded(tx)


def _prunable(tx: Transaction, age: timedelta, *conditions: sa.ColumnElement[bool]) -> list[str]:
    query = sa.select(Run.id).where(
        Run.state == RunState.FINISHED,
        Run.retention != Retention.PRUNED,
        sa.or_(sa.exists().where(TreeEntry.tree == Run.id, IS_LARGE), Run.weights_sha256.is_not(None)),
        *conditions,
        *([Run.closed_at <= tx.now - age] if age else []),
    )
    return list(tx.session.scalars(query.order_by(Run.position)))


def _prune(controller: Controller, run_id: str, by: str) -> dict[str, int]:
    with controller.write() as tx:
        run = run_lookup.lock(tx, run_id)
        # A retry may have reopened it since it was chosen.
        return freeing.free(tx, run, by, final=True) if run.state is RunState.FINISHED else {}
