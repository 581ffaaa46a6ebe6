import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from mlproctor_controller.storage.tables import Table
from mlproctor_migrations import HEAD, UnknownSchema, configuration


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_revisions_build_exactly_the_declared_tables(rules):
    with rules.controller.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.session.connection()), Table.metadata) == []


def test_the_files_names_give_the_head_that_alembic_finds():
    assert ScriptDirectory.from_config(configuration(None)).get_heads() == [HEAD]


def test_upgrading_again_keeps_what_is_stored(rules):
    run = rules.begin()
    rules.controller.database.upgrade()
    assert rules.result(run).state == "active"


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_versions_that_older_runs_stored_are_counted_by_the_upgrade(rules):
    run, untouched = rules.begin(), rules.begin()
    for text in "ab":
        rules.write(run, text, "notes/today")
    for statement in (
        "ALTER TABLE runs DROP stored_files",
        "UPDATE alembic_version SET version_num = '0002'",
    ):
        rules.do(lambda tx, statement=statement: tx.session.execute(sa.text(statement)))
    rules.controller.database.upgrade()
    assert [rules.on(each, lambda _, row: row.stored_files) for each in (run, untouched)] == [3, 0]


def test_a_database_from_a_later_release_is_refused(rules):
    rules.do(lambda tx: tx.session.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(UnknownSchema, match="later mlproctor"):
        rules.controller.database.upgrade()


def test_sqlite_is_durable(rules):
    with rules.controller.read() as tx:
        pragmas = [tx.session.scalar(sa.text(f"PRAGMA {name}")) for name in ("journal_mode", "synchronous")]
    assert pragmas == ["wal", 2]
