"""Finding and locking runs."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from mlproctor.operations import RunState
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.storage.lookups import among
from mlproctor_controller.storage.tables import Counter, Role, Run
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.spec import Tier

_NAMED = among(Run.id, "ids")
_LOCK = sa.select(Run).where(Run.id == sa.bindparam("id")).with_for_update()
_BY_ID = sa.select(Run).where(_NAMED)
_SUM_OF_REVISIONS = sa.select(sa.func.sum(Run.revision)).where(_NAMED)
_REVISIONS = sa.select(Run.id, Run.revision).where(_NAMED)


def find(tx: Transaction, caller: Caller, run_id: str, *, lock: bool = False) -> Run:
    return require_seen(
        caller, run_id, tx.session.scalar(_LOCK, {"id": run_id}) if lock else tx.session.get(Run, run_id)
    )


def by_id(tx: Transaction, run_ids: Collection[str]) -> dict[str, Run]:
    """Those that exist, whoever may see them."""
    return {run.id: run for run in tx.session.scalars(_BY_ID, {"ids": list(run_ids)}).all()}


def require_seen(caller: Caller, run_id: str, run: Run | None) -> Run:
    """Another's run is answered exactly as one that does not exist."""
    if run is None or not caller.sees(run):
        raise Refusal(
            Code.NOT_FOUND,
            f"there is no run {quoted(run_id)} that this token can use; use the id that `begin` gave",
        )
    return run


def lock(tx: Transaction, run_id: str) -> Run:
    return tx.session.get_one(Run, run_id, with_for_update=True, populate_existing=True)


def visible_to(caller: Caller) -> list[sa.ColumnElement[bool]]:
    """For a team, an auditor or an operator."""
    own = [Run.team == caller.name] if caller.role is Role.TEAM else []
    return own + ([] if caller.scope is None else [Run.task_id.in_(caller.scope)])


def listing(tx: Transaction, caller: Caller, before: str | None, most: int) -> list[Run]:
    """Newest first, from the one that follows `before`."""
    query = sa.select(Run).where(*visible_to(caller)).order_by(Run.position.desc()).limit(most)
    if before:
        query = query.where(Run.position < find(tx, caller, before).position)
    return list(tx.session.scalars(query))


def hold_beginnings(tx: Transaction) -> None:
    """Until the commit no run begins and no experiment changes, so counts of attempts and live runs are exact.

    Locks are taken in this order: this one, then runs, then the log's.
    """
    tx.session.get_one(Counter, "begin", with_for_update=True)


def count_live(tx: Transaction, which: sa.ColumnElement[bool]) -> int:
    live = (Run.state == RunState.ACTIVE, Run.deadline > tx.now)
    return tx.session.scalars(sa.select(sa.func.count()).where(*live, which)).one()


def live_in(tx: Transaction, pool: Tier) -> int:
    return count_live(tx, Run.pool == pool)


def revised(tx: Transaction, seen: Mapping[str, int]) -> dict[str, int]:
    """The revisions of those runs that have moved on from the ones seen."""
    connection, named = tx.session.connection(), {"ids": list(seen)}
    # Revisions only go up, so an equal sum means that none has changed, and no row need be read.
    if connection.scalar(_SUM_OF_REVISIONS, named) == sum(seen.values()):
        return {}
    return {run: now for run, now in connection.execute(_REVISIONS, named).all() if now != seen[run]}
