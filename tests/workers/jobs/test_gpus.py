"""When a worker tests its GPUs, and what it makes of the answer."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from mlproctor_sandbox.host.driver import GpuFault
from mlproctor_sandbox.open import open_sandbox
from mlproctor_workers.jobs import execution
from mlproctor_workers.jobs import gpus as gpus_module
from mlproctor_workers.jobs.gpus import Gpus
from mlproctor_workers.replay.machine import first_gpu
from mlproctor_workers.workspace.staging import Interrupted
from tests.support import nvidia
from tests.support.nvidia import BIG, SMALL

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def sandbox():
    return open_sandbox("bubblewrap")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    nvidia.install(tmp_path / "driver", monkeypatch)
    return tmp_path / "driver"


def offered(gpus):
    return [gpu.uuid for gpu in gpus.news()["gpus"]]


def test_one_failed_device_does_not_take_the_others_with_it(sandbox, driver, tmp_path):
    gpus = Gpus(sandbox, [BIG, SMALL], tmp_path, lambda: 0)
    assert offered(gpus) == [SMALL.uuid]
    assert [each.gpu.uuid for each in gpus.news()["failed_gpus"]] == [BIG.uuid]


def test_a_device_that_broke_while_idle_is_not_given_to_a_job(sandbox, driver, tmp_path, monkeypatch):
    gpus = Gpus(sandbox, [SMALL], tmp_path, lambda: 1)
    nvidia.write_driver(driver, "-DINIT_ERROR=999")
    monkeypatch.setattr(gpus_module, "PASS_SECONDS", 0)
    with pytest.raises(GpuFault, match="cuInit"), gpus.held(SMALL.uuid, "run", threading.Event()):
        pytest.fail("the job was given the device")
    assert offered(gpus) == []


def test_a_runs_jobs_share_a_device_and_cannot_fail_its_test_by_filling_it(sandbox, driver, tmp_path):
    gpus, going, stopped = Gpus(sandbox, [SMALL], tmp_path, lambda: 2), threading.Event(), threading.Event()
    stopped.set()
    with gpus.held(SMALL.uuid, "run", going):
        nvidia.write_driver(driver, "-DFREE_MIB=1")
        with gpus.held(SMALL.uuid, "run", going) as shared:
            assert shared == SMALL
        assert (gpus.fault_of(SMALL, going), offered(gpus)) == (None, [SMALL.uuid])
        with pytest.raises(Interrupted), gpus.held(SMALL.uuid, "another run", stopped):
            pytest.fail("another run was given the device")
    assert "other programs are using it" in gpus.fault_of(SMALL, going)


@pytest.mark.parametrize(("jobs", "is_offered"), [(1, False), (2, True)])
def test_a_test_that_is_killed_counts_only_if_no_other_job_was_running(
    sandbox, driver, tmp_path, jobs, is_offered
):
    gpus = Gpus(sandbox, [SMALL], tmp_path, lambda: jobs)
    nvidia.write_driver(driver, "-DINIT_CRASHES=1")
    assert (gpus.fault_of(SMALL, threading.Event()) is None) == bool(offered(gpus)) == is_offered


def test_a_test_that_the_agent_cancels_blames_nobody(sandbox, driver, tmp_path):
    gpus, stop = Gpus(sandbox, [SMALL], tmp_path, lambda: 1), threading.Event()
    stop.set()
    assert (gpus.fault_of(SMALL, stop), offered(gpus)) == (None, [SMALL.uuid])


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_device_is_blamed_only_if_it_still_fails_once_its_neighbours_are_dead(
    sandbox, driver, tmp_path, is_broken
):
    gpus, going, begun = Gpus(sandbox, [SMALL], tmp_path, lambda: 3), threading.Event(), threading.Event()

    def neighbour():
        with gpus.watching("run", None, threading.Event()) as job:
            begun.set()
            assert job.stop.wait(60)
            if not is_broken:
                nvidia.write_driver(driver)
        return job.stopped_for.fault

    with ThreadPoolExecutor() as pool, gpus.watching("another run", None, threading.Event()) as stranger:
        with gpus.held(SMALL.uuid, "run", going), gpus.watching("run", SMALL, going):
            verdict = pool.submit(neighbour)
            begun.wait()
        assert (gpus.fault_of(SMALL, going), verdict.done()) == (None, False)
        nvidia.write_driver(driver, "-DFREE_MIB=1")
        assert gpus.fault_of(SMALL, going) == verdict.result()
    assert (bool(verdict.result()), not offered(gpus), stranger.stop.is_set()) == (
        is_broken,
        is_broken,
        False,
    )


def test_a_job_reports_how_long_its_gpu_was_tested_before_and_after_it(tmp_path, monkeypatch):
    clock = Mock(monotonic=Mock(return_value=0))

    def slow_test(*_):
        clock.monotonic.return_value += 7

    monkeypatch.setattr(execution, "time", clock)
    monkeypatch.setattr(gpus_module, "prove_gpu", slow_test)
    resources = Mock(gpus=Gpus(None, [SMALL], tmp_path, lambda: 1, tested="when used"))
    job = execution.Execution(resources, Mock(assignment=Mock(autosave_seconds=0)), Mock())
    with job._gpu(SMALL.uuid, threading.Event()):
        clock.monotonic.return_value += 100
    job._fault_of(SMALL, threading.Event())
    assert job._report["gpu_test_seconds"] == 14


def test_a_replay_uses_only_a_gpu_that_passes(sandbox, driver):
    warnings = []
    assert first_gpu(sandbox, warnings.append) == SMALL
    nvidia.write_driver(driver, "-DINIT_ERROR=999")
    assert first_gpu(sandbox, warnings.append) is None
    assert ["cuInit gives" in warning for warning in warnings] == [True]
