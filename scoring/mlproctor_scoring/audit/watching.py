"""A watcher's judgement: is the log of today the log that it saw before, with entries added?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from mlproctor_scoring.audit import merkle
from mlproctor_scoring.audit.checkpoints import Checkpoint, open_checkpoint
from mlproctor_scoring.audit.encoding import decode_proof
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.faults import Faults, shown
from mlproctor_scoring.audit.keys import successors
from mlproctor_scoring.audit.signed_notes import Verifier, signed_by, unverified_text

FORMAT = "mlproctor-watch-v1"


class Alarm(VerificationFailed):
    def __init__(self, finding: str, message: str) -> None:
        super().__init__(message)
        self.finding = finding
        """`rekeyed`, `shortened`, `rewritten` or `unproven`."""


@dataclass(frozen=True)
class Seen:
    keys: tuple[Verifier, ...]
    """Oldest first. Only the last may sign what comes next, since a retired key may have leaked."""
    note: str

    @property
    def checkpoint(self) -> Checkpoint:
        return open_checkpoint(self.note, self.keys)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "keys": [key.vkey for key in self.keys], "checkpoint": self.note}

    @classmethod
    def parse(cls, document: object) -> Self:
        faults = Faults()
        fields = faults.exactly("", document, ("format", "keys", "checkpoint"))
        if faults or fields is None:
            raise faults.failure()
        if fields["format"] != FORMAT:
            raise VerificationFailed(f"format is {shown(fields['format'])}, not {FORMAT!r}")
        keys, note = fields["keys"], fields["checkpoint"]
        if not isinstance(keys, list) or not all(isinstance(text, str) for text in [*keys, note]):
            raise VerificationFailed("keys must be a list of verifier keys, and checkpoint a signed note")
        seen = cls(tuple(map(Verifier.parse, keys)), note)
        open_checkpoint(seen.note, seen.keys)
        return seen


def signed(keys: tuple[Verifier, ...], note: str, listing: object) -> Seen:
    """Accept a checkpoint from the last trusted key, or from one that it handed over to in /v1/audit/keys."""
    origin = Checkpoint.parse(unverified_text(note)).origin
    chain = [keys[-1], *successors(keys[-1], origin, listing)]
    try:
        newest = max(map(chain.index, signed_by(note, chain)))
    except VerificationFailed as error:
        message = f"the checkpoint is not from the trusted key or one that it handed over to: {error}"
        raise Alarm("rekeyed", message) from None
    return Seen((*keys, *chain[1 : newest + 1]), note)


def require_growth(old: Checkpoint, new: Checkpoint, fetch_proof: Callable[[int, int], object]) -> None:
    if new.origin != old.origin:
        raise Alarm("rewritten", f"the log called itself {shown(old.origin)}, and now {shown(new.origin)}")
    if new.size < old.size:
        raise Alarm("shortened", f"the log was shortened: it had {old.size} entries, and now has {new.size}")
    try:
        proof = decode_proof(fetch_proof(old.size, new.size), "its proof") if 0 < old.size < new.size else []
    except VerificationFailed as error:
        message = f"the log did not prove that it still begins with its first {old.size} entries: {error}"
        raise Alarm("unproven", message) from None
    try:
        merkle.verify_consistency(old.size, new.size, proof, old.root, new.root)
    except VerificationFailed as error:
        raise Alarm("rewritten", f"the history was rewritten: {error}") from None
