"""Each limit holds against a real job, and the run goes on afterwards."""

import uuid

import pytest

from tests.support.processes import processes_with
from tests.support.refusals import refused
from tests.support.tasks import submission
from tests.support.waiting import until

MIB = 2**20


def goes_on(run):
    return run.job(["echo", "alive"]).wait().stdout == "alive\n"


@pytest.mark.parametrize(
    ("tail", "seconds", "state"),
    [("exit 0", None, "succeeded"), ("sleep 300", 3, "timed_out"), ("sleep 300", None, "cancelled")],
)
def test_no_child_outlives_its_job(service, tail, seconds, state):
    run, mark = service.begin(), uuid.uuid4().hex
    child = f"sh -c 'touch up$$; while :; do sleep 0.1; done' {mark}"
    line = f"setsid {child} & (nohup {child} >/dev/null &); until [ $(ls | wc -l) = 2 ]; do sleep 0.05; done; echo up"
    job = run.job(["sh", "-c", f"{line}; {tail}"], seconds=seconds)
    if state == "cancelled":
        until(lambda: job.refresh().stdout)
        assert len(processes_with(mark)) >= 3
        job.cancel()
    assert (job.wait().state, job.stdout) == (state, "up\n")
    assert processes_with(mark) == []
    assert len(run.list()) == 2


def test_the_memory_limit_holds(service):
    run = service.begin(memory_mib=128)
    job = run.job(
        ["python3", "-c", "open('before', 'w').close(); held = b'x' * 2**30; print('got it')"]
    ).wait()
    assert (job.state, job.code, job.stdout) == ("out_of_memory", "memory_limit", "")
    assert [entry.name for entry in run.list()] == ["before"]
    assert goes_on(run)


def test_the_process_limit_holds(service):
    run, mark = service.begin(processes=32), uuid.uuid4().hex
    forks = """
import os, time
made = 0
try:
    while made < 300:
        if os.fork() == 0:
            time.sleep(300)
        made += 1
finally:
    print(made)
"""
    job = run.job(["python3", "-S", "-c", forks, mark]).wait()
    assert (job.state, 0 < int(job.stdout) < 32) == ("failed", True)
    assert processes_with(mark) == []
    assert goes_on(run)


@pytest.mark.parametrize(
    "excess",
    [
        "head -c 200000000 /dev/zero > big",
        "for n in $(seq 40); do head -c 1000000 /dev/zero > part$n; done; sleep 300",
        "for n in $(seq 40); do truncate -s 3M sparse$n; done",
        "touch $(seq 500)",
    ],
    ids=["one file", "many files", "sparse", "count"],
)
def test_the_disk_limit_holds_and_spares_the_artifact(service, excess):
    run = service.begin(disk_mib=4, files=100)
    job = run.job(["sh", "-c", f'printf %s "$0" > submission.csv; {excess}', submission(3)]).wait()
    assert (job.state, job.code) == ("failed", "disk_limit")
    kept = run.list()
    assert sum(entry.size for entry in kept) <= 4 * MIB
    assert len(kept) <= 100
    assert job.skipped
    assert run.validate().valid
    assert run.job(["sh", "-c", "rm -- *"]).wait().state == "succeeded"


def test_endless_output_keeps_its_head_and_tail_and_marks_the_cut(service):
    job = service.begin().job(["sh", "-c", "echo head; yes | head -c 30000000; echo tail"]).wait()
    assert (job.state, job.stdout[:5], job.stdout[-5:]) == ("succeeded", "head\n", "tail\n")
    assert len(job.stdout) < MIB + 200
    assert str(30_000_010 - MIB) in job.stdout.replace(",", "")


def test_output_that_is_not_text_does_no_harm(service):
    assert service.begin().job(["printf", r"a\0b\377c"]).wait().stdout == "a\0b\ufffdc"


def test_a_workspace_that_a_job_and_its_agent_both_filled_is_no_fault_of_ours(service):
    run = service.begin(disk_mib=4)
    job = run.job(["sh", "-c", "head -c 3500000 /dev/zero > a; echo up; sleep 300"])
    until(lambda: job.refresh().stdout)
    run.write("b", b"b" * 3_500_000)
    job.cancel()
    edit = "for file in a b; do printf new | dd of=$file conv=notrunc; done"
    assert run.job(["sh", "-c", edit]).wait().state == "succeeded"
    assert run.read("b", limit=4) == b"newb"


def test_all_versions_together_are_limited_and_the_artifact_still_fits(service):
    run = service.begin(disk_mib=1)
    codes = [run.job(["sh", "-c", f"echo {n} > x; truncate -s 1000000 x"]).wait().code for n in range(11)]
    assert codes == [None] * 10 + ["disk_limit"]
    run.write("x", bytes(10 * MIB - 10_000_000))
    with refused("too_large", "every version"):
        run.write("y", "y")
    assert run.job(["sh", "-c", 'printf %s "$0" > submission.csv', submission(3)]).wait().state == "succeeded"
    run.write("submission.csv", submission(2))


def test_names_that_would_swell_a_manifest_are_left_out(service):
    swell = "import os; os.symlink(chr(1) * 4000, 'link'); open(chr(1) * 250, 'w'); os.symlink('x' * 1024, 'fine')"
    run = service.begin()
    job = run.job(["python3", "-c", swell]).wait()
    assert (job.state, len(job.skipped), [entry.name for entry in run.list()]) == ("succeeded", 2, ["fine"])
