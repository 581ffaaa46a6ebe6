"""A Docker engine: what it can hold, its images, and the removal of our containers from it."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound

from mlproctor_sandbox.backends.containers.running import SETUP_SECONDS
from mlproctor_sandbox.interface import RuntimeIdentity, RuntimeMissing, SandboxError

_OWNER, _JOB = "mlproctor.owner", "mlproctor.job"
# A live worker has removed its container well within this time of its exit.
_GRACE_SECONDS = 10
_MOST_REMOVALS = 8
_ADVICE = {
    "bind source path does not exist": "The engine must see the worker's folder at the same path as the worker",
    "could not select device driver": "Install the NVIDIA Container Toolkit beside the engine, and restart it",
    "executable file not found": "A runtime image needs python3 on its PATH",
}


@dataclass(frozen=True)
class Image:
    identity: RuntimeIdentity
    environment: Mapping[str, str]

    @property
    def id(self) -> str:
        """Jobs run by id, so a tag that moves cannot make a result name the wrong runtime."""
        return f"sha256:{self.identity.sha256}"


class Engine:
    def __init__(self, owner: str, runtime: str | None) -> None:
        self.runtime = runtime
        self._owner = owner
        self._host = os.environ.get("DOCKER_HOST") or "its default socket"
        self._unremoved: set[str] = set()
        self._removals = threading.Semaphore(_MOST_REMOVALS)
        with self._blamed():
            self._settings = docker.utils.kwargs_from_env() | {"timeout": SETUP_SECONDS}
        with self.connect() as api:
            self._settings["version"] = api.api_version
            info = api.info()
        self._check(info)
        self.machine: str = info["Architecture"]
        self.has_swappiness = info.get("CgroupVersion") != "2"
        held = {"cores": "CpuCfsQuota", "memory": "MemoryLimit", "processes": "PidsLimit"}
        self.is_gvisor = "runsc" in (runtime or info.get("DefaultRuntime", ""))
        if self.is_gvisor:
            info["PidsLimit"] = False  # It counts gVisor's own threads, and not the job's.
        self.unenforced = tuple(limit for limit, feature in held.items() if not info.get(feature))

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """A client for one thread. Whatever goes wrong with it is raised as SandboxError."""
        with self._blamed(), closing(docker.APIClient(**self._settings)) as api:
            yield api

    def image(self, name: str) -> Image:
        with self.connect() as api:
            try:
                found = api.inspect_image(name)
            except NotFound:
                raise RuntimeMissing(
                    f"the Docker engine at {self._host} has no image {name}; build it or pull it there"
                ) from None
        config = found.get("Config") or {}
        if volumes := config.get("Volumes"):
            raise RuntimeMissing(
                f"the image {name} declares a volume ({', '.join(volumes)}), where a job could write without "
                "limit; build it without VOLUME"
            )
        environment = dict(entry.split("=", 1) for entry in config.get("Env") or () if "=" in entry)
        return Image(RuntimeIdentity(name, found["Id"].removeprefix("sha256:")), environment)

    def copy_out(self, image: Image, folder: str, archive: Path) -> None:
        """Write a folder of an image as a tar file, if the image has it. Nothing is run."""
        with self.connect() as api:
            made = api.create_container(image.id, ["true"], network_disabled=True, labels=self.labels())
            try:
                with suppress(NotFound):
                    chunks, _ = api.get_archive(made["Id"], folder)
                    with archive.open("wb") as file:
                        file.writelines(chunks)
            finally:
                self.remove(api, made["Id"])

    def labels(self, job: str | None = None) -> dict[str, str]:
        """`job` is given if the container is for that one alone."""
        return {_OWNER: self._owner} | ({_JOB: job} if job else {})

    def remove(self, api: Any, container: str) -> None:
        """Kill and remove a container. If that fails, `reap` tries again."""
        self._unremoved.add(container)
        with suppress(NotFound):
            try:
                api.remove_container(container, force=True)
            except APIError as error:
                if "already in progress" not in str(error):
                    raise
                api.wait(container, timeout=SETUP_SECONDS, condition="removed")
        self._unremoved.discard(container)

    def remove_soon(self, container: str) -> None:
        """Remove a container on another thread. It waits only if the engine has fallen behind."""

        def remove() -> None:
            try:
                with suppress(SandboxError), self.connect() as api:
                    self.remove(api, container)
            finally:
                self._removals.release()

        self._removals.acquire()
        # Not a daemon, so that a process which ends in good order leaves no container.
        threading.Thread(target=remove, name="remove container", daemon=False).start()

    def remove_own(self) -> None:
        with self.connect() as api:
            for container in api.containers(all=True, filters={"label": f"{_OWNER}={self._owner}"}):
                self.remove(api, container["Id"])

    def reap(self) -> None:
        with self.connect() as api:
            listed = api.containers(all=True, filters={"label": _OWNER})
            failure = None
            for container in [
                *self._unremoved.copy(),
                *(each["Id"] for each in listed if _is_abandoned(api, each)),
            ]:
                try:
                    self.remove(api, container)
                except APIError as error:
                    failure = error  # One that will not go must not shelter the rest.
            if failure:
                raise failure

    def _check(self, info: Mapping[str, Any]) -> None:
        known = sorted(info.get("Runtimes") or ())
        if self.runtime and self.runtime not in known:
            raise SandboxError(
                f"the Docker engine has no runtime called {self.runtime}; it has {', '.join(known)}"
            )
        if {"name=rootless", "name=userns"} & set(info.get("SecurityOptions") or ()):
            raise SandboxError(
                "the Docker engine remaps user ids (rootless, or userns-remap), so the worker and its jobs "
                "could not share files; use an engine that does not, or bubblewrap"
            )

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except APIError as error:
            said = str(error.explanation or error)
            advice = "".join(f". {advice}" for sign, advice in _ADVICE.items() if sign in said)
            raise SandboxError(f"the Docker engine refused: {said}{advice}") from error
        except (DockerException, HTTPException, OSError) as error:
            raise SandboxError(
                f"the Docker engine at {self._host} does not answer ({_first_cause(error)}); "
                "check that it is running, that this user may use it, and DOCKER_HOST"
            ) from error


def _is_abandoned(api: Any, listed: Mapping[str, Any]) -> bool:
    """A running container never is, since its keeper holds the time limits, and exits when its worker dies."""
    cutoff = time.time() - _GRACE_SECONDS
    if listed["State"] == "created":
        return bool(listed["Created"] + SETUP_SECONDS < cutoff)
    if listed["State"] not in ("exited", "dead"):
        return False
    try:
        ended = api.inspect_container(listed["Id"])["State"]["FinishedAt"]
    except NotFound:
        return False
    return datetime.fromisoformat(ended).timestamp() < cutoff


def _first_cause(error: BaseException) -> BaseException:
    """The SDK, requests and urllib3 each wrap the one line that says what happened."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error
