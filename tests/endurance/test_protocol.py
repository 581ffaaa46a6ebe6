"""Random operations, clock jumps, restarts and lost messages: the real controller and broker against a model."""

import collections
import hashlib
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mlproctor import operations as ops
from mlproctor_broker.broker import Broker
from mlproctor_broker.platform import NoEffect, Pace, Pending, PermanentError, PlatformError, Staged
from mlproctor_controller.audit import integrity
from mlproctor_controller.errors import Refusal
from mlproctor_controller.evaluations import deliveries, submissions
from mlproctor_controller.jobs import leases, scheduling
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lifecycle import begin as begin_rules
from mlproctor_controller.lifecycle import finish as finish_rules
from mlproctor_controller.lifecycle.retry import retry_blocked
from mlproctor_controller.lost_time import heartbeat
from mlproctor_controller.runs import descriptions
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import FileEntry, Heartbeat, JobCode
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Role
from mlproctor_scoring.spec import Verdict
from tests.endurance import protocol_model as model
from tests.endurance.depth import DEPTH, SEED
from tests.support.refusals import refused
from tests.support.rules import MovableClock
from tests.support.tasks import submission

WALL, LEASE, PATIENCE, LIVE_RUNS = 3600, 1200, 1800, 2
ARTIFACT = "submission.csv"
# Two tie exactly, and two differ only before rounding.
SCORES = ["10.5", "10.5", "3.000002", "3.000001", "25"]
FILES = [model.File(submission(at), score) for at, score in enumerate(SCORES)]
FILES = [FILES[0], model.File("not a table", None), *FILES[1:], model.File("", None)]
BY_HASH = {hashlib.sha256(file.text.encode()).hexdigest(): file for file in FILES}
ENDINGS = [
    ({"exit_code": 0}, "succeeded"),
    ({"exit_code": None, "code": JobCode.NODE_DISK_FULL}, "lost"),
    ({"exit_code": 0, "peak_memory_bytes": 2**40}, "succeeded"),
    ({"exit_code": 1}, "failed"),
    ({"exit_code": None, "code": JobCode.TIME_LIMIT}, "timed_out"),
    ({"exit_code": None, "code": JobCode.MEMORY_LIMIT}, "out_of_memory"),
]
MOODS = ["answers"] * 4 + ["away", "reply lost", "slow", "broken", "broker killed"]

picks = st.integers(0, 5)
files = st.sampled_from(FILES)
request_ids = st.sampled_from([None, "a", "b", "c"])


class Killed(BaseException):
    pass


class Platform:
    pace = Pace(first=1, longest_waiting=1, longest_troubled=1, at_once=1)

    def __init__(self):
        self.mood = "answers"
        self.received = collections.Counter()

    def stage(self, delivery, blobs, notes):
        return Staged("staged", delivery.artifact_sha256)

    def submit(self, delivery, staged):
        self._fail_if({"away": NoEffect})
        self.received[delivery.tag] += 1
        self._fail_if({"reply lost": PlatformError, "broker killed": Killed})
        return f"sub-{delivery.tag}"

    def find(self, delivery, notes):
        return f"sub-{delivery.tag}" if self.received[delivery.tag] else None

    def verdict(self, delivery, submission_id):
        if self.mood != "answers":
            raise {"broken": PermanentError, "broker killed": Killed}.get(self.mood, Pending)(self.mood)
        score = BY_HASH[delivery.artifact_sha256].raw_score
        return Verdict(valid=bool(score), raw_score=score, problems=() if score else ("unreadable",))

    def _fail_if(self, faults):
        if self.mood in faults:
            raise faults[self.mood](self.mood)


@dataclass
class Held:
    """A job as its worker has it, which may be long after the controller has given it up."""

    run: model.Run
    job: model.Job
    lease: str
    left: model.File | str | None = None


class World:
    """What outlasts one example: the storage, the task, and a clock that stands still until it is moved."""

    def __init__(self, rules):
        self.rules = rules
        self.now = 0
        self._epoch = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=10)
        self.task = rules.new_task(wall_seconds=WALL)
        self.outcomes = {}
        self.restart_controller()
        self.back_at = 0
        rules.do(heartbeat.beat)

    def moment(self, seconds):
        return self._epoch + timedelta(seconds=seconds)

    def restart_controller(self):
        old = self.rules.controller
        old.database.close()
        database = MovableClock(old.settings.database_url)
        database.now = lambda _: self.moment(self.now)
        self.rules.controller = Controller(old.settings, old.queues, database)
        self.rules.do(deliveries.republish_all)


class Protocol(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.rules = world, world.rules
        for _ in range(2):  # An example that failed has left its runs open.
            world.now += 2 * WALL
            self.rules.pass_time(0)
            self.rules.sweep()
        self.rules.published.clear()
        self.team = self.rules.caller(Role.TEAM, uuid.uuid4().hex)
        self.platform = Platform()
        self.runs, self.begun_by, self.ids, self.held = [], {}, {}, []
        self.sound = True
        self.restart("worker")
        self.restart("broker")

    @property
    def now(self):
        return self.world.now

    def pick(self, at):
        """One of the last few, so that runs get long histories."""
        return self.runs[-1 - (at // 4) % len(self.runs)]

    def named(self, real_id):
        (found,) = [each for each, name in self.ids.items() if name == real_id]
        return found

    def both(self, expected, actual):
        """The two refuse alike, or give the same thing: one that is new to both, or known to both."""
        try:
            made = expected()
        except model.Refused as refusal:
            with refused(*refusal.args):
                actual()
        else:
            name = actual()
            if made:
                assert self.ids.setdefault(made, name) == name
                assert self.named(name) is made

    @initialize(request_id=request_ids, with_a_job=st.booleans())
    def first_run(self, request_id, with_a_job):
        self.begin(request_id)
        if with_a_job:
            self.queue_job(0, request_id, at_once=True)

    @rule(request_id=request_ids)
    def begin(self, request_id):
        def expected():
            if request_id is None or request_id not in self.begun_by:
                if sum(run.state(self.now) == "active" for run in self.runs) == LIVE_RUNS:
                    raise model.Refused("no_capacity")
                self.runs.append(model.Run(deadline=self.now + WALL, attempt=len(self.runs) + 1))
                self.begun_by[request_id] = self.runs[-1]
            return self.begun_by[request_id]

        request = ops.Begin(task=self.world.task, request_id=request_id)
        self.both(expected, lambda: self.rules.do(begin_rules.begin, self.team, request).run)

    @rule(at=picks, file=files)
    def write(self, at, file):
        run = self.pick(at)
        self.both(lambda: run.write(self.now, file), lambda: self.rules.write(self.ids[run], file.text))

    @rule(at=picks, file=st.none() | files, request_id=request_ids)
    def evaluate(self, at, file, request_id):
        run = self.pick(at)
        if file:
            self.write(at, file)
        self.both(
            lambda: run.evaluate(self.now, request_id),
            lambda: self.rules.evaluate(self.ids[run], request_id).id,
        )

    @rule(at=picks, request_id=request_ids, at_once=st.booleans())
    def queue_job(self, at, request_id, at_once):
        run = self.pick(at)
        self.both(
            lambda: run.queue(self.now, request_id),
            lambda: self.rules.queue_job(self.ids[run], request_id=request_id),
        )
        if at_once:
            self.claim(repeated=False)

    @precondition(lambda self: self.runs[-1].jobs)
    @rule(at=picks)
    def cancel_job(self, at):
        run = self.runs[-1]
        job = run.jobs[-1 - at % len(run.jobs)]
        self.rules.on(self.ids[run], job_requests.cancel, self.ids[job])
        job.cancelling = True
        job.state = "cancelled" if job.state == "queued" else job.state

    @precondition(lambda self: self.runs[-1].jobs or self.runs[-1].written)
    @rule(at=picks, by_operator=st.booleans())
    def finish(self, at, by_operator):
        run = self.pick(at)
        if by_operator:
            self.rules.on(self.ids[run], lambda tx, row: finish_rules.cancel(tx, self.rules.operator, row))
        else:
            self.rules.on(self.ids[run], finish_rules.close, ops.StopReason.FINISHED)
        run.close(self.now, "cancelled" if by_operator else "finished")

    @precondition(lambda self: self.runs[-1].evaluations)
    @rule(at=picks)
    def retry(self, at):
        run = self.pick(at)
        self.both(
            lambda: run.retry(self.now),
            lambda: self.rules.on(self.ids[run], lambda tx, row: retry_blocked(tx, self.rules.operator, row)),
        )

    def message(self, *, repeated):
        """The oldest on the brokers' queue. One that is repeated stays there."""
        if not self.rules.published:
            return None
        return self.rules.published[0] if repeated else self.rules.published.pop(0)

    @precondition(lambda self: any(job.state == "queued" for run in self.runs for job in run.jobs))
    @rule(repeated=st.booleans())
    def claim(self, repeated):
        waiting = {self.ids[job]: run for run in self.runs if (job := run.next_job(self.now))}
        request = self.rules.asking(lease=uuid.uuid4().hex)
        chosen = self.rules.matches([request.node]).get(request.node)
        given = self.rules.do(scheduling.claim, self.rules.worker, request, chosen)
        assert given.job in waiting if given else not waiting
        if given:
            if repeated:  # as when the answer is lost
                assert self.rules.do(scheduling.claim, self.rules.worker, request, None) == given
            job = self.named(given.job)
            job.state, job.lease_ends = "running", self.now + LEASE
            self.held.append(Held(waiting[given.job], job, request.lease))

    def under_lease(self, held, call):
        """False if the lease is gone, and so the call changed nothing."""
        if held.job.state == "running" and (self.now < held.job.lease_ends or not self.leases_can_end):
            call()
            return True
        with pytest.raises(Refusal, match="lease"):
            call()
        self.held.remove(held)
        return False

    @precondition(lambda self: self.held)
    @rule(at=picks, file=files)
    def job_writes_a_draft(self, at, file):
        held = self.held[at % len(self.held)]
        stopped = held.job.cancelling or bool(held.run.stop_reason(self.now))

        def beat():
            draft = Heartbeat(lease=held.lease, artifact=self.rules.stored(file.text))
            assert (
                self.rules.do(leases.heartbeat, self.rules.worker, self.ids[held.job], draft).stop is stopped
            )

        if self.under_lease(held, beat):
            held.job.lease_ends = self.now + LEASE
            if self.now <= held.run.deadline:
                held.left = file
                held.run.written.append(file)
            if stopped:
                by_deadline = not held.job.cancelling and held.run.stop_reason(self.now) == "deadline"
                report = {"exit_code": None, "code": JobCode.CANCELLED}
                self.commit(held, report, "timed_out" if by_deadline else "cancelled")

    @precondition(lambda self: self.held)
    @rule(
        at=picks, ending=st.sampled_from(ENDINGS), left=st.sampled_from([None, *FILES, "nothing", "a link"])
    )
    def job_ends(self, at, ending, left):
        held = self.held[at % len(self.held)]
        held.left = left or held.left
        self.commit(held, *ending)

    def commit(self, held, report, state):
        wrote = isinstance(held.left, model.File)
        put = {ARTIFACT: self.rules.file(held.left.text)} if wrote else {}
        if held.left == "a link":
            put[ARTIFACT] = FileEntry(type="symlink", target="/data/sample_submission.csv")

        def send():
            for _ in range(2):  # as when the answer is lost
                deleted = [ARTIFACT] * (held.left == "nothing")
                self.rules.commit(
                    self.ids[held.job],
                    put,
                    deleted,
                    lease=held.lease,
                    wall_seconds=len(held.job.ran),
                    **report,
                )

        if self.under_lease(held, send):
            self.held.remove(held)
            held.job.state = state
            held.run.overran |= "peak_memory_bytes" in report
            held.run.written += [held.left] * wrote
            if held.left:
                held.run.artifact = held.left if wrote else None

    @precondition(lambda self: self.rules.published)
    @rule(mood=st.sampled_from(MOODS), repeated=st.booleans())
    def process(self, mood, repeated):
        if not (name := self.message(repeated=repeated)):
            return
        evaluation, self.platform.mood = self.named(name), mood
        try:
            self.broker.process(name)
        except Killed:
            self.restart("broker")
        if evaluation.state == "pending" and mood in ("answers", "broken"):
            verdict = "scored" if evaluation.file.raw_score else "invalid"
            evaluation.state = verdict if mood == "answers" else "blocked"
        self.allow_giving_up()

    def allow_giving_up(self):
        """The protocol does not say when a silent platform is given up. It is never before patience ends."""
        for run in self.runs:
            pending = [each for each in run.evaluations if each.state == "pending"]
            if overdue := [each for each in pending if self.now >= each.waiting_since + PATIENCE]:
                blocked = {
                    each.id for each in self.rules.evaluations(self.ids[run]) if each.state == "blocked"
                }
                for evaluation in overdue:
                    evaluation.state = "blocked" if self.ids[evaluation] in blocked else "pending"

    def live_through(self, seconds, *, service_is_down):
        is_running = any(job.state == "running" for run in self.runs for job in run.jobs)
        for run in self.runs:
            span = range(self.now, self.now + seconds)
            run.live_through(span, team_is_running=is_running, service_is_down=service_is_down)
        self.world.now += seconds

    def advance(self, seconds):
        self.live_through(seconds, service_is_down=False)
        self.rules.pass_time(0)

    @rule(seconds=st.sampled_from([60, 300, 400, WALL]))
    def outage(self, seconds):
        self.live_through(1, service_is_down=False)  # it dies just before its next beat
        self.live_through(seconds, service_is_down=True)
        self.rules.do(heartbeat.beat)
        self.world.back_at = self.now

    @property
    def leases_can_end(self):
        return self.now >= self.world.back_at + LEASE

    @rule(seconds=st.sampled_from([0, 2, 60, 60, 600, LEASE, PATIENCE]), swept=st.booleans())
    def time_passes(self, seconds, swept):
        self.advance(seconds)
        if swept:
            self.sweep()

    @precondition(lambda self: self.runs[-1].jobs or self.runs[-1].written)
    @rule(off_by=st.sampled_from([0, -1, 1]))
    def deadline_nears(self, off_by):
        """Workers keep their leases meanwhile."""
        until = self.runs[-1].deadline + off_by
        while self.now < until:
            for held in list(self.held):
                beat = self.rules.worker, self.ids[held.job], Heartbeat(lease=held.lease)
                renews = not held.run.stop_reason(self.now)
                if renews and self.under_lease(
                    held, lambda beat=beat: self.rules.do(leases.heartbeat, *beat)
                ):
                    held.job.lease_ends = self.now + LEASE
            self.advance(min(until - self.now, LEASE - 60))

    @rule()
    def sweep(self):
        self.rules.sweep()
        self.allow_giving_up()
        for run in self.runs:
            run.catch_up(self.now, self.leases_can_end)
            if any(each not in self.ids for each in run.evaluations):
                self.ids[run.evaluations[-1]] = self.rules.evaluations(self.ids[run])[-1].id

    @rule(part=st.sampled_from(["queue", "worker", "broker", "controller"]))
    def restart(self, part):
        if part == "queue":
            self.rules.published.clear()
        elif part == "worker":
            self.rules.report_node(boot=uuid.uuid4().hex, unenforced=["memory"], slots=100)
            for job in (job for run in self.runs for job in run.jobs if job.state == "running"):
                job.state = "lost"
        else:
            if part == "controller":
                self.world.restart_controller()
            self.broker = Broker(self.rules.controller, {"grader": self.platform}, "broker")

    @invariant()
    def the_service_says_what_the_model_does(self):
        self.sound = False
        with self.rules.controller.read() as tx:
            for run in self.runs[-3:]:
                self.compare(tx, run)
        assert set(self.platform.received.values()) <= {0, 1}
        self.sound = True

    def compare(self, tx, run):
        row = run_lookup.find(tx, self.team, self.ids[run])
        status = descriptions.status(tx, row)
        assert (status.state, status.stop_reason) == (run.state(self.now), run.stop_reason(self.now))
        assert status.deadline == self.world.moment(run.deadline)
        assert status.submissions_left == model.SLOTS - len(run.evaluations)
        assert [job_requests.find(tx, row, self.ids[job]).state for job in run.jobs] == [
            job.state for job in run.jobs
        ]
        views = [submissions.view(tx, row, each) for each in submissions.of_run(tx, row)]
        assert [
            (BY_HASH[each.artifact_sha256], each.state, each.automatic, each.raw_score) for each in views
        ] == [
            (each.file, each.state, each.automatic, each.file.raw_score if each.state == "scored" else None)
            for each in run.evaluations
        ]

    def teardown(self):
        """Left alone with healthy parts, every run finishes, with the model's result."""
        if not self.sound:
            return
        for _ in range(10):
            self.time_passes(60, swept=True)
            while self.rules.published or any(run.next_job(self.now) for run in self.runs):
                self.claim(repeated=False)
                while self.held:
                    self.job_ends(0, ENDINGS[0], None)
                self.process("answers", repeated=False)
            if not any(run.next_job(self.now) for run in self.runs):
                break
        else:
            pytest.fail("a job waits for ever")
        self.time_passes(WALL, swept=True)
        for _ in list(self.rules.published):
            self.process("answers", repeated=False)
        self.sweep()
        for run in self.runs:
            with self.rules.controller.read() as tx:
                self.compare(tx, run)
            result = self.rules.result(self.ids[run])
            assert (result.state, result.attempt) == ("finished", run.attempt)
            assert (
                result.status,
                result.blame,
                BY_HASH.get(result.artifact_sha256),
                result.score,
            ) == run.outcome(WALL)
            assert result.lost_seconds == run.lost_seconds()
            self.world.outcomes[self.ids[run]] = (result.status, result.blame, len(run.evaluations))


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.thorough)])
@pytest.mark.timeout(300 * DEPTH)
def test_random_histories_keep_the_protocol(new_rules):
    world = World(
        new_rules(lease_seconds=LEASE, platform_patience_seconds=PATIENCE, pool_live_runs=LIVE_RUNS)
    )
    run_state_machine_as_test(
        seed(SEED)(lambda: Protocol(world)),
        settings=settings(
            max_examples=15 * DEPTH,
            stateful_step_count=40,
            phases=[Phase.generate] + [Phase.shrink] * (DEPTH > 1),  # shrinking takes minutes
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )

    logged = collections.defaultdict(list)
    for entry in world.rules.entries():
        logged[entry.get("run"), entry["kind"]].append(entry)
    for run, (status, blame, slots) in world.outcomes.items():
        assert (len(logged[run, "begin"]), len(logged[run, "artifact_frozen"])) == (1, slots)
        assert (logged[run, "result"][-1]["status"], logged[run, "result"][-1]["blame"]) == (status, blame)
    assert integrity.check(world.rules.controller).problems == []
    reached = collections.Counter((status, blame) for status, blame, _ in world.outcomes.values())
    print("runs by status and blame:", {f"{status}, {blame}": n for (status, blame), n in reached.items()})
    assert len(reached) >= (6 if DEPTH >= 10 else 3), "the histories are too shallow to reach the outcomes"
