"""Agents at work while each component is killed in turn, the stores go away, and another team hogs the pool.

A model of its own bounds each run's lost time from what the test saw, and must agree with the run's status.

FAULT_RUNS=500 gives the full form, with six agents and two each of gateways, workers, controllers and brokers.
FAULT_SEED gives another order of faults.
"""

import collections
import contextlib
import itertools
import os
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx
import pytest

from mlproctor import Client, Refused
from mlproctor.operations import JobStatus
from mlproctor_scoring.audit.receipts import verify_receipt
from tests.cluster import forked
from tests.cluster import lost_time_model as model
from tests.support.cluster import Cluster
from tests.support.job_starts import JobStarts
from tests.support.tasks import submission
from tests.support.waiting import until

RUNS = int(os.environ.get("FAULT_RUNS", "8"))
SEED = int(os.environ.get("FAULT_SEED", "17"))
IS_FULL = RUNS >= 100
AGENTS = 6 if IS_FULL else 3
LEASE_SECONDS = 10
BRIEF_SECONDS, LONG_SECONDS = 15, 300
LINGER_SECONDS = 3
SLOTS = 4


@dataclass
class Account:
    """What the service acknowledged to one agent."""

    run: str
    writes: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    evaluations: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)
    """For each job, when it was asked for and when that was acknowledged."""
    tags: dict = field(default_factory=dict)
    """For each job, the tag by which its starts are counted."""
    went_on_to_the_end: bool = False


@dataclass
class Lingering:
    """While a worker is about to be killed, new jobs are slow enough to be caught in the middle."""

    starts: JobStarts
    wanted: bool = False
    tags: set = field(default_factory=set)

    def until_one_runs(self, worker):
        self.tags, self.wanted = set(), True
        until(lambda: any(worker in self.starts.workers[tag] for tag in self.tags.copy()), 180)
        self.wanted = False


def examine(cluster, team, task, number, lingering):
    with (
        Client(cluster.urls[number % 2], team, retry_seconds=600) as client,
        client.begin(task) as run,
    ):
        account = Account(run.id)
        with unless_refused("run_closed"):
            work(run, account, random.Random(f"{SEED}-{number}"), lingering)
        return account


def work(run, account, choose, lingering):
    """As real agents do: a placeholder, spells of thought, notes beside a job, and a look around after a lost one."""
    for name in ("first", "second"):
        run.write(name, content := submission(choose.uniform(1, 19)).encode())
        account.writes[name] = content
    if choose.random() < 0.5:
        run.write("submission.csv", submission(25))
    time.sleep(choose.choice((0, 0, 0, 1)))
    pause, state = choose.choice((0, 0, 0.5, 2)), None
    background = choose.random() < 0.4
    while state != "succeeded":
        seconds = LINGER_SECONDS if lingering.wanted else pause
        line = f"sleep {seconds}; cp first submission.csv"
        job = start(run, account, lingering.starts, line, background)
        if seconds == LINGER_SECONDS:
            lingering.tags.add(account.tags[job.job])
        with unless_refused("run_closed"):
            while background and job.refresh().state in ("queued", "running"):
                run.write(name := f"notes-{len(account.writes)}", name)
                account.writes[name] = name.encode()
                time.sleep(0.5)
        state = account.jobs[job.job] = job.wait().state
        if state == "lost":
            look = start(run, account, lingering.starts, "ls")
            account.jobs[look.job] = look.wait().state
            if choose.random() < 0.3:
                return
    for content in (None, account.writes["second"], submission(0.5)):
        if content:
            run.write("submission.csv", content)
        with unless_refused("no_submissions_left"):
            evaluation = run.evaluate()
            account.evaluations[evaluation.evaluation] = evaluation.artifact_sha256
    account.went_on_to_the_end = True


def start(run, account, starts, line, background=False):
    asked, (tag, argv) = time.time(), starts.counted(line)
    job = run.job(argv, background=background)
    account.tags[job.job] = tag
    account.asked[job.job] = asked, time.time()
    return job


@contextlib.contextmanager
def unless_refused(code):
    try:
        yield
    except Refused as refusal:
        if refusal.code != code:
            raise


class Faults:
    """Makes the faults, and keeps its own account of when the service was down."""

    def __init__(self, cluster, lingering, tasks):
        self._cluster, self._lingering, self._tasks = cluster, lingering, tasks
        self._choose = random.Random(SEED)
        self._servers = {"redis": cluster.redis, "postgres": cluster.postgres, "s3": cluster.s3}
        self._hog, self._victim = new_team(cluster), new_team(cluster)
        self.dead, self.doubtful, self.victims, self.hogs = [], [], [], []
        self.done = collections.Counter()
        self.new_runs = threading.Lock()

    def make(self, enough):
        """Whole rounds of every fault, in a seeded order, until the runs are enough."""
        names = [*self._cluster.parts, *self._servers, "outage", "hog"]
        while not enough():
            for name in self._choose.sample(names, len(names)):
                {"outage": self._outage, "hog": self._hog_the_pool}.get(name, self._kill)(name)
                time.sleep(self._choose.uniform(0, 2))
                self.done[name] += 1

    def watch(self, over):
        """Notes whenever no gateway answered promptly, for whatever reason."""

        def answers(url):
            with contextlib.suppress(httpx.HTTPError):
                headers = {"Authorization": f"Bearer {self._cluster.token}"}
                return http.get(f"{url}/v1/workers", headers=headers).is_success

        with httpx.Client(timeout=1, trust_env=False) as http:
            last = time.time()
            while not over.wait(0.25):
                if any(map(answers, self._cluster.urls)):
                    self.doubtful += [(last, time.time())] * (time.time() - last > 1)
                    last = time.time()

    def _kill(self, name):
        if name.startswith("worker"):  # in the middle of a job, or it would show little
            self._lingering.until_one_runs(name)
        is_vital = name in ("postgres", "s3")
        self._stop([name], self._choose.uniform(*((3, 6) if is_vital else (0, 1))), is_vital)

    def _outage(self, _):
        """Across the deadline of at least one run, whose agent has a placeholder and is thinking."""
        with self._victims_run() as (run, _):
            run.write("submission.csv", submission(25))
            self._stop(["gateway-0", "gateway-1"], BRIEF_SECONDS, is_vital=True)

    def _hog_the_pool(self, _):
        with Client(self._cluster.urls[0], self._hog, retry_seconds=600) as client:
            runs = [client.begin(self._tasks[LONG_SECONDS]) for _ in range(SLOTS)]
            self.hogs += [run.id for run in runs]
            jobs = [run.job(["sleep", str(LONG_SECONDS)]) for run in runs]
            with self.new_runs:  # or fair turns would keep the last slot for the other teams
                until(lambda: all(job.refresh().state != "queued" for job in jobs), 180)
            with self._victims_run() as (run, account):
                job = start(
                    run, account, self._lingering.starts, "cp /data/sample_submission.csv submission.csv"
                )
                account.jobs[job.job] = job.wait().state
            for run in runs:
                run.finish()

    @contextlib.contextmanager
    def _victims_run(self):
        with (
            Client(self._cluster.urls[0], self._victim, retry_seconds=600) as client,
            client.begin(self._tasks[BRIEF_SECONDS]) as run,
        ):
            self.victims.append(account := Account(run.id))
            yield run, account

    def _stop(self, names, seconds, is_vital):
        parts, began = [self._servers.get(name) or self._cluster.parts[name] for name in names], time.time()
        for part in parts:
            part.kill()
        killed = time.time()
        time.sleep(seconds)
        self.dead += [(killed, time.time())] * is_vital
        for part in parts:
            part.start()
        for name in self._cluster.parts.keys() & names:
            until(self._cluster.parts[name].is_ready, 180)
        self.doubtful += [(began, time.time())] * is_vital


def new_team(cluster):
    return cluster.operator.post("/v1/tokens", {"role": "team", "name": uuid.uuid4().hex})["token"]


def check_result(cluster, account, faults):
    result, run = cluster.operator.result(account.run), cluster.operator.run(account.run)
    assert result.state == "finished"
    assert {name: run.read(name) for name in account.writes} == account.writes
    assert result.resources.jobs == len(account.jobs)
    jobs = [(cluster.operator.call(JobStatus(run=run.id, job=job)), *at) for job, at in account.asked.items()]
    least, most = model.bounds(result, jobs, faults.dead, faults.doubtful)
    assert least - 0.5 <= result.lost_seconds <= most + 0.5, (result, jobs)
    assert (result.status, result.blame, "lost_time" in result.flags) == model.status(result, jobs)
    assert {each.state for each in result.evaluations} <= {"scored"}
    if account.went_on_to_the_end:
        assert {each.evaluation: each.artifact_sha256 for each in result.evaluations} == account.evaluations
        assert len(account.evaluations) == 2
        assert result.score is None or result.score > 0
    return result


@pytest.mark.timeout(900 + 10 * RUNS)
def test_no_fault_loses_repeats_or_misjudges_anything(tmp_path):
    copies = 2 if IS_FULL else 1
    with (
        Cluster(tmp_path, copies=copies, popen=forked.popen, lease_seconds=LEASE_SECONDS) as cluster,
        JobStarts(cluster) as counter,
    ):
        tasks = {seconds: cluster.new_task(wall_seconds=seconds) for seconds in (BRIEF_SECONDS, LONG_SECONDS)}
        accounts, over, calm = [], threading.Event(), threading.Event()
        watch = ["audit", "watch", "--state", tmp_path / "watch.json"]
        assert cluster.proctor(*watch).returncode == 0
        numbers, lingering = itertools.count(), Lingering(counter)

        def keep_examining(team):
            while not over.is_set():
                with faults.new_runs:
                    number = next(numbers)
                task = tasks[BRIEF_SECONDS if number % 3 == 2 else LONG_SECONDS]
                accounts.append(examine(cluster, team, task, number, lingering))

        faults = Faults(cluster, lingering, tasks)
        threading.Thread(target=faults.watch, args=[calm], daemon=True).start()
        with ThreadPoolExecutor(AGENTS) as threads:
            agents = [threads.submit(keep_examining, new_team(cluster)) for _ in range(AGENTS)]
            try:
                faults.make(
                    lambda: (faults.done and len(accounts) >= RUNS) or any(each.done() for each in agents)
                )
            finally:
                over.set()
            for agent in agents:
                agent.result()
        cluster.until_ready()

        calm.set()
        accounts += faults.victims
        listed = {each["run"]: each for each in cluster.operator.get("/v1/runs", limit=1000)}
        assert listed.keys() == {*(account.run for account in accounts), *faults.hogs}
        keys = [cluster.operator.get("/v1/audit/keys")[-1]["key"]]
        results = {account.run: check_result(cluster, account, faults) for account in accounts}
        for run in results:
            verify_receipt(cluster.operator.get(f"/v1/audit/runs/{run}/receipt"), keys)
        assert {results[account.run].status for account in faults.victims} == {"infra_failure"}
        states = {job: state for account in accounts for job, state in account.jobs.items()}
        starts = {job: len(counter.workers[tag]) for each in accounts for job, tag in each.tags.items()}
        assert {starts[job] for job, state in states.items() if state == "succeeded"} == {1}
        assert max(starts[job] for job in states) == 1
        assert "lost" in states.values()
        evaluations = sum(len(each["evaluations"]) for each in listed.values())
        assert len(list(tmp_path.glob("grader/submissions/*"))) == evaluations
        until(lambda: not cluster.containers())
        assert cluster.operator.post("/v1/audit/check")["problems"] == []
        assert cluster.proctor(*watch).returncode == 0
        statuses = collections.Counter(str(each.status) for each in results.values())
        print("runs", dict(statuses), "jobs", dict(collections.Counter(map(str, states.values()))))
        print("faults", dict(faults.done))
