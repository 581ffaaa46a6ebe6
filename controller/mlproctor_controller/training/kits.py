"""The kits that teams have stored, by their hashes."""

import sqlalchemy as sa

from mlproctor.training import Kit
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.storage.tables.training import StoredKit
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.promotion import KitStored


def store(tx: Transaction, caller: Caller, kit: Kit) -> str:
    run_lookup.hold_beginnings(tx)  # or two copies could be logged
    sha256 = kit.sha256
    if tx.session.get(StoredKit, (caller.team, sha256)) is None:
        entry = KitStored(
            at=log_entries.timestamp(tx.now), team=caller.team, kit_sha256=sha256, files=len(kit.files)
        )
        tx.add(
            StoredKit(
                team=caller.team,
                sha256=sha256,
                document=kit.document(),
                position=log_entries.record(tx, entry),
            )
        )
    return sha256


def find(tx: Transaction, caller: Caller, sha256: str) -> Kit:
    """Another team's is answered exactly as one that does not exist."""
    own = [StoredKit.team == caller.team] if caller.role is Role.TEAM else []
    document = tx.session.scalar(
        sa.select(StoredKit.document).where(StoredKit.sha256 == sha256, *own).limit(1)
    )
    if document is None:
        raise Refusal(
            Code.NOT_FOUND,
            f"there is no kit {quoted(sha256)} that this token can use; `proctor kit add` stores one",
        )
    return Kit.model_validate_json(document)
