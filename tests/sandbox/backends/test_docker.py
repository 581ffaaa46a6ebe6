"""What only the Docker sandbox does: images, labels, devices, the reaper, and an engine that fails."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import wait
from contextlib import contextmanager
from pathlib import Path

import pytest

from mlproctor_sandbox.backends.docker import container, workstation
from mlproctor_sandbox.backends.docker import engine as engine_module
from mlproctor_sandbox.backends.docker.link import Link
from mlproctor_sandbox.interface import Gpu, SandboxError, SandboxUnavailable
from mlproctor_sandbox.open import DockerOptions, open_sandbox
from tests.sandbox.bench import MIB
from tests.support import docker
from tests.support.imports import loaded_by
from tests.support.waiting import until

GPU = Gpu("GPU-aa11f0de-0000-4000-8000-000000000001", "Tesla T4", 15360, minor=0)


def containers(engine, owner):
    labelled = {"label": f"mlproctor.owner={owner}"}
    return engine.client.containers.list(all=True, filters=labelled, ignore_removed=True)


@contextmanager
def running(bench, engine, owner="suite", **options):
    job = bench.start(f"env; sleep {bench.nap}", **options)
    until(lambda: job.done() or bench.nappers())
    until(lambda: len(containers(engine, owner)) <= 1)  # An ended job's is removed in the background.
    (found,) = containers(engine, owner)
    yield job, found
    bench.stop.set()
    job.exception()


def test_a_jobs_container_is_labelled_keeps_no_log_asks_for_no_gpu_and_is_removed(contained, engine):
    with running(contained, engine, label="job-7") as (_, found):
        host = found.attrs["HostConfig"]
        assert found.labels["mlproctor.job"] == "job-7"
        assert (host["LogConfig"]["Type"], found.attrs["LogPath"]) == ("none", "")
        assert host["MemorySwap"] == host["Memory"] == 2**30
        assert not host["DeviceRequests"]
    assert "job-7" not in contained.stdout.text()
    until(lambda: not containers(engine, "suite"))


def test_a_gpu_job_asks_for_its_one_device_and_runs_in_the_gpu_image(contained, engine):
    image = engine.derive("cuda", "ENV NVIDIA_VISIBLE_DEVICES=all FLAVOUR=cuda")
    contained.sandbox = open_sandbox("docker", docker=DockerOptions("gpus", engine.image, gpu_image=image))
    assert "numpy" in contained.sandbox.packages(contained.sandbox.gpu_runtime)
    assert contained.sh("echo $FLAVOUR").outcome.runtime is None
    with running(contained, engine, "gpus", gpu=GPU) as (job, found):
        (request,) = found.attrs["HostConfig"]["DeviceRequests"]
        assert (request["Driver"], request["DeviceIDs"], request["Count"]) == ("nvidia", [GPU.uuid], 0)
    assert {"FLAVOUR=cuda", f"NVIDIA_VISIBLE_DEVICES={GPU.uuid}"} <= set(contained.stdout.text().split())
    assert f"sha256:{job.result().outcome.runtime.sha256}" == engine.client.images.get(image).id
    assert f"sha256:{contained.sandbox.runtime.sha256}" == engine.client.images.get(engine.image).id


def test_a_workstation_has_one_container_which_goes_when_it_is_closed_or_has_long_been_idle(
    contained, engine, monkeypatch
):
    monkeypatch.setattr("mlproctor_sandbox.backends.docker.running.KEEPER_SECONDS", 60)
    contained.with_workstation().output("true")
    (first,) = containers(engine, "suite")
    with running(contained, engine) as (_, found):
        assert contained.output("echo beside") == "beside"
        assert containers(engine, "suite") == [found] == [first]
    contained.stop.clear()
    monkeypatch.setattr(engine_module, "_GRACE_SECONDS", 0)
    contained.sandbox.reap()
    assert containers(engine, "suite") == [first]
    monkeypatch.setattr(workstation, "KEPT_SECONDS", 0)
    until(lambda: contained.sandbox.reap() or not containers(engine, "suite"))
    contained.output("true")
    contained.workstation.close()
    until(lambda: not containers(engine, "suite"))


def test_an_idle_container_is_replaced_once_it_has_died_or_its_mounts_are_stale(contained, engine):
    contained.with_workstation().output("echo kept > ~/a")
    containers(engine, "suite")[0].kill()
    until(lambda: contained.sandbox.reap() or not containers(engine, "suite"))
    assert contained.output("cat ~/a") == "kept"
    contained.work.rmdir()
    contained.work.mkdir()
    for text in ("first", "second"):
        (contained.work / "new").write_text(text)
        (contained.work / "new").rename(contained.work / "rules.py")
        script = "(echo x > rules.py) 2>/dev/null; cat rules.py"
        assert contained.sh_with(script, read_only=["rules.py"])[1] == text


def test_a_dead_workers_workstation_is_removed_by_any_other(contained, engine, monkeypatch):
    with contained.with_workstation().in_another_process(f"sleep {contained.nap}") as worker:
        try:
            until(contained.nappers)
        finally:
            worker.kill()
    monkeypatch.setattr(engine_module, "_GRACE_SECONDS", 0)
    until(lambda: contained.sandbox.reap() or not containers(engine, "another"))


def test_a_job_that_kills_a_neighbour_leaves_nothing_of_it_and_signalling_its_group_spares_it(contained):
    victim = contained.with_workstation().start(f"setsid sleep {contained.nap} & echo $PPID; sleep 90")
    shell = until(contained.stdout.text).strip()
    until(contained.nappers)
    assert (contained.sh("kill 0").ended, victim.done()) == (("exited", 143), False)
    contained.output(f"kill -KILL {shell}")
    assert (victim.result().ended, contained.nappers()) == (("exited", 137), [])


def test_a_gpu_job_has_a_container_of_its_own_within_the_workstations_limits(contained, engine):
    def quotas():
        found = [each.attrs["HostConfig"] for each in containers(engine, "suite")]
        return {bool(each["DeviceRequests"]): each["CpuQuota"] for each in found}

    limits = {"memory_bytes": 128 * MIB, "cores": 1}
    hold = """python3 -S -c "import time; held = b'x' * {} * 2**20; open('/tmp/up', 'w'); {}" """
    busy = "exec('while True: pass')"
    training = contained.with_workstation().start(hold.format(90, busy), gpu=GPU, **limits)
    beside = contained.start(
        f"until [ -e /tmp/up -a -e go ]; do sleep 0.2; done; {hold.format(50, 'time.sleep(90)')}", **limits
    )
    until(lambda: len(now := quotas()) == 2 and now[True] > now[False] and sum(now.values()) <= 100_000)
    (contained.work / "go").touch()
    assert training.result().outcome.ending == "out_of_memory"
    until(lambda: quotas() == {False: 100_000})
    assert not beside.done()


def test_an_image_keeps_its_variables_but_not_its_user_its_entrypoint_or_every_gpu(contained, engine):
    changes = ["ENV NVIDIA_VISIBLE_DEVICES=all FLAVOUR=eager", "USER root", 'ENTRYPOINT ["false"]']
    image = engine.derive("eager", *changes)
    contained.sandbox = open_sandbox("docker", docker=DockerOptions("eager", image))
    # The sandbox stays with the image that it tested.
    engine.derive("eager", "ENV FLAVOUR=moved")
    with running(contained, engine, "eager") as (_, found):
        assert "NVIDIA_VISIBLE_DEVICES=all" not in found.attrs["Config"]["Env"]
    assert {"FLAVOUR=eager", "NVIDIA_VISIBLE_DEVICES=void"} <= set(contained.stdout.text().split())


@pytest.mark.parametrize(
    ("change", "complaint"), [("VOLUME /cache", "without VOLUME"), ("ENV PATH=/none", "needs python3")]
)
def test_an_unfit_image_is_refused(engine, change, complaint):
    with pytest.raises(SandboxUnavailable, match=complaint):
        open_sandbox("docker", docker=DockerOptions("unfit", engine.derive("unfit", change)))
    until(lambda: not containers(engine, "unfit"))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (None, "PROCTOR_RUNTIME_IMAGE"),
        (DockerOptions("w", "absent:1"), "has no image absent:1"),
        (DockerOptions("w", docker.IMAGE, gpu_image="absent:2"), "has no image absent:2"),
        (DockerOptions("w", docker.IMAGE, runtime="kata"), "no runtime called kata; it has .*runc"),
    ],
)
def test_what_the_engine_lacks_is_named(engine, options, complaint):
    with pytest.raises(SandboxUnavailable, match=complaint):
        open_sandbox("docker", docker=options)


@pytest.mark.parametrize(
    ("weakening", "complaint"),
    [({"read_only": False}, "cannot write to"), ({"ipc_mode": "host"}, "namespaces of its own")],
)
def test_the_self_test_refuses_a_weakened_container(engine, monkeypatch, weakening, complaint):
    create = container.create

    def weakened(api, *arguments):
        configure = api.create_host_config
        api.create_host_config = lambda **settings: configure(**settings | weakening)
        create(api, *arguments)

    monkeypatch.setattr(container, "create", weakened)
    with pytest.raises(SandboxUnavailable, match=complaint):
        open_sandbox("docker", docker=DockerOptions("weak", engine.image))


def test_a_first_process_that_prints_something_else_is_refused(engine, monkeypatch):
    monkeypatch.setattr(container, "ENTRYPOINT", ["sh", "-c", "echo Welcome to this image; sleep 90"])
    with pytest.raises(SandboxUnavailable, match="not the keeper's"):
        open_sandbox("docker", docker=DockerOptions("chatty", engine.image))


def test_auto_turns_to_docker_where_there_is_no_bubblewrap(engine, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert open_sandbox("auto", docker=DockerOptions("auto", engine.image)).name == "docker"


def test_auto_with_neither_sandbox_gives_both_reasons(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(SandboxUnavailable, match=r"only on Linux.*no-engine.sock does not answer"):
        open_sandbox("auto", docker=DockerOptions("auto", docker.IMAGE))


def test_the_options_do_not_load_the_sdk():
    assert "docker" not in loaded_by("mlproctor_sandbox.open")


def test_hidden_paths_are_masked_and_private_files_are_the_jobs_to_use(contained, engine):
    (contained.data / "home").mkdir(mode=0o700)
    for file in (
        *(contained.data / name for name in ("home/token", "key", "public")),
        contained.work / "own",
    ):
        file.write_text(file.name)
        file.chmod(0o600)
    outside = contained.work.parent / "outside"
    outside.touch(mode=0o600)
    for folder in (contained.work, contained.data):
        (folder / "link").symlink_to(outside)
    hide = [contained.data / "home", contained.data / "key"]
    contained.sandbox = open_sandbox("docker", hide=hide, docker=DockerOptions("hiding", engine.image))
    assert contained.sh("cd /data; cat home/token key public >> /work/own").outcome.exit_code == 1
    assert (contained.work / "own").read_text() == "ownpublic"
    for untouched in (outside, contained.data / "key"):
        assert (untouched.stat().st_uid, untouched.stat().st_mode & 0o777) == (0, 0o600)


ORDINARY_WORKER = """
import json, os, shutil, sys, threading
from pathlib import Path
from mlproctor_sandbox.interface import Capture, Command, Limits
from mlproctor_sandbox.open import DockerOptions, open_sandbox

folder, options = Path(sys.argv[1]), DockerOptions("ordinary", sys.argv[2])
# First as root, which loads everything: the other user may be unable to read this Python's files.
sandbox = open_sandbox("docker", docker=options)
os.setgroups([]); os.setgid(54321); os.setuid(54321)
for name in ("work", "data"):
    (folder / name).mkdir(mode=0o700)
script = "umask 077; mkdir d; ls /data && python3 -c 'import getpass; print(getpass.getuser())' > d/name"
limits = Limits(60, 1, 2**27, 10, 2**20, 100, 2**20)
command = Command(["sh", "-c", script], {}, folder / "work", folder / "data", limits)
outcome = sandbox.run(command, Capture(), Capture(), threading.Event())
print(json.dumps([outcome.exit_code, (folder / "work/d/name").read_text()]))
shutil.rmtree(folder / "work")
"""


def test_a_worker_that_is_not_root_can_read_and_remove_what_its_job_made(engine):
    socket = Path(engine.host.removeprefix("unix://"))
    for path in (socket, socket.parent):
        os.chown(path, 54321, -1)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, 54321, 54321)
        printed = subprocess.check_output(
            [sys.executable, "-c", ORDINARY_WORKER, folder, engine.image], env=os.environ | {"HOME": folder}
        )
    assert json.loads(printed) == [0, "agent\n"]


def test_a_job_ends_at_its_limit_while_its_worker_is_frozen(contained):
    with contained.in_another_process(f"yes & sleep {contained.nap}", seconds=3) as worker:
        try:
            until(lambda: contained.nappers() or worker.poll() is not None)
            worker.send_signal(signal.SIGSTOP)
            until(lambda: not contained.nappers())
        finally:
            worker.send_signal(signal.SIGCONT)
    assert worker.returncode == 0


def test_a_frozen_container_is_stopped_through_the_engine(contained, engine):
    with running(contained, engine) as (job, found):
        found.pause()
    assert job.result().ended == ("stopped", None)
    assert contained.nappers() == []


def test_a_job_that_joins_a_container_which_is_slow_to_stop_another_is_not_killed_with_it(
    contained, engine, monkeypatch
):
    monkeypatch.setattr("mlproctor_sandbox.backends.docker.running.KEEPER_SECONDS", 0.1)
    stop, joined, end = threading.Event(), [], Link.end

    def end_as_another_joins(link, job):
        end(link, job)
        joined.append(contained.start("true"))
        until(lambda: len(link._jobs) == 2)

    monkeypatch.setattr(Link, "end", end_as_another_joins)
    with running(contained.with_workstation(), engine, stop=stop) as (stopped, found):
        found.pause()
        stop.set()
        (other,) = until(lambda: joined)
        assert not wait([stopped, other], timeout=1).done
        found.unpause()
        assert (stopped.result().ended, other.result().ended) == (("stopped", None), ("exited", 0))


def test_a_container_killed_from_outside_is_not_the_jobs_failure(contained, engine):
    with running(contained, engine) as (job, found):
        found.kill()
        with pytest.raises(SandboxError, match="lost while it ran"):
            job.result()


def test_a_job_that_has_the_keeper_killed_for_memory_is_out_of_memory(contained):
    # Small programs fill memory that no kill frees, so the keeper is the largest process.
    fill = "echo 0 > /proc/$PPID/oom_score_adj; echo 0 > /proc/self/oom_score_adj; exec yes > /dev/shm/a"
    assert contained.sh(fill, memory_bytes=2**25, shm_bytes=2**27).outcome.ending == "out_of_memory"


def test_the_reaper_takes_its_own_at_start_up_and_anyones_a_while_after_their_end(
    contained, engine, monkeypatch
):
    def leave(owner, *argv):
        labels = {"mlproctor.owner": owner}
        return engine.client.containers.run(
            engine.image, list(argv), detach=True, network_mode="none", labels=labels
        )

    monkeypatch.setattr(engine_module, "_GRACE_SECONDS", 3600)
    with running(contained, engine) as (job, live):
        leave("returning", "sleep", "90")
        (ended := leave("gone", "true")).wait()
        sandbox = open_sandbox("docker", docker=DockerOptions("returning", engine.image))
        until(lambda: not containers(engine, "returning"))
        sandbox.reap()
        assert containers(engine, "gone") == [ended]
        monkeypatch.setattr(engine_module, "_GRACE_SECONDS", 0)
        until(lambda: sandbox.reap() or not containers(engine, "gone"))
        assert containers(engine, "suite") == [live]
        assert not job.done()


def test_an_engine_that_goes_away_is_no_jobs_failure_and_is_used_again_when_back(contained, engine):
    with running(contained, engine) as (job, _):
        engine.stop()
        try:
            for attempt in (job.result, lambda: contained.run("true"), contained.sandbox.reap):
                with pytest.raises(SandboxError):
                    attempt()
        finally:
            engine.start()
    contained.stop.clear()
    contained.sandbox.reap()
    assert containers(engine, "suite") == []
    assert contained.output("echo back") == "back"


def test_a_job_may_open_many_files_under_the_default_limit_of_docker_29(contained):
    assert contained.output("ulimit -n") == "4096"
