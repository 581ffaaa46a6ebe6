"""The log's keys and checkpoints.

A key is derived from the operator's secret and a salt in the database, so neither alone can sign, and
every gateway sees a rotation at once. A replaced key's salt is erased.
"""

import contextlib
import hmac
import secrets
from collections.abc import Iterator

import sqlalchemy as sa

from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Counter, LogKey, SignedCheckpoint
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit import merkle, signed_notes
from mlproctor_scoring.audit.checkpoints import Checkpoint, handover_text
from mlproctor_scoring.audit.entries import Kind
from mlproctor_scoring.audit.errors import VerificationFailed


def keys(tx: Transaction) -> list[LogKey]:
    """Oldest first. The last one signs."""
    return list(tx.session.scalars(sa.select(LogKey).order_by(LogKey.position)))


def ensure_key(tx: Transaction) -> None:
    hold_log(tx)
    if not keys(tx):
        _add_key(tx, tx.settings.log_origin or f"mlproctor/{secrets.token_hex(8)}", None, None)


def rotate(tx: Transaction, by: str) -> LogKey:
    """The old key vouches for the new one, unless the secret that it came from is gone."""
    hold_log(tx)
    old = keys(tx)[-1]
    previous = _signer(tx, old)
    old.salt = None
    return _add_key(tx, old.origin, previous, by)


def can_sign(tx: Transaction) -> bool:
    return _signer(tx, keys(tx)[-1]) is not None


def checkpoint(controller: Controller) -> SignedCheckpoint:
    """One that covers everything committed before the call. It is signed now if the log has grown."""
    with controller.read() as tx:
        latest = _latest(tx)
        if latest and latest.size == log_entries.size(tx):
            return latest
    with controller.write() as tx:
        size, latest = hold_log(tx), _latest(tx)
        return latest if latest and latest.size == size else _sign(tx, size, latest)


def note_at(controller: Controller, size: int) -> str:
    """A checkpoint of the log as it was at an earlier size. It is not stored, so it is never served as the head."""
    latest = checkpoint(controller)
    with controller.read() as tx:
        with _consistent():
            root = merkle.root(size, log_entries.nodes(tx))
            proof = merkle.consistency_proof(size, latest.size, log_entries.nodes(tx))
            merkle.verify_consistency(size, latest.size, proof, root, latest.root)
        return _note(tx, size, root)


def _sign(tx: Transaction, size: int, latest: SignedCheckpoint | None) -> SignedCheckpoint:
    with _consistent():
        root = merkle.root(size, log_entries.nodes(tx))
        if latest:
            proof = merkle.consistency_proof(latest.size, size, log_entries.nodes(tx))
            merkle.verify_consistency(latest.size, size, proof, latest.root, root)
    signed = SignedCheckpoint(size=size, root=root, note=_note(tx, size, root))
    tx.add(signed)
    return signed


@contextlib.contextmanager
def _consistent() -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, VerificationFailed) as error:
        raise Refusal(
            Code.UNAVAILABLE,
            "the log does not extend its last checkpoint, so it will not be signed; run `proctor audit check`",
        ) from error


def _note(tx: Transaction, size: int, root: bytes) -> str:
    key = keys(tx)[-1]
    signer = _signer(tx, key)
    if signer is None:
        raise Refusal(
            Code.UNAVAILABLE,
            "the log's secret is not the one that its key was made from; the operator must restore it, "
            "or run `proctor audit rotate-key`",
        )
    return signed_notes.sign(Checkpoint(key.origin, size, root).text(), signer)


def _add_key(tx: Transaction, origin: str, previous: signed_notes.Signer | None, by: str | None) -> LogKey:
    salt = secrets.token_bytes(32)
    signer = _derived(tx.settings.log_secret.get_secret_value(), origin, salt)
    handover = signed_notes.sign(handover_text(origin, signer.vkey), previous, signer) if previous else None
    position = log_entries.append(tx, Kind.KEY_ADDED, by=by, key=signer.vkey, handover=handover)
    key = LogKey(position=position, origin=origin, vkey=signer.vkey, salt=salt, handover=handover)
    tx.add(key)
    return key


def _signer(tx: Transaction, key: LogKey) -> signed_notes.Signer | None:
    for secret in (tx.settings.log_secret, tx.settings.previous_log_secret):
        if secret and key.salt:
            signer = _derived(secret.get_secret_value(), key.origin, key.salt)
            if signer.vkey == key.vkey:
                return signer
    return None


def _derived(secret: str, origin: str, salt: bytes) -> signed_notes.Signer:
    return signed_notes.Signer(origin, hmac.digest(secret.encode(), b"mlproctor log key\0" + salt, "sha256"))


def _latest(tx: Transaction) -> SignedCheckpoint | None:
    return tx.session.scalar(sa.select(SignedCheckpoint).order_by(SignedCheckpoint.size.desc()).limit(1))


def hold_log(tx: Transaction) -> int:
    """Hold the log still, and give its size."""
    return tx.session.get_one(Counter, "log", with_for_update=True, populate_existing=True).value
