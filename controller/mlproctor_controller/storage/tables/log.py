"""The signed log, and the counters that number it."""

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from mlproctor_controller.storage.tables.columns import SERIAL, Table


class Counter(Table):
    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[int]


class LogEntry(Table):
    __tablename__ = "log_entries"
    __table_args__ = (Index(None, "kind", "position"),)

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    kind: Mapped[str]
    run_id: Mapped[str | None] = mapped_column(index=True)
    entry: Mapped[bytes]
    """Canonical JSON."""


class LogNode(Table):
    __tablename__ = "log_nodes"

    id: Mapped[int] = mapped_column(SERIAL, primary_key=True, autoincrement=False)
    hash: Mapped[bytes]


class LogKey(Table):
    __tablename__ = "log_keys"

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    origin: Mapped[str]
    vkey: Mapped[str]
    salt: Mapped[bytes | None]
    handover: Mapped[str | None]


class SignedCheckpoint(Table):
    __tablename__ = "checkpoints"

    size: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    root: Mapped[bytes]
    note: Mapped[str]
