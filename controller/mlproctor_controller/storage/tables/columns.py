"""What every table shares: its base class and column types."""

from datetime import UTC, datetime
from enum import Enum
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, MappedAsDataclass


class Moment(sa.TypeDecorator[datetime]):
    """A UTC time. SQLite would hand it back with no zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


# Paths sort by their bytes, so that everything below a folder is one range of the index.
PATH = sa.String().with_variant(sa.String(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class Table(MappedAsDataclass, DeclarativeBase, kw_only=True, eq=False):
    metadata = sa.MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: sa.BigInteger(),
        datetime: Moment(),
        list[str]: sa.JSON(none_as_null=True),
        dict[str, Any]: sa.JSON(none_as_null=True),
        Enum: sa.Enum(
            Enum, native_enum=False, length=32, values_callable=lambda kind: [v.value for v in kind]
        ),
    }
