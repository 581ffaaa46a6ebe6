"""What a dispatcher offers the controller: nothing until its runtimes have passed the self-test in a real pod."""

import functools
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import structlog

from mlproctor._admin.pools import CAUSE_LENGTH, Gpu
from mlproctor.operations import Hardware
from mlproctor.results import Runtime
from mlproctor_controller.limits import MIB
from mlproctor_controller.schemas.worker import KUBERNETES, NodeReport
from mlproctor_sandbox.backends.kubernetes import self_test
from mlproctor_sandbox.backends.kubernetes.pods import Pods
from mlproctor_sandbox.interface import DEFAULT_RUNTIME
from mlproctor_workers.pods.settings import USUAL_SLOTS, DispatcherSettings

logger = structlog.get_logger()

RETEST_SECONDS, SLOWEST_RETEST_SECONDS = 10, 300
_UNTESTED = self_test.Proven("0" * 64, {})


class Offer:
    def __init__(self, pods: Pods, settings: DispatcherSettings, tier: Hardware) -> None:
        """`tier` is the largest of its pools."""
        self._pods, self._settings = pods, settings
        self._gpu_image = (settings.pod_gpus and settings.gpu_runtime_image) or settings.runtime_image
        self._runtimes = {settings.runtime_image, self._gpu_image, *settings.runtime_images.values()}
        self._proven: dict[str, self_test.Proven] = {}
        self.trouble: str | None = "its self-test has not finished"
        model = settings.pod_gpu_model or settings.pod_gpu_resource
        self.identity = NodeReport(
            name=settings.worker_name,
            boot=secrets.token_hex(8),
            pools=list(dict.fromkeys(settings.pools)),
            slots=settings.slots or USUAL_SLOTS,
            hardware=Hardware(
                cpu_model=tier.cpu_model,
                cores=settings.pod_cores or tier.cores,
                memory_bytes=settings.pod_memory_mib * MIB if settings.pod_memory_mib else tier.memory_bytes,
            ),
            # The cluster chooses the device. These only count them.
            gpus=[
                Gpu(
                    uuid=f"{settings.worker_name[:190]}/{at}",
                    model=model,
                    memory_mib=settings.pod_gpu_memory_mib,
                )
                for at in range(settings.pod_gpus)
            ],
            sandbox=KUBERNETES,
            hosts_agents=True,
            runtime=self._runtime(settings.runtime_image, settings.runtime_image),
            unenforced=[],
            disk_room=settings.pod_disk_mib and settings.pod_disk_mib * MIB,
        )

    def report(self, trouble: str | None) -> NodeReport:
        settings, trouble = self._settings, self.trouble or trouble
        images = {DEFAULT_RUNTIME: settings.runtime_image, **settings.runtime_images}
        news: dict[str, object] = {
            "trouble": trouble and trouble[:CAUSE_LENGTH],
            "runtime": self._runtime(settings.runtime_image, settings.runtime_image),
            "runtimes": [self._runtime(name, image) for name, image in settings.runtime_images.items()],
            "packages": {name: self._packages(image) for name, image in images.items()},
            "images": [image for image in settings.agent_images if image in self._proven],
        }
        if settings.pod_gpus:
            news["gpu_runtime"] = self._runtime(self._gpu_image, self._gpu_image)
            news["gpu_packages"] = self._packages(self._gpu_image)
        return self.identity.model_copy(update=news)

    def prove(self, stop: threading.Event) -> None:
        """Until every image has passed. One that only agents use holds up nothing else once it has failed."""
        pause, wanted = RETEST_SECONDS, {*self._runtimes, *self._settings.agent_images}
        while True:
            waiting = sorted(wanted - self._proven.keys())
            with ThreadPoolExecutor() as threads:
                faults = dict(
                    zip(waiting, threads.map(lambda image: self._test(image, stop), waiting), strict=True)
                )
            vital = (faults[image] for image in waiting if image in self._runtimes)
            self.trouble = next(filter(None, vital), None) or (self.trouble and self._lease_port_fault())
            if (not self.trouble and wanted <= self._proven.keys()) or stop.wait(pause):
                return
            pause = min(2 * pause, SLOWEST_RETEST_SECONDS)

    def _test(self, image: str, stop: threading.Event) -> str | None:
        settings = self._settings
        is_usual = image in (settings.runtime_image, self._gpu_image)
        prove = functools.partial(self_test.prove, self._pods, image, numpy=is_usual, stop=stop)
        try:
            if settings.pod_gpus and image == self._gpu_image:
                # A GPU pod's template may give it another runtime class, and other nodes or policies.
                if image == settings.runtime_image and settings.gpu_pod_template:
                    prove()
                self._proven[image] = prove(gpu=True)
            else:
                self._proven[image] = prove()
        except Exception as fault:  # whatever it is, nothing has been proven
            logger.warning("an image failed its self-test, and is not offered", image=image, cause=str(fault))
            return f"the self-test failed: {fault}"
        return None

    def _lease_port_fault(self) -> str | None:
        url = httpx.URL(self._settings.lease_url)
        try:
            socket.create_connection((url.host, url.port or 80), 5).close()
        except OSError as error:
            return f"nothing answers at PROCTOR_LEASE_URL ({error}); start the gateways with --lease-port"
        return None

    def _runtime(self, name: str, image: str) -> Runtime:
        return Runtime(name=name, sha256=self._proven.get(image, _UNTESTED).sha256)

    def _packages(self, image: str) -> dict[str, str]:
        return dict(self._proven.get(image, _UNTESTED).packages)
