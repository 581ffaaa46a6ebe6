"""The files that a team sends for its agents.

Hashes are public, so knowing one must not get a team another's file: it may name only bytes that it has sent, or that
an agent which it may use already has.
"""

from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa

from mlproctor_controller import limits
from mlproctor_controller.agents import contents
from mlproctor_controller.auth.tokens import OPERATORS, Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.storage.tables import AgentAddition, AgentUpload, AgentVersion, TreeEntry
from mlproctor_controller.storage.transaction import Transaction, new_id

_KEPT = timedelta(days=2)  # by then garbage collection has removed what no agent took
BLOCK_BYTES = 4096
# Were a team able to fill the disk, its runs could fail as if by our fault.
_PART_OF_THE_ROOM = 4


def held(tx: Transaction, caller: Caller) -> set[str]:
    """The hashes that the caller may name."""
    sent = tx.session.scalars(sa.select(AgentUpload.hashes).where(AgentUpload.team == caller.team))
    stored = tx.session.scalars(_files_of(AgentAddition.team.in_((caller.team, OPERATORS))))
    return set(filter(None, stored)).union(*filter(None, sent))


def begin(tx: Transaction, caller: Caller, files: int, size: int) -> str:
    """Set room aside before any byte is stored. The caller holds the beginnings of runs, so uploads take turns."""
    contents.require_within_limits(files, size)
    tx.session.execute(sa.delete(AgentUpload).where(AgentUpload.begun_at < tx.now - _KEPT))
    size += files * BLOCK_BYTES
    disk = tx.blobs.disk()
    if disk and (size > disk.bytes.room or files > disk.inodes.room):
        raise Refusal(Code.STORAGE_FULL, "the service's disk has no room for this agent; tell the operator")
    if caller.team != OPERATORS:
        pending = tx.session.scalar(
            sa.select(sa.func.sum(AgentUpload.size)).where(AgentUpload.team == caller.team)
        )
        had = stored_bytes(tx, caller.team) + int(pending or 0)
        most = min(
            limits.TEAM_AGENT_BYTES, disk.bytes.room // _PART_OF_THE_ROOM if disk else limits.TEAM_AGENT_BYTES
        )
        if had + size > most or (disk and files > disk.inodes.room // _PART_OF_THE_ROOM):
            raise Refusal(
                Code.TOO_LARGE,
                f"a team's agents may take at most {most:,} bytes here; this team's already take {had:,}, and "
                f"this one needs {size:,} more; ask the operator to add this agent",
            )
    upload = AgentUpload(id=new_id("upl"), team=caller.team, size=size, hashes=None, begun_at=tx.now)
    tx.add(upload)
    return upload.id


def end(tx: Transaction, upload_id: str, hashes: list[str] | None, size: int) -> None:
    """One that broke off has no hashes, and keeps the room of the `size` that did arrive."""
    if upload := tx.session.get(AgentUpload, upload_id):
        upload.hashes = hashes
        if hashes is None:
            upload.size = min(upload.size, size)


def take(tx: Transaction, caller: Caller, hashes: Collection[str]) -> None:
    """An agent has these files now, and they count as its own."""
    for upload in tx.session.scalars(sa.select(AgentUpload).where(AgentUpload.team == caller.team)).all():
        if upload.hashes is not None and all(sha256 in hashes for sha256 in upload.hashes):
            tx.session.delete(upload)


def stored_bytes(tx: Transaction, team: str | None) -> int:
    """Of one team's agents or of all. A file counts once."""
    files = _files_of(sa.true() if team is None else AgentAddition.team == team).subquery()
    return int(tx.session.scalar(sa.select(sa.func.sum(files.c.size))) or 0)


def _files_of(which: sa.ColumnElement[bool]) -> sa.Select[str | None, int]:
    trees = sa.select(contents.tree("") + AgentVersion.manifest_sha256).join(AgentAddition).where(which)
    files = sa.select(TreeEntry.sha256, TreeEntry.size)
    return files.where(TreeEntry.tree.in_(trees), TreeEntry.sha256.is_not(None)).distinct()
