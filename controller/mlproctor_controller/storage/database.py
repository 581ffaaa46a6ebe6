"""Connections, the database's clock, and the schema's upgrade."""

import contextlib
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

import mlproctor_migrations
from mlproctor_controller.settings import database_address

# A server that has vanished must fail a call, not hang it.
_PATIENCE = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
}
# A writer that freezes, or whose host vanishes, must give its locks up, and those behind it must not wait for ever.
_WRITER_LIMITS = "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL lock_timeout = '10s'"
_UPGRADE_LOCK = 0x6D6C70726F63  # any number that no other program locks


class Database:
    def __init__(self, url: str | sa.URL) -> None:
        address = database_address(url)
        self.has_one_writer = address.get_backend_name() == "sqlite"
        if self.has_one_writer:
            # Threads are the limit on connections: a pool smaller than them would only add a second queue.
            self._engine = sa.create_engine(address, pool_size=16, max_overflow=-1)
        else:
            self._engine = sa.create_engine(
                address.set(drivername="postgresql+psycopg"),
                pool_size=15,
                max_overflow=0,  # Those beyond the pool would be opened and closed for each transaction.
                pool_timeout=10,
                hide_parameters=True,
                connect_args={
                    **{name: value for name, value in _PATIENCE.items() if name not in address.query},
                    # Behind a transaction pooler, the next transaction's server has not seen a prepared statement.
                    "prepare_threshold": None,
                    "autocommit": True,  # we say BEGIN ourselves
                },
            )
        self._write_lock = threading.Lock() if self.has_one_writer else contextlib.nullcontext()
        if self.has_one_writer:
            sa.event.listen(self._engine, "connect", _configure_sqlite)

    @contextlib.contextmanager
    def session(self, *, write: bool, patient: bool = False) -> Iterator[Session]:
        """One transaction, committed if the block ends well.

        SQLite cannot turn a reader into a writer while another writes, so a writer takes the file's lock
        first. It queues on ours before that, because SQLite's own wait is a slow and unfair poll.
        """
        if self.has_one_writer:
            opening = "BEGIN IMMEDIATE" if write else "BEGIN"
        elif write:
            opening = "BEGIN" if patient else f"BEGIN; {_WRITER_LIMITS}"
        else:  # one view of the data throughout, as SQLite gives
            opening = "BEGIN ISOLATION LEVEL REPEATABLE READ"
        with (
            self._write_lock if write else contextlib.nullcontext(),
            Session(self._engine, expire_on_commit=False) as session,
        ):
            try:
                session.connection().exec_driver_sql(opening)
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                # The connection died in the pool, which has now dropped all of that age. This spares a ping.
                session.close()
                session.connection().exec_driver_sql(opening)
            yield session
            session.commit()

    def rows(self, query: sa.Executable, parameters: dict[str, Any]) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        """Of one statement, which needs no transaction around it."""
        with self._engine.connect() as connection:
            return connection.execute(query, parameters).all()

    def now(self, session: Session | None) -> datetime:
        if self.has_one_writer:  # SQLite runs in this process, so its clock is this one.
            return datetime.now(UTC)
        assert session, "only SQLite's clock can be read with no transaction"
        moment: datetime = session.connection().exec_driver_sql("SELECT clock_timestamp()").scalar_one()
        return moment.astimezone(UTC)

    def try_lock(self, session: Session, name: str) -> bool:
        return self.has_one_writer or bool(
            session.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(zlib.crc32(name.encode()))))
        )

    def upgrade(self) -> None:
        with self.session(write=True, patient=True) as session:
            if not self.has_one_writer:
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(_UPGRADE_LOCK)))
            mlproctor_migrations.upgrade(session.connection())

    def is_up_to_date(self) -> bool:
        with self.session(write=False) as session:
            return mlproctor_migrations.is_up_to_date(session.connection())

    def close(self) -> None:
        self._engine.dispose()


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # we say BEGIN ourselves
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
