"""Files on their way to and from jobs that are still running."""

import hashlib
import json
import random
import time
from types import SimpleNamespace

import pytest

from mlproctor_controller.limits import LARGE_FILE_BYTES
from mlproctor_workers.workspace import live
from mlproctor_workers.workspace.checkout import Checkout
from mlproctor_workers.workspace.overlap import Overlap
from tests.support.refusals import refused
from tests.support.tasks import submission
from tests.support.waiting import until
from tests.workers.workspace.test_workspace import DEPTH, SNAPSHOT, blob, sh, stored


def background(run, line, *arguments):
    """It has done all of `line`, and stays until it is cancelled."""
    job = run.job(["sh", "-c", f"{line}\necho started; sleep 600", *arguments], background=True)
    until(lambda: "started" in job.refresh().stdout or job.state.final)
    assert job.state == "running", job.stderr
    return job


def test_every_operation_sees_what_a_background_job_has_written_so_far(service, tmp_path):
    with service.begin(starter={"old/a": "a", "kept": "k"}) as run:
        line = "rm -r old; mkdir out; exec 3>out/log; echo one >&3; ln -s kept link; mkfifo pipe"
        background(run, f'{line}; printf %s "$0" > submission.csv', submission(3))
        assert stored(run) == {
            "kept": "k",
            "link": "-> kept",
            "out": None,
            "out/log": "one\n",
            "submission.csv": submission(3),
        }
        assert run.list("out/log")[0].sha256 == hashlib.sha256(b"one\n").hexdigest()
        run.download("out/log", tmp_path / "log")
        assert (tmp_path / "log").read_text() == sh(run, "cat out/log").stdout == "one\n"
        for look in (lambda: run.read("old/a"), lambda: run.list("old")):
            with refused("not_found", "does not exist"):
                look()
        assert run.validate().valid
        assert float(run.evaluate().wait().raw_score) == 3


def test_a_write_reaches_a_background_job_before_it_is_answered(service):
    with service.begin(starter={"rate": "first"}) as run:
        background(run, "echo job > rate; mkdir -p folder/inner; touch file")
        wait = "until [ -e go/now ]; do sleep 0.02; done; cat rate folder file/below"
        job = run.job(["sh", "-c", wait], background=True)
        run.write("rate", "first")  # as the manifest has it already
        for path in ("folder", "file/below"):
            with refused("bad_request", "nothing was written"):
                run.write(path, "in the place of the job's")
        assert sh(run, "rm -d folder/inner folder file").state == "succeeded"
        for path in ("folder", "file/below", "go/now"):
            run.write(path, f" {path}")
        assert job.wait().stdout == "first folder file/below"


def test_an_edit_is_refused_if_a_running_job_has_changed_the_file(service):
    with service.begin() as run:
        read = run.write("config", "mine").sha256
        background(run, "echo job > config")
        answer = service.op("write", run=run.id, path="config", base64="eA==", if_sha256=read)
        assert (answer.status_code, run.read("config")) == (409, b"job\n")


def test_an_artifact_that_is_still_being_written_is_refused_at_no_cost(service):
    with service.begin() as run:
        run.write("submission.csv", submission(5))
        job = background(run, "exec 3>submission.csv; echo id,y >&3")
        with refused("conflict", "still being written"):
            run.evaluate()
        assert run.status().submissions_left == 2
        job.cancel().wait()
        run.write("submission.csv", submission(4))
        assert float(run.evaluate().wait().raw_score) == 4


@pytest.fixture
def files(tmp_path):
    """A checkout with nothing staged, in which the test plays the job."""
    lease = SimpleNamespace(assignment=SimpleNamespace(artifact_path="out"))
    return live.LiveCheckout(Checkout(tmp_path, None), Overlap(None, 0), lease, tmp_path)


@pytest.mark.parametrize("more", ["", "a row"])
def test_a_closed_file_is_being_written_if_it_grows_within_a_moment(files, tmp_path, monkeypatch, more):
    def meanwhile(_):
        with (tmp_path / "out").open("a") as file:
            file.write(more)

    (tmp_path / "out").write_text("id,y")
    monkeypatch.setattr(live, "time", SimpleNamespace(sleep=meanwhile, time_ns=time.time_ns))
    assert files.is_being_written("out") == bool(more)


def test_a_folder_that_becomes_a_file_as_it_is_listed_fails_no_call(files, tmp_path, monkeypatch):
    (tmp_path / "a").touch()
    monkeypatch.setattr(live.live_files, "along", lambda *_: {"a": tmp_path.stat()})
    assert files.listing("a", "").entries == []


def test_a_look_at_the_log_stores_no_checkpoint_and_the_jobs_end_does(service):
    with service.begin() as run:
        size = LARGE_FILE_BYTES + 1
        job = background(run, f"head -c {size} /dev/urandom > model; sha256sum < model > log; sleep 0.1")
        sha256 = sh(run, "cat log").stdout.split()[0]
        assert [(each.size, each.sha256) for each in run.list() if each.name == "model"] == [(size, None)]
        assert run.read("log").decode().startswith(sha256)
        assert not blob(service, sha256).exists()
        job.cancel().wait()
        assert hashlib.sha256(run.read("model")).hexdigest() == sha256
        assert blob(service, sha256).exists()


def test_a_running_job_cannot_lead_the_worker_outside_its_folder(service, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    with service.begin(starter={"folder/secret": "mine", "file": "mine"}) as run:
        job = background(run, f"rm -r folder file; ln -s {tmp_path} folder; ln -s {tmp_path}/secret file")
        with refused("bad_request", "below a file or a symlink"):
            run.write("folder/secret", "written")
        run.write("file", "written")
        assert sh(run, "cat file").stdout == "written"
        sh(run, f"rm -r folder file; ln -s {tmp_path} folder; ln -s {tmp_path}/secret file")
        for path in ("folder/secret", "file"):
            with pytest.raises(Exception, match="symlink"):
                run.read(path)
        with refused("not_found"):
            run.list("folder/secret")
        assert job.cancel().wait().state == "cancelled"
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("secret", "the host's")]


def test_a_job_that_churns_its_files_is_never_lost_and_fails_no_call(service):
    churn = (
        "while :; do mkdir -p a/b; echo x > a/b/c; chmod 0 a/b; chmod 700 a/b; rm -rf a; ln -s /etc a; rm -rf a; "
        "mkfifo a; rm -rf a; done 2>/dev/null &"
    )
    with service.begin() as run:
        job = background(run, churn)
        for _ in range(4 * DEPTH):
            for op, fields in (
                ("read", {"path": "a/b/c"}),
                ("list", {"path": "a/b"}),
                ("write", {"path": "a/b/c", "base64": "eA=="}),
            ):
                assert service.op(op, run=run.id, **fields).status_code in (200, 400, 404, 413)
            assert sh(run, "true").state == "succeeded"
        assert job.cancel().wait().state == "cancelled"


@pytest.mark.parametrize("seed", range(DEPTH))
def test_the_manifest_ends_equal_to_the_checkout_whatever_overlapped(service, seed):
    choose, names = random.Random(seed), ["a", "b", "a/c", "a/c/d", "b/e"]
    with service.begin() as run:
        jobs = [background(run, ":")]
        for step in range(25):
            one, other = choose.choices(names, k=2)
            line = choose.choice(
                [
                    f"rm -rf {one}; echo {step} > {one}",
                    f"rm -rf {one}",
                    f"mv -T {one} {other}",
                    f"rm -f {one}; mkdir -p {one}",
                ]
            )
            action = choose.choice(["job", "job", "background", "read", "write"])
            if action == "job":
                sh(run, line)
            elif action == "background":
                jobs.append(background(run, line))
                if len(jobs) > 2:
                    jobs.pop(choose.randrange(3)).cancel().wait()
            else:
                service.op(action, run=run.id, path=one, **{"base64": "eA=="} if action == "write" else {})
        on_disk = json.loads(run.job(["python3", "-c", SNAPSHOT]).wait().stdout)
        for job in jobs:
            job.cancel().wait()
        assert stored(run) == on_disk == json.loads(run.job(["python3", "-c", SNAPSHOT]).wait().stdout)


def test_a_command_beside_a_training_does_not_make_an_older_artifact_the_latest(service):
    with service.begin() as run:
        run.write("submission.csv", submission(9))
        line = 'printf %s "$0" > submission.csv; until [ -e spoil ]; do sleep 0.05; done'
        draft = submission(2.03125)  # which no other test stores
        job = run.job(["sh", "-c", f"{line}; echo half > submission.csv", draft], background=True)
        until(blob(service, hashlib.sha256(draft.encode()).hexdigest()).exists)
        sh(run, "ls")
        run.write("spoil", "")
        job.wait()
    assert float(service.finished(run).raw_score) == 2.03125
