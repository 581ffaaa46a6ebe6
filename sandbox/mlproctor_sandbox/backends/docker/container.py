"""What the engine is asked for, for one container."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount

from mlproctor_sandbox.backends.docker.engine import Engine, Image
from mlproctor_sandbox.backends.docker.link import ENTRYPOINT
from mlproctor_sandbox.backends.docker.ownership import job_user
from mlproctor_sandbox.interface import Command, Limits
from mlproctor_sandbox.process.mounts import hidden_under, read_only_files, scratch_sizes

PERIOD_MICROSECONDS = 100_000


@dataclass(frozen=True)
class Plan:
    """All that a container is made from. Commands with equal plans can have the same one."""

    image: str
    mounted: list[tuple[str, int, int]]
    """Each source, with its device and inode, since a folder may be removed and made again."""
    read_only: list[tuple[str, object]]
    """Each file's place and version. A mount does not follow a file that is replaced."""
    limits: Limits
    lasts: bool

    def admits(self, other: "Plan") -> bool:
        """Whether another command can join those that are running. No mount could safely be made for it."""
        return self.lasts and replace(other, read_only=self.read_only) == self


def plan(image: Image, command: Command, tmp: Path | None, hide: Sequence[Path]) -> Plan:
    sources = [mount["Source"] for mount in _mounts(replace(command, read_only=()), tmp, hide)]
    folders = {source: os.stat(source) for source in sources if source}
    return Plan(
        image.id,
        [(source, found.st_dev, found.st_ino) for source, found in folders.items()],
        [(place, _version(file)) for place, file in read_only_files(command).items()],
        replace(command.limits, seconds=0),
        _lasts(command, tmp),
    )


def _version(file: Path) -> object:
    try:
        found = file.stat()
    except PermissionError:
        # A running job has locked /work. The engine can still mount the file, but no other plan will equal this.
        return object()
    return found.st_ino, found.st_ctime_ns


def _lasts(command: Command, tmp: Path | None) -> bool:
    """Whether its container may have more jobs. A device cannot be taken out of one, nor an agent's port."""
    return tmp is not None and command.gpu is None and command.agent is None


def visible_gpu(command: Command) -> dict[str, str]:
    """CUDA images set this to `all`, which an engine whose default runtime is NVIDIA's would obey."""
    return {"NVIDIA_VISIBLE_DEVICES": command.gpu.uuid if command.gpu else "void"}


def create(
    api: Any,
    name: str,
    engine: Engine,
    image: Image,
    command: Command,
    tmp: Path | None,
    hide: Sequence[Path],
) -> None:
    limits, scratch = command.limits, scratch_sizes(command, own_tmp=tmp is None)
    shm_bytes = scratch.pop("/dev/shm")
    # Where the image has such a folder, runc gives the new one that folder's mode instead of ours.
    owned = "mode=1777,exec,uid={},gid={}".format(*job_user())
    host = api.create_host_config(
        network_mode="none",
        # Otherwise the job is told the host's name servers and domains.
        dns=["127.0.0.1"],
        dns_search=["."],
        extra_hosts={"sandbox": "127.0.0.1"},
        ipc_mode="private",
        cgroupns="private",
        read_only=True,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        init=False,
        runtime=engine.runtime,
        log_config=LogConfig(type="none"),
        mounts=_mounts(command, tmp, hide),
        tmpfs={place: f"size={size},{owned}" for place, size in scratch.items()} or None,
        shm_size=shm_bytes,
        cpu_period=PERIOD_MICROSECONDS,
        cpu_quota=limits.cores * PERIOD_MICROSECONDS,
        mem_limit=limits.memory_bytes,
        memswap_limit=limits.memory_bytes,
        mem_swappiness=0 if engine.has_swappiness else None,
        # The keeper and a start script are in the container too.
        pids_limit=limits.processes + 2,
        device_requests=_device_requests(command),
    )
    api.create_container(
        image.id,
        name=name,
        entrypoint=ENTRYPOINT,
        # Not /work, from which a relative path in the image's environment would load the job's files.
        working_dir="/",
        user="{}:{}".format(*job_user()),
        hostname="sandbox",
        environment=visible_gpu(command),
        use_config_proxy=False,
        labels=engine.labels(None if _lasts(command, tmp) else command.label),
        # Without `detach`, the engine closes this when its one client goes away: the lifeline.
        stdin_open=True,
        stop_signal="SIGKILL",
        healthcheck={"test": ["NONE"]},
        host_config=host,
    )


def _mounts(command: Command, tmp: Path | None, hide: Sequence[Path]) -> list[Any]:
    mounts = [Mount("/tmp", str(tmp), type="bind")] if tmp else []
    for target, folder in {"/work": command.work, **command.inputs}.items():
        source = folder.resolve()
        mounts.append(Mount(target, str(source), type="bind", read_only=target != "/work"))
        for hidden in hidden_under(source, hide):
            place = f"{target}/{hidden.relative_to(source)}"
            kind, mask = ("tmpfs", None) if hidden.is_dir() else ("bind", os.devnull)
            mounts.append(Mount(place, mask, type=kind, read_only=True))
    for place, file in read_only_files(command).items():
        mounts.append(Mount(place, str(file), type="bind", read_only=True))
    return mounts


def _device_requests(command: Command) -> list[Any] | None:
    if command.gpu is None:
        return None
    capabilities = [["gpu", "compute", "utility"]]
    return [DeviceRequest(driver="nvidia", device_ids=[command.gpu.uuid], capabilities=capabilities)]
