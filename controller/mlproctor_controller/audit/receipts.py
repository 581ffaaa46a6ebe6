"""Receipts and bundles: entries with their proofs under a signed checkpoint."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from mlproctor_controller.audit import visibility
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.experiments import totals
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.results import compute
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import ExperimentState
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_controller.tasks import snapshots
from mlproctor_scoring.audit import merkle

BUNDLE_FORMAT = "mlproctor-bundle-v1"


def receipt(controller: Controller, caller: Caller | None, run_id: str, index: int | None) -> dict[str, Any]:
    """For the run's result, or for an earlier one that it has superseded."""
    with controller.read() as tx:
        run = visibility.run(tx, caller, run_id)
        if run.result_position is None:
            raise Refusal(Code.CONFLICT, "the run is not finished, so it has no receipt yet")
        if index is not None and index not in compute.positions(tx, run):
            raise Refusal(Code.NOT_FOUND, f"entry {index} is not a result of this run")
        wanted = run.result_position if index is None else index
    checkpoint = signing.checkpoint(controller)
    with controller.read() as tx:
        return _receipts(tx, [wanted], checkpoint.size, checkpoint.note)[0]


def bundle(controller: Controller, caller: Caller | None, experiment_id: str) -> dict[str, Any]:
    with controller.read() as tx:
        experiment = visibility.experiment(tx, caller, experiment_id)
        if experiment.state is not ExperimentState.CLOSED:
            raise Refusal(
                Code.CONFLICT, f"only a closed experiment has a bundle, and this one is {experiment.state}"
            )
        manifest, tasks, results = totals.experiment_log(tx, experiment).files()
        history = totals.history(tx, experiment)
    counted = [run for entry in history.values() for run in entry.runs]
    causes = [cause for entry in history.values() for cause in entry.causes]
    # The latest totals are the checkpoint's last entry, so that no amendment can be taken out unseen.
    size = max(history) + 1
    note = signing.note_at(controller, size)
    with controller.read() as tx:
        return {
            "format": BUNDLE_FORMAT,
            "manifest": manifest,
            "tasks": tasks,
            "results": results,
            "profile": json.loads(experiment.profile),
            "checkpoint": note,
            "log": _proven(
                tx, [experiment.position, *history, *causes, *(run.begin for run in counted)], size
            ),
            "receipts": _receipts(tx, (run.result for run in counted), size, note),
        }


def inclusion_proof(tx: Transaction, index: int, size: int) -> list[str]:
    _require_within(tx, index + 1, size)
    return _encoded(merkle.inclusion_proof(index, size, log_entries.nodes(tx)))


def consistency_proof(tx: Transaction, old: int, new: int) -> list[str]:
    _require_within(tx, old, new)
    return _encoded(merkle.consistency_proof(old, new, log_entries.nodes(tx)))


def _receipts(tx: Transaction, indexes: Iterable[int], size: int, note: str) -> list[dict[str, Any]]:
    proven = _proven(tx, indexes, size)
    boards = {
        sha256: sha256 and snapshots.document(tx, sha256)
        for sha256 in {each["entry"]["snapshot_sha256"] for each in proven}
    }
    return [
        each | {"checkpoint": note, "snapshot": boards[each["entry"]["snapshot_sha256"]]} for each in proven
    ]


def _proven(tx: Transaction, indexes: Iterable[int], size: int) -> list[dict[str, Any]]:
    return [
        {"entry": entry, "index": index, "proof": inclusion_proof(tx, index, size)}
        for index, entry in log_entries.documents(tx, indexes).items()
    ]


def _require_within(tx: Transaction, smaller: int, larger: int) -> None:
    size = log_entries.size(tx)
    if not smaller <= larger <= size:
        raise Refusal(
            Code.BAD_REQUEST,
            f"the log has {size} entries; a proof must lead from an entry or a size to a size that the "
            "log has reached",
        )


def _encoded(hashes: Iterable[bytes]) -> list[str]:
    return [base64.b64encode(digest).decode() for digest in hashes]
