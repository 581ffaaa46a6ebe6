"""The sets of pretrained weights: the rows against what the log's additions and removals add up to."""

from typing import Any

import sqlalchemy as sa

from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.schemas.trajectory import contents
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import WeightSet
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.weights import sets


def check(tx: Transaction, findings: Findings, blobs: dict[str, str]) -> None:
    logged, current = _logged(tx)
    stored = {each.sha256: each for each in tx.session.scalars(sa.select(WeightSet))}
    findings.compare_rows("the sets of weights", {(each,) for each in stored}, {(each,) for each in logged})
    needed = set(tx.session.scalars(sa.select(WeightSet.sha256).where(sets.IS_NEEDED)))
    for sha256 in sorted(stored.keys() & logged.keys()):
        row, subject = stored[sha256], f"weights {sha256[:12]}"
        findings.compare(
            subject,
            {"models": row.models, "current": row.current},
            {"models": logged[sha256], "current": sha256 == current},
        )
        blobs[sha256] = f"the manifest of the {subject}"
        served = sets.contents(tx, sha256)
        is_whole = row.kept and manifests.manifest_sha256(served) == sha256
        if (row.kept or served or sha256 in needed) and not is_whole:
            findings.add(subject, "its files are not those that have this hash")
        blobs.update((file, f"a file of the {subject}") for file, _ in contents(served))


def _logged(tx: Transaction) -> tuple[dict[str, dict[str, Any]], str | None]:
    """The models of each set that there has been, and the latest set."""
    found: dict[str, dict[str, Any]] = {}
    models: dict[str, Any] = {}
    current = None
    for _, entry in log_entries.interventions(tx, None):
        if entry["action"] == sets.ADD:
            models[entry["weights"]["name"]] = entry["weights"]
        elif entry["action"] == sets.REMOVE:
            del models[entry["name"]]
        else:
            continue
        if current := entry["weights_sha256"]:
            found[current] = dict(models)
    return found, current
