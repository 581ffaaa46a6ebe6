"""Proves, in a real pod, that a job there is isolated. Run as a program, this is our container in that pod."""

import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from mlproctor_sandbox.backends.kubernetes import network
from mlproctor_sandbox.backends.kubernetes.plan import OWN, PORT, ROOT, PodPlan, Sibling
from mlproctor_sandbox.backends.kubernetes.pods import Pod, PodFailed, Pods
from mlproctor_sandbox.backends.kubernetes.sandbox import PodSandbox
from mlproctor_sandbox.backends.kubernetes.server import Call, serve_until_orphaned
from mlproctor_sandbox.interface import SandboxError
from mlproctor_sandbox.process.self_test import LIMITS, prove_isolation

_KIND, _SIBLING, _ROUTE = "self-test", "runtime", "/prove"
_ANSWER_SECONDS = 300

# A cluster's admission webhooks can add to any pod, so its manifest proves none of this.
_POD_PROBE = f"""
mounts = [line.split()[4] for line in open("/proc/self/mountinfo")]
writable = [place for place in mounts if os.path.isdir(place) and os.access(place, os.W_OK)]
facts = {{
    "has no service account's token or other secret": not any("secrets" in place.split("/") for place in mounts),
    "has no variable of our container's": not any(name.startswith("MLPROCTOR_") for name in os.environ),
    "cannot see our container's files": not os.path.exists({str(ROOT)!r}),
    "can write only to /work, /tmp and /dev/shm": set(writable) <= {{"/work", "/tmp", "/dev/shm"}},
}}
failed = [fact for fact, holds in facts.items() if not holds]
if failed:
    sys.exit("a job failed the check that it " + ", and that it ".join(failed))
"""


@dataclass(frozen=True)
class Proven:
    sha256: str
    """The image's digest."""
    packages: Mapping[str, str]


def prove(
    pods: Pods, image: str, *, numpy: bool = True, gpu: bool = False, stop: threading.Event | None = None
) -> Proven:
    """Raises SandboxError, naming what does not hold. Later pods get this very image, where it can be named.

    With `gpu` the pod is made and placed as a GPU job's is. It asks for no device, since jobs may have them all.
    """
    pods.sweep(_KIND)
    pods.pinned.pop(image, None)
    services: dict[str, tuple[str, int]] = {}
    for address in pods.settings.pod_unreachable:
        services |= network.resolved(address.rpartition(":")[0], address)
    command = ["python3", "-m", "mlproctor_sandbox.backends.kubernetes.self_test"]
    siblings = [Sibling(_SIBLING, image, LIMITS)]
    pod = pods.create(PodPlan(_KIND, command, siblings, grace_seconds=1, like_gpu_pods=gpu))
    try:
        if not pod.wait(stop or threading.Event()):
            raise SandboxError("the self-test was stopped")
        with _canary(pod) as canary:
            host, port = canary.getsockname()[:2]
            services |= network.resolved("its maker", f"{host}:{port}")
            services |= network.resolved("the API server", pods.api_server)
            packages = pod.call(_ROUTE, {"unreachable": services, "numpy": numpy}, _ANSWER_SECONDS)
    finally:
        with suppress(PodFailed):
            pod.remove()
    if pinned := pod.pinned_image(_SIBLING):
        pods.pinned[image] = pinned
    return Proven(pod.digests[_SIBLING], packages)


def _canary(pod: Pod) -> socket.socket:
    """A port of our own that certainly listens, at the address from which we reach the pod."""
    family = socket.AF_INET6 if ":" in str(pod.address) else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect((pod.address, PORT))
        return socket.create_server((route.getsockname()[0], 0), family=family)


def main() -> None:
    sandbox = PodSandbox.here()

    def answer(call: Call) -> object:
        asked = call.json()
        network.require_closed(asked["unreachable"], network.THOROUGH_SECONDS)
        with sandbox.reserved(_SIBLING) as work:
            return prove_isolation(sandbox, [OWN], OWN, numpy=asked["numpy"], work=work, more=_POD_PROBE)

    serve_until_orphaned(sandbox, {_ROUTE: answer})


if __name__ == "__main__":
    main()
