"""The behaviour suite on real pods. The test's process does the part of our container, which only sleeps."""

import contextlib
import dataclasses
import os
import secrets
import threading
from pathlib import Path

import pytest

from mlproctor_sandbox.backends.kubernetes.plan import USER, PodPlan, Sibling
from mlproctor_sandbox.backends.kubernetes.sandbox import PodSandbox
from mlproctor_sandbox.host.disk import empty_folder, walk
from tests.deploy.namespace import network_of
from tests.sandbox.bench import LIMITS, MIB, Bench
from tests.support import pods as support
from tests.support.processes import processes_with

_NO_MOUNTS = "a pod's mounts are fixed, so no file of /work is mounted read-only"
_KILLED = "a job with too many processes is killed, where elsewhere it is refused one"
_SHARED_NETWORK = "a pod has an interface, which its policy closes, and its containers share a loopback"
DIFFERENCES = {
    "test_a_read_only_file_cannot_be_changed_and_its_neighbours_can": _NO_MOUNTS,
    "test_a_path_that_a_neighbour_can_swap_is_not_mounted": _NO_MOUNTS,
    "test_a_path_that_a_job_since_gone_could_remove_is_not_mounted_until_all_have_ended": _NO_MOUNTS,
    "test_a_job_gets_exactly_its_number_of_processes": _KILLED,
    "test_a_job_that_finds_no_process_left_fails_as_its_runs_own_doing": _KILLED,
    "test_loopback_is_the_only_interface": _SHARED_NETWORK,
    "test_an_agent_reaches_nothing_but_its_port_and_a_job_not_even_that": _SHARED_NETWORK,
    "test_killing_the_service_kills_its_job": "the service is a container of the pod, which ends with it",
    "test_a_workstation_makes_nothing_until_it_is_used_and_leaves_nothing": "its folders come and go with the pod",
    "test_tmp_and_home_last_and_are_no_other_runs": "a pod has one workstation",
    "test_a_neighbour_that_keeps_the_device_is_dead_before_the_gpu_job_is_over": "a GPU job has a pod to itself",
    "test_a_neighbour_that_is_passed_a_file_by_a_gpu_job_carries_on": "a GPU job has a pod to itself",
}
"""What docs/reference/sandbox.md lists. backends/test_kubernetes.py shows what a pod does instead."""

# A container has these for life, so such a test gets another pod.
_SMALLER = dict.fromkeys(
    (
        "test_cpu_time_stays_within_the_cores_granted",
        "test_jobs_share_their_cores",
        "test_shared_memory_counts_as_memory",
    ),
    dataclasses.replace(LIMITS, cores=1, shm_bytes=128 * MIB),
)


class RealPod:
    def __init__(self, space, maker, siblings, folder):
        self.space, self.root, self.nap = space, folder, f"9000.{secrets.randbelow(10**12)}"
        with space.node.network():
            self.pod = maker.create(PodPlan("workstation", ["sleep", self.nap], siblings, grace_seconds=1))
            assert self.pod._await_start(threading.Event())
        (folder / "memory").mkdir()
        # The node's own mounts are needed only for what is in memory.
        disk = space.empty_dir(self.pod.name, "disk")
        (folder / "disk").symlink_to("/" / disk.relative_to(space.node.root))
        for volume in (each for sibling in siblings for each in sibling.in_memory.values()):
            (folder / "memory" / volume.name).symlink_to(disk.with_name(volume.name))
        if claim := maker.settings.pod_cache_claim:
            (folder / "cache").symlink_to(space.claim_folder(claim))
        (self.pid,) = processes_with(f"sleep\0{self.nap}\0")
        self.variables = dict(
            each.split("=", 1) for each in Path(f"/proc/{self.pid}/environ").read_text().split("\0") if each
        )
        with self.network():
            self.sandbox = PodSandbox.here(self.variables, folder)
            self.sandbox.open(self.pod.digests, {"the API server": maker.api_server.split(":")})
        self.workstation = self.sandbox.workstation(folder)
        self.workstation._owner = USER, USER

    def network(self):
        return network_of(self.pid)

    def status(self):
        return self.space.get(f"pods/{self.pod.name}")["status"]

    def is_worn(self):
        """After a second restart the kubelet would make the tests wait."""
        return any(each["restartCount"] for each in self.status()["initContainerStatuses"])


class PodBench(Bench):
    """Every job runs in the pod's one workstation, whose /tmp is emptied after a job that was to have none."""

    def __init__(self, real, folder):
        super().__init__(real.sandbox, folder)
        self.real, self.work = real, real.sandbox.work_folder

    def execute(self, *arguments):
        # Our container is the jobs' user, but the test is root.
        with contextlib.suppress(FileNotFoundError):
            os.chown(self.work, USER, USER)
            for folder, name, found, _ in walk(self.work):
                if found.st_uid != USER:
                    os.chown(name, USER, USER, dir_fd=folder, follow_symlinks=False)
        try:
            return self.real.workstation.run(*arguments)
        finally:
            if not self.workstation:
                self.real.workstation.empty()

    def close(self):
        super().close()
        self.real.workstation.close()
        self.work.mkdir(exist_ok=True)
        empty_folder(self.work)


class SharedPods:
    """One for each set of limits, made when a test first needs it."""

    def __init__(self, space, maker, folders):
        self.space, self._maker, self._folders = space, maker, folders
        self._made = {}

    def bench(self, test, folder):
        if test in DIFFERENCES:
            pytest.xfail(f"in a pod this differs: {DIFFERENCES[test]}")
        limits = _SMALLER.get(test, LIMITS)
        if limits in self._made and self._made[limits].is_worn():
            self.retire(self._made.pop(limits))
        if limits not in self._made:
            self._made[limits] = self.new(self.workstation(limits))
        return PodBench(self._made[limits], folder)

    def workstation(self, limits):
        """With room for any agent."""
        image, places = (
            self.space.node.images.runtime(),
            ("/data", "/models", "/proctor", "/agent", "/home/data"),
        )
        agent = Sibling("agent", image, limits, agent=True, own_home=True, shares="jobs", places=places)
        return [Sibling("jobs", image, limits, places=places[:2]), agent]

    def new(self, siblings, maker=None):
        return RealPod(self.space, maker or self._maker, siblings, self._folders.mktemp("pod"))

    def retire(self, real):
        real.sandbox.close()
        self.space.request("DELETE", f"pods/{real.pod.name}")

    def close(self):
        for real in self._made.values():
            self.retire(real)


@contextlib.contextmanager
def shared_pods(node, folders):
    with contextlib.ExitStack() as held:
        space = held.enter_context(node.namespace())
        with pytest.MonkeyPatch.context() as patch, support.as_maker(node, patch):
            maker = held.enter_context(support.maker(space))
        yield held.enter_context(contextlib.closing(SharedPods(space, maker, folders)))
