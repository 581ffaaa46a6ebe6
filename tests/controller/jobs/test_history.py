"""What has ended costs a live job nothing. Work is counted by the database, not timed."""

import contextlib
import os

import pytest
import sqlalchemy as sa

from mlproctor.operations import Area
from mlproctor_controller.jobs import files as job_files
from mlproctor_controller.lifecycle import sweeper
from mlproctor_controller.schemas.worker import ManifestRequest, Output
from mlproctor_controller.storage.tables import (
    ArtifactVersion,
    Job,
    JobOutput,
    Run,
    Token,
    TreeEntry,
    WorkspaceVersion,
)
from tests.support.databases import on_both
from tests.support.rules import LEASE

pytestmark = pytest.mark.usefixtures("steady_clock")

FINISHED_RUNS = int(os.environ.get("TEST_FINISHED_RUNS", 2000))
ROWS_READ = (
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class "
    "WHERE relnamespace = 'public'::regnamespace"
)


def live_through_a_job(rules, task):
    run = rules.begin(task)
    job = rules.queue_job(run, request_id="first")
    rules.pass_time(2)
    assert rules.claim(job).job == job
    rules.do(job_files.manifest, rules.worker, job, ManifestRequest(lease=LEASE, area=Area.WORK))
    rules.heartbeat(job, output=Output(stdout="a", stderr=""))
    rules.report_node()
    sweeper.sweep(rules.controller)
    rules.commit(job, {"submission.csv": rules.file("id,y")}, deleted=["start.py"])
    assert rules.job(run, job).stdout == "a"
    return run, job


def multiply(tx, run, job, count):
    """Copy a run's rows as those of `count` finished ones."""
    numbers = sa.select(sa.literal(1).label("n")).cte(recursive=True)
    numbers = numbers.union_all(sa.select(numbers.c.n + 1).where(numbers.c.n < count))
    number, name = numbers.c.n + 10**6, sa.cast(numbers.c.n, sa.String)
    finished = {"state": sa.literal("finished"), "attempt": number, "position": number}
    for table, chosen, own in (
        (Run, Run.id == run, {"id": name, **finished}),
        (Job, Job.id == job, {"id": name, "run_id": name}),
        (JobOutput, JobOutput.job_id == job, {"job_id": name}),
        (Token, Token.name == run, {"id": name, "secret_sha256": name}),
        (TreeEntry, TreeEntry.tree == run, {"tree": name}),
        (WorkspaceVersion, WorkspaceVersion.run_id == run, {"run_id": name}),
        (ArtifactVersion, ArtifactVersion.run_id == run, {"run_id": name}),
    ):
        columns = {each.name: each for each in table.__table__.columns if each.name != "id"} | own
        copies = sa.select(*columns.values()).select_from(sa.join(table, numbers, sa.true())).where(chosen)
        tx.session.execute(sa.insert(table).from_select(list(columns), copies))


@contextlib.contextmanager
def counting(engine):
    """SQLite's instructions, or the rows and index entries that PostgreSQL reads."""
    work = [0]

    def step():
        work[0] += 1

    def begin(connection):
        driver = connection.connection.driver_connection
        if engine.name == "sqlite":
            driver.set_progress_handler(step, 1)

    def around(sign):
        def count(connection, *_):
            if engine.name == "postgresql":
                work[0] += sign * connection.connection.driver_connection.execute(ROWS_READ).fetchone()[0]

        return count

    hooks = {"begin": begin, "before_cursor_execute": around(-1), "after_cursor_execute": around(1)}
    for event, hook in hooks.items():
        sa.event.listen(engine, event, hook)
    yield work
    for event, hook in hooks.items():
        sa.event.remove(engine, event, hook)


@on_both
def test_no_step_of_a_job_reads_through_the_finished_runs(rules, database):
    engine, task = rules.controller.database._engine, rules.new_task(starter={"start.py": "pass"})
    run, job = live_through_a_job(rules, task)
    with counting(engine) as before:
        live_through_a_job(rules, task)
    young = before[0]
    rules.do(multiply, run, job, FINISHED_RUNS)
    if database == "postgresql":  # as autovacuum would
        rules.do(lambda tx: tx.session.execute(sa.text("ANALYZE")))
    with counting(engine) as after:
        live_through_a_job(rules, task)
    assert 0 < after[0] < young + FINISHED_RUNS / 2
