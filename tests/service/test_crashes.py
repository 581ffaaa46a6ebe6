"""What survives when a process dies or a disk fills."""

import base64
import contextlib
import itertools
import os
import signal
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pytest

from tests.service.holding import WAIT, holding
from tests.support.disks import small_disk
from tests.support.processes import children_of, processes_with
from tests.support.refusals import refused
from tests.support.service import Service
from tests.support.tasks import submission
from tests.support.waiting import until


def grader_of(service):
    return next(iter(set(children_of(service.process.pid)) & set(processes_with("mlproctor_grader"))), None)


def test_after_kill_9_every_acknowledged_write_job_and_evaluation_is_accounted_for(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        mark = uuid.uuid4().hex
        task = service.new_task(submissions=1000)
        writer, worker, submitter, sleeper = (service.operator.begin(task) for _ in range(4))
        deadline = sleeper.status().deadline
        asleep = sleeper.job(["sh", "-c", "echo up; sleep 300", mark])
        behind = sleeper.job(["echo", "next"])
        until(lambda: asleep.refresh().stdout)
        writes, jobs, evaluations = {}, {}, {}

        def acknowledged(op, run, **fields):
            return service.op(op, run=run.id, **fields).raise_for_status().json()["result"]

        def write(run, path, text):
            acknowledged("write", run, path=path, base64=base64.b64encode(text.encode()).decode())

        def keep_writing(number):
            write(writer, f"file{number}", str(number))
            writes[f"file{number}"] = str(number).encode()

        def keep_working(number):
            jobs[number] = acknowledged("job", worker, argv=["sh", "-c", f"echo {number} >> ran"], wait=0.03)[
                "job"
            ]

        def keep_submitting(number):
            write(submitter, "submission.csv", submission(number))
            evaluations[acknowledged("evaluate", submitter, wait=0.3)["evaluation"]] = f"{number}.0"

        def until_it_dies(step):
            with contextlib.suppress(httpx.TransportError):
                for number in itertools.islice(itertools.count(1), 900):
                    step(number)

        with ThreadPoolExecutor(3) as threads:
            busy = threads.map(until_it_dies, (keep_writing, keep_working, keep_submitting))
            until(lambda: min(len(writes), len(jobs), len(evaluations)) >= 5)
            grader, token = grader_of(service), service.token
            service.kill()
            list(busy)
        until(lambda: not processes_with(mark) and grader not in processes_with("mlproctor_grader"))
        service.start()

        assert service.token == token
        assert {path: writer.read(path) for path in writes} == writes
        assert (asleep.refresh().state, asleep.stdout, behind.wait().stdout) == ("lost", "up\n", "next\n")
        assert sleeper.status().deadline == deadline
        worker.job(["true"]).wait()
        states = {
            number: acknowledged("job-status", worker, job=job)["state"] for number, job in jobs.items()
        }
        ran = [int(line) for line in worker.read("ran").split() if int(line) in jobs]
        assert ran == [number for number, state in states.items() if state == "succeeded"]
        assert [state for state in states.values() if state != "succeeded"] in ([], ["lost"])
        submitter.finish()
        scored = {each.evaluation: each.raw_score for each in submitter.evaluations()}
        assert evaluations.items() <= scored.items()
        assert len(list(service.home.glob("grader/submissions/*"))) == len(scored)


def test_a_deadline_that_passes_while_the_service_is_down_is_our_fault(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        brief, long = service.new_task(wall_seconds=12), service.new_task()
        thinking, training, unhurried = (service.operator.begin(task) for task in (brief, brief, long))
        for run in (training, unhurried):
            run.write("submission.csv", submission(10.5))
        job = training.job(["sh", "-c", "echo up; sleep 300"])
        until(lambda: job.refresh().stdout)
        deadline = training.status().deadline
        service.kill()
        until(lambda: datetime.now(UTC) > deadline)
        service.start()
        unhurried.finish()
        results = [service.finished(run) for run in (thinking, training, unhurried)]
        assert [(each.status, each.score) for each in results] == [*[("infra_failure", None)] * 2, ("ok", 25)]
        assert [set(each.lost_to) for each in results] == [{"outage"}, {"outage", "job_lost"}, {"outage"}]
        assert "Lost time" in service.proctor("runs", "result", thinking.id).stdout


@pytest.mark.thorough
def test_a_stopped_service_ends_its_jobs_as_lost_and_keeps_their_files(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        run = service.begin()
        job = run.job(["sh", "-c", "echo kept > file; echo up; sleep 300"])
        until(lambda: job.refresh().stdout)
        assert service.stop() == 0
        service.start()
        assert (job.refresh().state, run.job(["cat", "file"]).wait().stdout) == ("lost", "kept\n")
    assert "Traceback" not in service.log.read_text()


@pytest.mark.thorough
def test_a_killed_grader_comes_back_and_scores(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        run = service.begin()
        run.write("submission.csv", submission(2))
        os.kill(until(lambda: grader_of(service)), signal.SIGKILL)
        assert run.evaluate().wait().raw_score == "2.0"


@pytest.fixture(scope="module")
def short_leases(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("leases"), starter_tasks=False, lease_seconds=4) as service:
        yield service


def database_of(service):
    return contextlib.closing(sqlite3.connect(service.home / "controller/state.db", timeout=30))


def test_a_job_is_killed_when_its_lease_ends(short_leases):
    run, mark = short_leases.begin(), uuid.uuid4().hex
    job = run.job(["sh", "-c", "touch made; echo up; sleep 300", mark])
    until(lambda: job.refresh().stdout)
    with database_of(short_leases) as database, database:
        database.execute("UPDATE jobs SET lease = 'taken away' WHERE id = ?", [job.job])
    until(lambda: not processes_with(mark))
    assert job.wait().state == "lost"
    assert run.job(["sh", "-c", "ls; echo end"]).wait().stdout == "end\n"


def test_a_job_outlives_a_commit_that_holds_the_one_writer_for_longer_than_a_lease(short_leases):
    run = short_leases.begin()
    with contextlib.ExitStack() as stack:
        with holding(short_leases, run):
            job = run.job(["sh", "-c", f"echo up; {WAIT}; sleep 6; touch slept; sleep 1"])
            until(lambda: job.refresh().stdout)
            stack.enter_context(database_of(short_leases)).execute("BEGIN IMMEDIATE")
        until(lambda: list(short_leases.home.glob("worker/checkouts/*/slept")))
    assert job.wait().state == "succeeded"


@pytest.mark.thorough
def test_a_disk_that_the_agent_uses_up_is_its_own_limit_and_loses_nothing(tmp_path):
    with (
        small_disk(tmp_path / "disk", "size=48m") as disk,
        Service(tmp_path, starter_tasks=False, home=disk / "home") as service,
    ):
        run = service.begin()
        run.write("before", "safe")
        with refused("too_large", "which is less than its quota"):
            run.write("big", b"x" * 60 * 2**20)
        job = run.job(["sh", "-c", "head -c 100000000 /dev/zero > big"]).wait()
        assert (job.state, job.code) == ("failed", "disk_limit")
        assert run.job(["cat", "before"]).wait().stdout == "safe"
