"""PostgreSQL as it is deployed: behind a pooler, and on several hosts."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from mlproctor_controller.audit.integrity import check
from mlproctor_controller.settings import Settings, database_address
from tests.support.rules import Rules
from tests.support.services import PgBouncer, Postgres, free_port


def test_runs_are_scored_behind_a_transaction_pooler(postgres, tmp_path):
    with PgBouncer(tmp_path, postgres) as pooler:
        rules = Rules(tmp_path, pooler.url(postgres.new_database()))
        rules.report_node()
        task = rules.new_task()
        with ThreadPoolExecutor(8) as threads:
            runs = list(threads.map(lambda _: rules.begin(task), range(100)))
        assert len(set(runs)) == 100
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
