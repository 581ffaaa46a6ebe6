"""A browser's sign-in, and the one-time links that lead to one. Each stands on a token, and ends with it."""

import secrets

import sqlalchemy as sa

from mlproctor_controller.auth.tokens import Caller, hashed
from mlproctor_controller.errors import Code, Refusal
from mlproctor_controller.storage.tables import Role, SignIn, Token
from mlproctor_controller.storage.transaction import Transaction

ROLES = (Role.OPERATOR, Role.TEAM, Role.AUDITOR, Role.REVIEWER)
SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 15 * 60
MOST_PER_TOKEN = 100


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def start(tx: Transaction, caller: Caller) -> str:
    """The secret for the browser's cookie."""
    return _issue(tx, caller, is_link=False)


def link(tx: Transaction, caller: Caller) -> str:
    """The secret for a link."""
    return _issue(tx, caller, is_link=True)


def redeem(tx: Transaction, code: str) -> Caller:
    """Of two who follow one link at once, only the one whose deletion finds the row gets in."""
    caller = _holder(tx, code, is_link=True)
    used = sa.delete(SignIn).where(SignIn.secret_sha256 == hashed(code)).returning(SignIn.token_id)
    if caller is None or tx.session.scalar(used) is None:
        raise Refusal(
            Code.UNAUTHORIZED,
            "this link has been used, or has expired; get another from `proctor dashboard`, or sign in with your token",
        )
    return caller


def caller_of(tx: Transaction, secret: str) -> Caller | None:
    return _holder(tx, secret, is_link=False)


def end(tx: Transaction, secret: str) -> None:
    tx.session.execute(sa.delete(SignIn).where(SignIn.secret_sha256 == hashed(secret)))


def _issue(tx: Transaction, caller: Caller, *, is_link: bool) -> str:
    if caller.role not in ROLES:
        raise Refusal(
            Code.FORBIDDEN,
            f"a {caller.role}'s token cannot sign in to the dashboard; use an operator's, a team's, an "
            "auditor's or a reviewer's",
        )
    oldest = (
        sa.select(SignIn.secret_sha256)
        .where(SignIn.token_id == caller.token_id, SignIn.is_link == is_link)
        .order_by(SignIn.expires_at.desc())
        .offset(MOST_PER_TOKEN - 1)
    )
    tx.session.execute(
        sa.delete(SignIn).where(sa.or_(SignIn.expires_at <= tx.now, SignIn.secret_sha256.in_(oldest)))
    )
    secret, ends = new_secret(), tx.after(LINK_SECONDS if is_link else SESSION_SECONDS)
    tx.add(SignIn(secret_sha256=hashed(secret), token_id=caller.token_id, is_link=is_link, expires_at=ends))
    return secret


def _holder(tx: Transaction, secret: str, *, is_link: bool) -> Caller | None:
    token = tx.session.scalar(
        sa.select(Token)
        .join(SignIn)
        .where(SignIn.secret_sha256 == hashed(secret), SignIn.is_link == is_link, SignIn.expires_at > tx.now)
        .where(Token.revoked_at.is_(None), sa.or_(Token.expires_at.is_(None), Token.expires_at > tx.now))
    )
    return Caller.of(token) if token else None
