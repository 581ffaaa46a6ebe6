"""Garbage collection.

An upload is stored before the transaction that refers to it, and takes no lock. So an orphan is first set aside,
where any use brings it back. It is removed only by a later collection, which reads the references again.
"""

import functools
from collections.abc import Callable
from datetime import datetime, timedelta

import sqlalchemy as sa
from pydantic import BaseModel

from mlproctor.operations import RunState
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.maintenance import gc_roots, retention
from mlproctor_controller.storage.blobs import Blobs, Listed, concurrently
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import (
    ArtifactVersion,
    CachedCheck,
    Counter,
    Role,
    Run,
    Token,
    TreeEntry,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.entries import Entry

ORPHAN_AGE = timedelta(hours=24)
HELD = timedelta(hours=1)  # between setting a blob aside and removing it
UPLOAD_AGE = timedelta(hours=24)
EXPIRED_TOKEN_AGE = timedelta(days=30)
PERIOD = timedelta(hours=6)
_LAST = "collected_at"
_CLOCK_SLACK = timedelta(minutes=1)
_BATCH = 500


class Collected(BaseModel):
    dry_run: bool
    set_aside: int = 0
    set_aside_bytes: int = 0
    waiting: int = 0
    """Orphans that were set aside too recently to be removed."""
    removed: int = 0
    removed_bytes: int = 0
    uploads: int = 0
    tokens: int = 0
    checks: int = 0


def collect(
    controller: Controller, older_than: timedelta = ORPHAN_AGE, *, dry_run: bool = False
) -> Collected:
    """Safe beside a running service, and to interrupt. If a reference cannot be read, nothing is removed."""
    done, blobs = Collected(dry_run=dry_run), controller.blobs
    if not dry_run:
        retention.release_weights(controller)
    with controller.read() as tx:
        now = tx.now
        wanted = gc_roots.needed(tx).union(gc_roots.logged(tx))
        stale_checks = _stale_checks(tx)
        # A blob from before this database is another's: perhaps of one that was lost and will be restored.
        born = datetime.fromisoformat(log_entries.read(tx, Entry, 0).at) - _CLOCK_SLACK
    _collect_blobs(blobs, wanted, (born, now - older_than), now - HELD, done)
    done.uploads = blobs.discard_unfinished(now - max(older_than, UPLOAD_AGE), dry_run=dry_run)
    done.checks = len(stale_checks)
    expired = sa.and_(Token.role == Role.RUN, Token.expires_at < now - max(older_than, EXPIRED_TOKEN_AGE))
    with controller.read() as tx:
        tokens = list(tx.session.scalars(sa.select(Token.id).where(expired)))
    done.tokens = len(tokens)
    if not dry_run:
        for table, key, doomed in ((Token, Token.id, tokens), (CachedCheck, CachedCheck.key, stale_checks)):
            for start in range(0, len(doomed), _BATCH):
                with controller.write() as tx:
                    tx.session.execute(sa.delete(table).where(key.in_(doomed[start : start + _BATCH])))
    return done


def collect_if_due(controller: Controller) -> Collected | None:
    """To be called every few minutes, by any number of processes. One of them collects in each PERIOD."""
    with controller.write() as tx:
        signing.hold_log(tx)  # only so that they take turns, since our own row may not exist yet
        last = tx.session.get(Counter, _LAST)
        if last and tx.now.timestamp() < last.value + PERIOD.total_seconds():
            return None
        tx.session.merge(Counter(name=_LAST, value=int(tx.now.timestamp())))
    return collect(controller)


def _collect_blobs(
    blobs: Blobs, wanted: set[str], made: tuple[datetime, datetime], held: datetime, done: Collected
) -> None:
    aside = list(blobs.listing(aside=True))
    copies = {each.sha256 for each in aside}
    orphans = [
        each
        for each in blobs.listing()
        if each.sha256 not in wanted and each.sha256 not in copies and made[0] <= each.since < made[1]
    ]
    due = [each for each in aside if each.since < held]
    removed = [each for each in due if each.sha256 not in wanted]
    done.set_aside, done.set_aside_bytes = len(orphans), sum(each.size for each in orphans)
    done.removed, done.removed_bytes = len(removed), sum(each.size for each in removed)
    done.waiting = len(copies - wanted) - len(removed)
    if not done.dry_run:
        _for_each(blobs.set_aside, orphans)
        blobs.sizes(copies & wanted)  # which brings them back
        _for_each(functools.partial(blobs.purge, before=held), due)


def _for_each(act: Callable[[str], None], listed: list[Listed]) -> None:
    concurrently.each(act, [each.sha256 for each in listed])


def _stale_checks(tx: Transaction) -> list[str]:
    """Those of files that no unfinished run holds. One that is wanted again is only worked out again."""
    unfinished = sa.select(Run.id).where(Run.state != RunState.FINISHED)
    held: sa.CompoundSelect[str | None] = sa.union(
        sa.select(TreeEntry.sha256).where(TreeEntry.tree.in_(unfinished)),
        sa.select(ArtifactVersion.sha256).where(ArtifactVersion.run_id.in_(unfinished)),
    )
    in_use = set(tx.session.scalars(held))
    return [key for key in tx.session.scalars(sa.select(CachedCheck.key)) if key[-64:] not in in_use]
