"""GPUs under `proctor serve`, with a stand-in driver that jobs really load."""

import json
import os

import pytest

from tests.support import nvidia
from tests.support.nvidia import CUDA_INIT, SMALL
from tests.support.refusals import refused
from tests.support.service import Service, proctor
from tests.support.waiting import until

# The machine has the stand-in's nodes, and the size of the medium tier. Only a cold start reads this.
MACHINE = """
import pathlib, sys
if sys.argv[1:2] in (["serve"], ["doctor"]):
    from mlproctor_sandbox.host import devices, hardware
    from mlproctor_workers.jobs import gpus
    devices.DEV = pathlib.Path(__file__).with_name("dev")
    hardware.describe = lambda: hardware.Hardware("Test CPU", 4, 32 * 2**30)
    gpus.RETEST_SECONDS = 0.5
"""
BROKEN, CAUSE = "-DINIT_ERROR=999", "cuInit gives CUDA_ERROR_UNKNOWN (999)"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    nvidia.install(folder := tmp_path / "driver", monkeypatch)
    (folder / "sitecustomize.py").write_text(MACHINE)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return folder


def worker(service):
    (found,) = service.operator.get("/v1/workers")
    return found


def test_a_failed_gpu_is_explained_and_no_clock_starts_until_it_works(driver, tmp_path):
    nvidia.write_driver(driver, BROKEN)
    with Service(tmp_path, cold=True, allow_small_nodes=False, starter_tasks=False) as service:
        assert (worker(service)["gpus"], worker(service)["pools"]) == ([], ["easy", "medium"])
        assert CAUSE in service.log.read_text()
        assert "too small for some tiers" in service.log.read_text()
        assert f"{SMALL.model}, {SMALL.uuid}  {CAUSE}" in service.proctor("workers", "list").stdout
        doctor = proctor("doctor", "--json", cold=True)
        (check,) = (each for each in json.loads(doctor.stdout) if each["check"] == "GPUs")
        assert (doctor.returncode, check["ok"], check["detail"].endswith(CAUSE)) == (1, False, True)

        medium = service.new_task(tier="medium")
        with refused("platform_unavailable", "has a GPU that passes its test, so no clock was started"):
            service.operator.begin(medium)
        with refused("platform_unavailable", "has the task's 8 cores and 65536 MiB"):
            service.begin(tier="hard", gpu_seconds=0)
        assert json.loads(service.proctor("runs", "list", "--json").stdout) == []
        assert service.begin().job(["true"]).wait().state == "succeeded"

        nvidia.write_driver(driver)
        until(lambda: worker(service)["gpus"])
        run = service.operator.begin(medium)
        job = run.job(["sh", "-c", CUDA_INIT], gpu=True).wait()
        assert (job.state, job.stdout, job.usage.hardware.gpu) == ("succeeded", "0\n", SMALL.model)
        run.finish()
        assert "below_tier" not in service.finished(run).flags


@pytest.mark.thorough
def test_a_machine_too_small_for_every_tier_starts_and_begins_nothing(driver, tmp_path):
    (driver / "sitecustomize.py").write_text(MACHINE.replace('"Test CPU", 4', '"Test CPU", 2'))
    with Service(tmp_path, cold=True, allow_small_nodes=False, starter_tasks=False) as service:
        with refused("platform_unavailable", "has the task's 4 cores"):
            service.begin()
        assert "too small for some tiers" in service.log.read_text()


def test_an_agents_cuda_error_is_its_own_and_a_device_that_fails_later_is_ours(driver, tmp_path):
    with Service(tmp_path, cold=True, starter_tasks=False) as service:
        own = service.begin(tier="medium")
        job = own.job(["sh", "-c", f"echo '{CAUSE}' >&2; exit 86"], gpu=True).wait()
        own.finish()
        result = service.finished(own)
        assert (job.state, job.code, result.status, result.lost_seconds) == (
            "failed",
            None,
            "agent_failure",
            0,
        )

        run = service.begin(tier="medium")
        neighbour = run.job(["sh", "-c", "echo up; sleep 100"], background=True)
        until(lambda: neighbour.refresh().stdout)
        nvidia.write_driver(driver, BROKEN)
        job = run.job(["sh", "-c", f"echo saved > checkpoint; exit $({CUDA_INIT} | wc -c)"], gpu=True).wait()
        assert (job.state, job.code, job.exit_code, CAUSE in job.stderr) == ("lost", "node_fault", 4, True)
        assert neighbour.wait().code == "node_fault"
        assert run.job(["cat", "checkpoint"]).wait().stdout == "saved\n"
        assert until(lambda: worker(service)["failed_gpus"])[0]["cause"] == CAUSE
        waiting = run.job(["sh", "-c", CUDA_INIT], gpu=True)

        small = service.begin(tier="medium")
        with refused("gpu_unavailable", "no worker of this pool has a GPU"):
            small.job(["true"], gpu=True)
        small.finish()
        assert "below_tier" in service.finished(small).flags

        assert waiting.refresh().state == "queued"
        nvidia.write_driver(driver)
        assert (waiting.wait().state, waiting.stdout) == ("succeeded", "0\n")
        run.finish()
        assert service.finished(run).status == "infra_failure"
    assert "Traceback" not in service.log.read_text()
