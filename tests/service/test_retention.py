import contextlib
import glob
import json
import os
import pty
import re

import pytest

from tests.support.refusals import refused
from tests.support.service import Service, proctor
from tests.support.waiting import until

MB = 10**6
SIZE = 17 * MB
SUBMIT = "cp /data/sample_submission.csv submission.csv"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), starter_tasks=False) as running:
        yield running
    assert "Traceback" not in running.log.read_text(), running.log.read_text()


def sh(run, line, **options):
    return run.job(["sh", "-c", line], **options).wait()


def blob_bytes(service):
    total = 0
    for file in glob.glob(f"{service.home}/controller/blobs/??/*"):
        with contextlib.suppress(FileNotFoundError):
            total += os.path.getsize(file)
    return total


def succeeds(service, *arguments):
    done = service.proctor(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("size", [SIZE, pytest.param(300 * MB, marks=pytest.mark.thorough)])
def test_four_versions_of_a_checkpoint_take_the_room_of_one_and_of_none_once_pruned(service, size):
    def checkpoints():
        return (blob_bytes(service) - before) // size

    before = blob_bytes(service)
    with service.begin(disk_mib=1024) as run:
        sh(run, f"yes | head -c {size} > model.pt")
        for number in range(3):
            sh(run, f"printf {number}{number} | dd of=model.pt conv=notrunc; {SUBMIT}")
        assert checkpoints() == 4
    service.finished(run)
    until(lambda: checkpoints() == 1)
    (used,) = (
        each for each in json.loads(succeeds(service, "storage", "--json"))["runs"] if each["run"] == run.id
    )
    assert (used["stored_bytes"] // size, used["freed_bytes"]) == (1, 3 * size)
    assert re.search(rf"{run.id} .* {3 * size}\n", succeeds(service, "storage"))

    assert f"Would free: runs 1, files 1 ({size} bytes)." in succeeds(
        service, "runs", "prune", run.id, "--dry-run"
    )
    assert "Freed: runs 0" in succeeds(service, "runs", "prune", "--older-than", "1h")
    assert checkpoints() == 1
    assert f"Freed: runs 1, files 1 ({size} bytes)." in succeeds(service, "runs", "prune", run.id)
    assert checkpoints() == 0

    sha256 = next(entry.sha256 for entry in run.list() if entry.name == "model.pt")
    for reply in (
        service.op("read", run=run.id, area="work", path="model.pt"),
        service.op("validate", run=run.id, path="model.pt"),
        service.request("GET", f"/v1/runs/{run.id}/files/work/model.pt"),
        service.request("POST", f"/v1/audit/runs/{run.id}/files", json={"sha256s": [sha256]}),
    ):
        assert (reply.status_code, reply.json()["code"]) == (410, "freed")
        assert re.search(r"'/work/model.pt' was freed on [\d-]{10} at [\d:]{8} UTC", reply.json()["error"])
    with refused("freed"):
        run.read("model.pt")
    succeeds(service, "audit", "check")
    assert succeeds(service, "replay", run.id).startswith("SAME")


@pytest.mark.parametrize(("needed", "status", "verdict"), [(True, 2, "undecided"), (False, 0, "same")])
def test_a_replay_is_undecided_only_if_it_needs_a_freed_file(service, needed, status, verdict):
    with service.begin() as run:
        # A replay cannot make a stopped job's files again, so it takes them from the record.
        stopped = run.job(["sh", "-c", f"head -c {SIZE} /dev/urandom > model.pt; echo saved; sleep 60"])
        until(lambda: stopped.refresh().stdout)
        stopped.cancel()
        stopped.wait()
        sh(run, f"{'test -s model.pt' if needed else 'true'} && {SUBMIT}; rm -f model.pt")
    service.finished(run)
    done = service.proctor("replay", run.id, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"]) == (status, verdict)
    said = report["artifacts"][0]["caveats"] if needed else report["notes"]
    assert re.search(r"Job 2 ran without 'model.pt': .* was freed on \d{4}", " ".join(said))


def test_a_misspelt_or_mistaken_request_prunes_nothing(service):
    assert service.request("POST", "/v1/storage/prune", json={"run_id": "run_1"}).status_code == 400
    for arguments, cause in ((["--older-than", "30"], "such as 12h"), ([""], "'run'"), (["run_1"], "no run")):
        done = service.proctor("runs", "prune", *arguments)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_pruning_every_run_from_a_terminal_asks_first(service):
    with service.begin() as run:
        sh(run, f"yes asked | head -c {SIZE} > model.pt")
    service.finished(run)

    def answering(text):
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
            keys.write(text)
            env = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token}
            return proctor("runs", "prune", env=env, cold=True, stdin=stdin)

    declined = answering(b"\n")
    assert (declined.returncode, "every finished run" in declined.stderr) == (2, True)
    assert run.read("model.pt", limit=5) == b"asked"
    assert run.id in answering(b"y\n").stdout
