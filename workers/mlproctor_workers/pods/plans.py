"""Which pod a job needs, and which of its run's pods would do."""

import hashlib
import math
from enum import StrEnum

from mlproctor_controller.limits import GIB, MIB
from mlproctor_controller.schemas.agents import FOLDER, NPM, part
from mlproctor_controller.schemas.worker import Assignment
from mlproctor_sandbox.backends.kubernetes.plan import PodPlan, Sibling
from mlproctor_sandbox.interface import AGENT_FOLDER, RuntimeMissing
from mlproctor_workers.agents import mlebench, start
from mlproctor_workers.client import Lease
from mlproctor_workers.jobs.command import limits_of
from mlproctor_workers.pods.settings import DispatcherSettings
from mlproctor_workers.workspace import data_cache, shared_cache

WORKER, RUN, WORKSTATION, SERVES = (
    f"mlproctor/{name}" for name in ("worker", "run", "workstation", "serves")
)

# For a pod's whole life. One that is not busy soon ends by itself, and a mark that is put back could come too late.
_LEAVE_ALONE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_JOBS = "jobs"
_USUAL_AGENT_BYTES = GIB


class Serves(StrEnum):
    """An agent's pod has a container for its run's jobs too, which has no GPU."""

    JOBS = "jobs"
    GPU_JOBS = "gpu-jobs"
    AGENT = "agent"
    GPU_AGENT = "gpu-agent"

    @classmethod
    def own(cls, job: Assignment) -> "Serves":
        if job.agent:
            return cls.GPU_AGENT if job.gpu_uuid else cls.AGENT
        return cls.GPU_JOBS if job.gpu_uuid else cls.JOBS

    @classmethod
    def fitting(cls, job: Assignment) -> list["Serves"]:
        """The best comes first."""
        return [cls.AGENT, cls.GPU_AGENT, cls.JOBS] if cls.own(job) is cls.JOBS else [cls.own(job)]

    @property
    def has_gpu(self) -> bool:
        return self in (Serves.GPU_JOBS, Serves.GPU_AGENT)


def worker_labels(settings: DispatcherSettings) -> dict[str, str]:
    """A worker's name may be longer than a label, and have other characters."""
    return {WORKER: hashlib.sha256(settings.worker_name.encode()).hexdigest()[:16]}


def run_labels(settings: DispatcherSettings, job: Assignment) -> dict[str, str]:
    return worker_labels(settings) | {RUN: job.run, WORKSTATION: str(job.workstation)}


def within_pod(settings: DispatcherSettings, job: Assignment) -> Assignment:
    """A job must meet its quota before its pod's limit, or it could have the pod evicted and count as lost."""
    disk_mib = min(job.budget.disk_mib, settings.pod_disk_mib or job.budget.disk_mib)
    return job.model_copy(update={"budget": job.budget.model_copy(update={"disk_mib": disk_mib})})


def plan(settings: DispatcherSettings, lease: Lease) -> PodPlan:
    job = within_pod(settings, lease.assignment)
    limits, has_gpu = limits_of(job, 0), bool(job.gpu_uuid)
    inputs = {f"/{area}": shared_cache.place_of(key) for key, area in data_cache.keys_of(job).items()}
    cached = inputs if settings.pod_cache_claim else {}
    gpu_job = has_gpu and not job.agent
    image = _image(settings, job, gpu=gpu_job)
    siblings = [Sibling(_JOBS, image, limits, job.runtime, gpu_job, places=list(inputs), cached=cached)]
    if job.agent:
        spec = job.agent.spec
        if spec.image and spec.image not in settings.agent_images:
            raise RuntimeMissing(f"this worker does not offer the image {spec.image} to agents")
        agent = Sibling(
            "agent",
            spec.image or _image(settings, job, gpu=has_gpu),
            limits,
            job.runtime,
            has_gpu,
            agent=True,
            own_home=bool(spec.layout),
            own_image=bool(spec.image),
            shares=_JOBS,
            places=[*inputs, *_agents_places(lease), *[mlebench.DATA_PLACE] * bool(spec.layout)],
            cached=cached,
        )
        siblings.append(agent)
    return PodPlan(
        "workstation",
        ["proctor", "workstation"],
        siblings,
        labels=run_labels(settings, job) | {SERVES: Serves.own(job).value},
        annotations=_LEAVE_ALONE,
        disk_bytes=(0 if cached else job.input_bytes) + (_USUAL_AGENT_BYTES if job.agent else 0),
        grace_seconds=max(1, math.ceil(settings.drain_seconds)),
    )


def cache_bytes(settings: DispatcherSettings) -> int | None:
    return settings.data_cache_mib * MIB if settings.pod_cache_claim else None


def _image(settings: DispatcherSettings, job: Assignment, *, gpu: bool) -> str:
    if job.runtime is None:
        return (gpu and settings.gpu_runtime_image) or settings.runtime_image
    if job.runtime not in settings.runtime_images:
        raise RuntimeMissing(f"this worker has no image for the runtime {job.runtime!r}")
    return settings.runtime_images[job.runtime]


def _agents_places(lease: Lease) -> list[str]:
    """No more than it has, since a mount would hide what its image has there."""
    parts = {part(path) for path in lease.agent_manifest().put}
    has = {
        start.FOLDER_PLACE: FOLDER in parts,
        start.PACKAGES_PLACE: parts - {FOLDER},
        start.NPM_PLACE: NPM in parts,
    }
    return [AGENT_FOLDER, *(place for place in has if has[place])]
