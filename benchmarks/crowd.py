"""Thousands of agents and their workers, on one event loop. They send what the real ones do, as often.

Each agent waits on its run or on its job, and each job's worker waits for its orders. A worker also reports itself
and asks for more jobs. A call counts as a fault if it is refused, or if a real worker would have given it up as late.
"""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from benchmarks import load
from mlproctor.operations import MAX_WAIT_SECONDS, JobStatus, Status
from mlproctor_controller.schemas.worker import Claim, Commit, Message, NodeReport, OrdersRequest, orders_wait
from mlproctor_workers.jobs.heartbeat import RENEW_AT
from mlproctor_workers.jobs.puller import WAIT_SECONDS as CLAIM_SECONDS
from mlproctor_workers.worker import IDLE_REPORT_SECONDS

RUN, JOB, TOKEN, LEASE, NODE = (f"{kind}_{'0' * 20}" for kind in ("run", "job", "mlp", "lease", "node"))
"""Each is followed by its number."""
SLOTS = 16  # a machine of 64 cores
HELD_SECONDS = 30
COMMITS_AT_ONCE = 4
MOST_COMMIT_SECONDS = 100  # after which the rest are left, and count as not committed
PROBE_SECONDS = 0.1


def node(name: str, slots: int = SLOTS, **fields: object) -> NodeReport:
    return NodeReport(
        name=name,
        boot="first",
        pools=["easy"],
        slots=slots,
        hardware={"cpu_model": "none", "cores": 4 * slots, "memory_bytes": 2**34 * slots},
        gpus=[],
        sandbox="docker",
        runtime={"name": "python-cpu", "sha256": "0" * 64},
        unenforced=[],
        **fields,
    )


@dataclass
class Seen:
    faults: Counter[str] = field(default_factory=Counter)
    cores: dict[str, float] = field(default_factory=dict)
    idle_status_ms: list[float] = field(default_factory=list)
    status_ms: list[float] = field(default_factory=list)
    commits_a_second: float = 0


class Crowd:
    def __init__(self, port: int, pool_token: str, runs: int, lease_seconds: float) -> None:
        self._port, self._pool_token, self._runs = port, pool_token, runs
        self._wait = orders_wait(lease_seconds)
        self._late = (1 - RENEW_AT) * lease_seconds
        self._uncommitted = iter(range(runs))
        self._ending: set[int] = set()
        self._seen = Seen()

    async def live(self, cpu_seconds: Callable[[], dict[str, float]]) -> Seen:
        """They arrive evenly over one round of their calls, hold on, and then every job is committed."""
        seen, runs, workers = self._seen, range(self._runs), range(-(-self._runs // SLOTS))
        seen.idle_status_ms = await self._probe(1)
        lasting = [self._start(self._worker, n, IDLE_REPORT_SECONDS * n / len(workers)) for n in workers]
        ending = [self._start(self._job, n, self._wait * n / len(runs)) for n in runs]
        for n in runs:
            (ending if n % 2 else lasting).append(
                self._start(self._agent, n, MAX_WAIT_SECONDS * n / len(runs))
            )
        await asyncio.sleep(MAX_WAIT_SECONDS)

        began, before = time.monotonic(), cpu_seconds()
        seen.status_ms = await self._probe(HELD_SECONDS)
        took = time.monotonic() - began
        seen.cores = {part: (used - before[part]) / took for part, used in cpu_seconds().items()}

        began = time.monotonic()
        committers = [self._start(self._commit, n, 0) for n in range(COMMITS_AT_ONCE)]
        _, unfinished = await asyncio.wait(committers, timeout=MOST_COMMIT_SECONDS)
        seen.commits_a_second = len(self._ending) / (time.monotonic() - began)
        if not unfinished:
            _, unanswered = await asyncio.wait(ending, timeout=self._late)
            seen.faults.update("a call went on waiting after its job's end" for _ in unanswered)
        for task in (*lasting, *ending, *committers):
            task.cancel()
        return seen

    def _start(
        self, play: Callable[[load.Connection, int], Awaitable[None]], n: int, delay: float
    ) -> asyncio.Task:
        async def connect_and_play() -> None:
            await asyncio.sleep(delay)
            try:
                async with load.connected(self._port) as connection:
                    await play(connection, n)
            except OSError as error:
                self._seen.faults[repr(error)] += 1

        return asyncio.create_task(connect_and_play())

    async def _ask(
        self,
        connection: load.Connection,
        request: bytes,
        wait: float = 0,
        may_refuse: Callable[[bytes], bool] | None = None,
    ) -> bytes | None:
        """None if it was refused."""
        asked = time.monotonic()
        async with asyncio.timeout(wait + 60):
            status, body = await connection.ask(request)
        if time.monotonic() > asked + wait + self._late:
            self._seen.faults[f"an answer was over {self._late:.0f} s late"] += 1
        if status == 200:
            return body
        if not (may_refuse and may_refuse(body)):
            self._seen.faults[f"{status} {body[:200].decode()}"] += 1
        return None

    def _as_worker(self, route: str, message: Message) -> bytes:
        return load.post(f"/v1/worker/{route}", self._pool_token, message.model_dump_json())

    async def _agent(self, connection: load.Connection, n: int) -> None:
        """Every other one waits on its job, and must hear of its end."""
        op, about = (JobStatus.op, {"job": f"{JOB}{n}"}) if n % 2 else (Status.op, {})
        request = load.operation(f"{TOKEN}{n}", op, run=f"{RUN}{n}", wait=MAX_WAIT_SECONDS, **about)
        while body := await self._ask(connection, request, MAX_WAIT_SECONDS):
            if json.loads(body)["result"]["state"] not in ("active", "running"):
                return

    async def _job(self, connection: load.Connection, n: int) -> None:
        def has_ended(refusal: bytes) -> bool:
            return n in self._ending and json.loads(refusal)["code"] == "lease_lost"

        message = OrdersRequest(lease=f"{LEASE}{n}", run=f"{RUN}{n}", wait=self._wait)
        request = self._as_worker(f"jobs/{JOB}{n}/orders", message)
        while body := await self._ask(connection, request, self._wait, has_ended):
            if json.loads(body)["stop"]:
                self._seen.faults["a job was told to stop"] += 1
                return

    async def _worker(self, connection: load.Connection, n: int) -> None:
        news = node(f"{NODE}{n}", checkouts=[f"{RUN}{n * SLOTS + slot}" for slot in range(SLOTS)])
        report = self._as_worker("report", news)
        claim = self._as_worker(
            "claim", Claim(lease=f"spare-{n}", node=news.name, boot=news.boot, wait=CLAIM_SECONDS)
        )

        async def keep_claiming(own: load.Connection, _: int) -> None:
            while await self._ask(own, claim, CLAIM_SECONDS):
                pass

        await self._ask(connection, report)
        claiming = self._start(keep_claiming, n, 0)
        try:
            while await asyncio.sleep(IDLE_REPORT_SECONDS, True) and await self._ask(connection, report):
                pass
        finally:
            claiming.cancel()

    async def _commit(self, connection: load.Connection, _: int) -> None:
        for n in self._uncommitted:
            self._ending.add(n)
            outcome = Commit(lease=f"{LEASE}{n}", exit_code=0, wall_seconds=HELD_SECONDS)
            await self._ask(connection, self._as_worker(f"jobs/{JOB}{n}/commit", outcome))

    async def _probe(self, seconds: float) -> list[float]:
        """`status` calls at a steady rate, so that a pause of the gateway counts for as long as it lasts."""
        times: list[float] = []

        async def call(connection: load.Connection, n: int) -> None:
            asked = time.perf_counter()
            await self._ask(connection, load.operation(f"{TOKEN}{n}", Status.op, run=f"{RUN}{n}"))
            times.append(1000 * (time.perf_counter() - asked))

        # Drawn at random, or they might keep in step with the gateway's own ticks.
        chance = random.Random(0)
        calls = range(int(seconds / PROBE_SECONDS))
        await asyncio.wait(
            [self._start(call, chance.randrange(self._runs), chance.uniform(0, seconds)) for _ in calls]
        )
        return times
