"""What the cluster is asked for, for one pod. It meets the `restricted` Pod Security Standard."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mlproctor_sandbox.backends.kubernetes.keepers import ENTRYPOINT
from mlproctor_sandbox.backends.kubernetes.plan import (
    ADDRESS_VARIABLE,
    CACHE,
    DISK,
    KEEPER_VARIABLE,
    OUR_CONTAINER,
    OWN,
    PORT,
    SECRET_VARIABLE,
    SIBLINGS_VARIABLE,
    USER,
    PodPlan,
    Sibling,
)
from mlproctor_sandbox.backends.kubernetes.settings import PodSettings
from mlproctor_sandbox.interface import IMAGE_HOME, SandboxUnavailable
from mlproctor_sandbox.process.mounts import AGENT_HOME_BYTES, most_block_bytes, whole_pages

KIND_LABEL = "mlproctor/pod"

_MIB, _GIB = 2**20, 2**30
# Our container's share of each pod. It may use up to a whole core of what the others leave idle.
_OUR_MILLICORES, _OUR_MEMORY_BYTES = 250, 2 * _GIB
# CUDA images set this to `all`, which a node whose default runtime is NVIDIA's would obey.
_NO_GPU = {"NVIDIA_VISIBLE_DEVICES": "void"}
# A mesh's proxy brings credentials, and accepts every connection, so that a closed network would look open.
_NO_MESH_LABELS = {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}
_NO_MESH_ANNOTATIONS = {"linkerd.io/inject": "disabled"}
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
}

# The kubelet gives every container a writable file of the node, which no quota counts. So it is put in a folder
# that cannot be entered, on a read-only mount. That mount also hides the message queues that containers share.
_SEALED, _SEALED_PLACE, _LAST_WORDS = DISK / "sealed", "/dev/mqueue", "closed/termination-log"

# The kubelet would make these folders itself, but as root's.
_LAY_OUT = """
import os, sys
os.umask(0o022)
last_words, *folders = sys.argv[1:]
for folder in (os.path.dirname(last_words), *folders):
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)
if not os.path.exists(last_words) and os.access(os.path.dirname(last_words), os.W_OK):
    open(last_words, "w").close()
os.chmod(os.path.dirname(last_words), 0)
"""
_SAVE_HOME = f"""
import os, tarfile
with tarfile.open("/tmp/{IMAGE_HOME}", "w") as archive:
    for folder, folders, files in os.walk("/home"):
        for name in (*folders, *files):
            try:
                archive.add(os.path.join(folder, name), recursive=False)
            except PermissionError:
                continue
"""


def manifest(name: str, plan: PodPlan, settings: PodSettings, pinned: Mapping[str, str]) -> dict[str, Any]:
    """`pinned` has a name by digest for some images."""
    if not settings.pod_image:
        raise SandboxUnavailable("a pod needs the service's image for our container; set PROCTOR_POD_IMAGE")
    siblings, template = plan.siblings, settings.template(gpu=plan.is_for_gpus)
    has_cache = any(each.cached for each in siblings)
    if has_cache and not settings.pod_cache_claim:
        raise SandboxUnavailable("a pod cannot mount the cache without PROCTOR_POD_CACHE_CLAIM")
    tokens = {each.name: secrets.token_hex(16) for each in siblings}
    ours = _ours(plan, settings.pod_image, tokens, has_cache)
    first = [
        _lay_out(plan, ours),
        *(_save_home(each, ours) for each in siblings if each.own_home and each.own_image),
        *(_sibling(each, tokens[each.name], _resources(each, plan, settings)) for each in siblings),
    ]
    for container in (*first, ours):
        container["image"] = pinned.get(container["image"], container["image"])
        container |= {"imagePullPolicy": settings.pod_pull_policy, "securityContext": _RESTRICTED}
    metadata = template.get("metadata", {})
    return {
        "metadata": {
            "name": name,
            "labels": {**plan.labels, **metadata.get("labels", {}), **_NO_MESH_LABELS, KIND_LABEL: plan.kind},
            "annotations": {**metadata.get("annotations", {}), **plan.annotations, **_NO_MESH_ANNOTATIONS},
        },
        "spec": {
            **template.get("spec", {}),
            "resources": _pod_resources(plan, settings),
            "initContainers": first,
            "containers": [ours],
            "volumes": _volumes(plan, settings.pod_cache_claim if has_cache else None),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": plan.grace_seconds,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
                **({"fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"} if has_cache else {}),
            },
        },
    }


def _ours(plan: PodPlan, image: str, tokens: Mapping[str, str], has_cache: bool) -> dict[str, Any]:
    variables = {
        **plan.env,
        **_NO_GPU,
        **dict.fromkeys(("HOME", "TMPDIR"), str(OWN)),
        SECRET_VARIABLE: secrets.token_hex(32),
        SIBLINGS_VARIABLE: json.dumps({tokens[each.name]: asdict(each) for each in plan.siblings}),
    }
    address = {"name": ADDRESS_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    in_memory = [folder for each in plan.siblings for folder in each.in_memory.values()]
    room = {"memory": str(_OUR_MEMORY_BYTES), "ephemeral-storage": str(2 * plan.disk_bytes + 4 * _GIB)}
    return {
        "name": OUR_CONTAINER,
        "image": image,
        "command": list(plan.command),
        "env": [*_listed(variables), address],
        "ports": [{"containerPort": PORT}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": folder.name, "mountPath": str(folder)}
            for folder in (DISK, *[CACHE] * has_cache, *in_memory)
        ],
        "resources": {"requests": {"cpu": f"{_OUR_MILLICORES}m", **room}, "limits": {"cpu": "1", **room}},
    }


def _lay_out(plan: PodPlan, ours: Mapping[str, Any]) -> dict[str, Any]:
    folders = [
        str(folder)
        for each in plan.siblings
        for folder in (OWN, each.work, each.tmp, each.image_home, *each.inputs.values())
    ]
    return {
        **{key: ours[key] for key in ("image", "volumeMounts", "resources", "terminationMessagePolicy")},
        "name": "lay-out",
        "command": ["python3", "-I", "-S", "-c", _LAY_OUT, str(_SEALED / _LAST_WORDS), *folders],
        "env": _listed(_NO_GPU),
    }


def _save_home(sibling: Sibling, ours: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{key: ours[key] for key in ("resources", "terminationMessagePolicy")},
        "name": f"{sibling.name}-home",
        "image": sibling.image,
        "command": ["python3", "-I", "-S", "-c", _SAVE_HOME],
        "env": _listed(_NO_GPU),
        "volumeMounts": [_mount("/tmp", sibling.image_home, read_only=False)],
    }


def _sibling(sibling: Sibling, token: str, resources: Mapping[str, Any]) -> dict[str, Any]:
    writable = {"/work": sibling.work, "/tmp": sibling.tmp}
    return {
        "name": sibling.name,
        "image": sibling.image,
        # As a sidecar it is started again if the kernel kills it, and is not stopped before our container.
        "restartPolicy": "Always",
        "command": [*ENTRYPOINT, *writable, *sibling.inputs],
        # Not /work, from which a relative path in the image's environment would load the job's files.
        "workingDir": "/",
        "env": _listed({KEEPER_VARIABLE: token, **({} if sibling.gpu else _NO_GPU)}),
        "terminationMessagePath": f"{_SEALED_PLACE}/{_LAST_WORDS}",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            *(_mount(place, folder, read_only=False) for place, folder in writable.items()),
            *({"name": folder.name, "mountPath": place} for place, folder in sibling.in_memory.items()),
            *(_mount(place, folder, read_only=True) for place, folder in sibling.inputs.items()),
            _mount(_SEALED_PLACE, _SEALED, read_only=True),
        ],
        "resources": resources,
    }


def _pod_resources(plan: PodPlan, settings: PodSettings) -> dict[str, dict[str, str]]:
    """The scheduler reserves all that the pod may use. Only the pod's limits can hold two containers together."""
    whole = [each for each in plan.siblings if not each.shares]
    most = {
        "cpu": f"{_OUR_MILLICORES + sum(1000 * each.limits.cores for each in whole)}m",
        "memory": str(_OUR_MEMORY_BYTES + sum(map(_memory_bytes, whole))),
    }
    # With no requests of its own, a pod has the sum of its containers'.
    return {"limits": most} if settings.pod_requests else {"limits": most, "requests": most}


def _resources(sibling: Sibling, plan: PodPlan, settings: PodSettings) -> dict[str, dict[str, str]]:
    """Siblings that share their limits may each use all of them, and are each sure of an equal part."""
    cores, memory = sibling.limits.cores, _memory_bytes(sibling)
    parts = sum(each.work == sibling.work for each in plan.siblings)
    # The kubelet holds a pod's folders to the sum of these. One that shares has only its log.
    disk = _GIB if sibling.shares else most_block_bytes(sibling.limits) + 4 * _GIB
    fixed = {"ephemeral-storage": disk, **({settings.pod_gpu_resource: 1} if sibling.gpu else {})}
    requests = {"cpu": f"{1000 * cores // parts}m", "memory": memory // parts, **fixed}
    kinds: dict[str, Mapping[Any, object]] = {
        "requests": {**requests, **settings.pod_requests},
        "limits": {"cpu": cores, "memory": memory, **fixed},
    }
    return {kind: {name: str(amount) for name, amount in each.items()} for kind, each in kinds.items()}


def _memory_bytes(sibling: Sibling) -> int:
    """With a margin, as the disk has, so that we end a job before the kernel or the kubelet ends its neighbours too."""
    return sibling.limits.memory_bytes + max(256 * _MIB, sibling.limits.memory_bytes // 32)


def _volumes(plan: PodPlan, claim: str | None) -> list[dict[str, Any]]:
    volumes: list[dict[str, Any]] = [{"name": DISK.name, "emptyDir": {}}]
    if claim:
        volumes.append({"name": CACHE.name, "persistentVolumeClaim": {"claimName": claim}})
    for each in plan.siblings:
        for place, folder in each.in_memory.items():
            size = whole_pages(AGENT_HOME_BYTES if place == "/home" else each.limits.shm_bytes)
            volumes.append({"name": folder.name, "emptyDir": {"medium": "Memory", "sizeLimit": str(size)}})
    return volumes


def _mount(place: str, folder: Path, *, read_only: bool) -> dict[str, Any]:
    volume = CACHE if folder.is_relative_to(CACHE) else DISK
    inside = str(folder.relative_to(volume))
    return {"name": volume.name, "mountPath": place, "subPath": inside, "readOnly": read_only}


def _listed(variables: Mapping[str, str]) -> list[dict[str, str]]:
    """The kubelet would expand `$(NAME)` in a value."""
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()]
