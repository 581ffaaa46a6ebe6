"""Which of a run's files were freed, and the lock that keeps a freed blob from going just as it is used again.

Blobs are shared by their hash, so another run or a task may come with the bytes that one run has freed.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

import sqlalchemy as sa

from mlproctor_controller import limits
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Counter, FreedFile, TreeEntry
from mlproctor_controller.storage.transaction import Transaction

IS_FREED = sa.exists().where(FreedFile.run_id == TreeEntry.tree, FreedFile.sha256 == TreeEntry.sha256)
_LOCK = sa.select(Counter.value).where(Counter.name == "blobs")
_NAMED = among(FreedFile.sha256, "hashes")


def times(tx: Transaction, run_id: str, hashes: Collection[str]) -> dict[str, datetime]:
    """When the run's files with these hashes were freed, for those that were."""
    query = sa.select(FreedFile.sha256, FreedFile.at).where(FreedFile.run_id == run_id, _NAMED)
    return dict(tx.session.execute(query, {"hashes": list(hashes)}).all())


def require_kept(tx: Transaction, run_id: str, sha256: str, name: str) -> None:
    if at := times(tx, run_id, [sha256]).get(sha256):
        raise refusal(name, sha256, at)


def refusal(name: str, sha256: str, at: datetime) -> Refusal:
    """Even if another run still has the same bytes, since no run may learn of another."""
    return Refusal(
        Code.FREED,
        f"{name} was freed on {at:%Y-%m-%d at %H:%M:%S} UTC to save space; only its hash is kept: {sha256}",
    )


def hold_blobs(tx: Transaction, *, to_remove: bool = False) -> None:
    """Until the commit no freed blob is removed, or else no large blob gains a reference.

    It is taken after a run's lock. Whoever takes it to remove a blob takes no other.
    """
    tx.session.execute(_LOCK.with_for_update(read=not to_remove)).one()


def stored_sizes(tx: Transaction, contents: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Of the blobs that exist, among these hashes and sizes. The transaction may safely refer to them."""
    sizes = dict(contents)
    doubtful: set[str] = set()
    if large := [sha256 for sha256, size in sizes.items() if size > limits.LARGE_FILE_BYTES]:
        hold_blobs(tx)
        doubtful.update(tx.session.scalars(sa.select(FreedFile.sha256).where(_NAMED), {"hashes": large}))
    found = tx.blobs.recent_sizes(sizes.keys() - doubtful)
    return found | tx.blobs.sizes(doubtful) if doubtful else found
