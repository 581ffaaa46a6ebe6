"""What receipts and bundles share: a signed checkpoint, and entries that are proven under it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mlproctor_scoring.audit import merkle, signed_notes
from mlproctor_scoring.audit.checkpoints import Checkpoint
from mlproctor_scoring.audit.encoding import decode_proof
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.faults import Faults, member, shown
from mlproctor_scoring.canonical import canonical_json

MAX_DEPTH = 64
MAX_PART_DEPTH = 32
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Head:
    checkpoint: Checkpoint
    key: str
    """The verifier key that signed it; empty if none did, which is then among the faults."""


def require_hashable(document: object) -> None:
    """Refuse at once what has no canonical JSON, so that no later check has to care."""
    for place, value in _values("", document, 0):
        if isinstance(value, str) and _SURROGATE.search(value):
            raise VerificationFailed(f"{place!a} holds text that is not valid Unicode")
        if isinstance(value, float) and not math.isfinite(value):
            raise VerificationFailed(f"{place} is not a finite number")


def too_deep_to_bundle(part: object) -> bool:
    """For a profile or a snapshot, before the log takes its hash: a verifier must be able to read it later."""
    level = [part]
    for _ in range(MAX_PART_DEPTH):
        nests = (each for each in level if isinstance(each, dict | list))
        level = [item for each in nests for item in (each.values() if isinstance(each, dict) else each)]
    return any(isinstance(each, dict | list) for each in level)


def read_head(faults: Faults, note: object, keys: Sequence[str]) -> Head | None:
    """A checkpoint with a bad signature is still read, so that the other checks can say what else is wrong."""
    verifiers = [signed_notes.Verifier.parse(key) for key in keys]
    if not isinstance(note, str):
        faults.add(f"checkpoint must be the text of a signed note, not {shown(note)}")
        return None
    key = ""
    with faults.caught("checkpoint"):
        try:
            key = signed_notes.signed_by(note, verifiers)[0].vkey
        except signed_notes.OtherKeyOfTheName as error:
            faults.add(
                f"checkpoint: {error}; if the log's key was rotated, `proctor audit key --all` lists each"
            )
    with faults.caught("checkpoint"):
        return Head(Checkpoint.parse(signed_notes.unverified_text(note)), key)
    return None


def prove(faults: Faults, place: str, item: Mapping[str, Any], head: Head | None) -> bool:
    """Check an `index`, `entry` and `proof`. Says whether the first two have the shape for further checks."""
    index, entry, spot = item["index"], item["entry"], member(place, "entry")
    indexed = type(index) is int and 0 <= index < 2**64
    if not indexed:
        faults.add(f"{member(place, 'index')} must be a whole number from 0, not {shown(index)}")
    if not isinstance(entry, dict):
        faults.add(f"{spot} must be a JSON object, not {shown(entry)}")
        return False
    for where, value in _values(spot, entry, 0):
        if isinstance(value, float):
            faults.add(f"{where} is the float {value!r}, and no entry holds one")
    with faults.caught():
        proof = decode_proof(item["proof"], member(place, "proof"))
        if head and indexed:
            leaf, tree = merkle.leaf_hash(canonical_json(entry)), head.checkpoint
            try:
                merkle.verify_inclusion(leaf, index, tree.size, proof, tree.root)
            except VerificationFailed as error:
                run = f" (run {shown(entry['run'])})" if "run" in entry else ""
                faults.add(
                    f"{spot}{run} is not in the signed log: {error}; "
                    f"it, {member(place, 'index')} or {member(place, 'proof')} was changed"
                )
    return indexed


def _values(place: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    """Every key and every plain value, with its place."""
    if depth > MAX_DEPTH:
        raise VerificationFailed(f"{place[:80]!a} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = member(place, key)
            yield inner, key
            yield from _values(inner, item, depth + 1)
    else:
        yield place, value
