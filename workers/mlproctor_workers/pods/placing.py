"""One job, from a dispatcher's claim until a pod has taken it. Until then the dispatcher keeps its lease."""

import contextlib
import threading
import time
from collections.abc import Callable

import structlog

from mlproctor._admin.pools import CAUSE_LENGTH
from mlproctor_controller.schemas.worker import JobCode, Preparation, SyncKind
from mlproctor_sandbox.backends.kubernetes.pods import ClusterUnreachable, Pod, PodFailed, Pods
from mlproctor_sandbox.interface import RuntimeMissing, SandboxError
from mlproctor_workers.client import Lease, LeaseLost
from mlproctor_workers.jobs.heartbeat import Heartbeater
from mlproctor_workers.pods import handover, plans
from mlproctor_workers.pods.plans import Serves
from mlproctor_workers.pods.settings import DispatcherSettings
from mlproctor_workers.workspace.shared_cache import SharedCache
from mlproctor_workers.workspace.staging import Interrupted

logger = structlog.get_logger()

_NO_POD = "(none)"
_RETRY_SECONDS = 1


class Placing:
    def __init__(self, pods: Pods, settings: DispatcherSettings, run: str, choosing: threading.Lock) -> None:
        """`choosing` is held by whoever makes, picks or removes a pod of this run."""
        self._pods, self._settings, self._choosing = pods, settings, choosing
        self.run = run
        self.pod: str | None = None
        self.is_over = self._is_preparing = False
        self._preparation = Preparation()

    def awaits(self, pod: Pod) -> bool:
        """Whether the job has chosen the pod, or is about to choose among its run's."""
        is_choosing = self.pod is None and not self._is_preparing
        return self.run == pod.labels[plans.RUN] and (is_choosing or self.pod == pod.name)

    def carry_out(self, lease: Lease, on_loss: Callable[[], None]) -> None:
        with Heartbeater(lease) as heartbeater, contextlib.ExitStack() as held:
            try:
                if lease.assignment.gpu_uuid:
                    self._prepare(lease, heartbeater.stop, held)
                if self._hand_over(lease, heartbeater.stop):
                    return
                code, cause = JobCode.CANCELLED, None
            except Interrupted:
                code, cause = JobCode.CANCELLED, None
            except LeaseLost:
                raise
            except Exception as fault:  # whatever it was, the job must end saying so
                code = JobCode.RUNTIME_MISSING if isinstance(fault, RuntimeMissing) else JobCode.NODE_FAULT
                cause = str(fault)[:CAUSE_LENGTH]
                job, is_odd = lease.assignment.job, not isinstance(fault, SandboxError)
                logger.warning("a job got no pod", run=self.run, job=job, cause=str(fault), exc_info=is_odd)
                on_loss()
            # A pod may have it after all, if only its answer was lost.
            if lease.take(_NO_POD, self._preparation):
                lease.commit(code=code, cause=cause, collected=False)

    def _prepare(self, lease: Lease, stop: threading.Event, held: contextlib.ExitStack) -> None:
        """A pod has its device for its whole life, so whatever can be done without that pod is done first."""
        folder, most_bytes = self._settings.pod_cache_folder, plans.cache_bytes(self._settings)
        began = fetched = time.monotonic()
        self._is_preparing = True
        try:
            if folder and most_bytes is not None:
                try:
                    held.enter_context(SharedCache(folder, most_bytes).using(lease, stop))
                finally:
                    fetched = time.monotonic()
            while lease.assignment.beside and lease.share(SyncKind.SAVE) is None:
                if stop.is_set():
                    raise Interrupted
        finally:
            self._is_preparing = False
            self._preparation = Preparation(
                data_seconds=fetched - began, work_seconds=time.monotonic() - fetched
            )

    def _hand_over(self, lease: Lease, stop: threading.Event) -> bool:
        """False if the job was stopped first."""
        passed_over: set[str] = set()
        while chosen := self._choose(lease, passed_over, stop):
            pod, is_new = chosen
            was_running = pod.has_started
            try:
                if not pod.wait(stop):
                    return False
                if pod.call(handover.ROUTE, self._message(lease, pod), 2 * lease.assignment.lease_seconds):
                    return True
                if is_new:
                    raise PodFailed(pod.fault() or f"the pod {pod.name} stopped before it took the job")
            except PodFailed:
                # An idle pod may end at any moment, and another will do as well.
                if not was_running:
                    raise
            passed_over.add(pod.name)
        return False

    def _choose(self, lease: Lease, passed_over: set[str], stop: threading.Event) -> tuple[Pod, bool] | None:
        """Also says whether the pod is new."""
        give_up = time.monotonic() + self._settings.pod_start_seconds
        while not stop.is_set():
            try:
                with self._choosing:
                    found = self._find(lease, passed_over)
                    pod = found or self._pods.create(plans.plan(self._settings, lease))
                    self.pod = pod.name
                    return pod, not found
            except ClusterUnreachable:
                if time.monotonic() > give_up:
                    raise
                stop.wait(_RETRY_SECONDS)
        return None

    def _find(self, lease: Lease, passed_over: set[str]) -> Pod | None:
        pods = self._pods.find(plans.run_labels(self._settings, lease.assignment))
        living = [pod for pod in pods if not (pod.has_ended or pod.is_leaving or pod.name in passed_over)]
        fitting = Serves.fitting(lease.assignment)
        return next((pod for kind in fitting for pod in living if pod.labels[plans.SERVES] == kind), None)

    def _message(self, lease: Lease, pod: Pod) -> object:
        settings, (secret, assignment) = self._settings, lease.grant()
        message = handover.Handover(
            lease=secret,
            assignment=plans.within_pod(settings, assignment),
            pod=pod.name,
            url=settings.lease_address(),
            idle_seconds=settings.pod_idle_seconds,
            cache_bytes=plans.cache_bytes(settings),
            tests_gpu=settings.pod_gpu_test,
            preparation=self._preparation,
        )
        return message.model_dump(mode="json")
