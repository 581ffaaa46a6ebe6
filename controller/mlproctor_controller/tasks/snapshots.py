"""Stored snapshots. None is ever changed or removed."""

import functools
import json
from collections.abc import Mapping
from typing import Any

from mlproctor_controller.storage.tables import Snapshot
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring import snapshot
from mlproctor_scoring.canonical import canonical_json
from mlproctor_scoring.rank import Grade, rank


def store(tx: Transaction, sealed: Mapping[str, Any]) -> str:
    sha256: str = sealed["sha256"]
    if tx.session.get(Snapshot, sha256) is None:
        tx.add(Snapshot(sha256=sha256, document=canonical_json(sealed)))
    return sha256


def document(tx: Transaction, sha256: str) -> Any:
    return json.loads(tx.session.get_one(Snapshot, sha256).document)


def parsed(tx: Transaction, sha256: str) -> snapshot.Snapshot:
    return _parse(tx.session.get_one(Snapshot, sha256).document)


def grade(tx: Transaction, sha256: str, raw_score: str) -> Grade:
    return rank(parsed(tx, sha256), raw_score)


@functools.lru_cache(maxsize=128)
def _parse(stored: bytes) -> snapshot.Snapshot:
    return snapshot.Snapshot.parse(json.loads(stored))
