"""Tables as lines of JSON: first the columns' names, then one list for each row.

The tables are read from the database itself, so a backup is loaded into the schema that it was made from.
"""

import base64
import gzip
import itertools
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from mlproctor_controller.maintenance.backups.manifest import Manifest, require_intact, table_file

_BATCH = 200  # a job's output can take megabytes


def tables(connection: sa.Connection) -> list[sa.Table]:
    """Each after those that it refers to."""
    metadata = sa.MetaData()
    metadata.reflect(connection)
    found = [table for table in metadata.sorted_tables if table.name != "alembic_version"]
    for column in (column for table in found for column in table.columns):
        if isinstance(column.type, sa.JSON):
            column.type = sa.JSON(none_as_null=True)
    return found


def dump(connection: sa.Connection, table: sa.Table, path: Path) -> int:
    # A token comes before the run tokens that it gave.
    parents_first = [key.parent.is_not(None) for key in table.foreign_keys if key.column.table is table]
    query = sa.select(table).order_by(*parents_first).execution_options(yield_per=_BATCH)
    count = 0
    with gzip.open(path, "wt", compresslevel=3, encoding="ascii") as file:
        print(json.dumps(table.columns.keys()), file=file)
        for row in connection.execute(query):
            print(json.dumps(list(row), default=_as_text), file=file)
            count += 1
    return count


def load(connection: sa.Connection, table: sa.Table, path: Path) -> None:
    connection.execute(sa.delete(table))  # what the migrations put there
    with gzip.open(path, "rt", encoding="ascii") as file:
        columns = [table.columns[name] for name in json.loads(file.readline())]
        while lines := list(itertools.islice(file, _BATCH)):
            rows = [
                {
                    each.name: _value(each, value)
                    for each, value in zip(columns, json.loads(line), strict=True)
                }
                for line in lines
            ]
            connection.execute(sa.insert(table), rows)
    serial = table.autoincrement_column
    if serial is not None and connection.dialect.name == "postgresql":
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        following = sa.func.coalesce(sa.func.max(serial), 0) + 1
        connection.execute(sa.select(sa.func.setval(sequence, following, False)))


def last_log_entry(folder: Path, manifest: Manifest) -> tuple[int, bytes] | None:
    """The position and the bytes of a backup's latest one."""
    require_intact(folder, manifest, name := table_file("log_entries"))
    with gzip.open(folder / name, "rt", encoding="ascii") as file:
        columns = json.loads(file.readline())
        entries = (dict(zip(columns, json.loads(line), strict=True)) for line in file)
        last = max(entries, key=lambda entry: entry["position"], default=None)
    return None if last is None else (last["position"], base64.b64decode(last["entry"]))


def _as_text(value: bytes | datetime) -> str:
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    return base64.b64encode(value).decode()


def _value(column: sa.Column[Any], value: Any) -> Any:
    if value is not None and isinstance(column.type, sa.DateTime):
        return datetime.fromisoformat(value)
    if value is not None and isinstance(column.type, sa.LargeBinary):
        return base64.b64decode(value)
    return value
