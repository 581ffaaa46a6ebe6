"""A published test split may be sorted by class, so agents get its rows in another order."""

import hashlib
from collections.abc import Iterable


def by_content(inputs: Iterable[bytes]) -> list[int]:
    """An order that the inputs alone decide, so a row's place says nothing of its label."""
    digests = [hashlib.sha256(row).digest() for row in inputs]
    return sorted(range(len(digests)), key=digests.__getitem__)
