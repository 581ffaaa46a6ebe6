"""A dispatcher's settings."""

import socket
from pathlib import Path

import httpx
from pydantic import Field, NonNegativeFloat, PositiveInt

from mlproctor_sandbox.backends.kubernetes.settings import PodSettings
from mlproctor_sandbox.interface import SandboxError
from mlproctor_workers.settings import NodeSettings

USUAL_SLOTS = 16


class DispatcherSettings(NodeSettings, PodSettings):
    worker_folder: Path = Path()
    worker_name: str = Field(max_length=200)
    runtime_image: str = Field()
    pod_image: str = Field()
    lease_url: str = Field(pattern=r"^http://[^/]+/?$")
    """For a dispatcher: the port of `proctor gateway --lease-port`, such as `http://gateway:8753`."""
    pod_idle_seconds: NonNegativeFloat = 120
    """How long a run keeps its pod, and so its `/tmp`, after its last job."""
    pod_cache_folder: Path | None = None
    """Where the dispatcher has the cache's claim. It fetches a GPU job's data there before a device is asked for."""
    pod_gpu_model: str | None = Field(default=None, max_length=200)
    """What results call the GPUs of these pods. By default it is the resource's name."""
    pod_gpu_memory_mib: PositiveInt = 16384
    """The memory of each of those GPUs, which is the most that a job may ask for."""
    pod_gpu_test: bool = True
    """Whether a pod tests its GPU before a job. Turn it off only for a device that is not NVIDIA's."""

    def lease_address(self) -> str:
        """As a URL for pods, which cannot look names up."""
        url = httpx.URL(self.lease_url)
        try:
            host = socket.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)[0][4][0]
        except OSError as error:
            raise SandboxError(f"PROCTOR_LEASE_URL's host cannot be looked up: {error}") from error
        return str(url.copy_with(host=host)).rstrip("/")
