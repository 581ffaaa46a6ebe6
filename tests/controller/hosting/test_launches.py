from concurrent.futures import ThreadPoolExecutor

import pytest

from mlproctor._admin.pools import Quota
from mlproctor_controller import limits
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs import workers
from mlproctor_controller.lifecycle import launches, sweeper
from mlproctor_controller.runs import quotas
from mlproctor_controller.storage.tables import Role
from tests.support.databases import on_both
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")


def states(rules, made):
    return [rules.launched(each).state for each in made]


def test_a_launch_waits_with_no_clock_and_begins_when_a_slot_is_free(rules):
    rules.report_node(slots=1)
    first, second = rules.launch(), rules.launch()
    rules.sweep()
    assert states(rules, [first, second]) == ["begun", "waiting"]
    assert rules.launched(second).waiting_for == "a free worker slot in the easy pool"
    given = rules.start_agent(rules.launched(first).run)
    rules.pass_time(20)
    rules.commit(given.job)
    rules.sweep()
    begun = rules.launched(second)
    result = rules.result(begun.run)
    assert (result.begun_at - begun.created_at).total_seconds() >= 20
    assert result.agent.sha256 == begun.agent_sha256
    assert rules.offered() == begun.jobs
    assert check(rules.controller).problems == []


@on_both
def test_what_cannot_work_is_refused_before_it_waits(rules):
    on_gpu, anthropic = rules.new_task(tier="medium"), rules.new_model(api="anthropic")
    with refused("not_found", "no task 'absent'"):
        rules.launch("absent")
    with refused("not_found", "no agent 'absent'"):
        rules.launch(agent="absent")
    with refused("not_found", "absent"):
        rules.launch(model="absent")
    with refused("bad_request", "needs a model"):
        rules.launch(agent=rules.new_agent(apis=["chat"]))
    with refused("bad_request", "speaks the responses API, and the model .* takes only messages"):
        rules.launch(agent=rules.new_agent(apis=["responses"]), model=anthropic)
    with refused("platform_unavailable", "needs a Docker worker that offers the image"):
        rules.launch(agent=rules.new_agent(image="team/agent:3"))
    with refused("platform_unavailable", "has a working GPU"):
        rules.launch(on_gpu, agent=rules.new_agent(gpu="held"))
    with refused("forbidden", "grant"):
        rules.launch(rules.new_task(official=True), rules.caller(Role.TEAM, "red"))
    assert rules.do(launches.listing, rules.operator, None, None, None, 10) == []


@pytest.mark.parametrize(
    ("worker", "spec", "remedy"),
    [
        ({"sandbox": "docker", "images": ["team/agent:3"]}, {"image": "mlproctor"}, "PROCTOR_AGENT_IMAGES"),
        ({"sandbox": "docker", "hosts_agents": False}, {}, "gVisor"),
        ({"sandbox": "none"}, {"layout": "mlebench"}, "bubblewrap or Docker"),
    ],
)
def test_an_agent_that_no_worker_could_start_is_refused_with_the_remedy(rules, worker, spec, remedy):
    rules.report_node(**worker)
    with refused("platform_unavailable", f"no clock was started.*{remedy}"):
        rules.launch(agent=rules.new_agent(**spec))


@on_both
def test_a_request_id_gives_the_same_launch_and_a_launch_keeps_its_version_of_the_agent(rules):
    task, agent = rules.new_task(), rules.new_agent()
    launch = rules.launch(task, agent=agent, request_id="once")
    rules.new_agent(id=agent, command=["changed"])
    assert rules.launch(task, agent=agent, request_id="once") == launch
    with refused("conflict", "use a new one"):
        rules.launch(task, agent=agent, seed=1, request_id="once")
    rules.sweep()
    assert rules.start_agent(rules.launched(launch).run).argv == ["agent"]


@on_both
def test_a_launch_ends_by_a_cancel_at_its_deadline_or_with_its_token(rules):
    red, blue = rules.caller(Role.TEAM, "red"), rules.caller(Role.TEAM, "blue")
    rules.do(workers.drain, rules.operator, "node", draining=True)
    cancelled, late, revoked = rules.launch(None, red), rules.launch(wait_seconds=5), rules.launch(None, blue)
    with refused("not_found"):
        rules.do(launches.cancel, blue, cancelled)
    rules.do(launches.cancel, red, cancelled)
    rules.do(tokens.revoke, rules.operator, blue.token_id)
    rules.pass_time(6)
    rules.sweep()
    assert states(rules, [cancelled, late, revoked]) == ["cancelled", "refused", "waiting"]
    assert "timed out waiting for a worker of the easy pool" in rules.launched(late).refusal
    rules.do(workers.drain, rules.operator, "node", draining=False)
    rules.sweep()
    assert "the token was revoked" in rules.launched(revoked).refusal
    assert not any(entry["kind"] == "begin" for entry in rules.entries())


def test_a_team_may_have_only_so_many_launches_waiting(rules, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_LAUNCHES", 1)
    rules.launch(task := rules.new_task())
    with refused("no_capacity", "wait for some to begin"):
        rules.launch(task)
    rules.sweep()
    assert rules.launched(rules.launch(task)).state == "waiting"


def test_teams_take_turns_within_their_quotas(rules):
    rules.report_node(slots=6)
    task, agent = rules.new_task(), rules.new_agent()
    rules.do(quotas.set_quota, rules.operator, "limited", Quota(running_jobs=1))
    made = {
        name: [rules.launch(task, caller, agent=agent) for _ in range(5)]
        for name in ("hoarder", "limited", "late")
        for caller in [rules.caller(Role.TEAM, name)]
    }
    rules.sweep()
    assert {name: states(rules, own).count("begun") for name, own in made.items()} == {
        "hoarder": 2,
        "limited": 1,
        "late": 2,
    }
    assert rules.launched(made["limited"][1]).waiting_for == "room in the team's quota of 1 running jobs"


@on_both
def test_controllers_that_sweep_together_begin_each_launch_once_and_fill_no_more_than_the_slots(rules):
    task, agent = rules.new_task(), rules.new_agent()
    made = [rules.launch(task, agent=agent) for _ in range(7)]

    def begin_all(order):
        for launch in order:
            rules.do(launches.begin_run, launch)
        sweeper.sweep(rules.controller)

    with ThreadPoolExecutor() as pool:
        list(pool.map(begin_all, [made, made, made[::-1]]))
    assert states(rules, made).count("begun") == len(rules.offered()) == 3
    assert sum(entry["kind"] == "begin" for entry in rules.entries()) == 3


def test_the_promised_slot_is_not_given_to_an_older_job(rules):
    rules.report_node(slots=2)
    rules.start_job(rules.begin(), "running")
    older = rules.queue_job(rules.begin(None, rules.caller(Role.TEAM, "another")))
    run = rules.begin_hosted()
    assert rules.claim(older).job == rules.agent_job(run)


def test_agents_leave_a_slot_for_an_external_run_that_has_yet_to_begin(rules):
    rules.report_node(slots=2)
    made = [rules.launch(task := rules.new_task()), rules.launch(task)]
    rules.sweep()
    assert "kept for external runs" in rules.launched(made[1]).waiting_for
    rules.start_agent(rules.launched(made[0]).run, "agent")
    external = rules.begin(task)
    assert rules.job(external, rules.start_job(external)).state == "running"


def test_a_pools_only_slot_serves_external_runs_or_an_agent_and_never_both(rules):
    rules.report_node(slots=1)
    external, launch = rules.begin(task := rules.new_task()), rules.launch(task)
    rules.sweep()
    assert rules.launched(launch).state == "waiting"
    rules.finish(external)
    with refused("no_capacity", "hosted agents hold every worker slot"):
        rules.begin(task)
    rules.commit(rules.start_agent(rules.launched(launch).run).job)
    rules.sweep()
    assert rules.begin(task)


@pytest.mark.parametrize(
    ("task", "spec", "worker"),
    [
        ({"tier": "medium"}, {}, {"gpus": [8000]}),
        ({}, {"image": "team/agent:3"}, {"sandbox": "docker", "images": ["team/agent:3"]}),
    ],
)
def test_an_agent_goes_only_to_a_worker_that_has_what_its_run_needs(rules, task, spec, worker):
    rules.report_node(name="fit", slots=1, **worker)
    task, agent = rules.new_task(**task), rules.new_agent(**spec)
    run, next_one = rules.begin_hosted(task, agent=agent), rules.launch(task, agent=agent)
    rules.pass_time(2)
    rules.sweep()
    assert rules.claim(rules.agent_job(run), node="node") is None
    assert rules.start_agent(run, node="fit").gpu_uuid is None
    assert rules.launched(next_one).state == "waiting"


def test_a_gpu_is_not_promised_twice_nor_held_under_an_agent_that_needs_it(rules):
    rules.report_node(gpus=[8000, 8000], slots=8)
    task, holder = rules.new_task(tier="medium"), rules.new_agent(gpu="held")
    made = [
        rules.launch(task),
        rules.launch(task, agent=holder),
        rules.launch(task, agent=holder),
        rules.launch(task),
    ]
    rules.sweep()
    assert states(rules, made) == ["begun", "begun", "waiting", "begun"]
    assert rules.launched(made[2]).waiting_for.startswith("a GPU")
    without_gpu_time = rules.begin_hosted(agent=holder)
    assert not rules.job(without_gpu_time, rules.agent_job(without_gpu_time)).gpu


def test_a_waiting_launch_takes_a_new_grant_of_its_model_but_not_another_endpoint(rules):
    red = rules.caller(Role.TEAM, "red")
    models = [rules.new_model(teams=["red"]) for _ in range(3)]
    made = [rules.launch(None, red, model=model) for model in models]
    rules.new_model(name=models[0], teams=["red", "blue"])
    rules.new_model(name=models[1], teams=["red"], url="http://other.invalid/v1")
    rules.new_model(name=models[2])
    rules.sweep()
    assert states(rules, made) == ["begun", "refused", "refused"]
    assert rules.start_agent(rules.launched(made[0]).run).agent.model_apis == ["chat", "responses"]
    assert "another model or endpoint" in rules.launched(made[1]).refusal


def test_a_launch_says_why_a_controller_with_other_settings_leaves_it_waiting(rules):
    rules.begin(task := rules.new_task())
    launch, controller = rules.launch(task), rules.restarted(pool_live_runs=1).controller
    assert rules.launched(launch).waiting_for == "its turn"
    for _ in range(3):
        controller.database.ahead = rules.controller.database.ahead
        sweeper.sweep(controller)
        rules.pass_time(40)
        rules.report_node()
        assert rules.launched(launch).waiting_for == (
            "room in the easy pool's limit of 1 live runs, since the controller and the gateway differ in "
            "PROCTOR_POOL_LIVE_RUNS"
        )
    rules.pass_time(40)
    rules.report_node()
    assert rules.launched(launch).waiting_for.startswith("a controller to begin it")
    rules.sweep()
    assert rules.launched(launch).state == "begun"
