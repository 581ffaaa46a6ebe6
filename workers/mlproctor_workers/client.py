"""A worker's calls to the gateway. Its only credential is the pool token, or in a pod its job's lease."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import httpx

from mlproctor._errors import Error
from mlproctor.operations import Area, GetTask, TaskReply
from mlproctor_controller.errors import Code
from mlproctor_controller.schemas import frames
from mlproctor_controller.schemas.agents import AgentFetchRequest
from mlproctor_controller.schemas.live import (
    Save,
    Share,
    Storable,
    StorableRequest,
    SyncAnswer,
    SyncReport,
    Writes,
    WritesRequest,
)
from mlproctor_controller.schemas.worker import (
    Artifact,
    Assignment,
    Changes,
    Claim,
    Commit,
    FetchRequest,
    Grant,
    Heartbeat,
    Leased,
    ManifestRequest,
    Message,
    NodeOrders,
    NodeReport,
    Orders,
    OrdersRequest,
    Output,
    Preparation,
    SyncKind,
    Take,
    Taken,
    orders_wait,
)

T = TypeVar("T")
InProcess = Callable[[str, str, float], object]
"""Takes a path, a message and a timeout to a gateway in this process. See `gateway/in_process.py`."""

_ROUTES = "/v1/worker"
_HEARTBEAT_TIMEOUT_SECONDS = 5  # well within a lease, so that another gateway can be tried
_TRANSFER_TIMEOUT_SECONDS = 300
_PATHS_PER_FETCH = 50_000  # the longest of them still fit in a request


class GatewayAway(Error):
    """No usable answer came; the same call may work later."""


class GatewayRefused(Error):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class LeaseLost(Error):
    pass


class GatewayClient:
    def __init__(
        self,
        url: str,
        token: str,
        transport: httpx.BaseTransport | None = None,
        in_process: InProcess | None = None,
    ) -> None:
        self.url, self._in_process = url, in_process
        self.http = httpx.Client(
            base_url=f"{url}{_ROUTES}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(_TRANSFER_TIMEOUT_SECONDS, connect=5),
            limits=httpx.Limits(max_connections=None),
            trust_env=False,
            transport=transport,
        )

    def report(self, news: NodeReport) -> NodeOrders:
        return NodeOrders.model_validate(self.post("/report", news, timeout=10))

    def claim(self, claim: Claim) -> "Lease | None":
        """A long-poll. Until it brings a job, ask again with the same lease: the answer may have been lost."""
        asked = time.monotonic()
        if answer := self.post("/claim", claim, timeout=claim.wait + _HEARTBEAT_TIMEOUT_SECONDS):
            grant = Grant.model_validate(answer)
            return Lease(self, claim.lease, grant.assignment, asked + grant.waited_seconds)
        return None

    def post(self, route: str, message: Message | None = None, **arguments: Any) -> Any:
        try:
            if message:
                body = arguments["content"] = message.model_dump_json()
                seconds = arguments.get("timeout", _TRANSFER_TIMEOUT_SECONDS)
                answer = (
                    self._in_process(_ROUTES + route, body, seconds) if self._in_process else NotImplemented
                )
                if answer is not NotImplemented:
                    return checked(answer) if isinstance(answer, httpx.Response) else answer
            return checked(self.http.post(route, **arguments)).json()
        except httpx.HTTPError as error:
            raise GatewayAway(str(error)) from error


def checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    response.read()
    try:
        refusal = response.json()
        ours = {"code", "error"} <= refusal.keys()
    except (ValueError, AttributeError):
        ours = False  # a proxy's own page
    if response.status_code in (408, 429, 502, 503, 504) or not ours:
        raise GatewayAway(f"the gateway answered {response.status_code}")
    if refusal["code"] == Code.LEASE_LOST:
        raise LeaseLost(refusal["error"])
    raise GatewayRefused(refusal["code"], refusal["error"])


class Lease:
    """The right to one job. Times count from before each request was sent, so ours ends before the controller's.

    The exception is a call for orders. It renews the lease when it arrives and says so only after its wait, so one such
    wait is taken on trust. If that call never arrived, the job outlasts its lease by as much, and can commit nothing.
    """

    def __init__(self, gateway: GatewayClient, secret: str, assignment: Assignment, asked: float) -> None:
        self._gateway = gateway
        self._secret = secret
        self._route = f"/jobs/{assignment.job}"
        self._ends = self._expected_end = asked + assignment.lease_seconds
        self.assignment = assignment
        self.deadline = asked + assignment.seconds_to_deadline

    def grant(self) -> tuple[str, Assignment]:
        """For a pod: the secret, and the assignment with its deadline counted from now."""
        left = self.deadline - time.monotonic()
        return self._secret, self.assignment.model_copy(update={"seconds_to_deadline": left})

    def take(self, pod: str, preparation: Preparation, cpu_model: str | None = None) -> bool:
        """False if another pod has the job."""
        request = Take(lease=self._secret, pod=pod, cpu_model=cpu_model, preparation=preparation)
        try:
            taken = Taken.model_validate(self._ask("take", request))
        except GatewayRefused as refusal:
            if refusal.code != Code.CONFLICT:
                raise
            return False
        self.assignment = self.assignment.model_copy(update={"gpu_seconds_left": taken.gpu_seconds_left})
        return True

    def share(self, kind: Literal[SyncKind.SAVE, SyncKind.WRITE]) -> SyncAnswer | None:
        """A long-poll. None if the run's other pod is not done yet."""
        answer = self._ask("share", Share(lease=self._secret, kind=kind))
        return None if answer is None else SyncAnswer.model_validate(answer)

    def seconds_left(self) -> float:
        return self.term_left() + self.assignment.patience_seconds

    def term_left(self) -> float:
        return max(self._ends, self._expected_end) - time.monotonic()

    def persistently(self, call: Callable[[], T]) -> T:
        """Repeat a call through an outage, for as long as the lease lasts."""
        while True:
            try:
                return call()
            except GatewayAway as away:
                if self.seconds_left() <= 0:
                    raise LeaseLost("the gateway was unavailable until the lease ended") from away
                time.sleep(0.5)

    def heartbeat(
        self, output: Output | None = None, artifact: Artifact | None = None, *, busy: bool = False
    ) -> Orders:
        beat = Heartbeat(lease=self._secret, output=output, artifact=artifact, busy=busy)
        return self._renew("heartbeat", beat)

    def renew(self) -> Orders:
        """Cheaper than a heartbeat, since the gateway does it for many jobs at once."""
        return self._renew("orders", OrdersRequest(lease=self._secret, run=self.assignment.run))

    def await_orders(self, after_sync: int) -> Orders:
        """A long-poll."""
        wait, term = orders_wait(self.assignment.lease_seconds), self.assignment.lease_seconds
        self._expected_end = min(self._ends, time.monotonic() + term) + wait
        request = OrdersRequest(lease=self._secret, run=self.assignment.run, wait=wait, after_sync=after_sync)
        return self._renew("orders", request, wait)

    def _renew(self, route: str, message: Message, wait: float = 0) -> Orders:
        asked = time.monotonic()
        timeout = wait + max(0.1, min(_HEARTBEAT_TIMEOUT_SECONDS, self.seconds_left()))
        orders = Orders.model_validate(self._gateway.post(f"{self._route}/{route}", message, timeout=timeout))
        self._ends = max(self._ends, asked + orders.lease_seconds)
        return orders

    def manifest(self, area: Area, since: int = 0) -> Changes:
        version = self.assignment.workspace_version
        request = ManifestRequest(lease=self._secret, area=area, since=since, version=version)
        return Changes.model_validate(self._ask("manifest", request))

    def catch_up(self, since: int) -> Writes:
        """From here on, the job's `/work` is the latest version."""
        writes = Writes.model_validate(self._ask("writes", WritesRequest(lease=self._secret, since=since)))
        self.assignment = self.assignment.model_copy(update={"workspace_version": writes.version})
        return writes

    def fetch(self, area: Area, paths: Sequence[str]) -> Iterator[tuple[memoryview, int]]:
        """The files in order, as `frames.Unpacker` gives them."""
        for start in range(0, len(paths), _PATHS_PER_FETCH):
            some, version = list(paths[start : start + _PATHS_PER_FETCH]), self.assignment.workspace_version
            yield from self._fetch(
                "fetch", FetchRequest(lease=self._secret, area=area, paths=some, version=version)
            )

    def task(self, run_token: str) -> TaskReply:
        """As the run's agent is given it, and under the same token."""
        ask = functools.partial(
            self._gateway.post,
            f"{self._gateway.url}/v1/ops",
            json={"op": GetTask.op, "run": self.assignment.run},
            headers={"Authorization": f"Bearer {run_token}"},
        )
        return TaskReply.model_validate(self.persistently(ask)["result"])

    def agent_manifest(self) -> Changes:
        return Changes.model_validate(self._ask("agent-manifest", Leased(lease=self._secret)))

    def fetch_agent(self, paths: Sequence[str]) -> Iterator[tuple[memoryview, int]]:
        return self._fetch("agent-fetch", AgentFetchRequest(lease=self._secret, paths=list(paths)))

    def _fetch(self, route: str, request: Message) -> Iterator[tuple[memoryview, int]]:
        unpacker, body = frames.Unpacker(), request.model_dump_json()
        try:
            with self._gateway.http.stream("POST", f"{self._route}/{route}", content=body) as response:
                for chunk in checked(response).iter_bytes():
                    yield from unpacker.feed(chunk)
        except httpx.HTTPError as error:
            raise GatewayAway(str(error)) from error

    def upload(
        self, files: Sequence[Path], hashes: Sequence[str] = (), *, artifact: bool = False
    ) -> list[str]:
        """Gives the hashes that were stored. With `hashes`, a file's size does not lengthen the wait for the answer."""
        size = sum(file.stat().st_size for file in files)
        route, about = f"{self._route}/upload", {"lease": self._secret, "size": size, "artifact": artifact}

        def send(some: list[Path], headers: dict[str, str]) -> Any:
            return self.persistently(
                lambda: self._gateway.post(
                    route, content=frames.pack_files(some), params=about, headers=headers
                )
            )

        return [sha256 for request in frames.in_requests(files, hashes) for sha256 in send(*request)]

    def storable(self, *, autosave: bool) -> Storable:
        return Storable.model_validate(
            self._ask("storable", StorableRequest(lease=self._secret, autosave=autosave))
        )

    def save(
        self, changes: Changes, writes_version: int | None, *, autosave: bool, complete: bool
    ) -> Changes:
        """Gives the changes that were taken."""
        save = Save(
            lease=self._secret,
            changes=changes,
            writes_version=writes_version,
            autosave=autosave,
            complete=complete,
        )
        return Changes.model_validate(self._ask("save", save))

    def answer(self, number: int, answer: SyncAnswer) -> None:
        self._ask("synced", SyncReport(lease=self._secret, number=number, answer=answer))

    def commit(self, **outcome: Any) -> None:
        self._ask("commit", Commit(lease=self._secret, **outcome))

    def _ask(self, route: str, message: Message) -> Any:
        return self.persistently(lambda: self._gateway.post(f"{self._route}/{route}", message))
