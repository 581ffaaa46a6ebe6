"""Our container in a run's pod. It runs the jobs that it is handed, and has no credential but their leases."""

import os
import threading
import time

import httpx
import structlog

from mlproctor._admin.pools import CAUSE_LENGTH
from mlproctor_sandbox.backends.kubernetes import server
from mlproctor_sandbox.backends.kubernetes.plan import CACHE, OWN, SIBLINGS_VARIABLE
from mlproctor_sandbox.backends.kubernetes.sandbox import PodSandbox
from mlproctor_sandbox.host import hardware
from mlproctor_sandbox.host.disk import empty_folder
from mlproctor_sandbox.interface import Gpu, SandboxError, SandboxUnavailable
from mlproctor_workers.agents.relay import Relay
from mlproctor_workers.client import GatewayClient, Lease, LeaseLost
from mlproctor_workers.jobs import other_pod
from mlproctor_workers.jobs.execution import Execution
from mlproctor_workers.jobs.gpus import Gpus
from mlproctor_workers.jobs.resources import JobResources
from mlproctor_workers.jobs.slots import Slots
from mlproctor_workers.pods import handover
from mlproctor_workers.pods.handover import Handover
from mlproctor_workers.workspace.checkout import Checkout
from mlproctor_workers.workspace.data_cache import DataCache
from mlproctor_workers.workspace.shared_cache import SharedCache

logger = structlog.get_logger()

_LOOK_SECONDS = 0.1
_GPU = Gpu("the pod's", "", memory_mib=0, minor=-1)


def serve(stop: threading.Event) -> None:
    if SIBLINGS_VARIABLE not in os.environ:
        raise SandboxUnavailable("this runs only in a pod that a worker has made; start `proctor worker`")
    Workstation(PodSandbox.here()).serve(stop)


class _MountedCheckout(Checkout):
    def discard(self) -> None:
        self._reset()
        empty_folder(self.root)


class Workstation:
    def __init__(self, sandbox: PodSandbox) -> None:
        self._sandbox = sandbox
        self._checkout = _MountedCheckout(sandbox.work_folder, sandbox.workstation(OWN))
        self._transport = httpx.HTTPTransport(verify=False, limits=httpx.Limits(max_connections=None))
        self._slots = Slots()
        self._resources: JobResources | None = None
        self._lock = threading.Lock()
        self._name = ""
        self._seen: set[str] = set()
        self._busy: list[Lease] = []
        self._ends_at = time.monotonic() + server.ORPHAN_SECONDS
        self._is_closed = self._has_gpu = False

    def serve(self, stop: threading.Event) -> None:
        """Until it has been idle for long enough. When `stop` is set, jobs end `lost` with their files saved."""
        with server.serving(self._sandbox, {handover.ROUTE: self._receive}):
            while True:
                time.sleep(_LOOK_SECONDS)
                with self._lock:
                    if stop.is_set() and not self._slots.closed:
                        self._is_closed = True
                        self._slots.close(
                            f"the pod {self._name} was deleted or evicted, as happens when its node is drained"
                        )
                    # A call to a gateway that has vanished can hang for far longer than its lease lasts.
                    is_busy = any(lease.seconds_left() > 0 for lease in self._busy)
                    if not is_busy and (self._is_closed or time.monotonic() > self._ends_at):
                        self._is_closed = True
                        return

    def _receive(self, call: server.Call) -> bool:
        given = Handover.model_validate(call.json())
        job = given.assignment
        job = job.model_copy(update={"gpu_uuid": job.gpu_uuid and _GPU.uuid})
        lease = Lease(
            GatewayClient(given.url, given.lease, self._transport), given.lease, job, time.monotonic()
        )
        with self._lock:
            if self._is_closed or job.job in self._seen:
                return job.job in self._seen
            resources = self._resources = self._resources or self._prepare(given)
            self._name, self._has_gpu = given.pod, self._has_gpu or bool(job.gpu_uuid)
            self._seen.add(job.job)
            self._busy.append(lease)
        try:
            is_ours = lease.take(given.pod, given.preparation, hardware.describe().cpu_model)
        except BaseException as trouble:
            self._seen.discard(job.job)  # or the next dispatcher would be told that it is running
            self._leave(lease, given)
            if isinstance(trouble, LeaseLost) and trouble.__cause__:
                raise SandboxError(
                    f"it cannot reach the gateway's lease port at {given.url} ({trouble.__cause__})"
                ) from trouble
            raise
        if is_ours:
            threading.Thread(
                target=self._run, args=(resources, lease, given), name="job", daemon=True
            ).start()
        else:
            self._leave(lease, given)
        return True

    def _run(self, resources: JobResources, lease: Lease, given: Handover) -> None:
        try:
            Execution(resources, lease, self._checkout).run()
        except Exception:  # its lease will lapse
            logger.exception("could not end a job", job=lease.assignment.job)
            self._is_closed = True
        finally:
            self._leave(lease, given)

    def _leave(self, lease: Lease, given: Handover) -> None:
        with self._lock:
            self._busy.remove(lease)
            # An idle pod would hold its GPU at no charge to the run.
            self._is_closed |= self._has_gpu and not self._busy
            self._ends_at = time.monotonic() + given.idle_seconds

    def _prepare(self, given: Handover) -> JobResources:
        (scratch := OWN / "drafts").mkdir()
        gpus = Gpus(
            self._sandbox,
            [_GPU],
            scratch,
            lambda: self._slots.running,
            tested="when used" if given.tests_gpu else "never",
        )
        data = (
            DataCache(OWN / "data", 2**62)
            if given.cache_bytes is None
            else SharedCache(CACHE, given.cache_bytes)
        )
        return JobResources(
            self._sandbox,
            data,
            self._slots,
            gpus,
            scratch,
            lambda: None,
            Relay(given.url),
            self._after_fault,
            self._sandbox.misuse,
            is_in_pod=True,
            await_files=other_pod.await_its_files,
            give_files=other_pod.give_it_files,
        )

    def _after_fault(self, fault: Exception) -> str:
        """The run's next job gets another pod. Only a sandbox's errors are written for an agent to read."""
        self._is_closed = True
        cause = fault if isinstance(fault, SandboxError) else type(fault).__name__
        return f"the pod {self._name} failed: {cause}".replace("\0", "")[:CAUSE_LENGTH]
