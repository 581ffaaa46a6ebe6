"""A service whose disk is far smaller than a run's quota. No agent can make that the service's fault."""

import hashlib
import itertools
import os
import shlex
import shutil
import subprocess
import zipfile

import pytest

from mlproctor import Client
from mlproctor._admin.hosting import Hosting
from mlproctor.operations import JobStatus
from mlproctor_cli.services import agents
from tests.support.agents import write_agent
from tests.support.disks import small_disk
from tests.support.refusals import refused
from tests.support.service import Service
from tests.support.tasks import submission, taken_on_trust, write_task
from tests.support.waiting import until
from tests.support.wheels import pip_settings, write_wheel

MIB = 2**20


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "size=200m,nr_inodes=8000") as path:
        yield path


@pytest.fixture
def small(tmp_path, disk):
    with Service(
        tmp_path, home=disk / "home", starter_tasks=False, checkout_cache_mib=500, slots=2
    ) as service:
        yield service


def sh(run, line, *arguments):
    return run.job(["sh", "-c", line, *arguments]).wait()


def test_a_sparse_file_larger_than_the_disk_is_stored_fetched_and_graded_in_no_room(small, disk):
    """Together the files exceed the cache of checkouts, so the second job must fetch them."""
    run, before = small.begin(), shutil.disk_usage(disk).used
    assert sh(run, "truncate -s 260M x; echo end >> x; truncate -s 250M submission.csv").state == "succeeded"
    digest = hashlib.sha256()
    for chunk in [bytes(MIB)] * 260 + [b"end\n"]:
        digest.update(chunk)
    assert run.list("x")[0].sha256 == digest.hexdigest()
    until(lambda: not list(small.home.glob("worker/checkouts/*")))
    assert sh(run, "tail -c 4 x").stdout == "end\n"
    assert run.evaluate().wait().state == "invalid"
    assert shutil.disk_usage(disk).used - before < 10 * MIB


def noise(mib, path):
    return f"head -c {mib}M /dev/urandom > {path}"


def test_a_checkpoint_that_the_store_has_no_room_for_costs_nothing_else(small):
    run = small.begin()
    line = f'{noise(120, "model.pt")}; {noise(3, "b")}; echo x > log; printf %s "$0" > submission.csv'
    job = sh(run, line, submission(10.5))
    assert (job.state, job.code, job.exit_code) == ("failed", "disk_limit", 0)
    assert job.skipped == ["'model.pt' does not fit on the service's disk"]
    assert sh(run, "ls").stdout.split() == ["b", "log", "submission.csv"]
    run.finish()
    result = small.finished(run)
    assert (result.status, result.score, "below_tier" in result.flags) == ("ok", 25, True)


def test_an_agent_that_is_too_large_to_unpack_earns_no_restart_and_no_rerun(small, tmp_path, monkeypatch):
    write_wheel(tmp_path / "index", "vast")
    with zipfile.ZipFile(
        next((tmp_path / "index").iterdir()), "a", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as wheel:
        wheel.writestr("vast/zeros", bytes(220 * MIB))
    for name, value in (pip_settings(tmp_path / "index") | {"XDG_CACHE_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    operator = small.operator
    agent = agents.ensure(operator, write_agent(tmp_path / "agent", packages=["vast==1"]))
    launch = operator.launches.create(small.new_task(), Hosting(agent=agent))
    result = small.finished(operator.run(until(lambda: operator.launches.read(launch.id).run)))
    (job,) = [
        operator.call(JobStatus(run=result.run, job=job)) for job in operator.launches.read(launch.id).jobs
    ]
    assert (job.code, "The agent cannot be unpacked" in job.stderr) == ("disk_limit", True)
    assert (result.status, result.lost_to) == ("agent_failure", {})


PRELUDE = """import contextlib, ctypes, os, socket, time
new = lambda: os.open(".", os.O_TMPFILE | os.O_RDWR)
pair = socket.socketpair()
def fill_unseen():
    with contextlib.suppress(OSError):
        while True:
            os.write(file := new(), b"y" * 2**22)
            socket.send_fds(pair[0], [b"."], [file])
            os.close(file)
def map_unseen():
    mmap = ctypes.CDLL(None).mmap
    with contextlib.suppress(OSError):
        while True:
            os.write(file := new(), b"y" * 2**20)
            mmap(None, 4096, 1, 1, file, 0)
            os.close(file)
"""


def python(code):
    return f"python3 -c {shlex.quote(PRELUDE + code)}"


IN_A_SOCKET = python("fill_unseen(); time.sleep(300)")
FILLERS = [
    "while :; do head -c 1M /dev/urandom >> big; sleep 0.02; done",
    "yes > big",
    python("with contextlib.suppress(OSError): os.posix_fallocate(new(), 0, 2**30)\ntime.sleep(300)"),
    python("map_unseen(); time.sleep(300)"),
    "exec 3> big; rm big; yes >&3; sleep 300",
    "mkdir many; cd many; seq 9000 | xargs mkdir",
    "mkdir many; cd many; seq 5000 | split -l 1 -a 4",
]


def test_no_way_of_filling_the_disk_earns_a_rerun(small):
    run = small.begin()
    for number, line in enumerate(FILLERS):
        job = sh(run, f"echo {number} > note; {line}")
        assert (job.state, job.code) == ("failed", "disk_limit"), line
        if number == 0:
            assert "less room than the quota" in job.stderr
            assert "No space left" not in job.stderr
        assert run.read("note") == f"{number}\n".encode(), line
        assert sh(run, "rm -rf big many").state == "succeeded", line
    run.finish()
    result = small.finished(run)
    assert (result.status, "below_tier" in result.flags) == ("agent_failure", True)


def test_a_job_that_fills_the_disk_unseen_earns_its_teams_other_runs_no_rerun(small):
    filler, working = small.begin(), small.begin()
    quiet = working.job(["sh", "-c", "echo up; sleep 300"])
    until(lambda: quiet.refresh().stdout)
    assert sh(filler, IN_A_SOCKET).code == "disk_limit"
    assert quiet.cancel().wait().state != "lost"
    for run in (filler, working):
        run.finish()
        assert small.finished(run).status == "agent_failure"


def test_a_team_that_fills_the_store_is_refused_at_its_own_limit_and_can_still_submit(small):
    run, second = small.begin(), small.begin()
    stale = {"run": run.id, "path": "a", "base64": "c3RhbGU=", "if_sha256": "0" * 64}
    assert small.op("write", **stale).json()["code"] == "conflict"
    assert not list(small.home.glob(f"controller/blobs/*/{hashlib.sha256(b'stale').hexdigest()}"))
    with refused("too_large", "which is less than its quota"):
        for _ in itertools.count():
            run.write("big", os.urandom(8 * MIB))
    run.write("big", "")
    for each in (run, second):
        assert sh(each, "yes > more").code == "disk_limit"
        assert sh(each, 'printf %s "$0" > submission.csv', submission(10.5)).state == "succeeded"
        assert each.evaluate().wait().state == "scored"


def test_writes_that_take_a_running_jobs_room_or_cannot_be_fetched_are_the_agents_own(small):
    run = small.begin()
    job = run.job(["sh", "-c", "echo up; until [ -e go ]; do sleep 0.1; done; yes > x"])
    until(lambda: job.refresh().stdout)
    run.write("big", os.urandom(40 * MIB) * 4)
    (checkout,) = small.home.glob("worker/checkouts/*")
    (checkout / "go").touch()
    assert job.wait().code == "disk_limit"
    unfetched = sh(run, "true")
    assert (unfetched.code, "cannot be fetched" in unfetched.stderr) == ("disk_limit", True)
    run.write("big", "")
    assert sh(run, "true").state == "succeeded"


def fill(disk, *, leaving):
    subprocess.run(
        ["fallocate", "-l", str(shutil.disk_usage(disk).free - leaving), disk / "filler"], check=True
    )


def test_a_disk_that_something_else_has_filled_is_still_our_fault(small, disk):
    run = small.begin()
    wait = "echo up; sleep 300"
    job = run.job(["sh", "-c", f'{noise(20, "model.pt")}; printf %s "$0" > submission.csv; {wait}', "kept"])
    until(lambda: job.refresh().stdout)
    fill(disk, leaving=2**19)
    assert (job.cancel().state, job.code) == ("lost", "node_disk_full")
    assert run.read("submission.csv") == b"kept"


@pytest.mark.thorough
def test_a_disk_that_had_next_to_no_room_from_the_start_is_our_fault(small, disk):
    run = small.begin()
    fill(disk, leaving=12 * MIB)
    job = sh(run, noise(8, "model.pt"))
    assert (job.state, job.code) == ("lost", "node_disk_full")


def test_a_large_job_whose_room_something_else_took_is_our_fault(small, disk):
    run = small.begin()
    fill(disk, leaving=40 * MIB)
    job = sh(run, f'printf %s "$0" > submission.csv; {noise(30, "model.pt")}', "kept")
    assert (job.state, job.code, run.read("submission.csv")) == ("lost", "node_disk_full", b"kept")


def test_a_team_that_leaves_no_room_for_its_other_tasks_data_has_itself_to_blame(small, tmp_path):
    folder = write_task(tmp_path / "large", "large")
    (folder / "data/large").write_bytes(os.urandom(MIB) * 40)
    begun = small.operator.begin(small.operator.install(taken_on_trust(folder))["id"])
    run, filler = Client(small.url, begun.token).run(begun.id), small.begin()
    filler.write("big", os.urandom(MIB) * 100)
    filler.finish()
    job = sh(run, "true")
    assert (job.code, "/data cannot be fetched" in job.stderr) == ("disk_limit", True)


def test_an_idle_checkout_gives_way_to_the_stores_copy_of_a_checkpoint(small):
    idle, busy = small.begin(), small.begin()
    assert sh(idle, noise(40, "a")).state == "succeeded"
    assert sh(busy, noise(55, "model.pt")).state == "succeeded"


def test_a_tmp_that_fills_the_disk_is_the_agents_own_and_is_emptied(small, disk):
    run, free = small.begin(), shutil.disk_usage(disk).free
    for line in ("yes > /tmp/x; sleep 300", f"head -c {free - 20 * MIB} /dev/zero > ~/x"):
        job = sh(run, f"echo kept > small; {line}")
        assert (job.state, job.code, "machine's disk" in job.stderr) == ("failed", "disk_limit", True)
        assert sh(run, "find /tmp -type f; cat small").stdout == "kept\n"
    run.finish()
    result = small.finished(run)
    assert (result.status != "infra_failure", "below_tier" in result.flags) == (True, True)


def test_the_tmp_of_an_idle_run_gives_way(small):
    idle, busy = small.begin(), small.begin()
    assert sh(idle, "head -c 90M /dev/zero > /tmp/a").state == "succeeded"
    until(lambda: not list(small.home.glob("worker/scratch/*/tmp/a")))
    assert sh(idle, "head -c 30M /dev/zero > /tmp/a").state == "succeeded"
    assert sh(idle, "ls /tmp").stdout == "a\nhome\n"
    grow = "for n in $(seq 110); do head -c 1M /dev/urandom >> b; sleep 0.02; done; sleep 1; rm b"
    assert sh(busy, grow).state == "succeeded"
    assert sh(idle, "ls /tmp").stdout == "home\n"


@pytest.mark.thorough
def test_the_checkouts_of_idle_runs_give_way(small):
    idle, busy = small.begin(), small.begin()
    assert sh(idle, noise(50, "a")).state == "succeeded"
    grow = "for n in $(seq 110); do head -c 1M /dev/urandom >> b; sleep 0.02; done; sleep 1; rm b"
    assert sh(busy, grow).state == "succeeded"
    assert sh(idle, "wc -c < a").stdout == f"{50 * MIB}\n"
