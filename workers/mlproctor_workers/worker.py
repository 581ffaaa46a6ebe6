"""A node: reports itself to the gateway, and runs the jobs that it pulls from there."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import structlog

from mlproctor._disk import measure
from mlproctor._errors import Error
from mlproctor.operations import Hardware
from mlproctor.results import Runtime
from mlproctor_controller import limits
from mlproctor_controller.schemas.worker import NodeReport
from mlproctor_sandbox.host import hardware
from mlproctor_sandbox.host.room import stays_full
from mlproctor_sandbox.interface import DEFAULT_RUNTIME, Gpu, Sandbox
from mlproctor_workers.agents.relay import Relay
from mlproctor_workers.client import GatewayClient, Lease
from mlproctor_workers.jobs.execution import Execution
from mlproctor_workers.jobs.gpus import Gpus
from mlproctor_workers.jobs.puller import Puller
from mlproctor_workers.jobs.resources import JobResources
from mlproctor_workers.jobs.slots import Slots
from mlproctor_workers.workspace import data_cache, staging
from mlproctor_workers.workspace.checkout_cache import CheckoutCache
from mlproctor_workers.workspace.data_cache import DataCache

logger = structlog.get_logger()

REPORT_SECONDS = 2
# With no news, and no checkout that could be dropped. Each report is a write to the database.
IDLE_REPORT_SECONDS = 10
# A run may be begun the moment that its runtime is built, so news of that does not wait for the next report.
RUNTIME_LOOK_SECONDS = 0.1
COMMIT_SECONDS = 90
LEAST_FREE_BYTES = 4 * limits.MIB


@dataclass(frozen=True)
class Node:
    """`name` and `folder` are this worker's alone, and the same after a restart."""

    folder: Path
    pools: Sequence[str]
    slots: int
    name: str
    gpus: Sequence[Gpu] = ()
    gpus_unlisted: str | None = None
    """Why the machine's devices could not be listed."""
    data_cache_bytes: int = 200 * limits.GIB
    checkout_cache_bytes: int = 100 * limits.GIB


class Worker:
    def __init__(self, gateway: GatewayClient, sandbox: Sandbox, node: Node) -> None:
        self._gateway = gateway
        drafts = node.folder / "drafts"
        node.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        staging.remove(drafts)
        drafts.mkdir()
        self.checkouts = CheckoutCache(node.folder / "checkouts", node.checkout_cache_bytes, sandbox)
        self.data, slots = DataCache(node.folder / "data", node.data_cache_bytes), Slots()
        self.resources = JobResources(
            sandbox,
            self.data,
            slots,
            Gpus(sandbox, node.gpus, drafts, lambda: slots.running, node.gpus_unlisted),
            drafts,
            self._empty_caches,
            Relay(gateway.url),
            self._check_sandbox,
        )
        self._troubles: dict[str, str] = {}
        self._folder = node.folder
        self._leaving = self._stopped = False
        self._reporting, self._chores = threading.Lock(), threading.Lock()
        self._reported: NodeReport | None = None
        self._reported_at = 0.0
        self._gone = threading.Event()
        self._runtimes: list[Runtime] = []
        self._gpus: dict[str, object] = {}
        machine = hardware.describe()
        self._identity = NodeReport(
            name=node.name,
            boot=secrets.token_hex(8),
            pools=list(node.pools),
            slots=node.slots,
            hardware=Hardware(
                cpu_model=machine.cpu_model, cores=machine.cores, memory_bytes=machine.memory_bytes
            ),
            gpus=[],
            sandbox=sandbox.name,
            hosts_agents=sandbox.hosts_agents,
            runtime=Runtime(**asdict(sandbox.runtime)),
            gpu_runtime=Runtime(**asdict(sandbox.gpu_runtime)) if node.gpus else None,
            gpu_packages=dict(sandbox.packages(sandbox.gpu_runtime)) if node.gpus else {},
            unenforced=list(sandbox.unenforced),
        )
        self.puller = Puller(gateway, self._identity, self._execute)

    def start(self) -> None:
        self.report()
        threading.Thread(target=self._keep_reporting, name="report", daemon=True).start()
        retest = self.resources.gpus.keep_retesting
        threading.Thread(target=retest, args=[self._gone], name="gpus", daemon=True).start()
        self.puller.thread.start()

    def stop(self, drain_seconds: float = 0) -> None:
        """Take no more runs. Jobs that are still running after `drain_seconds` end `lost`, with their files kept."""
        drained = time.monotonic() + drain_seconds
        self._leaving = True
        if drain_seconds:
            self._announce()
            self.puller.wait_until_idle(drained - time.monotonic())
        self._stopped = True
        self._announce()
        self.puller.close()
        self.puller.wait_until_idle(drained - time.monotonic())
        self.resources.slots.close()
        self.puller.wait_until_idle(COMMIT_SECONDS)
        self._gone.set()
        self.resources.sandbox.stand_down()

    def report(self) -> None:
        with self._reporting:  # or an older report could overtake a newer one
            # With its engine away or its disk full, it would only lose every job that it took.
            unfit = next((cause for chore, cause in self._troubles.copy().items() if chore != "report"), None)
            self._runtimes, self._gpus = self._named_runtimes(), self.resources.gpus.news()
            space = measure(self._folder).bytes
            news = {
                **self._gpus,
                "checkouts": self.checkouts.runs,
                "leaving": self._leaving,
                "stopped": self._stopped,
                "trouble": unfit and unfit[:200],
                "runtimes": self._runtimes,
                "packages": self._packages(),
                "images": list(self.resources.sandbox.images()),
                "disk_room": space.room - space.room % space.reserve,  # coarse, so that it is seldom news
            }
            report, now = self._identity.model_copy(update=news), time.monotonic()
            is_idle = (
                report == self._reported and not self.checkouts.has_unused and not self.puller.is_failing
            )
            if is_idle and now < self._reported_at + IDLE_REPORT_SECONDS:
                return
            self._reported = None
            orders = self._gateway.report(report)
            self._reported, self._reported_at = report, now
        self.checkouts.trim(set(orders.gone_runs))

    def _announce(self) -> None:
        """Tell the controller what to give no more of, and fetch whatever it had given until then."""
        with contextlib.suppress(Error, OSError):  # a gateway that is away gives nothing
            self.report()
            self.puller.pull(wait=0)

    def _execute(self, lease: Lease) -> None:
        job = lease.assignment
        with self.checkouts.using(job.run, job.workstation) as checkout:
            checkout.inputs = set(data_cache.keys_of(job))
            Execution(self.resources, lease, checkout).run()

    def require_health(self) -> None:
        if troubles := dict(self._troubles):
            raise RuntimeError("; ".join(f"could not {chore}: {cause}" for chore, cause in troubles.items()))

    def find_room(self) -> None:
        if (space := measure(self._folder).bytes).room < space.reserve:
            self.data.empty(spared=self.checkouts.data_needed)
        if space.free < LEAST_FREE_BYTES and stays_full(self._folder):
            raise OSError(f"the disk of {self._folder} is full")

    def _empty_caches(self) -> None:
        self.checkouts.empty()
        self.data.empty(spared=self.checkouts.data_needed)

    def _named_runtimes(self) -> list[Runtime]:
        return [Runtime(**asdict(each)) for each in self.resources.sandbox.runtimes().values()]

    def _packages(self) -> dict[str, dict[str, str]]:
        sandbox = self.resources.sandbox
        runtimes = {DEFAULT_RUNTIME: sandbox.runtime, **sandbox.runtimes()}
        return {name: dict(sandbox.packages(runtime)) for name, runtime in runtimes.items()}

    def _await_next_report(self) -> bool:
        """False once the worker has stopped."""
        due = time.monotonic() + REPORT_SECONDS
        while not self._gone.wait(RUNTIME_LOOK_SECONDS):
            offer = (self._named_runtimes(), self.resources.gpus.news())
            if time.monotonic() >= due or offer != (self._runtimes, self._gpus):
                return True
        return False

    def _keep_reporting(self) -> None:
        while self._await_next_report():
            self._do(self.data.trim, self.resources.sandbox.reap, self.find_room, self.report)

    def _check_sandbox(self, _: Exception) -> None:
        """If its engine has died, the controller must know before it places the next job."""
        self._do(self.resources.sandbox.reap, self.report)

    def _do(self, *chores: Callable[[], None]) -> None:
        with self._chores:  # or a check that passed earlier could clear what a later one found
            for chore in chores:
                try:
                    chore()
                except Exception as trouble:  # the gateway or the engine may be away for a while
                    if chore.__name__ not in self._troubles:
                        logger.warning(f"could not {chore.__name__}", cause=str(trouble))
                    self._troubles[chore.__name__] = str(trouble)
                else:
                    self._troubles.pop(chore.__name__, None)
