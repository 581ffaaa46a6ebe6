"""Files on their way through real jobs."""

import json
import os
import random

import pytest

from tests.support.refusals import refused
from tests.support.waiting import until

DEPTH = int(os.environ.get("TEST_DEPTH", 1))
SNAPSHOT = """
import json, os, pathlib
found = {}
for path in pathlib.Path().rglob("*"):
    link = path.is_symlink()
    found[str(path)] = "-> " + os.readlink(path) if link else None if path.is_dir() else path.read_text()
print(json.dumps(found))
"""


def sh(run, line, **options):
    return run.job(["sh", "-c", line], **options).wait()


def blob(service, sha256):
    return service.home / "controller" / "blobs" / sha256[:2] / sha256


def stored(run, folder=""):
    found = {}
    for entry in run.list(folder):
        path = f"{folder}/{entry.name}".lstrip("/")
        if entry.type == "directory":
            found |= {path: None} | stored(run, path)
        else:
            found[path] = f"-> {entry.target}" if entry.target else run.read(path).decode()
    return found


def test_a_job_gets_the_starter_files_the_seed_and_the_runtime(service):
    task = service.new_task(starter={"lib/hello.txt": "hello"})
    run = service.operator.begin(task, seed=42)
    job = sh(run, "cat lib/hello.txt; pwd; echo $PROCTOR_SEED; python3 -c 'import numpy'")
    assert (job.state, job.stdout) == ("succeeded", "hello/work\n42\n"), job.stderr


def test_a_failed_job_keeps_its_changes_and_deletions(service):
    run = service.begin(starter={"old/a": "a", "kept": "k"})
    job = sh(run, "rm -r old; mkdir empty; echo new > new; ln -s /etc/passwd link; echo oops >&2; exit 3")
    assert (job.state, job.exit_code, job.stderr, job.code) == ("failed", 3, "oops\n", None)
    assert stored(run) == {"empty": None, "kept": "k", "link": "-> /etc/passwd", "new": "new\n"}
    with refused("bad_request", "symlink"):
        run.read("link")
    with refused("bad_request", "symlink"):
        run.write("link/below", "x")


def test_a_write_replaces_a_symlink_instead_of_following_it(service, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("untouched")
    run = service.begin()
    sh(run, f"ln -s {outside} link")
    run.write("link", "new")
    assert (sh(run, "cat link").stdout, outside.read_text()) == ("new", "untouched")


def test_a_script_stays_executable_when_it_is_rewritten(service):
    run = service.begin()
    sh(run, "touch go.sh; chmod +x go.sh")
    run.write("go.sh", "#!/bin/sh\necho went")
    assert run.job(["./go.sh"]).wait().stdout == "went\n"


def test_a_change_that_keeps_size_and_time_is_still_seen(service):
    run = service.begin(starter={"a": "one"})
    sh(run, "true")
    sh(run, "cp -p a /tmp/was; printf two > a; touch -r /tmp/was a")
    assert run.read("a") == b"two"


def test_what_a_manifest_cannot_hold_is_reported_and_gone_from_the_next_job(service):
    run = service.begin()
    job = run.job(["python3", "-c", """
import os
os.mkfifo("pipe")
open(b"caf\\xe9", "w").close()
os.symlink(b"\\xff", "link")
os.mkdir("locked"); open("locked/file", "w").write("x"); os.chmod("locked/file", 0); os.chmod("locked", 0)
for _ in range(50):
    os.mkdir("deep"); os.chdir("deep"); os.mkdir("x" * 99); os.chdir("x" * 99)
"""]).wait()  # fmt: skip
    assert job.state == "succeeded", job.stderr
    reasons = " | ".join(job.skipped)
    assert all(
        reason in reasons for reason in ("special file", "is not UTF-8", "target is not", "longer than")
    )
    assert sh(run, "ls; cat locked/file").stdout == "deep\nlocked\nx"


def test_folders_nested_too_deep_end_the_job_and_can_be_cleared(service):
    run = service.begin()
    nest = "import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')"
    assert run.job(["python3", "-c", nest]).wait().code == "disk_limit"
    assert (sh(run, "rm -r d").state, run.list()) == ("succeeded", [])


def test_output_is_readable_while_a_job_runs_and_a_write_meanwhile_survives(service):
    run = service.begin()
    job = run.job(["sh", "-c", "echo job > from-job; echo early; sleep 300"])
    until(lambda: job.refresh().stdout == "early\n")
    assert job.state == "running"
    run.write("from-agent", "agent")
    assert (job.cancel().state, job.code) == ("cancelled", "cancelled")
    assert sh(run, "cat from-job from-agent").stdout == "job\nagent"


def test_jobs_of_one_run_go_in_order(service):
    run = service.begin()
    queued = [run.job(["sh", "-c", f"echo {number} >> order"]) for number in range(6)]
    queued[-1].wait()
    assert run.read("order") == b"0\n1\n2\n3\n4\n5\n"


def test_a_job_records_its_cpu_time_memory_and_hardware(service):
    run = service.begin(memory_mib=1024, cores=1)
    burn = "import time; held = b'x' * (200 * 2**20)\nwhile time.process_time() < 0.5: pass"
    usage = run.job(["python3", "-c", burn]).wait().usage
    assert usage.cpu_seconds >= 0.45
    assert 200 * 2**20 <= usage.peak_memory_bytes < 1024 * 2**20
    assert (usage.hardware.cores, usage.hardware.memory_bytes, bool(usage.hardware.cpu_model)) == (
        1,
        2**30,
        True,
    )


@pytest.mark.system
def test_a_thousand_files_make_the_round_trip(service):
    run = service.begin(data={f"images/{number}.txt": str(number) for number in range(1000)})
    assert sh(run, "cp -r /data/images copies").state == "succeeded"
    assert (len(run.list("copies")), run.read("copies/999.txt")) == (1000, b"999")


@pytest.mark.system
def test_the_checkout_and_the_manifest_agree_after_any_mix_of_jobs_and_writes(service):
    run, choose = service.begin(), random.Random(17)
    paths = ["a", "b", "a/a", "a/b", "b/a", "a/a/a"]
    moves = [
        "rm -rf {0}",
        "mkdir -p {0}",
        "echo {2} > {0}",
        "mv {0} {1}",
        "ln -s nowhere {0}",
        "cp -r {0} {1}",
    ]
    for step in range(12 * DEPTH):
        service.op("write", run=run.id, path=choose.choice(paths), base64="eA==")
        line = "; ".join(choose.choice(moves).format(*choose.sample(paths, 2), step) for _ in range(3))
        seen = run.job(["sh", "-c", f'{line}; python3 -S -c "$0"', SNAPSHOT]).wait()
        assert json.loads(seen.stdout) == stored(run), line


def test_a_finished_run_leaves_no_checkout(service):
    checkouts = service.home / "worker" / "checkouts"
    with service.begin() as run:
        sh(run, f"touch {run.id}")
        assert list(checkouts.glob(f"*/{run.id}"))
    until(lambda: not list(checkouts.glob(f"*/{run.id}")))


def test_a_job_whose_files_cannot_be_fetched_can_still_be_cancelled(service):
    run = service.begin()
    sha256 = run.write("lost", run.id).sha256
    hidden = blob(service, sha256).rename(service.folder / sha256)
    try:
        job = run.job(["true"])
        until(lambda: job.refresh().state != "queued")
        assert job.cancel().state in ("cancelled", "lost")
    finally:
        hidden.rename(blob(service, sha256))
