"""Alembic revisions of the database schema. Alembic is slow to load, so a current schema does without it."""

from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from mlproctor._errors import Error

if TYPE_CHECKING:
    from alembic.config import Config

# A revision's file is named for its number.
HEAD = max(file.name[1:5] for file in Path(__file__).with_name("versions").glob("r[0-9]*.py"))


class UnknownSchema(Error, ValueError):
    """The database was written by a later release."""


def configuration(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(connection: sa.Connection) -> None:
    """Bring the schema up to date, inside the caller's transaction."""
    if (found := _revision(connection)) == HEAD:
        return
    from alembic import command
    from alembic.script import ScriptDirectory

    config = configuration(connection)
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if found is not None and found not in known:
        raise UnknownSchema(f"the database has the schema {found}, from a later mlproctor; upgrade mlproctor")
    command.upgrade(config, "head")


def is_up_to_date(connection: sa.Connection) -> bool:
    return _revision(connection) == HEAD


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return found
