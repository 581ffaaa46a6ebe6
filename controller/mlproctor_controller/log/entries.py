"""The append-only log and its Merkle tree. What counts is logged by the transaction that does it."""

import json
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic import JsonValue

from mlproctor_controller.storage.tables import Counter, LogEntry, LogNode
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit import merkle
from mlproctor_scoring.audit.entries import Entry, Kind
from mlproctor_scoring.canonical import canonical_json

E = TypeVar("E", bound=Entry)

_IS_LOG = Counter.name == "log"
_ADVANCE = sa.update(Counter).where(_IS_LOG).values(value=Counter.value + 1).returning(Counter.value)
_NODES = sa.select(LogNode.id, LogNode.hash).where(LogNode.id.in_(sa.bindparam("ids", expanding=True)))
_BATCH = 500


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def record(tx: Transaction, entry: Entry) -> int:
    """Returns the entry's index."""
    return _append(tx, entry.model_dump(mode="json"))


def append(tx: Transaction, kind: Kind, /, **fields: JsonValue) -> int:
    """For the kinds of entry that no verifier computes from."""
    return _append(tx, {"kind": kind, "at": timestamp(tx.now), **fields})


def intervention(tx: Transaction, by: str, action: str, /, **fields: JsonValue) -> int:
    return append(tx, Kind.INTERVENTION, by=by, action=action, **fields)


def size(tx: Transaction) -> int:
    return tx.session.scalars(sa.select(Counter.value).where(_IS_LOG)).one()


def read(tx: Transaction, model: type[E], index: int) -> E:
    return model.model_validate_json(tx.session.get_one(LogEntry, index).entry)


def documents(tx: Transaction, indexes: Iterable[int]) -> dict[int, Any]:
    """The entries as they were hashed, in the log's order."""
    wanted, found = sorted(set(indexes)), {}
    for start in range(0, len(wanted), _BATCH):
        batch = LogEntry.position.in_(wanted[start : start + _BATCH])
        for index, entry in tx.session.execute(sa.select(LogEntry.position, LogEntry.entry).where(batch)):
            found[index] = json.loads(entry)
    return {index: found[index] for index in wanted}


def of_kind(tx: Transaction, *kinds: Kind) -> Iterator[tuple[int, Any]]:
    """Each with its index, in the log's order."""
    return _parsed(tx, LogEntry.kind.in_(kinds))


def interventions(tx: Transaction, run_id: str | None) -> Iterator[tuple[int, Any]]:
    """The same for one run's interventions, or for those that concern no run."""
    return _parsed(tx, LogEntry.kind == Kind.INTERVENTION, LogEntry.run_id == run_id)


def page(tx: Transaction, start: int, most: int, kind: str | None, run_id: str | None) -> list[int]:
    query = sa.select(LogEntry.position).where(LogEntry.position >= start)
    if kind:
        query = query.where(LogEntry.kind == kind)
    if run_id:
        query = query.where(LogEntry.run_id == run_id)
    return list(tx.session.scalars(query.order_by(LogEntry.position).limit(most)))


def node_id(level: int, index: int) -> int:
    """The node's place in an in-order walk of the tree, which never changes as the tree grows."""
    return ((2 * index + 1) << level) - 1


def nodes(tx: Transaction) -> merkle.Fetch:
    """Every perfect subtree's hash is stored, so a proof reads a few dozen rows in one query at any size."""

    def fetch(wanted: Collection[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        places = {node_id(*place): place for place in wanted}
        rows = tx.session.connection().execute(_NODES, {"ids": list(places)}) if places else ()
        return {places[identifier]: digest for identifier, digest in rows}

    return fetch


def _parsed(tx: Transaction, *which: sa.ColumnElement[bool]) -> Iterator[tuple[int, Any]]:
    query = sa.select(LogEntry.position, LogEntry.entry).where(*which).order_by(LogEntry.position)
    return ((index, json.loads(entry)) for index, entry in tx.session.execute(query))


def _append(tx: Transaction, entry: dict[str, Any]) -> int:
    """The counter's row stays locked until the commit, so indexes have no gaps and follow commit order."""
    connection = tx.session.connection()
    index = connection.scalars(_ADVANCE).one() - 1
    leaf = canonical_json(entry)
    row = {"position": index, "kind": entry["kind"], "run_id": entry.get("run"), "entry": leaf}
    connection.execute(sa.insert(LogEntry), row)
    grown = merkle.appended(index, merkle.leaf_hash(leaf), nodes(tx))
    connection.execute(
        sa.insert(LogNode), [{"id": node_id(*at), "hash": digest} for at, digest in grown.items()]
    )
    return index
