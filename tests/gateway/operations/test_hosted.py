"""Hosted runs through a real gateway, for which the test plays the worker."""

from datetime import timedelta

import httpx
import pytest

from mlproctor import Client
from mlproctor import operations as ops
from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import Declaration
from mlproctor._admin.hosting import Hosting
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.auth import tokens
from mlproctor_controller.evaluations import validation
from mlproctor_controller.lost_time import waits
from mlproctor_controller.runs import hosted
from mlproctor_controller.storage.tables import Role
from mlproctor_scoring.spec import Check
from tests.support.gateway import gateway, operator_token
from tests.support.refusals import refused
from tests.support.rules import Rules
from tests.support.tasks import submission


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    made = Rules(tmp_path_factory.mktemp("hosted"), lease_seconds=86_400)
    yield made
    made.controller.database.close()


@pytest.fixture(scope="module")
def url(rules):
    with gateway(rules) as url:
        yield url


@pytest.fixture
def team(rules, url):
    rules.report_node(slots=8)
    with AdminClient(url, rules.do(tokens.create, rules.operator, Role.TEAM, "red", None, None)[1]) as client:
        yield client


@pytest.fixture
def given(rules, team):
    launch = team.launches.create(rules.new_task(), Hosting(agent=rules.new_agent()))
    assert (launch.state, launch.waiting_for) == ("waiting", "its turn")
    rules.sweep()
    begun = team.launches.read(launch.id)
    assert team.launches.all(run=begun.run) == [begun] == [team.launches.cancel(launch.id)]
    assignment = rules.start_agent(begun.run, launch.id)
    yield assignment
    rules.commit(assignment.job, lease=launch.id)
    rules.sweep()
    assert check(rules.controller).problems == []


def test_nobody_but_its_agent_can_act_on_a_hosted_run_and_its_team_can_follow_it(rules, url, team, given):
    run = given.run
    with Client(url, given.agent.token) as agent:
        job = agent.call(ops.StartJob(run=run, argv=["true"])).job
        assert agent.call(ops.Report(run=run, message="mine")).reports == 1
    with AdminClient(url, operator_token(rules)) as operator:
        for outsider in (team, operator):
            for request in (
                ops.Write(run=run, path="hint", base64="eA=="),
                ops.StartJob(run=run, argv=["true"]),
                ops.Cancel(run=run, job=job),
                ops.Evaluate(run=run),
                ops.Report(run=run, message="theirs"),
            ):
                with refused("forbidden", "only its agent"):
                    outsider.call(request)
            with refused("forbidden", "only its agent"):
                outsider.runs.create_token(run)
            bearer = {"Authorization": outsider._http.headers["Authorization"]}
            assert (
                httpx.put(f"{url}/v1/runs/{run}/files/work/hint", content=b"x", headers=bearer).status_code
                == 403
            )
            assert httpx.post(f"{url}/mcp", json={}, headers=bearer).status_code == 403
    assert [each.agent for each in team.call(ops.Status(run=run)).jobs] == [True, False]
    assert team.call(ops.JobStatus(run=run, job=given.job)).state == "running"
    assert team.call(ops.Read(run=run, path="/data/test.csv")).size
    assert team.call(ops.Report(run=run)).reports == 1
    assert rules.on(run, hosted.mode) == "hosted"


def test_what_an_outsider_reads_never_reaches_the_agents_worker(rules, url, team, given):
    run = given.run
    rules.write(run, submission())
    revision = rules.on(run, lambda tx, run: run.revision)
    assert [each.name for each in team.call(ops.List(run=run, path="/work")).entries] == ["submission.csv"]
    assert team.call(ops.Read(run=run, path="submission.csv")).size
    assert team.call(ops.Validate(run=run)).valid
    assert team._http.get(f"/v1/runs/{run}/files/work/unsaved").status_code == 404
    assert rules.on(run, lambda tx, run: run.revision) == revision


def test_an_agent_shares_no_cached_check_with_outsiders(rules, url, team, given, monkeypatch):
    checked = []
    monkeypatch.setattr(
        validation, "_check", lambda task, files: checked.append(files) or [Check(valid=True)]
    )
    request = ops.Validate(run=given.run, path="/data/test.csv")
    with Client(url, given.agent.token) as agent:
        for caller in (team, agent, team, agent):
            caller.call(request)
    assert len(checked) == 2


def test_an_agent_that_was_cut_off_is_queued_again_before_its_slot_can_be_taken(rules, url, monkeypatch):
    monkeypatch.setattr(waits, "USUAL", timedelta(minutes=5))  # or a stall of this test would be lost time
    rules.report_node(slots=8)
    run = rules.begin_hosted()
    job = rules.start_agent(run, "first").job
    outcome = {"lease": "first", "code": "cut_off", "exit_code": 1}
    bearer = {"Authorization": f"Bearer {operator_token(rules)}"}
    for _ in range(2):
        httpx.post(f"{url}/v1/worker/jobs/{job}/commit", json=outcome, headers=bearer).raise_for_status()
    again = rules.start_agent(run, "second")
    assert (rules.job(run, job).state, again.agent.restarts) == ("failed", 1)
    rules.commit(again.job, lease="second", exit_code=1)
    rules.sweep()
    assert (rules.result(run).status, rules.result(run).lost_seconds) == ("agent_failure", 0)


@pytest.mark.parametrize(
    "end", [lambda team, run: team.call(ops.Finish(run=run)), lambda team, run: team.runs.cancel(run)]
)
def test_ending_it_from_outside_makes_it_external(rules, team, given, end):
    end(team, given.run)
    assert rules.on(given.run, hosted.mode) == "external"
    assert rules.entries()[-1]["by"] == "red"


def test_waiting_for_a_run_that_its_agent_has_finished_changes_nothing(rules, url, team, given):
    with Client(url, given.agent.token) as agent:
        agent.call(ops.Finish(run=given.run))
    team.call(ops.Finish(run=given.run))
    team.runs.cancel(given.run)
    assert rules.on(given.run, hosted.mode) == "hosted"
    with refused("forbidden"):
        team.call(ops.Report(run=given.run, message="afterwards"))


def test_an_experiments_detail_says_what_waits_and_why_it_is_stuck(rules, team):
    rules.report_node(trouble="its disk is full")
    hosting = Hosting(agent=rules.new_agent())
    declared = team.experiments.declare(Declaration(system="s", tasks=[rules.new_task()], hosting=hosting))
    rules.sweep()
    detail = team.experiments.read(declared.id)
    assert (detail.hosting, detail.parallel, detail.stuck) == (hosting, 4, None)
    assert detail.cells[0].waiting_for.startswith("a worker of the easy pool")
    team.launches.cancel(team.launches.all(experiment=declared.id)[0].id)
    assert team.experiments.read(declared.id).stuck.endswith("seed 17: it was cancelled by red")
    resumed = team.experiments.resume(declared.id, parallel=2)
    assert (resumed.stuck, resumed.parallel) == (None, 2)
    team.experiments.abandon(declared.id, "it has served its purpose")
