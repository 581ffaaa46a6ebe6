"""What every sandbox's workstation does with the commands of one run."""

import os
import shutil
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from mlproctor_sandbox.backends.docker import sandbox as docker_sandbox
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Content
from tests.sandbox.bench import MIB, Bench
from tests.support.disks import small_disk
from tests.support.nvidia import SMALL
from tests.support.waiting import until

HOLD = """python3 -S -c "import time; held = b'x' * {} * 2**20; print('up'); time.sleep({})" """
GRAB = """
import os, time
while True:
    try: os.fork() or time.sleep(90)
    except OSError: print(1); time.sleep(0.001)
"""
SPAWN = "for n in $(seq {}); do sleep 90 & done; echo up"


@pytest.fixture
def station(bench):
    return bench.with_workstation()


@pytest.fixture
def shared(limited):
    return limited.with_workstation()


def beside(bench, first="true", then="true", **options):
    """A job that has run `first`, and runs `then` once `finish` is called."""
    stdout = Capture()
    script = f"{first}\necho up; until [ -e go ]; do sleep 0.05; done; {then}"
    job = bench.pool.submit(bench.sh, script, stdout=stdout, **options)
    until(lambda: "up" in stdout.text() or job.done())
    assert not job.done(), job.result()
    return job


def holding(bench, script, **options):
    """A job whose script has said `up`."""
    stdout = Capture()
    job = bench.pool.submit(bench.sh, script, stdout=stdout, **options)
    until(lambda: stdout.total or job.done())
    return job


def finish(bench, job):
    (bench.work / "go").touch()
    return job.result()


def test_a_workstation_makes_nothing_until_it_is_used_and_leaves_nothing(station):
    assert not station.scratch.exists()
    station.output("touch ~/a")
    station.workstation.close()
    assert not station.scratch.exists()


def test_jobs_that_overlap_see_each_others_files_and_keep_their_own_output(station):
    write = "echo {0} | tee {0} $TMPDIR/{0} ~/{0} >/dev/null"
    first = beside(station, write.format("a"), "cat b $TMPDIR/b ~/b; exit 3")
    assert station.output(f"cat a $TMPDIR/a ~/a; {write.format('b')}") == "a\na\na"
    result = finish(station, first)
    assert (result.ended, result.stdout) == (("exited", 3), "up\nb\nb\nb\n")


def test_tmp_and_home_last_and_are_no_other_runs(station, tmp_path):
    station.output("echo 1 > $TMPDIR/a; echo 2 > ~/b")
    assert station.output("cat $TMPDIR/a ~/b") == "1\n2"
    assert station.workstation.held == Content(4, 2)
    (tmp_path / "other").mkdir()
    other = Bench(station.sandbox, tmp_path / "other")
    assert other.output("find $TMPDIR -name a -o -name b") == ""
    with closing(other.with_workstation().workstation):
        assert other.output("find $TMPDIR -type f") == ""


@pytest.mark.ci_sandboxes("bubblewrap")
def test_tmp_is_given_up_only_when_no_job_is_running(station):
    job = beside(station, "echo kept > ~/a", "cat ~/a")
    assert station.output("true") == ""
    station.workstation.empty()
    assert finish(station, job).stdout == "up\nkept\n"
    station.workstation.empty()
    assert station.workstation.held == Content(0, 0)
    assert station.output("ls ~") == ""


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_shared_memory_does_not_outlast_the_jobs(shared):
    shared.output("touch /dev/shm/a")
    assert shared.output("ls /dev/shm") == ""


def test_stopping_one_job_ends_its_processes_and_no_others(station):
    stop = threading.Event()
    stays = beside(station, f"(sleep {station.nap} &)")
    (kept,) = until(station.nappers)
    stopped = beside(station, f"(sleep {station.nap} &)", stop=stop)
    until(lambda: len(station.nappers()) == 2)
    stop.set()
    assert stopped.result().ended == ("stopped", None)
    assert station.sh(f"(sleep {station.nap} &); sleep 90", seconds=0.3).ended == ("timed_out", None)
    assert station.sh(f"(sleep {station.nap} &)").ended == ("exited", 0)
    assert station.nappers() == [kept]
    assert finish(station, stays).ended == ("exited", 0)
    assert station.nappers() == []


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_children_that_leave_their_session_stay_with_their_own_job(shared):
    leave = f"(setsid sleep {shared.nap} &)"
    job = beside(shared, leave)
    (kept,) = until(shared.nappers)
    shared.sh(f"{leave}; sleep 0.1; kill -KILL $PPID")
    assert shared.nappers() == [kept]
    assert finish(shared, job).ended == ("exited", 0)


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_a_job_that_kills_every_process_makes_no_neighbour_a_fault_of_the_sandbox(shared):
    killer = holding(shared, "trap '' TERM; echo up; until [ -e go ]; do kill -KILL -1 2>/dev/null; done")
    assert {shared.run("true").ended for _ in range(5)} <= {("exited", 0), ("exited", 137)}
    assert finish(shared, killer).outcome.ending == "exited"
    assert shared.output("echo next") == "next"


def test_each_job_has_its_own_cpu_time_and_peak_memory(metered):
    station = metered.with_workstation()
    quiet = holding(station, "echo up; sleep 90")
    busy = station.sampled("import time; held = b'x' * 60 * 2**20\nwhile time.process_time() < 0.3: pass")
    station.stop.set()
    quiet = quiet.result().outcome
    assert (busy.cpu_seconds >= 0.27, busy.peak_memory_bytes >= 60 * MIB) == (True, True)
    assert (quiet.cpu_seconds < 0.2, quiet.peak_memory_bytes < 20 * MIB) == (True, True)


def test_jobs_share_their_memory_and_only_the_one_that_is_killed_is_out_of_it(shared):
    limit = {"memory_bytes": 128 * MIB}
    failing = beside(shared, then="exit 1", **limit)
    large = holding(shared, HOLD.format(90, 90) + "; exit 2", **limit)
    small = holding(shared, HOLD.format(40, 90), **limit)
    assert large.result().outcome.ending == "out_of_memory"
    assert finish(shared, failing).ended == ("exited", 1)
    assert not small.done()


@pytest.mark.system
def test_a_job_that_outlives_a_quick_kill_for_memory_does_not_pass_it_to_a_neighbour(isolated):
    isolated.with_workstation().needs("memory")
    limit = {"memory_bytes": 80 * MIB}
    failing = beside(isolated, then="exit 1", **limit)
    killed = holding(
        isolated, "tail /dev/zero; echo up; until [ -e end ]; do sleep 0.05; done; exit 1", **limit
    )
    assert finish(isolated, failing).ended == ("exited", 1)
    (isolated.work / "end").touch()
    assert killed.result().ended == ("out_of_memory", 1)
    assert isolated.sh("exit 1", **limit).ended == ("exited", 1)


def test_jobs_share_their_processes(shared):
    first = holding(shared, f"{SPAWN.format(6)}; wait", processes=12)
    second = shared.sh(f"{SPAWN.format(8)}; wait", processes=12, seconds=30)
    # Refused a process, or killed where the limit is held by watching.
    assert second.ended in (("exited", 2), ("exited", 137))
    assert not first.done()


@pytest.mark.system
def test_a_job_that_finds_no_process_left_fails_as_its_runs_own_doing(isolated):
    isolated.with_workstation().needs("processes")
    holding(isolated, f'exec python3 -S -c "{GRAB}"', processes=8)
    for _ in range(3):
        result = isolated.sh("sleep 0.1 | sleep 0.1 | sleep 0.1 | sleep 0.1", processes=8)
        assert result.ended == ("exited", 2), result


@pytest.mark.system
def test_jobs_share_their_cores(isolated):
    isolated.with_workstation().needs("cores")
    isolated.output("true", cores=1)  # so that its container's start is not timed
    began = time.monotonic()
    jobs = [isolated.start("yes > /dev/null", cores=1, seconds=1) for _ in range(3)]
    outcomes = [job.result().outcome for job in jobs]
    assert 0 < sum(each.cpu_seconds for each in outcomes) < (time.monotonic() - began) * 1.1 + 0.35


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_jobs_share_their_quota_of_files_that_are_deleted_but_open(shared):
    hide = "exec 3>$$.{0}; rm $$.{0}; head -c 5000000 /dev/zero >&3; echo up; sleep 30"
    jobs = [holding(shared, hide.format(name)) for name in "ab"]
    until(lambda: any(job.done() for job in jobs))
    assert {job.result().outcome.ending for job in jobs if job.done()} == {"disk_quota"}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("for n in 1 2 3; do head -c 3000000 /dev/zero > ~/$n; done", f"limit of {8 * MIB} bytes"),
        ("cd $TMPDIR; seq 300 | xargs touch; chmod 0 .; sleep 30", "limit of 200 files"),
        ("cd; mkdir -p $(yes d/ | head -140 | tr -d '\\n')", "nested"),
    ],
    ids=["bytes", "files", "depth"],
)
@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_tmp_over_its_limit_ends_its_jobs_and_is_emptied(station, script, cause):
    neighbour = beside(station)
    for result in (station.sh(script), neighbour.result()):
        assert (result.outcome.ending, cause in result.stderr) == ("disk_quota", True)
    assert station.output("find $TMPDIR | wc -l") == "2"


@pytest.mark.system
@pytest.mark.parametrize("filler", ["removed", "a cache", "kept"])
@pytest.mark.parametrize(
    "write", ["head -c 6M /dev/zero > ~/a", "cd; seq 150 | xargs touch"], ids=["bytes", "files"]
)
def test_tmp_lacks_room_only_if_the_disk_is_still_short_without_caches(bubblewrap, tmp_path, filler, write):
    with small_disk(tmp_path / "disk", "size=64m,nr_inodes=2000") as disk:
        bench = Bench(bubblewrap.sandbox, disk).with_workstation()
        (other := disk / "other").mkdir()
        (other / "large").write_bytes(bytes(32 * MIB))
        for number in range(1000):
            (other / str(number)).touch()
        remove = partial(shutil.rmtree, other, ignore_errors=True)
        script = f"touch up; until [ -e go ]; do sleep 0.05; done; {write}"
        job = bench.pool.submit(
            bench.sh_with, script, reclaim=remove if filler == "a cache" else lambda: None
        )
        until((bench.work / "up").exists)
        if filler == "removed":
            remove()
        outcome, _ = finish(bench, job)
        bench.workstation.close()
    expected = ("disk_quota", True) if filler == "kept" else ("exited", False)
    assert (outcome.ending, outcome.short_of_disk) == expected


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_tmp_counts_its_deleted_files_apart_from_works_and_not_its_holes(shared):
    hide = "exec {0}>/tmp/a; rm /tmp/a; head -c 5000000 /dev/zero >&{0}"
    shared.output(f"truncate -s 7M big /tmp/b /tmp/c; {hide.format(3)}; sleep 0.5")
    assert "/tmp grew past" in shared.sh(f"{hide.format(3)}; {hide.format(4)}; sleep 30").stderr


@pytest.mark.parametrize(
    "wreck",
    [
        "chmod 0 ~ /tmp",
        "rmdir ~; ln -s {outside} ~",
        "rmdir ~; ln -s /oldroot{outside}/new ~",
        "rmdir ~; mkfifo ~",
        "mkdir ~/d; ln -s {outside} ~/d/link; mkfifo ~/d/pipe; chmod 0 ~/d",
    ],
)
@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_a_wrecked_home_is_mended_and_nothing_outside_is_touched(shared, tmp_path, wreck):
    (outside := tmp_path / "outside").mkdir(mode=0o500)
    before = outside.stat()
    shared.output(wreck.format(outside=outside))
    assert shared.output("chmod -R u+rwx ~; rm -rf ~/*; touch ~/a; ls ~") == "a"
    shared.output(wreck.format(outside=outside).replace("rmdir", "rm -r"))
    shared.workstation.close()
    assert (outside.stat(), os.listdir(outside), shared.scratch.exists()) == (before, [], False)


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_a_job_that_keeps_locking_the_folders_makes_no_neighbour_a_fault_of_the_sandbox(shared):
    lock = "import os\nprint(1)\nwhile True: os.chmod('/work', 0); os.chmod('/tmp', 0)"
    holding(shared, f'python3 -S -c "{lock}"')
    assert {shared.run("true").ended for _ in range(3)} <= {("exited", 0), ("program_not_found", 126)}


def test_a_path_that_a_neighbour_can_swap_is_not_mounted(isolated):
    isolated.with_workstation()
    (isolated.work / "lib").mkdir()
    files = ["top.py", "lib/nested.py"]
    for name in files:
        (isolated.work / name).touch()
    first = isolated.pool.submit(
        isolated.sh_with, "mv lib old; cp -r old lib; touch up; sleep 90", read_only=files
    )
    until(lambda: (isolated.work / "up").exists() or first.done())
    _, said = isolated.sh_with("grep -o '/work/[tl][^ ]*' /proc/self/mountinfo | sort -u", read_only=files)
    assert {name for name in files if name in said} == {"top.py"}


def test_a_path_that_a_job_since_gone_could_remove_is_not_mounted_until_all_have_ended(isolated):
    (isolated.with_workstation().work / "top.py").touch()
    mounted = {"script": "grep -c /work/top.py /proc/self/mountinfo", "read_only": ["top.py"]}
    waiting = "touch up; until [ -e go ]; do sleep 0.05; done"
    first = isolated.pool.submit(isolated.sh_with, waiting, read_only=["top.py"])
    until(lambda: (isolated.work / "up").exists() or first.done())
    # In Docker a GPU gives it a container, and so mounts, of its own.
    gpu = SMALL if isolated.sandbox.name == "docker" else None
    isolated.output("rm top.py; touch top.py", gpu=gpu)
    assert isolated.sh_with(**mounted, gpu=gpu)[1] == "0\n"
    finish(isolated, first)
    assert isolated.sh_with(**mounted)[1] == "1\n"


def test_a_file_that_is_locked_away_while_a_job_starts_is_still_mounted(contained, monkeypatch):
    (top := contained.with_workstation().work / "top.py").touch()
    real = Path.stat

    def locked(path, **options):
        if path == top:
            raise PermissionError(path)
        return real(path, **options)

    # What a worker that is not root meets, if a neighbour locks /work once the job has been admitted.
    monkeypatch.setattr(docker_sandbox, "hand_over", lambda *_: monkeypatch.setattr(Path, "stat", locked))
    _, said = contained.sh_with("grep -c /work/top.py /proc/self/mountinfo", read_only=["top.py"])
    assert said == "1\n"


def test_a_workstations_jobs_leave_no_file_open_in_the_service(station):
    station.run("true")
    station.sandbox.stand_down()
    before = len(os.listdir("/dev/fd"))
    for _ in range(2):
        station.run("true")
        station.sandbox.stand_down()
    until(lambda: len(os.listdir("/dev/fd")) <= before)
