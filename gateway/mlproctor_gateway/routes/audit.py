"""The provenance API: the log, its keys and proofs, receipts, and what results refer to."""

from typing import Annotated, Any

from fastapi import Path, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from mlproctor._admin.audit import Entries, FoundResult, Key, Logged, Results, Search
from mlproctor_controller.audit import receipts, search, visibility
from mlproctor_controller.audit.integrity import Findings, check
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.storage.tables import LogKey, Role
from mlproctor_gateway.http import auth, transfers
from mlproctor_gateway.http.auth import AnyCaller, TheCaller, TheController
from mlproctor_scoring.audit.entries import Kind

public = auth.public_router()
readers = auth.router(Role.TEAM, Role.AUDITOR)
auditors = auth.router(Role.AUDITOR)
operators = auth.router()
ROUTERS = [public, readers, auditors, operators]

Hash = Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]
Index = Annotated[int, Query(ge=0, lt=2**62)]


@public.get("/v1/audit/key", response_class=PlainTextResponse)
def read_key(controller: TheController) -> str:
    """Read the verifier key for the log's current signing key."""
    with controller.read() as tx:
        return signing.keys(tx)[-1].vkey


@public.get("/v1/audit/keys")
def list_keys(controller: TheController) -> list[Key]:
    """List every key, oldest first, each with the note in which the previous key vouches for it."""
    with controller.read() as tx:
        return [_key(key) for key in signing.keys(tx)]


@operators.post("/v1/audit/keys")
def rotate_key(controller: TheController, caller: TheCaller) -> Key:
    """Sign with a new key from now on."""
    with controller.write() as tx:
        return _key(signing.rotate(tx, caller.name))


@public.get("/v1/audit/checkpoint", response_class=PlainTextResponse)
def read_checkpoint(controller: TheController) -> str:
    """Get a signed checkpoint of the whole log."""
    return signing.checkpoint(controller).note


@public.get("/v1/audit/proofs/inclusion")
def prove_inclusion(index: Index, size: Index, controller: TheController) -> dict[str, Any]:
    """Prove that entry `index` is in the tree of `size` entries."""
    with controller.read() as tx:
        return {"index": index, "size": size, "proof": receipts.inclusion_proof(tx, index, size)}


@public.get("/v1/audit/proofs/consistency")
def prove_consistency(old: Index, new: Index, controller: TheController) -> dict[str, Any]:
    """Prove that the tree of `new` entries extends that of `old`."""
    with controller.read() as tx:
        return {"old": old, "new": new, "proof": receipts.consistency_proof(tx, old, new)}


@auditors.get("/v1/audit/entries")
def list_entries(
    controller: TheController,
    start: Index = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    kind: Kind | None = None,
    run: str | None = None,
) -> Entries:
    """Read the log from `start`, optionally for one `kind` or `run`. Give `next` as the next page's `start`."""
    with controller.read() as tx:
        indexes = log_entries.page(tx, start, limit + 1, kind, run)
        entries = [
            Logged(index=index, entry=entry)
            for index, entry in log_entries.documents(tx, indexes[:limit]).items()
        ]
    return Entries(entries=entries, next=indexes[limit] if len(indexes) > limit else None)


@readers.get("/v1/audit/results")
def find_results(wanted: Annotated[Search, Query()], controller: TheController, caller: TheCaller) -> Results:
    """Find results by run, submission, artifact, snapshot, task, system, experiment or time."""
    with controller.read() as tx:
        standing = search.results(tx, caller, wanted)
        indexes = list(standing)
        found = [
            FoundResult(index=index, entry=entry, superseded=not standing[index])
            for index, entry in log_entries.documents(tx, indexes[: wanted.limit]).items()
        ]
    return Results(results=found, next=indexes[-1] if len(indexes) > wanted.limit else None)


@public.get("/v1/audit/runs/{run}/receipt")
def read_receipt(
    run: str, controller: TheController, caller: AnyCaller, index: Annotated[int | None, Query(ge=0)] = None
) -> Response:
    """Get a finished run's receipt, or with `index` a superseded one.

    Its team and auditors can read it, and anyone can once it is released.
    """
    return JSONResponse(receipts.receipt(controller, caller, run, index))


@readers.get("/v1/audit/snapshots/{sha256}")
def read_snapshot(sha256: Hash, controller: TheController, caller: TheCaller) -> Response:
    """Get a snapshot of a board."""
    with controller.read() as tx:
        return Response(visibility.snapshot(tx, caller, sha256), media_type="application/json")


@readers.get("/v1/audit/artifacts/{sha256}")
def read_artifact(sha256: Hash, http: Request, controller: TheController, caller: TheCaller) -> Response:
    """Download an artifact's original bytes."""
    with controller.read() as tx:
        artifact = visibility.artifact(tx, caller, sha256)
    return transfers.download(controller.blobs, artifact, http.headers.get("range", ""))


@auditors.post("/v1/audit/check")
def check_storage(controller: TheController) -> Findings:
    """Compare the database, the blobs and the log."""
    return check(controller)


def _key(key: LogKey) -> Key:
    return Key(key=key.vkey, index=key.position, handover=key.handover)
