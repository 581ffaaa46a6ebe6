"""The tokens whose making is not logged: those of runs, and the service's own. Each must have its kind's shape."""

from collections import Counter

import sqlalchemy as sa

from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.storage.tables import Role, Run, Token
from mlproctor_controller.storage.transaction import Transaction

# What `proctor serve` and `proctor migrate` give to `tokens.replace` and `tokens.adopt`.
OWN = (
    (Role.OPERATOR, "(operator.token)"),
    (Role.WORKER, "(embedded)"),
    (Role.OPERATOR, "(PROCTOR_OPERATOR_TOKEN)"),
    (Role.WORKER, "(PROCTOR_POOL_TOKEN)"),
)
UNLOGGED = sa.or_(
    Token.role == Role.RUN, *(sa.and_(Token.role == role, Token.name == name) for role, name in OWN)
)


def check(tx: Transaction, findings: Findings, revoked: set[str]) -> None:
    """`revoked` holds the ids that the log's revocations name."""
    live = Counter[str]()
    with_runs = sa.select(Token, Run.id).outerjoin(Run, Run.id == Token.name).where(UNLOGGED)
    for token, run_id in tx.session.execute(with_runs):
        subject = f"token {token.id}"
        if token.id in revoked and token.revoked_at is None:
            findings.add(subject, "it is live, and the log has its revocation")
        if token.role is not Role.RUN:
            live[token.name] += token.revoked_at is None
            if token.parent_id:
                findings.add(
                    subject, f"it is named {token.name}, but came from another token, as a run's does"
                )
        elif run_id is None:
            findings.add(subject, f"it is for the run {token.name!r:.200}, and there is none")
        elif token.scope != [run_id]:
            findings.add(subject, f"its scope is {token.scope!r:.200}, not only its run")
        elif token.expires_at is None:
            findings.add(subject, "it is a run's, and never expires")
    for name, count in live.items():
        if count > 1:
            findings.add(f"token {name}", f"{count} are live, and the service keeps one")
