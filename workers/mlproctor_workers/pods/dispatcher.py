"""A worker that runs no job itself. It claims jobs, hands each to its run's pod, and clears up after pods.

All that it must know is in the controller's database and the pods' labels, so the next one carries on from any step.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Collection

import structlog

from mlproctor._admin.pools import CAUSE_LENGTH
from mlproctor._errors import Error
from mlproctor.operations import Hardware
from mlproctor_controller.schemas.worker import Claim, Commit, JobCode, NodeOrders, RunningJob
from mlproctor_sandbox.backends.kubernetes.pods import Pod, PodFailed, Pods
from mlproctor_workers.client import GatewayClient, Lease, LeaseLost
from mlproctor_workers.jobs.puller import Puller
from mlproctor_workers.pods import plans
from mlproctor_workers.pods.offer import Offer
from mlproctor_workers.pods.placing import Placing
from mlproctor_workers.pods.plans import Serves
from mlproctor_workers.pods.settings import DispatcherSettings

logger = structlog.get_logger()

ROUND_SECONDS = 1
# What is not handed over by then is left to the next dispatcher.
HANDOVER_SECONDS = 10
_LOCKS = 64


class Dispatcher:
    def __init__(self, gateway: GatewayClient, settings: DispatcherSettings, tier: Hardware) -> None:
        self._gateway, self._settings = gateway, settings
        self._pods = Pods(settings)
        self._offer = Offer(self._pods, settings, tier)
        self._choosing = [threading.Lock() for _ in range(_LOCKS)]
        self._lock, self._reporting = threading.Lock(), threading.Lock()
        self._placings: dict[str, Placing] = {}
        """By job. One stays until the pods have been listed after its end."""
        self._faults: dict[str, str] = {}
        """By pod, since one that has gone cannot say why."""
        self._troubles: dict[str, str] = {}
        self._reported_trouble: str | None = "it has not reported itself yet"
        self._stopping = threading.Event()
        self.jobs: list[RunningJob] = []
        self.pod_count = 0
        self.on_loss: Callable[[], None] = lambda: None
        self.on_gpu_seconds: Callable[[float], None] = lambda seconds: None
        """Of devices that its pods have held, whether or not a run was charged."""
        self._counted_at = time.monotonic()
        self.puller = Puller(gateway, self._offer.identity, self._place)
        self.thread = threading.Thread(target=self._keep_making_rounds, name="rounds", daemon=True)

    def start(self) -> None:
        threading.Thread(
            target=self._offer.prove, args=[self._stopping], name="self-test", daemon=True
        ).start()
        self.thread.start()

    def stop(self) -> None:
        """Its pods, and their jobs, go on."""
        self._stopping.set()
        self.puller.close()
        with contextlib.suppress(Error, OSError):  # a gateway that is away gives nothing
            self._report([])
        self.puller.wait_until_idle(HANDOVER_SECONDS)

    def require_health(self) -> None:
        """It is well only once the controller knows that, since the one that it replaces is then stopped."""
        troubles = (self._offer.trouble or self._reported_trouble, *self._troubles.copy().values())
        if any(troubles):
            raise RuntimeError("; ".join(dict.fromkeys(filter(None, troubles))))

    def _place(self, lease: Lease) -> None:
        if placing := self._begin_placing(lease.assignment.job, lease.assignment.run):
            self._carry_out(placing, lambda: lease)

    def _adopt(self, job: RunningJob) -> None:
        """One that an earlier dispatcher claimed. To claim with its lease is to be given it again."""
        node = self._offer.identity
        claim = Claim(lease=job.lease, node=node.name, boot=node.boot)
        if placing := self._begin_placing(job.job, job.run):
            work = placing, lambda: self._gateway.claim(claim)
            threading.Thread(target=self._carry_out, args=work, name="adopt", daemon=True).start()

    def _begin_placing(self, job: str, run: str) -> Placing | None:
        with self._lock:
            if job in self._placings:
                return None
            self._placings[job] = Placing(self._pods, self._settings, run, self._lock_of(run))
            return self._placings[job]

    def _carry_out(self, placing: Placing, claim: Callable[[], Lease | None]) -> None:
        try:
            if lease := claim():
                placing.carry_out(lease, self.on_loss)
        except LeaseLost:
            pass
        except Error as trouble:  # a later round finds the job again
            logger.warning("could not place a job", run=placing.run, cause=str(trouble))
        finally:
            placing.is_over = True

    def _keep_making_rounds(self) -> None:
        while not self._stopping.is_set():
            try:
                self._make_round()
            except Exception as trouble:  # the gateway or the cluster may be away for a while
                if self._troubles.get("gateway") != str(trouble):
                    logger.warning("could not look after the pods", cause=str(trouble))
                self._troubles["gateway"] = str(trouble)
            else:
                self._troubles.pop("gateway", None)
            self._stopping.wait(ROUND_SECONDS)

    def _make_round(self) -> None:
        """The pods are listed between two accounts of the jobs. So a job that is in both has had its pod throughout."""
        with self._lock:
            self._placings = {job: each for job, each in self._placings.items() if not each.is_over}
        pods, before = self._list(), self.jobs
        orders = self._report(pods or [])
        self.jobs = orders.jobs
        if pods is None:
            return
        self._count_gpus([] if orders.stand_by else pods)
        if orders.stand_by:
            return
        if not self._offer.trouble:
            if self.puller.thread.ident is None:
                self.puller.thread.start()
            for job in orders.jobs:
                if job.pod is None:
                    self._adopt(job)
        self._note_faults(pods)
        living = {pod.name for pod in pods if not pod.has_ended}
        for job in orders.jobs:
            if job.pod and job.pod not in living and job in before and job.job not in self._placings:
                self._lose(job, has_gone=all(pod.name != job.pod for pod in pods))
        self._clear_away(pods, orders)
        known = {*(pod.name for pod in pods), *(job.pod for job in orders.jobs)}
        self._faults = {name: fault for name, fault in self._faults.items() if name in known}

    def _list(self) -> list[Pod] | None:
        try:
            pods = self._pods.find(plans.worker_labels(self._settings))
        except PodFailed as trouble:
            self._troubles["cluster"] = str(trouble)
            return None
        self._troubles.pop("cluster", None)
        self.pod_count = len(pods)
        return pods

    def _report(self, pods: Collection[Pod]) -> NodeOrders:
        with self._reporting:  # or an older report could overtake a newer one
            report = self._offer.report(self._troubles.get("cluster"))
            news: dict[str, object] = {"checkouts": sorted({pod.labels[plans.RUN] for pod in pods})}
            if self._stopping.is_set():
                news |= {"leaving": True, "stopped": True}
            orders = self._gateway.report(report.model_copy(update=news))
            self._reported_trouble = report.trouble
            return orders

    def _count_gpus(self, pods: Collection[Pod]) -> None:
        since, self._counted_at = self._counted_at, time.monotonic()
        held = sum(pod.holds_resources and Serves(pod.labels[plans.SERVES]).has_gpu for pod in pods)
        self.on_gpu_seconds(held * (self._counted_at - since))

    def _note_faults(self, pods: Collection[Pod]) -> None:
        """A pod that is told to stop ends its own jobs, but cannot know why."""
        for pod in pods:
            # What keeps a pod from starting is named by whoever waits for it.
            if (
                pod.name not in self._faults
                and (pod.has_failed or pod.is_leaving)
                and not self._is_awaited(pod)
            ):
                self._faults[pod.name] = fault = pod.fault() or ""
                logger.warning("a pod was lost", run=pod.labels[plans.RUN], cause=fault)
                self.on_loss()

    def _lose(self, job: RunningJob, *, has_gone: bool) -> None:
        cause = self._faults.get(job.pod or "")
        if not cause:
            cause = f"the pod {job.pod} {'was deleted' if has_gone else 'ended without it'}"
            logger.warning("a pod was lost", run=job.run, cause=cause)
            self.on_loss()
        outcome = Commit(
            lease=job.lease, code=JobCode.NODE_FAULT, cause=cause[:CAUSE_LENGTH], collected=False
        )
        with contextlib.suppress(LeaseLost):
            self._gateway.post(f"/jobs/{job.job}/commit", outcome, timeout=10)

    def _clear_away(self, pods: Collection[Pod], orders: NodeOrders) -> None:
        """An idle pod ends by itself in time. It goes sooner if it is of no more use, or may be in another's way."""
        staying = [pod for pod in pods if not (pod.is_leaving or pod.has_ended)]
        excess = len({pod.labels[plans.RUN] for pod in staying}) - self._offer.identity.slots
        excess = max(excess, sum(pod.is_unplaced for pod in staying))
        busy = {job.pod for job in orders.jobs}
        for pod in pods:
            if pod.is_leaving or pod.name in busy:
                continue
            run, has_gpu = pod.labels[plans.RUN], Serves(pod.labels[plans.SERVES]).has_gpu
            is_useless = pod.has_ended or not pod.has_started or has_gpu or run in orders.gone_runs
            with self._lock_of(run):
                if (is_useless or excess > 0) and not self._is_awaited(pod):
                    self._faults.setdefault(pod.name, "")
                    pod.remove(1)
                    excess -= not pod.has_ended

    def _is_awaited(self, pod: Pod) -> bool:
        with self._lock:
            return any(each.awaits(pod) for each in self._placings.values())

    def _lock_of(self, run: str) -> threading.Lock:
        return self._choosing[hash(run) % _LOCKS]
