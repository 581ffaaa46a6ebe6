"""What a worker, or a pod, gives each of its jobs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlproctor_controller.schemas.worker import Changes
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Sandbox
from mlproctor_workers.agents.relay import Relay
from mlproctor_workers.client import Lease
from mlproctor_workers.jobs.gpus import Gpus
from mlproctor_workers.jobs.slots import Slots
from mlproctor_workers.workspace.data_cache import Cache


@dataclass(frozen=True)
class JobResources:
    sandbox: Sandbox
    data: Cache
    slots: Slots
    gpus: Gpus
    scratch: Path
    empty_caches: Callable[[], None]
    """Of what no job is using."""
    relay: Relay
    after_fault: Callable[[Exception], str | None]
    """Before the commit of a job that could not be run, which brings the next job. It may name the cause."""
    misuse: Callable[[float], str | None] = lambda since: None
    """What jobs have done since then to a network that they share with us. A call that broke is then their doing."""
    is_in_pod: bool = False
    await_files: Callable[[Lease, threading.Event, Capture], None] = lambda *_: None
    """Before a job is staged, for those of the run's jobs that have another checkout."""
    give_files: Callable[[Lease, Changes, int | None], Changes] = lambda _, changes, __: changes
    """To those jobs, before this one is seen to end. It returns the changes that are left for the commit."""
