"""A pod has no token. It shows its job's lease, which works only while its dispatcher's token does."""

import hmac
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.jobs import leases
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Job, Node, Role, Token
from mlproctor_controller.storage.transaction import Transaction

# An upgrade that changes the pool's token revokes the old one before any dispatcher has the new one.
ROTATION_GRACE = timedelta(minutes=15)

_SECRETS = (
    sa.select(Job.id, Job.lease, Token.name, Token.expires_at, Token.revoked_at)
    .outerjoin(Node, Node.name == Job.node)
    .outerjoin(Token, Token.id == Node.token_id)
    .where(among(Job.id, "jobs"))
)


class Secret(NamedTuple):
    """A job's lease, and the token with which its dispatcher last reported."""

    lease: str | None
    token_name: str | None
    expires_at: datetime | None
    revoked_at: datetime | None


def by_job(tx: Transaction, job_ids: Collection[str]) -> dict[str, Secret]:
    rows = tx.session.connection().execute(_SECRETS, {"jobs": list(job_ids)})
    return {job: Secret._make(rest) for job, *rest in rows.all()}


def holder(tx: Transaction, job_id: str, secret: Secret | None, shown: str) -> Caller:
    """A job that has ended keeps its lease, so that its commit can be repeated."""
    if not (secret and secret.lease and hmac.compare_digest(secret.lease.encode(), shown.encode())):
        raise leases.lost()
    is_revoked = secret.revoked_at and not _was_just_replaced(tx, secret.token_name, secret.revoked_at)
    if is_revoked or (secret.expires_at and secret.expires_at <= tx.now):
        # The pod tries again until its lease lapses, so a dispatcher with a new token can still save the job.
        raise Refusal(Code.UNAVAILABLE, "the token of this job's dispatcher was revoked or has expired")
    return Caller(job_id, Role.WORKER, job_id, None, is_lease=True)


def _was_just_replaced(tx: Transaction, token_name: str | None, revoked_at: datetime) -> bool:
    successors = sa.select(Token.id).where(
        Token.role == Role.WORKER,
        Token.name == token_name,
        Token.created_at >= revoked_at,
        Token.revoked_at.is_(None),
    )
    return tx.now < revoked_at + ROTATION_GRACE and tx.session.scalar(successors.limit(1)) is not None
