"""Rebuilds the Merkle tree from the entries, and holds the stored nodes, checkpoints and keys against it."""

import json
from collections.abc import Collection

import sqlalchemy as sa

from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.storage.tables import LogEntry, LogNode, SignedCheckpoint
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit import merkle
from mlproctor_scoring.audit.checkpoints import open_checkpoint
from mlproctor_scoring.audit.entries import Kind
from mlproctor_scoring.audit.signed_notes import Verifier

_BATCH = 2000


def check(tx: Transaction, findings: Findings) -> None:
    keys = signing.keys(tx)
    added = log_entries.of_kind(tx, Kind.KEY_ADDED)
    findings.compare(
        "the keys",
        {"keys": [(key.position, key.vkey, key.handover, key.origin) for key in keys]},
        {"keys": [(at, each["key"], each["handover"], each["key"].partition("+")[0]) for at, each in added]},
    )
    if not signing.can_sign(tx):
        findings.add("the keys", "the current key does not come from the service's secret")
    roots = _signed_roots(tx, findings, [Verifier.parse(key.vkey) for key in keys])
    _rebuild(tx, findings, roots)
    for size in roots:
        findings.add(
            f"checkpoint {size}", f"it was signed, and the log now has only {findings.entries} entries"
        )
    nodes = tx.session.scalars(sa.select(sa.func.count()).select_from(LogNode)).one()
    found, counted = findings.entries, log_entries.size(tx)
    if (counted, nodes) != (found, 2 * found - found.bit_count()):
        findings.add("the log", f"it has {found} entries, but counts {counted} and has {nodes} nodes")


def _signed_roots(tx: Transaction, findings: Findings, verifiers: list[Verifier]) -> dict[int, bytes]:
    roots = {}
    for stored in tx.session.scalars(sa.select(SignedCheckpoint)):
        findings.checkpoints += 1
        with findings.about(f"checkpoint {stored.size}"):
            signed = open_checkpoint(stored.note, verifiers)
            roots[signed.size] = signed.root
            if (signed.size, signed.root) != (stored.size, stored.root):
                findings.add(f"checkpoint {stored.size}", "its row is not what was signed")
    return roots


def _rebuild(tx: Transaction, findings: Findings, roots: dict[int, bytes]) -> None:
    """Takes each checkpoint off `roots` as its size is reached."""
    edge: dict[int, bytes] = {}  # the latest perfect subtree of each level, which is all that growing needs

    def fetch(wanted: Collection[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        return {place: edge[place[0]] for place in wanted}

    last, diverged = -1, False
    rows = sa.select(LogEntry).order_by(LogEntry.position).limit(_BATCH)
    while batch := tx.session.connection().execute(rows.where(LogEntry.position > last)).all():
        grown: dict[tuple[int, int], bytes] = {}
        for row in batch:
            if row.position != last + 1:
                findings.add(f"entry {last + 1}", f"it is missing; the next is {row.position}")
                diverged = True
            last = row.position
            with findings.about(f"entry {row.position}"):
                entry = json.loads(row.entry)
                findings.compare(f"entry {row.position}", {"kind": row.kind, "run": row.run_id}, entry)
            leaf = row.entry.encode() if isinstance(row.entry, str) else row.entry  # SQLite lets either in
            nodes = merkle.appended(findings.entries, merkle.leaf_hash(leaf), fetch)
            edge.update((level, digest) for (level, _), digest in nodes.items())
            grown |= nodes
            findings.entries += 1
            signed = roots.pop(findings.entries, None)
            if signed and signed != merkle.root(findings.entries, fetch):
                findings.add(
                    f"checkpoint {findings.entries}", "the entries no longer give the root that was signed"
                )
        stored = log_entries.nodes(tx)(grown)
        for (level, index), digest in grown.items():
            # Once a leaf is wrong so is every node above it, which would only bury the cause.
            if stored.get((level, index)) != digest and (level == 0 or not diverged):
                subject = f"entry {index}" if level == 0 else f"node {index} of level {level}"
                findings.add(subject, "it does not have the hash that the tree holds for it")
                diverged = True
