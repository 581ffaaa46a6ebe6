"""With a sound service, nothing that a team and its agents do makes a run an `infra_failure`."""

import contextlib
import random

import pytest

from mlproctor import operations as ops
from mlproctor._admin.pools import Quota
from mlproctor_controller.errors import Refusal
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lost_time import heartbeat
from mlproctor_controller.runs import quotas
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.tables import Role
from tests.endurance.depth import DEPTH, SEED

pytestmark = pytest.mark.usefixtures("steady_clock")

SLOTS = 2
OWN_ENDINGS = [None, JobCode.TIME_LIMIT, JobCode.MEMORY_LIMIT, JobCode.DISK_LIMIT, JobCode.PROGRAM_NOT_FOUND]


@pytest.fixture
def database():
    return "sqlite"


class Scene:
    """One worker with two slots and one GPU, which takes a job as soon as it has room for it."""

    def __init__(self, rules, task, choose):
        self.rules, self.task, self.choose = rules, task, choose
        self.team = rules.caller(Role.TEAM, f"team-{choose.random()}")
        self.runs, self.jobs, self.running = [], [], {}
        self.begin()
        if choose.random() < 0.3:
            rules.do(quotas.set_quota, rules.operator, self.team.team, Quota(running_jobs=1))

    def begin(self):
        self.runs.append(self.rules.begin(self.task, self.team))

    def queue(self):
        run = self.choose.choice(self.runs)
        self.jobs.append((run, self.rules.queue_job(run, gpu=self.choose.random() < 0.4)))

    def write(self):
        self.rules.write(self.choose.choice(self.runs), str(self.choose.random()))

    def evaluate(self):
        self.rules.evaluate(self.choose.choice(self.runs))

    def cancel_job(self):
        for run, job in self.choose.sample(self.jobs, min(1, len(self.jobs))):
            self.rules.on(run, job_requests.cancel, job)

    def close(self):
        run = self.choose.choice(self.runs)
        if self.choose.random() < 0.5:
            self.rules.on(run, finish.close, ops.StopReason.FINISHED)
        else:
            self.rules.on(run, lambda tx, row: finish.cancel(tx, self.team, row))

    def job_ends(self):
        for job in self.choose.sample(sorted(self.running), min(1, len(self.running))):
            self.end(job, self.choose.choice(OWN_ENDINGS))

    def idle(self):
        self.rules.pass_time(self.choose.choice([1, 30, 200]))

    def end(self, job, code):
        self.rules.commit(job, code=code, lease=self.running.pop(job))

    def serve(self):
        for job, lease in list(self.running.items()):
            if self.rules.heartbeat(job, lease=lease).stop:
                self.end(job, JobCode.CANCELLED)
        for run, job in self.jobs:
            lease = str(self.choose.random())
            is_wanted = len(self.running) < SLOTS and self.rules.job(run, job).state == "queued"
            if is_wanted and (given := self.rules.claim(job, lease)):
                self.running[given.job] = lease

    def play(self):
        acts = [self.begin] * 2 + [self.queue] * 6 + [self.idle] * 3
        acts += [self.write, self.evaluate, self.cancel_job, self.close, self.job_ends]
        for act in self.choose.choices(acts, k=25):
            with contextlib.suppress(Refusal):
                act()
            self.serve()
        self.rules.pass_time(1000)
        self.rules.sweep()
        self.serve()
        self.rules.sweep()
        for run in self.runs:
            for evaluation in self.rules.evaluations(run):
                self.rules.judge(evaluation, self.choose.choice([None, "3"]))
        self.rules.sweep()
        return [self.rules.result(run) for run in self.runs]


@pytest.mark.system
@pytest.mark.timeout(300 * DEPTH)
def test_no_sequence_of_a_teams_own_actions_loses_time(new_rules):
    rules = new_rules(lease_seconds=10_000, platform_patience_seconds=100_000)
    task, results, starved = rules.new_task(tier="medium", wall_seconds=1000), [], 0
    rules.do(heartbeat.beat)
    for number in range(12 * DEPTH):
        rules.report_node(gpus=[1000])
        scene = Scene(rules, task, random.Random(f"{SEED}-{number}"))
        results += scene.play()
        starved += sum(rules.job(run, job).started_at is None for run, job in scene.jobs)
    assert starved > 10, "the histories never keep a job waiting"
    assert {each.status for each in results} == {"ok", "agent_failure", "invalid_submission"}
    assert {each.lost_seconds for each in results} == {0}
