"""Shows, from inside a pod, that its network is closed. All of its containers have the same network.

A refusal could mean only that nothing listens. So the addresses always include one that is known to answer.
"""

import errno
import socket
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from mlproctor_sandbox.interface import SandboxError

PATIENCE_SECONDS = 10
"""Some network plugins apply a policy only a moment after the pod has started."""
QUICK_SECONDS = 0.3
# Long enough for a lost packet to be sent again.
THOROUGH_SECONDS = 1.5

_PAUSE_SECONDS = 0.2
# What a plugin's rule gives when it rejects. Any other error is the pod's own trouble, and proves nothing.
_REJECTIONS = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EPERM, errno.EACCES)

Addresses = Mapping[str, tuple[str, int]]
"""By what each is called in a message."""


def resolved(title: str, address: str) -> dict[str, tuple[str, int]]:
    """For the pod's maker to call, since a pod cannot look names up."""
    host, _, port = address.rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise SandboxError(f"{address}, which pods must not reach, cannot be looked up: {error}") from error
    return {f"{title} at {each[4][0]} port {port}": (str(each[4][0]), int(port)) for each in found}


def require_closed(addresses: Addresses, seconds: float) -> None:
    """Each attempt has `seconds` to connect. Nothing is sent."""
    give_up = time.monotonic() + PATIENCE_SECONDS
    while reached := _reached(addresses, seconds):
        if time.monotonic() > give_up:
            raise SandboxError(
                f"its network is open: it reached {', and '.join(reached)}. Either the cluster's network "
                "plugin does not enforce NetworkPolicy, or no policy selects the pod. Use a plugin that "
                "does, such as Calico or Cilium; until then no job will run"
            )
        time.sleep(_PAUSE_SECONDS)


def _reached(addresses: Addresses, seconds: float) -> list[str]:
    with ThreadPoolExecutor(len(addresses)) as threads:
        answers = threads.map(lambda address: _connects(address, seconds), addresses.values())
        return [name for name, connects in zip(addresses, answers, strict=True) if connects]


def _connects(address: tuple[str, int], seconds: float) -> bool:
    try:
        socket.create_connection((address[0], address[1]), seconds).close()
    except TimeoutError:
        return False
    except OSError as error:
        if error.errno not in _REJECTIONS:
            raise SandboxError(f"its network could not be tested: {error}") from error
        return False
    return True
