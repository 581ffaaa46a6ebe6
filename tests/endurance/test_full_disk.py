"""The home's disk fills while runs write, work, evaluate and finish."""

import contextlib
import itertools
import re
import shutil
import sqlite3

import pytest

from mlproctor import Client
from tests.support.disks import small_disk
from tests.support.refusals import refused
from tests.support.service import Service, proctor
from tests.support.tasks import submission
from tests.support.waiting import until

# It waits for the disk to fill, and then fails to write its artifact without noticing, as a shell script may.
CARELESS = (
    'echo up; until ! echo x > probe$((n += 1)); do sleep 0.1; done; printf %s "$0" > submission.csv; true'
)


class Disk:
    def __init__(self, path):
        self.path = path

    @contextlib.contextmanager
    def full(self):
        self.top_up()
        yield
        (self.path / "filler").unlink()

    def top_up(self):
        """Whatever the service has freed is taken too."""
        with contextlib.suppress(OSError), (self.path / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(2**20))


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "size=96m") as path:
        yield Disk(path)


@pytest.fixture
def small(tmp_path, disk):
    with Service(tmp_path, home=disk.path / "home", starter_tasks=False) as service:
        yield service


def begin(service, task):
    """With no patience, so that each refusal is seen."""
    begun = service.operator.begin(task)
    return Client(service.url, begun.token, retry_seconds=0).run(begun.id)


def make_room_in_the_journal(service, run):
    """SQLite reuses its journal's room, so the database can go on for a while when files cannot."""
    file = service.home / "controller/state.db"
    while file.with_name("state.db-wal").stat().st_size < 4_000_000:
        run.report(reasoning="x" * 50_000)
    with contextlib.closing(sqlite3.connect(file, timeout=30)) as database:
        until(lambda: database.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()[0] == 0)


def was_swept(service, run):
    """In vain, unless the journal's last pages were enough to close the run."""
    with contextlib.closing(sqlite3.connect(service.home / "controller/state.db")) as database:
        (closed_at,) = database.execute("SELECT closed_at FROM runs WHERE id = ?", [run.id]).fetchone()
    return closed_at or f"subject={run.id}" in service.log.read_text()


def outcome(service, run):
    result = service.finished(run)
    return result.status, result.blame, result.score


def test_a_full_disk_loses_nothing_and_gives_no_zero(small, disk):
    task = small.new_task()
    scored, evaluating, finishing, working, writing, waiting, noting = (begin(small, task) for _ in range(7))
    for at, run in enumerate((scored, evaluating, finishing)):
        run.write("submission.csv", submission(10.5 + at / 100))
    scored.evaluate().wait()
    job = working.job(["sh", "-c", CARELESS, submission(10.5)])
    until(lambda: job.refresh().stdout)
    make_room_in_the_journal(small, noting)
    notes = []

    with disk.full():
        # First only files fail.
        with refused("storage_full", "service's own disk"):
            writing.write("submission.csv", submission(10.4))
        evaluation = evaluating.evaluate(request_id="once")
        assert small.op("finish", run=finishing.id).is_success
        assert (job.wait().state, job.code) == ("lost", "node_disk_full")
        until(lambda: disk.top_up() or small.operator.get("/v1/workers")[0]["state"] == "unwell")
        waiting.job(["sh", "-c", 'printf %s "$0" > submission.csv', submission(10.5)])
        assert small.op("finish", run=waiting.id).is_success

        # Then the database does.
        with refused("storage_full", "service's own disk"):
            for number in itertools.count():
                disk.top_up()
                noting.write(f"note-{number}", "")
                notes.append(f"note-{number}")
                noting.report(reasoning="x" * 50_000)
        assert scored.read("submission.csv") == submission(10.5).encode()
        assert scored.evaluations()[0].state == "scored"
        small.kill()

    small.start()
    assert set(notes) <= {entry.name for entry in noting.list()}
    assert evaluating.evaluate(request_id="once").evaluation == evaluation.evaluation
    assert evaluation.wait().state == "scored"
    for run in (scored, evaluating, finishing):
        run.finish()
        assert outcome(small, run) == ("ok", None, 25)
    for run in (working, writing, waiting):
        run.finish()
        assert outcome(small, run) == ("infra_failure", "service", None), run.id
    assert small.operator.post("/v1/audit/check", None)["problems"] == []


@pytest.mark.thorough
def test_a_database_that_stays_full_past_the_deadline_gives_no_zero(small, disk):
    noting = begin(small, small.new_task())
    runs = [begin(small, task) for task in [small.new_task(wall_seconds=6)] * 3]

    with disk.full():
        while "recording waits for storage" not in small.log.read_text():
            disk.top_up()
            small.op("list", run=noting.id, area="work")
        for run in runs:
            with refused("storage_full", "service's own disk"):
                run.write("submission.csv", submission(10.5))
        until(lambda: disk.top_up() or was_swept(small, runs[-1]))

    assert [outcome(small, run) for run in runs] == [("infra_failure", "service", None)] * 3


@pytest.mark.parametrize("ending", [pytest.param("stop", marks=pytest.mark.thorough), "kill", None])
def test_a_full_disk_can_be_pruned_even_after_a_restart(small, disk, ending):
    with small.begin() as run:
        run.job(["sh", "-c", "yes | head -c 17000000 > model.pt"]).wait()
    small.finished(run)
    noting = begin(small, small.new_task())
    if ending:
        getattr(small, ending)()

    with disk.full():
        if ending:
            small.start()
        else:
            with refused("storage_full"):
                while True:
                    disk.top_up()
                    noting.report(reasoning="x" * 50_000)
        pruned = small.proctor("runs", "prune")
        assert "Freed: runs 1, files 1 (17000000 bytes)" in pruned.stdout, pruned.stderr
        noting.write("notes", "x" * 2_000_000)  # which leaves the reserve, an eighth of the disk
        assert small.operator.post("/v1/audit/check", None)["problems"] == []


def test_a_disk_that_a_live_run_has_filled_is_freed_by_cancelling_it(small, disk, monkeypatch):
    run = small.begin()
    for word in ("old", "new"):
        run.job(["sh", "-c", f"yes {word} | head -c 16800000 > model.pt"]).wait()
    small.stop()
    (scratch := disk.path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))

    with disk.full():
        small.start()
        disk.top_up()
        assert "Freed: runs 0" in small.proctor("runs", "prune").stdout
        assert small.proctor("runs", "cancel", run.id).returncode == 0
        until(lambda: shutil.disk_usage(disk.path).free > 16_000_000)
        assert run.read("model.pt").startswith(b"new")


def test_a_service_that_cannot_start_on_a_full_disk_says_so(disk):
    with disk.full():
        start = proctor("serve", "--home", disk.path / "home", "--port", 0)
    assert (start.returncode, "Traceback" in start.stderr) == (2, False), start.stderr
    assert re.search("disk is full|No space left", start.stderr)
