"""Jobs that overlap, through a whole service, on each sandbox that isolates."""

import contextlib
import json
import sqlite3

import pytest

from tests.service.holding import WAIT, holding
from tests.support import docker
from tests.support.service import Service
from tests.support.tasks import submission
from tests.support.waiting import until

HOLD = "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); print('started'); time.sleep(600)"


@pytest.fixture(scope="module", params=["bubblewrap", "docker"])
def service(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with contextlib.ExitStack() as held:
        settings = {"sandbox": request.param, "starter_tasks": False, "autosave_seconds": 1, "slots": 1}
        if request.param == "docker":
            engine = held.enter_context(docker.engine(folder / "engine"))
            held.enter_context(pytest.MonkeyPatch.context()).setenv("DOCKER_HOST", engine.host)
            settings["runtime_image"] = engine.image
        yield held.enter_context(Service(folder, **settings))


# For what the worker and the controller do alike, whatever the sandbox.
docker_is_thorough = pytest.mark.parametrize(
    "service", ["bubblewrap", pytest.param("docker", marks=pytest.mark.thorough)], indirect=True
)


def sh(run, line, *arguments, **options):
    return run.job(["sh", "-c", line, *arguments], **options)


def started(job):
    until(lambda: "started" in job.refresh().stdout or job.state.final)
    assert job.state == "running", job.stderr
    return job


def test_jobs_beside_a_background_one_share_its_folders_and_keep_their_order(service):
    with service.begin() as run:
        line = "echo a > log; echo b > /tmp/b; echo c > ~/c; echo started; until [ -e stop ]; do sleep 0.05; done"
        training = started(sh(run, f"{line}; cat order", background=True))
        queued = [sh(run, f"sleep 0.{3 - number}; echo {number} >> order") for number in range(3)]
        assert run.status().jobs[0].job == training.job
        assert sh(run, "cat log /tmp/b ~/c").wait().stdout == "a\nb\nc\n"
        assert [job.refresh().state for job in queued] == ["succeeded"] * 3
        run.write("stop", "")
        assert (training.wait().stdout, run.status().jobs) == ("started\n0\n1\n2\n", [])
        assert sh(run, "cat /tmp/b ~/c").wait().stdout == "b\nc\n"


def test_jobs_that_overlap_are_held_to_one_limit_of_memory(service):
    with service.begin(memory_mib=400) as run:
        first = started(run.job(["python3", "-c", HOLD, "250"], background=True))
        second = run.job(["python3", "-c", HOLD, "250"], background=True)
        until(lambda: first.refresh().state.final or second.refresh().state.final)
        assert {first.state, second.state} <= {"out_of_memory", "running"}


def test_cancelling_one_job_leaves_the_other_running_and_keeps_its_files(service):
    with service.begin() as run:
        kept, stopped = (
            started(sh(run, f"echo 1 > {name}; echo started; sleep 600", background=True)) for name in "ab"
        )
        assert (stopped.cancel().wait().state, kept.refresh().state) == ("cancelled", "running")
        assert (sh(run, "cat b").wait().stdout, kept.refresh().state) == ("1\n", "running")


@docker_is_thorough
def test_the_deadline_stops_every_job_and_submits_what_they_wrote(service):
    run = service.begin(wall_seconds=8)
    writer = 'printf %s "$0" > submission.csv; echo x > log; sleep 600'
    jobs = [
        sh(run, "sleep 600", background=True),
        sh(run, writer, submission(2), background=True),
        sh(run, "sleep 600"),
    ]
    result = service.finished(run)
    assert [(job.refresh().state, job.code) for job in jobs] == [("timed_out", "deadline")] * 3
    assert (result.status, float(result.raw_score), run.read("log")) == ("ok", 2, b"x\n")


@docker_is_thorough
def test_a_long_ordinary_job_is_saved_as_it_goes_and_keeps_its_meaning(service):
    with service.begin() as run:
        run.write("input", "before")
        line = f'echo 1 > log; echo job > contested; printf %s "$0" > submission.csv; {WAIT}'
        with holding(service, run):
            job = sh(run, f"{line}; cp input copy; echo 2 >> log; echo again > contested", submission(2))
            until(lambda: "log" in [each.name for each in run.list()])
            assert (job.refresh().state, run.validate().valid) == ("running", False)
            for path in ("input", "contested"):
                run.write(path, "meanwhile")
        job.wait()
        assert [run.read(path) for path in ("copy", "contested", "log")] == [b"before", b"again\n", b"1\n2\n"]
    if "bubblewrap" in service.folder.name:
        replayed = service.proctor("replay", run.id, "--json")
        assert [each["finding"] for each in json.loads(replayed.stdout)["jobs"]] == ["same"] * 2, (
            replayed.stdout
        )


def test_a_killed_worker_loses_its_jobs_and_only_the_files_since_the_last_save(service):
    run = service.begin()
    training = started(sh(run, "echo saved > checkpoint; echo started; sleep 600", background=True))
    beside = started(sh(run, "echo started; sleep 600"))
    # A read through the API would itself save the file.
    with contextlib.closing(sqlite3.connect(service.home / "controller/state.db")) as database:
        until(lambda: database.execute("SELECT 1 FROM tree_entries WHERE path = 'checkpoint'").fetchall())
    service.kill()
    service.start()
    assert [job.wait().state for job in (training, beside)] == ["lost", "lost"]
    assert sh(run, "cat checkpoint").wait().stdout == "saved\n"
    run.finish()
    assert service.operator.post("/v1/audit/check")["problems"] == []
