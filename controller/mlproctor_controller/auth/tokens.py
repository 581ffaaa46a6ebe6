"""Bearer tokens: who is calling, and what they may reach. Only a token's hash is stored."""

import functools
import hashlib
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.storage.context import caller_check
from mlproctor_controller.storage.database import Database
from mlproctor_controller.storage.lookups import Lookup, among
from mlproctor_controller.storage.tables import Role, Run, Token
from mlproctor_controller.storage.transaction import Transaction, new_id

OPERATORS = "(operators)"
"""The team of the runs that an operator's token begins. Names in brackets are the service's own."""


class Credential(NamedTuple):
    """What every request needs of a token's row."""

    id: str
    role: Role
    name: str
    scope: list[str] | None
    expires_at: datetime | None
    revoked_at: datetime | None
    parent_id: str | None


_BY_HASH = sa.select(Token.secret_sha256, *(getattr(Token, name) for name in Credential._fields)).where(
    among(Token.secret_sha256, "hashes")
)
_ENDS = sa.select(Token.id, Token.expires_at, Token.revoked_at).where(among(Token.id, "ids"))
ENDS = Lookup(lambda session, ids: {row.id: row for row in session.connection().execute(_ENDS, {"ids": ids})})
_SINCE = sa.bindparam("since", type_=Token.expires_at.type)
_LAPSED_SINCE = sa.union_all(
    sa.select(Token.id).where(Token.revoked_at >= _SINCE),
    sa.select(Token.id).where(Token.expires_at.between(_SINCE, sa.bindparam("now"))),
)
LAPSED = sa.select(Token.id).where(
    among(Token.id, "ids"), sa.or_(Token.revoked_at.is_not(None), Token.expires_at <= sa.bindparam("now"))
)


@dataclass(frozen=True)
class Caller:
    token_id: str
    role: Role
    name: str
    scope: tuple[str, ...] | None
    parent_id: str | None = None
    is_lease: bool = False
    """A pod's. `token_id` is then its job's id, and each route checks the lease itself."""

    @classmethod
    def of(cls, token: Token | Credential) -> Self:
        scope = None if token.scope is None else tuple(token.scope)
        return cls(token.id, token.role, token.name, scope, token.parent_id)

    @property
    def root_id(self) -> str:
        """The token that began a run token's run, or else the caller's own."""
        return self.parent_id or self.token_id

    @property
    def team(self) -> str:
        return OPERATORS if self.role is Role.OPERATOR else self.name

    def require(self, *roles: Role) -> None:
        if self.role is not Role.OPERATOR and self.role not in roles:
            allowed = " or ".join((*roles, Role.OPERATOR))
            raise Refusal(
                Code.FORBIDDEN, f"this needs the role {allowed}, but the token's role is {self.role}"
            )

    def covers(self, subject: str) -> bool:
        return self.scope is None or subject in self.scope

    def sees(self, run: Run) -> bool:
        if self.role is Role.TEAM:
            return run.team == self.name and self.covers(run.task_id)
        if self.role is Role.RUN:
            return self.covers(run.id)
        return self.role in (Role.OPERATOR, Role.AUDITOR)


def issue(
    tx: Transaction,
    role: Role,
    name: str,
    *,
    scope: list[str] | None = None,
    expires_at: datetime | None = None,
    parent_id: str | None = None,
) -> tuple[Token, str]:
    """A new token's row, and its secret, which cannot be had again."""
    secret = f"mlp_{secrets.token_urlsafe(32)}"
    token = Token(
        id=new_id("tok"),
        secret_sha256=hashed(secret),
        role=role,
        name=name,
        scope=scope,
        parent_id=parent_id,
        created_at=tx.now,
        expires_at=expires_at,
    )
    tx.add(token)
    return token, secret


def create(
    tx: Transaction, caller: Caller, role: Role, name: str, scope: list[str] | None, seconds: float | None
) -> tuple[Token, str]:
    if role is Role.RUN:
        raise Refusal(
            Code.BAD_REQUEST,
            "a run's token comes from `begin`; choose team, auditor, reviewer, operator or worker",
        )
    if name.startswith("(") or name != name.strip() or not name.isprintable():
        raise Refusal(
            Code.BAD_REQUEST,
            f"the name {quoted(name)} must not start with '(', start or end with a space, or contain "
            "unprintable characters",
        )
    if scope is not None and role not in (Role.TEAM, Role.REVIEWER, Role.WORKER):
        raise Refusal(
            Code.BAD_REQUEST,
            "only team and reviewer tokens can be scoped to tasks, and only worker tokens to pools",
        )
    token, secret = issue(
        tx, role, name, scope=scope, expires_at=None if seconds is None else tx.after(seconds)
    )
    log_entries.intervention(tx, caller.name, "create_token", **logged_fields(token))
    return token, secret


def logged_fields(token: Token) -> dict[str, Any]:
    expires_at = token.expires_at and log_entries.timestamp(token.expires_at)
    return {
        "token": token.id,
        "role": token.role.value,
        "name": token.name,
        "scope": token.scope,
        "expires_at": expires_at,
    }


def authenticate(tx: Transaction, secret: str) -> Caller:
    return caller_of(tx, by_secret(tx, [secret]).get(secret))


def by_secret(tx: Transaction, shown: Collection[str]) -> dict[str, Credential]:
    """Those that exist, valid or not."""
    hashes = {hashed(secret): secret for secret in shown}
    rows = tx.session.connection().execute(_BY_HASH, {"hashes": list(hashes)})
    return {hashes[sha256]: Credential(*rest) for sha256, *rest in rows.all()}


def authenticate_on_sqlite(database: Database, secret: str) -> Caller:
    """In one statement and with no transaction, which takes too little time to be worth a thread."""
    rows = database.rows(_BY_HASH, {"hashes": [hashed(secret)]})
    return _caller(Credential(*rows[0][1:]) if rows else None, lambda: database.now(None))


def caller_of(tx: Transaction, token: Credential | None) -> Caller:
    return _caller(token, lambda: tx.now)


def _caller(token: Credential | None, now: Callable[[], datetime]) -> Caller:
    if token is None:
        raise _unknown()
    _require_live(token.expires_at, token.revoked_at, token.expires_at and now())
    return Caller.of(token)


def require_good(caller: Caller, tx: Transaction, now: datetime) -> None:
    """The token was good when its request began. It may have been revoked, or have expired, since."""
    if caller.is_lease:
        return
    if (token := ENDS(tx.session, caller.token_id)) is None:
        raise _unknown()
    _require_live(token.expires_at, token.revoked_at, now)


def check_at_commit(caller: Caller) -> None:
    """For every change that the rest of this request makes."""
    caller_check.set(functools.partial(require_good, caller))


def lapsed(tx: Transaction, token_ids: Collection[str]) -> set[str]:
    """Those that were revoked or have expired."""
    return set(tx.session.connection().scalars(LAPSED, {"ids": list(token_ids), "now": tx.now}))


def lapsed_since(tx: Transaction, since: datetime) -> set[str]:
    return set(tx.session.connection().scalars(_LAPSED_SINCE, {"since": since, "now": tx.now}))


def _unknown() -> Refusal:
    return Refusal(Code.UNAUTHORIZED, "this service does not know the token; ask its operator for one")


def _require_live(expires_at: datetime | None, revoked_at: datetime | None, now: datetime | None) -> None:
    if revoked_at:
        raise Refusal(Code.UNAUTHORIZED, "the token was revoked; ask the operator for a new one")
    if expires_at and now and expires_at <= now:
        raise Refusal(Code.UNAUTHORIZED, "the token has expired; ask the operator for a new one")


def revoke(tx: Transaction, caller: Caller, token_id: str) -> Token:
    """The run tokens that came from it go with it."""
    token = tx.session.get(Token, token_id)
    if token is None:
        raise Refusal(Code.NOT_FOUND, f"no token has the id {quoted(token_id, 12)}; see `proctor token list`")
    if token.revoked_at is None:
        _revoke(tx, sa.or_(Token.id == token_id, Token.parent_id == token_id))
        log_entries.intervention(
            tx, caller.name, "revoke_token", token=token.id, role=token.role, name=token.name
        )
    return token


def end(tx: Transaction, token_ids: Collection[str]) -> None:
    """For the service's own tokens, whose making was not logged either."""
    _revoke(tx, Token.id.in_(token_ids))


def acting_later(tx: Transaction, token_id: str) -> Caller:
    """Who asked for work that the service does afterwards. A restart may replace the service's own tokens."""
    token = tx.session.get_one(Token, token_id)
    if not token.name.startswith("("):
        _require_live(token.expires_at, token.revoked_at, tx.now)
    return Caller.of(token)


def replace(tx: Transaction, role: Role, name: str) -> str:
    """A fresh secret for one of the service's own parts, in place of all that it had before."""
    _revoke(tx, sa.and_(Token.role == role, Token.name == name))
    return issue(tx, role, name)[1]


def adopt(tx: Transaction, role: Role, name: str, secret: str) -> None:
    """Make a secret that the operator chose the one token of this name. One that was revoked stays so."""
    if tx.session.scalar(sa.select(Token.id).where(Token.secret_sha256 == hashed(secret))) is None:
        _revoke(tx, sa.and_(Token.role == role, Token.name == name))
        issue(tx, role, name)[0].secret_sha256 = hashed(secret)


def listing(tx: Transaction, run_id: str | None) -> list[Token]:
    """One run's tokens, or else all that are not a run's."""
    wanted = sa.and_(Token.role == Role.RUN, Token.name == run_id) if run_id else Token.role != Role.RUN
    return list(tx.session.scalars(sa.select(Token).where(wanted).order_by(Token.created_at)))


def _revoke(tx: Transaction, which: sa.ColumnElement[bool]) -> None:
    tx.session.execute(sa.update(Token).where(which, Token.revoked_at.is_(None)).values(revoked_at=tx.now))


def hashed(secret: str) -> str:
    # The secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
