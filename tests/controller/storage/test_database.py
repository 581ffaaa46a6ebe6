"""PostgreSQL as it is deployed: behind a pooler, and on several hosts."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa

from mlproctor_controller.audit.integrity import check
from mlproctor_controller.settings import Settings, database_address
from mlproctor_controller.storage.database import Database
from tests.support.rules import Rules
from tests.support.services import PgBouncer, Postgres, free_port


def test_runs_are_scored_behind_a_transaction_pooler(postgres, tmp_path):
    with PgBouncer(tmp_path, postgres) as pooler:
        rules = Rules(tmp_path, pooler.url(postgres.new_database()))
        rules.report_node()
        task = rules.new_task()
        with ThreadPoolExecutor(8) as threads:
            runs = list(threads.map(lambda _: rules.begin(task), range(30)))
        assert len(set(runs)) == 30
        assert rules.result(rules.scored(task, "10.5")).status == "ok"
        assert check(rules.controller).problems == []
        rules.controller.database.close()


def test_of_several_hosts_the_one_that_takes_writes_is_used(postgres, tmp_path):
    url = postgres.new_database()
    with Postgres(tmp_path) as standby:
        with psycopg.connect(standby.url(), autocommit=True) as connection:
            name = url.rpartition("/")[2]
            connection.execute(f"CREATE DATABASE {name}")
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
            connection.execute(f"ALTER USER proctor PASSWORD '{postgres._password}'")
        rules = Rules(tmp_path, url.replace("@", f"@127.0.0.1:{free_port()},127.0.0.1:{standby.port},"))
        rules.report_node()
        rules.begin()
        rules.controller.database.close()
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*) FROM runs").fetchone() == (1,)


def test_a_list_of_hosts_keeps_the_rest_of_its_url():
    address = database_address(
        "postgres://ann:a,b%40@one,[::1]:6432/name?sslmode=require&target_session_attrs=any"
    )
    assert (address.username, address.password, address.database) == ("ann", "a,b@", "name")
    assert address.query == {
        "host": "one,::1",
        "port": "5432,6432",
        "sslmode": "require",
        "target_session_attrs": "any",
    }
    assert database_address("postgresql://ann:1,2/3@one/name").host == "one"


def test_a_list_with_a_bad_port_is_refused_with_the_right_form():
    with pytest.raises(ValueError, match="must be like postgresql://"):
        Settings(database_url="postgresql://one:x,two:5432/name", blob_url="blobs")


@pytest.fixture
def database(postgres):
    with contextlib.closing(Database(postgres.new_database())) as opened:
        with opened.session(write=True) as session:
            session.execute(sa.text("CREATE TABLE notes (text text)"))
        yield opened


def notes(session):
    return session.scalars(sa.text("SELECT text FROM notes")).all()


def test_a_reader_keeps_its_view_and_a_writer_that_fails_leaves_nothing(database):
    with database.session(write=False) as reader:
        assert notes(reader) == []
        with database.session(write=True) as writer:
            writer.execute(sa.text("INSERT INTO notes VALUES ('kept')"))
        with contextlib.suppress(KeyError), database.session(write=True) as writer:
            writer.execute(sa.text("INSERT INTO notes VALUES ('undone')"))
            raise KeyError
        assert notes(reader) == []
    with database.session(write=False) as reader:
        assert notes(reader) == ["kept"]


@pytest.mark.parametrize(("write", "lock_timeout"), [(True, "10s"), (False, "0")])
def test_a_connection_that_died_in_the_pool_fails_no_transaction(database, write, lock_timeout):
    with database.session(write=False) as killer, database.session(write=False) as victim:
        pid, url = victim.scalar(sa.text("SELECT pg_backend_pid()")), killer.get_bind().url
    with contextlib.closing(Database(url)) as other, other.session(write=True) as session:
        assert session.scalar(sa.text("SELECT pg_terminate_backend(:pid, 5000)"), {"pid": pid})
    with database.session(write=write) as first, database.session(write=write) as second:
        assert [each.scalar(sa.text("SHOW lock_timeout")) for each in (first, second)] == [lock_timeout] * 2
