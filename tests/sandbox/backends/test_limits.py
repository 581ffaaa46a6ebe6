"""Limits, with cgroups and without. Each job is small enough to do no harm if its limit failed."""

import os

import pytest

from mlproctor_sandbox.process.workstation import disk_watch
from tests.sandbox.bench import MIB

HOG = "import time; held = b'x' * 200 * 2**20; time.sleep(60)"
SPAWN = """
import os, time
started = 0
try:
    for _ in range(40):
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
        started += 1
    time.sleep(60)
except BlockingIOError:
    print(started)
"""


def test_a_job_over_its_memory_is_ended(limited):
    result = limited.python(HOG, memory_bytes=64 * MIB)
    assert result.outcome.ending == "out_of_memory"
    assert f"limit is {64 * MIB} bytes" in result.stderr


def test_memory_is_summed_over_processes(limited):
    hold = """python3 -c "import time; held = b'x' * 70 * 2**20; time.sleep(60)" """
    script = f"{hold} & {hold} & wait -n"
    assert limited.run("bash", "-c", script, memory_bytes=100 * MIB).outcome.ending == "out_of_memory"


def test_a_job_that_fails_after_a_child_ran_out_of_memory_is_out_of_memory(limited):
    result = limited.sh(f'python3 -c "{HOG}"; exit 1', memory_bytes=64 * MIB)
    assert result.outcome.ending == "out_of_memory"


@pytest.mark.system
def test_a_job_that_survives_its_childs_lack_of_memory_succeeds(isolated):
    isolated.needs("memory")
    assert isolated.sh(f'python3 -c "{HOG}"; exit 0', memory_bytes=64 * MIB).ended == ("exited", 0)


def test_a_job_that_kills_itself_is_not_out_of_memory(limited):
    assert limited.sh("kill -KILL $$").ended == ("exited", 137)


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_a_machine_that_runs_out_of_memory_kills_a_job_before_its_worker(limited):
    assert limited.output("cat /proc/self/oom_score_adj") == "1000"


def test_a_job_with_no_cpu_quota_gives_way_to_its_worker(ungrouped):
    assert int(ungrouped.python("import os; print(os.nice(0))").stdout) == min(os.nice(0) + 10, 19)


def test_shared_memory_counts_as_memory(limited):
    script = "head -c 100000000 /dev/zero > /dev/shm/a && sleep 60"
    assert limited.sh(script, memory_bytes=32 * MIB, shm_bytes=128 * MIB).outcome.ending == "out_of_memory"


@pytest.mark.system
def test_a_job_gets_exactly_its_number_of_processes(isolated):
    isolated.needs("processes")
    assert isolated.python(SPAWN, processes=10).stdout == "9\n"


def test_without_cgroups_too_many_processes_are_refused_or_killed_as_the_sandbox_says(ungrouped):
    result = ungrouped.python(SPAWN, processes=10)
    if "processes" in ungrouped.sandbox.unenforced:
        assert result.ended == ("exited", 137)
        assert "exceeding 10 processes" in result.stderr
    else:
        assert result.stdout == "9\n"


def test_orphans_do_not_use_up_the_process_limit(limited):
    assert (
        limited.output("for n in $(seq 30); do (true &); sleep 0.01; done; echo done", processes=16) == "done"
    )


@pytest.mark.system
def test_cpu_time_stays_within_the_cores_granted(isolated):
    isolated.needs("cores")
    outcome = isolated.sh("for n in 1 2 3; do yes > /dev/null & done; wait", cores=1, seconds=1).outcome
    assert 0 < outcome.cpu_seconds < outcome.wall_seconds * 1.1 + 0.35


@pytest.mark.parametrize(
    "script",
    [
        "head -c 20000000 /dev/zero > big",
        "for n in 1 2 3; do head -c 4000000 /dev/zero > $n; done",
        "for n in 1 2 3; do truncate -s 4000000 $n; done; sleep 60",
        "truncate -s 4000000 a; ln a b; ln a c",
        "truncate -s 1T sparse",
        "mkdir d; truncate -s 5000000 d/a d/b; chmod 0 d",
        "exec 3>a 4>b; rm a b; head -c 5000000 /dev/zero >&3; head -c 5000000 /dev/zero >&4; sleep 60",
    ],
    ids=["one-file", "finished", "running", "hard-links", "sparse", "locked-folder", "deleted-but-open"],
)
@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_too_many_bytes_end_a_job(limited, script):
    result = limited.sh(script, disk_bytes=8 * MIB)
    assert result.outcome.ending == "disk_quota"
    assert f"quota of {8 * MIB} bytes" in result.stderr


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_no_file_grows_far_past_the_quota(limited):
    limited.sh("head -c 20000000 /dev/zero > big", disk_bytes=8 * MIB)
    assert (limited.work / "big").stat().st_size <= 8 * MIB + 1


def test_blocks_cannot_be_taken_without_writing_them(isolated):
    file = "os.open('f', os.O_CREAT | os.O_RDWR, 0o600)"
    span = "ctypes.create_string_buffer(bytes(16) + (4096).to_bytes(8, 'little'), 48)"
    ways = [f"call(libc.fallocate({file}, {mode}, 0, 4096))" for mode in (0, 1)]
    ways += [
        f"call(libc.ioctl({file}, {request}, {span}))" for request in (0x40305828, 0x4030582A, 0x40305839)
    ]
    *refusals, other_request = isolated.errnos(*ways, "call(libc.ioctl(1, 0x5450))")  # FIONCLEX
    assert (set(refusals) <= {"EOPNOTSUPP", "ENOTSUP"}, other_request) == (True, "allowed"), refusals


@pytest.mark.ci_sandboxes("bubblewrap")
def test_posix_fallocate_still_works(isolated):
    take = "import os; os.posix_fallocate(os.open('f', os.O_CREAT | os.O_RDWR, 0o600), 0, 50_000)"
    assert isolated.sh(f'python3 -c "{take}"; wc -c < f').stdout == "50000\n"


@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_job_may_fill_its_quota_exactly(bench):
    assert bench.sh("truncate -s 1000 a; touch b", disk_bytes=1000, files=2).ended == ("exited", 0)


@pytest.mark.parametrize("script", ["seq 30 | xargs touch", "seq 30 | xargs mkdir; sleep 60"])
@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_too_many_files_end_a_job(bench, script):
    result = bench.sh(script, files=20)
    assert result.outcome.ending == "disk_quota"
    assert "20 files" in result.stderr


@pytest.mark.ci_sandboxes("bubblewrap")
def test_nesting_too_deep_to_scan_ends_a_job(bench):
    result = bench.run("mkdir", "-p", "d/" * 150)
    assert result.outcome.ending == "disk_quota"
    assert "nested" in result.stderr


def test_blocks_that_no_files_size_shows_end_a_job(unisolated, monkeypatch):
    monkeypatch.setattr(disk_watch, "most_block_bytes", lambda _: 100_000)
    result = unisolated.sh("seq 100 | while read n; do echo > $n; done; sleep 60")
    assert (result.outcome.ending, "100000 bytes of the disk" in result.stderr) == ("disk_quota", True)


def test_a_job_that_keeps_a_folder_from_being_counted_is_ended(unisolated, monkeypatch):
    def locked(*_):
        raise PermissionError

    # What a service that is not root meets, if the job locks the folder again each time.
    monkeypatch.setattr("mlproctor_sandbox.host.disk.allow", locked)
    monkeypatch.setattr(disk_watch, "_LOCKED_SECONDS", 0.3)
    result = unisolated.sh("mkdir hidden; sleep 60")
    assert (result.outcome.ending, "kept locked" in result.stderr) == ("disk_quota", True)


@pytest.mark.ci_sandboxes("bubblewrap")
def test_links_are_not_followed_when_counting(bench):
    (bench.data / "big").write_bytes(bytes(5000))
    assert bench.sh(f"ln -s {bench.data} d; ln -s . loop", disk_bytes=2000).ended == ("exited", 0)


@pytest.mark.ci_sandboxes("bubblewrap")
def test_a_workspace_over_its_quota_can_shrink_but_not_grow(bench):
    for name in "abc":
        (bench.work / name).write_bytes(bytes(1000))
    assert bench.sh("sleep 0.2; rm a", disk_bytes=1000, files=1).ended == ("exited", 0)
    assert bench.sh("echo more > d", disk_bytes=1000).outcome.ending == "disk_quota"


@pytest.mark.parametrize("folder", ["/tmp", "$HOME", "/dev/shm"])
@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_scratch_space_is_bounded(limited, folder):
    script = f"for n in 1 2 3 4; do head -c 3000000 /dev/zero > {folder}/$n || exit; done; sleep 60"
    result = limited.sh(script, disk_bytes=8 * MIB, shm_bytes=4 * MIB)
    # bubblewrap before 0.7 cannot size a tmpfs, so there it is watched.
    assert "No space left" in result.stderr or "grew past its limit" in result.stderr


@pytest.mark.ci_sandboxes("bubblewrap", "docker")
def test_shared_memory_may_be_larger_than_the_disk_quota(limited):
    script = "head -c 3000000 /dev/zero > /dev/shm/a"
    assert limited.sh(script, disk_bytes=MIB, shm_bytes=4 * MIB).ended == ("exited", 0)


def test_a_crash_leaves_no_core(bench):
    assert bench.sh("ulimit -c unlimited; kill -SEGV $$").ended == ("exited", 139)
    assert os.listdir(bench.work) == []
