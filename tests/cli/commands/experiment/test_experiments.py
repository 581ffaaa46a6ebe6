"""The installed `proctor experiment` and `proctor compare`, against a real service."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import uuid

import pytest

from mlproctor_cli.commands.experiment.export import write_bundle
from mlproctor_cli.output.errors import CommandError
from tests.cli.endings import succeeded
from tests.support.processes import processes_with
from tests.support.service import PROCTOR, Service, proctor
from tests.support.tasks import submission
from tests.support.waiting import until

pytestmark = pytest.mark.system

# Errors of 15.5, 10.5 and 0.5 give task scores of 6.25, 25 and 100.
AGENT = f"""
import json, os, pathlib, subprocess, sys, time
from mlproctor import Client

here, mode = pathlib.Path(__file__).parent, sys.argv[1]
run = Client().run()
(here / "environment.json").write_text(json.dumps(dict(os.environ)))
print("\\x1b[31mhello", flush=True)
if mode == "crash":
    sys.exit(3)
if mode == "fragile" and not (here / "waiting").exists():
    (here / "waiting").touch()
    while Client(retry_seconds=0).ping():
        time.sleep(0.1)
if mode == "job" and not (here / "waiting").exists():
    job = run.job(["sh", "-c", "echo up; sleep 300"])
    while not job.refresh().stdout:
        time.sleep(0.05)
    (here / "waiting").touch()
    job.wait()
    sys.exit()
run.write("submission.csv", {submission(15.5)!r})
if mode == "hang" and not (here / "waiting").exists():
    subprocess.Popen(["sh", "-c", "trap '' TERM; while :; do sleep 1; done", __file__])
    (here / "waiting").touch()
    time.sleep(300)
run.evaluate().wait()
run.write("submission.csv", {submission(0.5)!r} if mode == "best" else {submission(10.5)!r})
"""


class Team:
    def __init__(self, service, folder):
        self.service, self.folder = service, folder
        self.token = service.new_token("team")
        self.script = folder / "agent.py"
        self.script.write_text(AGENT)
        self.log = folder / "runner.log"

    def agent(self, mode):
        return "--agent-cmd", shlex.join([sys.executable, str(self.script), mode])

    def call(self, *arguments):
        return self.service.proctor("experiment", *arguments, token=self.token)

    def json(self, *arguments):
        return json.loads(succeeded(self.call(*arguments, "--json")))

    def refusal(self, *arguments):
        done = self.call(*arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
        return done.stderr

    def declare(self, *tasks, seeds=(17,)):
        body = {"system": "mine", "tasks": tasks, "seeds": seeds}
        return self.service.request("POST", "/v1/experiments", self.token, json=body).json()["id"]

    def cells(self, experiment):
        return self.service.operator.get(f"/v1/experiments/{experiment}")["cells"]

    @contextlib.contextmanager
    def running(self, experiment, mode):
        settings = {"PROCTOR_URL": self.service.url, "PROCTOR_TOKEN": self.token, "COPY": self.token}
        command = [PROCTOR, "experiment", "run", experiment, *self.agent(mode)]
        with self.log.open("w") as log:
            runner = subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)
        try:
            yield runner
        finally:
            runner.kill()
            runner.wait()

    def await_agent(self, runner):
        until(lambda: (self.folder / "waiting").exists() or runner.poll() is not None)
        assert runner.poll() is None, self.log.read_text()


@pytest.fixture
def team(service, tmp_path):
    return Team(service, tmp_path)


def test_an_experiment_goes_from_plan_to_a_verified_comparison(service, team, tmp_path):
    tasks = [service.new_task(tier=tier) for tier in ("easy", "medium", "hard")]
    (tmp_path / "profile.json").write_text('{"model": "m", "temperature": 0.5}', encoding="utf-16")
    flags = ["--system", "mine", "--tasks", *tasks, "--seed", 17, "--profile", tmp_path / "profile.json"]
    plan = team.json("plan", *flags)
    assert (plan["runs"], plan["wall_hours"], plan["gpu_hours"], plan["blockers"]) == (3, 42, 16, [])
    assert team.json("list") == []

    a, b = team.call("declare", *flags).stdout.strip(), team.declare(*tasks)
    ran = team.call("run", a, *team.agent("best"), "--parallel", 3)
    assert ran.returncode == 0, ran.stderr
    assert "\\x1b[31mhello" in ran.stderr
    assert "\x1b" not in ran.stderr
    team.json("run", b, *team.agent("fair"), "--parallel", 3)
    assert "is open, not closed" in service.proctor("compare", a, b).stderr
    assert [team.json("close", each)["overall"] for each in (a, b)] == [100, 25]

    report = team.json("report", b)
    assert (report["ranked"], report["gain"]["mean"], report["feedback"]["submissions"]) == (True, 18.75, 6)
    assert (report["feedback"]["outside_runs"], report["feedback"]["other_experiments"]) == (3, 1)
    assert "+18.75 on average over 3 runs" in team.call("report", b).stdout

    for each in (a, b):
        team.json("export", each, "--out", tmp_path / f"{each}.json", "--files", tmp_path / each)
    files = [tmp_path / b / f"{name}.json" for name in ("manifest", "tasks", "results")]
    assert json.loads(service.proctor("score", "aggregate-experiment", *files).stdout)["overall"] == 25

    served = json.loads(service.proctor("compare", a, b, "--json", token=team.token).stdout)
    assert (served["difference"], served["wins"], served["verdict"]) == (75, 3, "no_clear_difference")
    key = service.http.get("/v1/audit/key").text
    bundles = [tmp_path / f"{each}.json" for each in (a, b)]
    tokenless = {"PROCTOR_URL": service.url}
    assert json.loads(proctor("compare", *bundles, "--key", key, "--json", env=tokenless).stdout) == served
    assert (
        "3 tasks cannot show a difference" in service.proctor("compare", a, bundles[1], "--key", key).stdout
    )
    assert "--key" in service.proctor("compare", *bundles).stderr

    forged = json.loads(bundles[1].read_text())
    forged["results"][0]["score"] = 99.0
    bundles[1].write_text(json.dumps(forged))
    refused = service.proctor("compare", *bundles, "--key", key)
    assert (refused.returncode, "does not verify" in refused.stderr) == (2, True)
    assert json.loads(service.proctor("experiment", "release", a, "--json").stdout)["released"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.thorough
def test_an_interrupted_run_leaves_no_process_and_is_resumed(service, team, how):
    experiment = team.declare(service.new_task())
    with team.running(experiment, "hang") as runner:
        team.await_agent(runner)
        assert "another command" in team.refusal("resume", experiment, *team.agent("hang"))
        runner.send_signal(how)
        assert runner.wait(60) == (130 if how is signal.SIGINT else -how)
    until(lambda: not processes_with(str(team.script)))

    [cell] = team.cells(experiment)
    [live] = cell["runs"]
    environment = json.loads((team.folder / "environment.json").read_text())
    assert (cell["state"], environment["PROCTOR_RUN"]) == ("live", live["run"])
    assert team.token not in environment.values()
    assert "conflict" in team.refusal("close", experiment)

    assert "another agent" in team.refusal("resume", experiment, *team.agent("fair"))
    [cell] = team.json("resume", experiment)["cells"]
    assert [(run["run"], run["score"]) for run in cell["runs"]] == [(live["run"], 25)]


@pytest.mark.thorough
def test_a_program_is_ended_at_the_deadline_and_its_file_counts(service, team):
    experiment = team.declare(service.new_task(wall_seconds=6))
    [cell] = team.json("run", experiment, *team.agent("hang"))["cells"]
    assert cell["runs"][0]["score"] == 6.25
    until(lambda: not processes_with(str(team.script)))


def test_an_agent_that_keeps_crashing_stops_the_runner_and_closing_zeroes_the_rest(service, team):
    experiment = team.declare(service.new_task(), seeds=(1, 2, 3, 4, 5))
    assert "3 times in a row" in team.refusal("run", experiment, *team.agent("crash"))
    assert team.json("close", experiment)["overall"] == 0
    report = team.json("report", experiment)
    assert (report["coverage"]["failed"], report["coverage"]["never_started"]) == (3, 2)
    assert report["failures"] == [{"blame": "agent", "status": "agent_failure", "runs": 3, "replaced": 0}]


@pytest.mark.thorough
def test_the_runner_waits_for_room_survives_a_restart_and_reruns_the_lost_run(tmp_path):
    with Service(tmp_path, starter_tasks=False, pool_live_runs=1) as service:
        team, task = Team(service, tmp_path), service.new_task()
        experiment, occupant = team.declare(task), service.operator.begin(task)
        with team.running(experiment, "job") as runner:
            until(lambda: "waiting for room" in team.log.read_text() or runner.poll() is not None)
            occupant.finish()
            team.await_agent(runner)
            service.kill()
            service.start()
            assert runner.wait(90) == 0, team.log.read_text()
        [cell] = team.json("close", experiment)["cells"]
        attempts = [(run["experiment_attempt"], run["status"], run["score"]) for run in cell["runs"]]
        assert attempts == [(1, "infra_failure", None), (2, "ok", 25)]
        assert "25.00 (infra_failure, then ok)" in team.call("report", experiment).stdout


@pytest.mark.thorough
def test_an_agent_that_dies_of_an_outage_starts_again_on_the_same_run(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        team = Team(service, tmp_path)
        experiment = team.declare(service.new_task())
        with team.running(experiment, "fragile") as runner:
            team.await_agent(runner)
            service.kill()
            until(lambda: "Unreachable" in team.log.read_text())
            until(lambda: "Waiting for the service" in team.log.read_text())
            service.start()
            assert runner.wait(90) == 0, team.log.read_text()
        assert [run["score"] for run in team.cells(experiment)[0]["runs"]] == [25]


@pytest.mark.thorough
def test_the_bundled_agent_runs_an_experiment(service, team):
    [cell] = team.json("run", team.declare(service.new_task()), "--agent", "baseline")["cells"]
    assert cell["runs"][0]["status"] == "ok"


def test_an_abandoned_experiment_stays_listed_and_takes_no_runs(service, team, tmp_path):
    experiment = team.declare(service.new_task())
    assert "wrong prompt" in team.call("abandon", experiment, "--reason", "wrong prompt").stdout
    [row] = team.call("list").stdout.splitlines()[1:]
    assert {experiment, "abandoned"} <= set(row.split())
    assert "PROVISIONAL" in team.call("report", experiment).stdout
    assert "is abandoned" in team.refusal("run", experiment, "--agent", "baseline")
    team.refusal("export", experiment, "--out", tmp_path / "bundle.json")
    assert not (tmp_path / "bundle.json").exists()


def test_a_blocked_plan_names_every_blocker(team):
    missing = [f"absent-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    done = team.call("plan", "--task", *missing, "--seeds=1", 2)
    assert done.returncode == 2
    assert all(task in done.stdout for task in missing)


def test_nothing_is_begun_for_a_program_that_does_not_exist(service, team):
    experiment = team.declare(service.new_task())
    assert "does not exist" in team.refusal("run", experiment, "--agent-cmd", "no-such-program")
    assert team.cells(experiment)[0]["runs"] == []


def test_export_refuses_a_place_where_the_bundle_would_be_lost(tmp_path):
    bundle = {"manifest": {}, "tasks": [], "results": []}
    for out, cause in [(tmp_path, "is a folder"), (tmp_path / "results.json", "would write over")]:
        with pytest.raises(CommandError, match=cause):
            write_bundle(bundle, out, tmp_path)
    assert list(tmp_path.iterdir()) == []
