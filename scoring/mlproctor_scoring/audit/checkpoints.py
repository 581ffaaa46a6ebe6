"""What a log's key signs: checkpoints (c2sp.org/tlog-checkpoint), and the handover to its next key."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from mlproctor_scoring.audit.encoding import decode_hash, encode
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.signed_notes import Verifier, open_note
from mlproctor_scoring.wording import quote

_SIZE = re.compile("0|[1-9][0-9]{0,19}")


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{encode(self.root)}\n"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Extension lines are allowed and ignored."""
        *lines, rest = text.split("\n")
        if rest or len(lines) < 3 or not all(lines):
            raise VerificationFailed("a checkpoint has an origin, a size and a root hash, one to a line")
        if not _SIZE.fullmatch(lines[1]):
            raise VerificationFailed(f"the checkpoint's size is {quote(lines[1])}, not a plain whole number")
        return cls(lines[0], int(lines[1]), decode_hash(lines[2], "the checkpoint's root"))


def open_checkpoint(note: str, verifiers: Iterable[Verifier]) -> Checkpoint:
    return Checkpoint.parse(open_note(note, verifiers))


def handover_text(origin: str, new_vkey: str) -> str:
    """Its second line is never a number, so a signature on it cannot pass for one on a checkpoint."""
    return f"mlproctor key handover v1\nlog {origin}\nnext key {new_vkey}\n"
