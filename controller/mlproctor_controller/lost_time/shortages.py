"""Refusals for a full disk that the run's own team may have brought about.

A job can fill a disk for a moment before it is stopped, and nothing shows which job did. So a shortage that was over
as soon, while a job of the team was running, is not counted as ours. The result is flagged instead.
"""

import sqlalchemy as sa

from mlproctor.results import LossCause
from mlproctor_controller.runs import disk_room
from mlproctor_controller.storage.tables import Job, LostTime, Run
from mlproctor_controller.storage.transaction import Transaction


def is_undecided(tx: Transaction, run: Run) -> bool:
    """One is still going on, and may yet prove long."""
    return any(row.until is None for row in _doubtful(tx, run))


def discard_doubtful(tx: Transaction, run: Run) -> None:
    """Once, before the run's first result."""
    for row in _doubtful(tx, run):
        tx.session.delete(row)
        run.short_of_disk = True


def _doubtful(tx: Transaction, run: Run) -> list[LostTime]:
    refusals = sa.select(LostTime).where(LostTime.run_id == run.id, LostTime.cause == LossCause.STORAGE_FULL)
    return [
        row
        for row in tx.session.scalars(refusals).all()
        if (row.until or tx.now) - row.since <= disk_room.BRIEF
        and tx.blobs.disk()
        and tx.session.scalar(disk_room.suspects(run, row.since, Job.started_at <= row.since))
    ]
