"""Signed notes and verifier keys with Ed25519, as c2sp.org/signed-note defines them."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from mlproctor_scoring.audit.encoding import decode, encode
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.wording import EXAMPLES, quote

MAX_SIGNATURES = 100
KEY_BYTES = 32
_ED25519 = b"\x01"
_ID_BYTES = 4
_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]+"
_VKEY = re.compile(rf"({_NAME})\+([0-9a-fA-F]{{8}})\+(\S+)")
_SIGNATURE = re.compile(rf"— ({_NAME}) (\S+)")
_FORBIDDEN = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")


class OtherKeyOfTheName(VerificationFailed):
    """The signer has a trusted key's name and another key, as after a rotation."""


@dataclass(frozen=True)
class Verifier:
    name: str
    public_key: bytes

    @classmethod
    def parse(cls, vkey: str) -> Self:
        """Space around the key is ignored, since keys come from files and terminals."""
        found = _VKEY.fullmatch(vkey.strip())
        if not found:
            raise VerificationFailed(
                f"{quote(vkey)} is not a verifier key, which has the form NAME+8 hex digits+base64"
            )
        name, key_id, material = found.groups()
        key = decode(material, f"the last part of the key {name}+{key_id}")
        if key[:1] != _ED25519 or len(key) != 1 + KEY_BYTES:
            raise VerificationFailed(f"the key {name}+{key_id} is not a whole Ed25519 key")
        verifier = cls(name, key[1:])
        if verifier.key_id.hex() != key_id.lower():
            raise VerificationFailed(f"the key {name}+{key_id} does not match its own id; copy it again")
        return verifier

    @property
    def key_id(self) -> bytes:
        return hashlib.sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()[:_ID_BYTES]

    @property
    def label(self) -> str:
        return f"{self.name}+{self.key_id.hex()}"

    @property
    def vkey(self) -> str:
        return f"{self.label}+{encode(_ED25519 + self.public_key)}"

    def signed(self, text: str, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.public_key).verify(signature, text.encode())
        except InvalidSignature:
            return False
        return True


class Signer:
    def __init__(self, name: str, seed: bytes) -> None:
        if not re.fullmatch(_NAME, name):
            raise VerificationFailed(f"{quote(name)} cannot name a key: a name has no spaces and no +")
        if len(seed) != KEY_BYTES:
            raise VerificationFailed(f"an Ed25519 seed has {KEY_BYTES} bytes, not {len(seed)}")
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.name = name
        self.verifier = Verifier(name, self._key.public_key().public_bytes_raw())
        self.vkey = self.verifier.vkey

    def signature_line(self, text: str) -> str:
        return f"— {self.name} {encode(self.verifier.key_id + self._key.sign(text.encode()))}\n"


def sign(text: str, *signers: Signer) -> str:
    if not text.endswith("\n") or _FORBIDDEN.search(text):
        raise VerificationFailed("a note's text must end in a newline and hold no other control character")
    if not signers:
        raise VerificationFailed("a note needs at least one signer")
    return text + "\n" + "".join(signer.signature_line(text) for signer in signers)


def open_note(note: str, verifiers: Iterable[Verifier]) -> str:
    """The text, if at least one of these keys signed it. Signatures by other keys are ignored."""
    signed_by(note, verifiers)
    return unverified_text(note)


def signed_by(note: str, verifiers: Iterable[Verifier]) -> list[Verifier]:
    """Those of these keys that signed the note: never none. One bad signature by any of them refuses it."""
    text, signatures = _split(note)
    known = list(verifiers)
    good: list[Verifier] = []
    for label, signature in signatures:
        named = [verifier for verifier in known if verifier.label == label]
        signer = next((verifier for verifier in named if verifier.signed(text, signature)), None)
        if named and signer is None:
            raise VerificationFailed(f"the signature by {label} does not match the text: one was changed")
        if signer and signer not in good:
            good.append(signer)
    if not good:
        others = ", ".join(label for label, _ in signatures[:EXAMPLES])
        wanted = " or ".join(verifier.label for verifier in known) or "a trusted key"
        names = {label.partition("+")[0] for label, _ in signatures}
        failure = OtherKeyOfTheName if any(each.name in names for each in known) else VerificationFailed
        raise failure(f"the signature is by {others}, not by {wanted}")
    return good


def unverified_text(note: str) -> str:
    """What the note claims, whoever signed it. It may explain a failure, and must decide nothing."""
    return _split(note)[0]


def _split(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    if found := _FORBIDDEN.search(note):
        raise VerificationFailed(f"a signed note cannot hold the character {found.group()!a}")
    body, blank, block = note.rpartition("\n\n")
    if not blank or not block.endswith("\n"):
        raise VerificationFailed(
            "a signed note is a text, a blank line and signature lines, each ending in a newline; this is not"
        )
    lines = block[:-1].split("\n")
    if len(lines) > MAX_SIGNATURES:
        raise VerificationFailed(f"the note has more than {MAX_SIGNATURES} signatures")
    return body + "\n", [_signature(line) for line in lines]


def _signature(line: str) -> tuple[str, bytes]:
    if found := _SIGNATURE.fullmatch(line):
        data = decode(found[2], "a signature")
        if len(data) > _ID_BYTES:
            return f"{found[1]}+{data[:_ID_BYTES].hex()}", data[_ID_BYTES:]
    raise VerificationFailed(f"{quote(line)} is not a signature line: an em dash, a name and base64")
