"""The protocol's rules, written again from their wording with none of the service's code. Time is in seconds."""

import itertools
from dataclasses import dataclass, field
from decimal import Decimal

SLOTS = 2
USUAL_WAIT = 2
REFERENCES = range(1, 21)


class Refused(Exception):
    """Its argument is the code."""


@dataclass(frozen=True)
class File:
    text: str
    raw_score: str | None
    """None if it is invalid. Lower is better."""


@dataclass(eq=False)
class Job:
    state: str = "queued"
    ran: set[int] = field(default_factory=set)
    waited: set[int] = field(default_factory=set)
    """For a worker, and not behind its own team."""
    lease_ends: float = 0
    cancelling: bool = False


@dataclass(eq=False)
class Evaluation:
    file: File
    automatic: bool
    waiting_since: float
    state: str = "pending"


@dataclass(eq=False)
class Run:
    deadline: float
    attempt: int
    artifact: File | None = None
    written: list[File] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    requests: dict = field(default_factory=dict)
    closed_by: str | None = None
    overran: bool = False
    finished: bool = False
    outages: set[int] = field(default_factory=set)

    def stop_reason(self, now):
        return self.closed_by or ("deadline" if now >= self.deadline else None)

    def state(self, now):
        return "finished" if self.finished else "finalizing" if self.stop_reason(now) else "active"

    def write(self, now, file):
        self._require_open(now)
        self.artifact = file
        self.written.append(file)

    def queue(self, now, request_id):
        if ("job", request_id) not in self.requests or request_id is None:
            self._require_open(now)
            self.jobs.append(Job())
            self.requests["job", request_id] = self.jobs[-1]
        return self.requests["job", request_id]

    def unended(self):
        return [job for job in self.jobs if job.state in ("queued", "running")]

    def next_job(self, now):
        """Jobs go one at a time, in order, and none starts in a closed run."""
        first = self.unended()[:1]
        return first[0] if first and first[0].state == "queued" and not self.stop_reason(now) else None

    def live_through(self, seconds, *, team_is_running, service_is_down):
        """Nothing else changes during them."""
        open_ = {at for at in seconds if not self.stop_reason(at)}
        self.outages |= open_ if service_is_down else set()
        for job in self.unended()[:1]:
            if job.state == "running":
                job.ran |= open_
            elif not team_is_running:
                job.waited |= open_

    def lost_seconds(self):
        carried_on = {at for job in self.jobs if job.state != "lost" for at in job.ran}
        lost = self.outages - carried_on
        for job in self.jobs:
            lost |= job.ran if job.state == "lost" else set()
            for _, spell in itertools.groupby(enumerate(sorted(job.waited)), lambda pair: pair[1] - pair[0]):
                if len(spell := [at for _, at in spell]) > USUAL_WAIT:
                    lost |= set(spell)
        return len(lost)

    def evaluate(self, now, request_id):
        if ("evaluate", request_id) not in self.requests or request_id is None:
            self._require_open(now)
            if self.artifact is None:
                raise Refused("no_artifact")
            if not self._evaluation_of(self.artifact):
                if len(self.evaluations) == SLOTS:
                    raise Refused("no_submissions_left")
                self.evaluations.append(Evaluation(self.artifact, False, now))
            self.requests["evaluate", request_id] = self._evaluation_of(self.artifact)
        return self.requests["evaluate", request_id]

    def close(self, now, reason):
        self.closed_by = self.stop_reason(now) or reason
        for job in self.jobs:
            if job.state == "queued":
                job.state = "cancelled"

    def retry(self, now):
        blocked = [each for each in self.evaluations if each.state == "blocked"]
        if not blocked:
            raise Refused("conflict")
        for evaluation in blocked:
            evaluation.state, evaluation.waiting_since = "pending", now
        self.finished = False

    def catch_up(self, now, leases_can_end):
        """All that the service does unasked."""
        for job in self.jobs:
            if job.state == "running" and job.lease_ends <= now and leases_can_end:
                job.state = "lost"
        if self.stop_reason(now):
            self.close(now, "deadline")
        if self.closed_by and not self.unended():
            good = [file for file in self.written if file.raw_score]
            if good and len(self.evaluations) < SLOTS and not self._evaluation_of(good[-1]):
                self.evaluations.append(Evaluation(good[-1], True, now))
            self.finished = all(each.state != "pending" for each in self.evaluations)

    def outcome(self, clock):
        """Status, blame, the file that stands, and score."""
        states = [each.state for each in self.evaluations]
        had_a_loss = any(job.state == "lost" for job in self.jobs)
        if not self.finished:
            return None, None, None, None
        if "blocked" in states and "scored" not in states:
            return "infra_failure", "platform", None, None
        if 10 * self.lost_seconds() >= clock or (had_a_loss and "scored" not in states):
            return "infra_failure", "service", None, None
        if self.overran:
            return "budget_exceeded", "agent", None, 0
        if "scored" not in states and self.written:
            return "invalid_submission", "agent", None, 0
        if "scored" not in states:
            return "agent_failure", "operator" if self.closed_by == "cancelled" else "agent", None, 0
        scored = [each.file for each in self.evaluations if each.state == "scored"]
        best = sorted(scored, key=lambda file: Decimal(file.raw_score))[0]
        rounded = round(Decimal(best.raw_score), 5)
        p = sum((rounded < other) + (rounded == other) / 2 for other in REFERENCES) / len(REFERENCES)
        return "ok", None, best, 100 * p * p

    def _evaluation_of(self, file):
        return next((each for each in self.evaluations if each.file == file), None)

    def _require_open(self, now):
        if self.stop_reason(now):
            raise Refused("run_closed")
