"""Makes, finds, waits for, calls and removes pods. Whatever goes wrong with one is raised as PodFailed."""

import json
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx
import httpx2
import lightkube
from lightkube.resources import core_v1

from mlproctor_sandbox.backends.kubernetes import faults, network, owner
from mlproctor_sandbox.backends.kubernetes.manifest import KIND_LABEL, manifest
from mlproctor_sandbox.backends.kubernetes.plan import OUR_CONTAINER, PORT, SECRET_VARIABLE, PodPlan
from mlproctor_sandbox.backends.kubernetes.server import OPEN
from mlproctor_sandbox.backends.kubernetes.settings import PodSettings
from mlproctor_sandbox.interface import PodFailed as PodFailed
from mlproctor_sandbox.interface import SandboxError, SandboxUnavailable

_API_SECONDS = 30
_CONNECT_SECONDS = 3
_LOOK_SECONDS, _SLOWEST_LOOK_SECONDS = 0.1, 2
# From the start of our container until it answers, on a busy node.
_ANSWER_SECONDS = 120
# The kubelet reports a container's end a moment after its connections break.
_NEWS_SECONDS = 3
_LASTING_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/component")


class CallFailed(PodFailed):
    """Our container answered that it could not do what was asked, as it does if the network is open."""


class PodUnreachable(PodFailed):
    """A call got no answer, though the cluster has nothing to say against the pod."""


class ClusterUnreachable(PodFailed):
    """The API server gave no answer, or failed. That says nothing about any pod."""


class Pods:
    def __init__(self, settings: PodSettings) -> None:
        """It goes through this pod's service account, or outside a cluster through KUBECONFIG."""
        self.settings = settings
        self.pinned: dict[str, str] = {}
        """A name by digest for each image that has been proven, so that a tag which moves changes nothing."""
        try:
            config = lightkube.KubeConfig.from_env().get()
        except lightkube.ConfigError as error:
            raise SandboxUnavailable(
                f"the Kubernetes sandbox needs a service account's token, or KUBECONFIG: {error}"
            ) from error
        # A proxy that is set for the outside world is no way to the API server.
        self.client = lightkube.Client(
            config, settings.pod_namespace, httpx2.Timeout(_API_SECONDS), trust_env=False
        )
        self.http = httpx.Client(trust_env=False, limits=httpx.Limits(max_connections=None))
        server = httpx.URL(self.client.config.cluster.server)
        self.api_server = f"{server.host}:{server.port or 443}"

    def close(self) -> None:
        """Its pods go on running."""
        self.client.close()
        self.http.close()

    def create(self, plan: PodPlan) -> "Pod":
        # Named here, so that it can be removed even if the answer to its creation is lost.
        wanted = manifest(f"proctor-{plan.kind}-{secrets.token_hex(6)}", plan, self.settings, self.pinned)
        wanted["metadata"]["ownerReferences"] = owner.references(self.client.namespace)
        try:
            asked: Any = core_v1.Pod.from_dict(wanted)
        except ValueError as error:
            raise PodFailed(f"PROCTOR_POD_TEMPLATE does not describe a pod: {error}") from error
        try:
            with _blamed():
                return Pod(self, self.client.create(asked).to_dict())
        except ClusterUnreachable:
            with suppress(PodFailed):
                Pod(self, wanted).remove(1)
            raise
        except PodFailed as error:
            raise PodFailed(faults.refusal(str(error.__cause__))) from error

    def find(self, labels: Mapping[str, str]) -> list["Pod"]:
        """Those that have these labels, and the ones that our templates share. Another release's do not."""
        plain, for_gpus = (
            self.settings.template(gpu=gpu).get("metadata", {}).get("labels", {}) for gpu in (False, True)
        )
        # Labels such as the chart's version change with an upgrade, which pods outlive.
        ours = {name: value for name, value in plain.items() & for_gpus.items() if name in _LASTING_LABELS}
        selector: dict[str, Any] = {KIND_LABEL: None, **ours, **labels}
        with _blamed():
            return [Pod(self, each.to_dict()) for each in self.client.list(core_v1.Pod, labels=selector)]

    def sweep(self, kind: str) -> None:
        """Remove what a killed maker left. A pod that has started ends by itself when nobody calls it."""
        for pod in self.find({KIND_LABEL: kind}):
            if not pod.is_leaving and (pod.has_ended or pod.is_overdue):
                pod.remove(1)


class Pod:
    """Its properties are as they were last read, by `wait` or `fault`."""

    def __init__(self, pods: Pods, report: faults.Report) -> None:
        self._pods, self._report = pods, report
        self.name: str = report["metadata"]["name"]
        self._disruption: str | None = None
        """Kept, since a pod that has gone cannot say why."""

    @property
    def labels(self) -> Mapping[str, str]:
        return dict(self._report["metadata"].get("labels", {}))

    @property
    def address(self) -> str | None:
        return self._status.get("podIP")

    @property
    def has_ended(self) -> bool:
        return self._status.get("phase") in ("Succeeded", "Failed")

    @property
    def has_failed(self) -> bool:
        return self._status.get("phase") == "Failed"

    @property
    def has_started(self) -> bool:
        return self._status.get("phase", "Pending") != "Pending"

    @property
    def is_unplaced(self) -> bool:
        return faults.unplaced(self._report) is not None

    @property
    def holds_resources(self) -> bool:
        """The scheduler counts all that a pod requests from when it has a node until it has ended or gone."""
        return bool(self._report["spec"].get("nodeName")) and not self.has_ended

    @property
    def is_leaving(self) -> bool:
        """It has been deleted or evicted, and may run until its grace is over."""
        return "deletionTimestamp" in self._report["metadata"]

    @property
    def is_overdue(self) -> bool:
        """It has not started, and whoever waited for it would have given up long ago."""
        made = datetime.fromisoformat(str(self._report["metadata"]["creationTimestamp"])).timestamp()
        is_old = time.time() > made + self._pods.settings.pod_start_seconds + _ANSWER_SECONDS
        return is_old and self._status.get("phase") == "Pending"

    @property
    def digests(self) -> dict[str, str]:
        """Of each container's image."""
        return {each["name"]: each["imageID"].rpartition(":")[2] for each in faults.containers(self._report)}

    def pinned_image(self, container: str) -> str | None:
        """An image that was loaded onto the node, and not pulled, has no name by which to ask for its digest."""
        found = next(each for each in faults.containers(self._report) if each["name"] == container)
        pinned: str = found["imageID"].rpartition("://")[2]
        repository, has_digest, _ = pinned.partition("@")
        return pinned if has_digest and found["image"].startswith(f"{repository}:") else None

    def wait(self, stop: threading.Event) -> bool:
        """Until it can run commands, and has found its network closed. False if `stop` was set first.

        A pod that fails is removed.
        """
        try:
            return self._await_start(stop) and self._open(stop)
        except SandboxError:
            with suppress(PodFailed):
                self.remove(1)
            raise

    def call(self, path: str, body: object = None, seconds: float = 30) -> Any:
        """Post JSON, or the file at a Path, to our container."""
        try:
            return self._post(path, body, seconds)
        except httpx.TransportError as error:
            give_up = time.monotonic() + _NEWS_SECONDS
            with suppress(ClusterUnreachable):
                while not (fault := self.fault()) and time.monotonic() < give_up:
                    time.sleep(2 * _LOOK_SECONDS)
                if fault:
                    raise PodFailed(fault) from error
            raise PodUnreachable(f"the pod {self.name} does not answer ({error!r})") from error

    def fault(self) -> str | None:
        """Why it is not running and never will, or is about to stop. Raises ClusterUnreachable."""
        found: str | None = self._disruption or "was deleted"
        with _blamed(missing_ok=True):
            self._report = self._pods.client.get(core_v1.Pod, self.name).to_dict()
            found = faults.fault(self._report)
            if self.is_leaving:
                self._disruption = found
        return found and f"the pod {self.name} {found}"

    def remove(self, seconds: int | None = None) -> None:
        """`seconds` shortens its grace. It returns at once, and the kubelet removes the containers and files."""
        with _blamed(missing_ok=True):
            self._pods.client.delete(core_v1.Pod, self.name, grace_period=seconds)

    @property
    def _status(self) -> dict[str, str]:
        return dict(self._report.get("status", {}))

    def _await_start(self, stop: threading.Event) -> bool:
        began, most = time.monotonic(), self._pods.settings.pod_start_seconds
        while True:
            waited = time.monotonic() - began
            try:
                if fault := self.fault():
                    raise PodFailed(fault)
            except ClusterUnreachable:
                if waited > most:
                    raise
            has_images = all(each.get("imageID") for each in faults.containers(self._report))
            if self._status.get("phase") == "Running" and self.address and has_images:
                return True
            if waited > most:
                if (reasons := faults.unplaced(self._report)) is not None:
                    raise PodFailed(f"the pod {self.name} could not be placed within {most:g} s{reasons}")
                raise PodFailed(f"the pod {self.name} did not start within {most:g} s{self._last_event()}")
            if stop.wait(min(_SLOWEST_LOOK_SECONDS, _LOOK_SECONDS + waited / 30)):
                return False

    def _open(self, stop: threading.Event) -> bool:
        control = network.resolved("the API server", self._pods.api_server)
        body = {"digests": self.digests, "unreachable": control}
        began = looked = time.monotonic()
        while True:
            try:
                self._post(OPEN, body, network.PATIENCE_SECONDS + _API_SECONDS)
            except httpx.TransportError as error:
                if time.monotonic() > looked + 1:
                    looked = time.monotonic()
                    with suppress(ClusterUnreachable):
                        if fault := self.fault():
                            raise PodFailed(fault) from error
                if time.monotonic() > began + _ANSWER_SECONDS:
                    raise PodUnreachable(
                        f"the pod {self.name} is running, but does not answer on port {PORT} ({error!r}); "
                        "check that the network policies let the worker or grader that made it reach it"
                    ) from error
                if stop.wait(_LOOK_SECONDS):
                    return False
            else:
                return True

    def _post(self, path: str, body: object, seconds: float) -> Any:
        if not self.address:
            raise httpx.ConnectError("it has no address")
        ours = next(each for each in self._report["spec"]["containers"] if each["name"] == OUR_CONTAINER)
        secret = next(each["value"] for each in ours["env"] if each["name"] == SECRET_VARIABLE)
        with ExitStack() as held:
            reply = self._pods.http.post(
                httpx.URL(scheme="http", host=self.address, port=PORT, path=path),
                content=held.enter_context(body.open("rb")) if isinstance(body, Path) else json.dumps(body),
                headers={"Authorization": f"Bearer {secret}"},
                timeout=httpx.Timeout(seconds, connect=_CONNECT_SECONDS),
            )
        if not reply.is_success:
            raise CallFailed(f"the pod {self.name} failed: {reply.text[:2000]}")
        return reply.json()

    def _last_event(self) -> str:
        with suppress(PodFailed), _blamed():
            events = self._pods.client.list(core_v1.Event, fields={"involvedObject.name": self.name})
            if ranked := sorted(events, key=lambda each: (each.type == "Warning", str(each.lastTimestamp))):
                return f": {ranked[-1].message}"
        return ""


@contextmanager
def _blamed(*, missing_ok: bool = False) -> Iterator[None]:
    try:
        yield
    except lightkube.ApiError as error:
        code = error.status.code or 500
        if code >= 500 or code == 429:
            raise ClusterUnreachable(f"the Kubernetes API server failed: {error}") from error
        if not (missing_ok and code == 404):
            raise PodFailed(f"the Kubernetes API server refused: {error}") from error
    except (httpx2.HTTPError, lightkube.ConfigError) as error:
        raise ClusterUnreachable(f"the Kubernetes API server does not answer ({error!r})") from error
