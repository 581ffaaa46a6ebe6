"""Installed collections of papers. Each is one blob, and is described only by its entry of the log."""

import json

import sqlalchemy as sa

from mlproctor._admin.papers import Collection, NewCollection
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format import literature as papers_format
from mlproctor_catalog.format.literature import Literature, last_day
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage import freed
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Counter, LogEntry
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.entries import Kind

_ENTRIES = sa.select(LogEntry.entry).where(LogEntry.kind == Kind.PAPERS_ADDED).order_by(LogEntry.position)
_NOT_UPLOADED = "the collection has not been uploaded; run `proctor papers add` again"


def installed(tx: Transaction) -> dict[str, Collection]:
    """By hash, oldest first."""
    entries = map(json.loads, tx.session.scalars(_ENTRIES))
    return {entry["sha256"]: Collection(**entry, added_at=entry["at"]) for entry in entries}


def add(controller: Controller, caller: Caller, request: NewCollection) -> Collection:
    """Adding the same papers again changes nothing, and they keep their first name."""
    size = controller.blobs.size(request.sha256)
    if size is None:
        raise Refusal(Code.BAD_REQUEST, _NOT_UPLOADED)
    if size > papers_format.MAX_BYTES:
        raise Refusal(Code.TOO_LARGE, f"a collection may have at most {papers_format.MAX_BYTES >> 20} MiB")
    days = _dates(controller, request.sha256)
    with controller.write() as tx:
        if not freed.stored_sizes(tx, [(request.sha256, size)]):
            raise Refusal(Code.BAD_REQUEST, _NOT_UPLOADED)
        tx.session.get_one(Counter, "log", with_for_update=True)  # so that two at once make one entry
        if request.sha256 not in installed(tx):
            log_entries.append(
                tx,
                Kind.PAPERS_ADDED,
                by=caller.name,
                name=request.name,
                sha256=request.sha256,
                size=size,
                papers=len(days),
                oldest=min(days, key=last_day),
                newest=max(days, key=last_day),
            )
        return installed(tx)[request.sha256]


def _dates(controller: Controller, sha256: str) -> list[str]:
    try:
        with controller.blobs.local([sha256]) as (path,), path.open("rb") as file:
            days = [paper.date for paper in papers_format.read_collection(file)]
        if not days:
            raise TaskError("it is empty")
    except TaskError as error:
        raise Refusal(
            Code.BAD_REQUEST, f"the file is not a collection of papers: {error}; use `proctor papers add`"
        ) from None
    return days


def problems(tx: Transaction, literature: Literature | None) -> list[str]:
    """Why a task that asks for this cannot be installed."""
    if literature is None:
        return []
    collection = installed(tx).get(literature.collection)
    if collection is None:
        return [
            f"this service has no collection of papers {literature.collection}; "
            "`proctor papers add DIR` installs one, and `proctor papers list` shows their hashes"
        ]
    if last_day(collection.oldest) > literature.cutoff:
        return [
            f"every paper is newer than literature.cutoff; the oldest is dated {last_day(collection.oldest)}"
        ]
    return []


def require_stored(tx: Transaction, literature: Literature | None) -> None:
    if literature and tx.blobs.size(literature.collection) is None:
        raise Refusal(
            Code.PLATFORM_UNAVAILABLE,
            "the task's collection of papers is missing, so no clock was started; the operator can add it again",
        )
