"""Which keys to trust: those that a person names, and those that a trusted key handed over to."""

import json
from contextlib import suppress
from pathlib import Path

from mlproctor_scoring.audit.checkpoints import handover_text
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.signed_notes import Verifier, open_note
from mlproctor_scoring.wording import quote

MAX_KEY_FILE_BYTES = 2**20


def named_keys(argument: str) -> list[str]:
    """A verifier key, several on lines of their own, or the path of a file of them or of /v1/audit/keys."""
    try:
        return _parse(argument)
    except VerificationFailed as error:
        refusal = error
    try:
        with Path(argument).open("rb") as file:
            data = file.read(MAX_KEY_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise VerificationFailed(f"{refusal}; nor can it be read as a file of keys ({reason})") from None
    try:
        if len(data) > MAX_KEY_FILE_BYTES:
            raise VerificationFailed(f"it is larger than {MAX_KEY_FILE_BYTES >> 20} MiB")
        return _parse(data.decode(json.detect_encoding(data), errors="replace"))
    except VerificationFailed as error:
        raise VerificationFailed(f"{argument} is not a file of keys: {error}") from None


def _parse(text: str) -> list[str]:
    try:
        listing = json.loads(text)
    except (ValueError, RecursionError):
        listing = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("# ")]
    keys = []
    for item in listing if isinstance(listing, list) else [listing]:
        key = item.get("key", item) if isinstance(item, dict) else item
        if not isinstance(key, str):
            raise VerificationFailed(f"{quote(key)} is not a verifier key")
        keys.append(Verifier.parse(key).vkey)
    if not keys:
        raise VerificationFailed("no key was given")
    return keys


def successors(trusted: Verifier, origin: str, listing: object) -> list[Verifier]:
    """The keys of /v1/audit/keys, oldest first, to which an unbroken chain of handovers leads."""
    chain = [trusted]
    for item in listing if isinstance(listing, list) else []:
        key, note = (item.get("key"), item.get("handover")) if isinstance(item, dict) else (None, None)
        if isinstance(key, str) and isinstance(note, str):
            with suppress(VerificationFailed):
                successor = Verifier.parse(key)
                texts = {open_note(note, [signer]) for signer in (chain[-1], successor)}
                if texts == {handover_text(origin, successor.vkey)} and successor not in chain:
                    chain.append(successor)
    return chain[1:]
