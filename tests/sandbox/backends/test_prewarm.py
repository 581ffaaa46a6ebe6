"""Sandboxes that are set up before their jobs."""

import ctypes
import os
import signal
import subprocess
import threading
from contextlib import ExitStack

import pytest

from mlproctor_sandbox.backends.bubblewrap import prewarm
from mlproctor_sandbox.interface import Command
from mlproctor_sandbox.process.self_test import prove_isolation
from mlproctor_sandbox.process.start_script import released_script
from tests.sandbox.bench import LIMITS, MIB
from tests.support.processes import children_of, read
from tests.support.waiting import until

SET_CHILD_SUBREAPER = 36


@pytest.fixture
def bench(bubblewrap):
    return bubblewrap.with_workstation()


def waiting():
    """The first process of each sandbox that this process has started."""
    return [inner for pid in children_of(os.getpid()) if is_bubblewrap(pid) for inner in children_of(pid)]


def is_bubblewrap(pid):
    return read(pid, "comm") == b"bwrap\n"


def prewarmed(bench):
    bench.workstation.expect(Command(["false"], {}, bench.work, bench.data, LIMITS))
    (pid,) = until(waiting)
    until(lambda: read(pid, "comm") == b"sh\n")
    return pid


def test_the_next_job_has_the_waiting_sandbox_with_its_own_command_and_the_files_as_they_are_now(bench):
    pid = prewarmed(bench)
    (bench.work / "late").write_text("written since")
    job = bench.start(f"cat late; echo ' '$A; sleep {bench.nap}", env={"A": "given"}, seconds=99)
    until(lambda: bench.stdout.text() == "written since given\n")
    assert waiting() == [pid]
    bench.stop.set()
    assert job.result().ended == ("stopped", None)
    assert waiting() == []


def test_a_job_in_a_waiting_sandbox_passes_the_self_test(bench):
    class Prepared:
        name = "bubblewrap"

        def run(self, command, *arguments):
            bench.workstation.expect(command)
            until(waiting)
            return bench.workstation.run(command, *arguments)

    prove_isolation(Prepared(), [], numpy=False)


def test_a_job_with_other_limits_gets_its_own(bench):
    prewarmed(bench)
    assert bench.output("df -k --output=size /dev/shm | tail -1", shm_bytes=MIB) == "1024"
    assert waiting() == []


@pytest.mark.parametrize("name", ["work", "data", "tmp"])
def test_a_folder_that_was_made_again_is_mounted_again(bench, name):
    prewarmed(bench)
    folder = bench.scratch / "tmp" if name == "tmp" else getattr(bench, name)
    folder.rmdir()
    folder.mkdir()
    (folder / "new").touch()
    assert bench.output(f"ls /{name}/new") == f"/{name}/new"


def test_a_sandbox_that_was_killed_while_it_waited_is_replaced(bench):
    pid = prewarmed(bench)
    os.kill(pid, signal.SIGKILL)
    assert bench.output("echo ran") == "ran"


def test_a_job_is_not_blamed_for_the_death_of_bubblewrap_while_its_sandbox_waited(bench):
    pid = prewarmed(bench)
    outer = int(read(pid, "stat").split()[3])
    os.kill(outer, signal.SIGKILL)
    os.waitid(os.P_PID, outer, os.WEXITED | os.WNOWAIT)
    assert bench.output("echo ran") == "ran"


def test_a_sandbox_that_was_never_used_leaves_no_zombie_to_a_service_that_is_init(bench, monkeypatch):
    monkeypatch.setattr("mlproctor_sandbox.process.launch._DISMISSAL_SECONDS", 60)
    prctl = ctypes.CDLL(None).prctl
    assert prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        pid = prewarmed(bench)
        bench.sandbox.stand_down()
        assert not read(pid, "stat")
    finally:
        prctl(SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def test_a_waiting_sandbox_goes_with_its_workstation_or_with_time(bench, monkeypatch):
    pid = prewarmed(bench)
    bench.sandbox.reap()
    assert waiting() == [pid]
    bench.workstation.close()
    assert waiting() == []
    prewarmed(bench.with_workstation())
    monkeypatch.setattr(prewarm, "KEPT_SECONDS", 0)
    bench.sandbox.reap()
    assert waiting() == []


@pytest.mark.parametrize("is_brief", [True, False])
def test_when_jobs_come_back_to_back_the_next_sandbox_is_set_up_while_one_runs(bench, monkeypatch, is_brief):
    monkeypatch.setattr(prewarm, "_BRIEF_SECONDS", 60)
    bench.output("true")
    used = prewarmed(bench)
    job = bench.start("while [ ! -e go ]; do sleep 0.01; done")
    (following,) = until(lambda: set(waiting()) - {used})
    monkeypatch.setattr(prewarm, "_BRIEF_SECONDS", 60 * is_brief)
    (bench.work / "go").touch()
    assert job.result().ended == ("exited", 0)
    # After a long job, the workstation's group is made anew.
    until(lambda: waiting() == [following] * is_brief)


def test_a_command_far_larger_than_a_socket_holds_arrives_whole(bench):
    prewarmed(bench)
    variables = {f"V{number}": "x" * 100_000 for number in range(8)}
    assert bench.output("env | grep '^V[0-9]' | wc -c", env=variables) == str(8 * 100_004)


def test_a_script_that_is_cut_short_runs_nothing(tmp_path):
    command = Command(["touch", "ran"], {}, tmp_path, tmp_path, LIMITS)
    script = released_script(command, {"PATH": os.defpath, "PROCTOR_WORK": str(tmp_path)})
    subprocess.run(["sh", "-s"], input=script[:-2], capture_output=True)
    assert not (tmp_path / "ran").exists()
    subprocess.run(["sh", "-s"], input=script, check=True)
    assert (tmp_path / "ran").exists()


def test_a_used_sandbox_is_taken_down_though_no_job_follows(bench):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    before = descriptors()
    assert bench.output("echo ran") == "ran"
    until(lambda: descriptors() <= before)


def test_a_used_sandbox_is_gone_before_the_next_is_taken_however_busy_the_builder_is(tmp_path):
    queue, free, closed = prewarm.Prewarmed(), threading.Event(), []
    queue.order(tmp_path / "other", lambda _: free.wait())
    with ExitStack() as used:
        used.callback(closed.append, "used")
        queue.retire(tmp_path, used)
    assert closed == []
    queue.take(tmp_path, ExitStack())
    assert closed == ["used"]
    free.set()


def test_only_so_many_wait_and_a_newcomer_displaces_none(tmp_path):
    queue, built = prewarm.Prewarmed(), []
    for number in range(prewarm.MOST + 1):
        queue.order(tmp_path / str(number), lambda _, number=number: built.append(number) or [number])
    until(lambda: len(built) >= prewarm.MOST)
    with ExitStack() as held:
        taken = [queue.take(tmp_path / str(number), held) for number in range(prewarm.MOST + 1)]
    assert taken == [*([number] for number in range(prewarm.MOST)), None]
