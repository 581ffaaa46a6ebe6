import uuid

import pytest

from mlproctor._admin.experiments import Declaration
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.auth import tokens
from mlproctor_controller.errors import Refusal
from mlproctor_controller.experiments import declarations, plans
from mlproctor_controller.lifecycle import hosted_experiments, launches
from mlproctor_controller.storage.tables import Experiment, HostedExperiment, Role
from tests.support.databases import on_both
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")


@pytest.fixture
def hosting(rules):
    return {"agent": rules.new_agent()}


def settle(rules):
    rules.sweep()
    rules.sweep()


def live(rules, experiment):
    runs = rules.do(lambda tx: declarations.all_runs(tx, tx.session.get_one(Experiment, experiment)))
    return [run.id for run in runs if run.state == "active"]


def look(rules, experiment):
    """Its state, and why it is stuck."""
    with rules.controller.read() as tx:
        found, row = (tx.session.get_one(table, experiment) for table in (Experiment, HostedExperiment))
        return found.state, hosted_experiments.progress(tx, found, row).stuck


def play(rules, run, **ending):
    rules.commit(rules.start_agent(run).job, **ending)
    settle(rules)


def fail_it(rules, run):
    """Its worker dies, and it then ends with no score."""
    rules.start_agent(run)
    rules.report_node(boot=uuid.uuid4().hex)
    rules.sweep()
    play(rules, run)


def test_the_service_runs_every_cell_reruns_its_fault_and_closes_across_a_restart(rules, hosting):
    experiment = rules.declare(rules.new_task(), seeds=[1, 2, 3], hosting=hosting, parallel=1)
    settle(rules)
    (first,) = live(rules, experiment)
    fail_it(rules, first)
    restarted, played = rules.restarted(), []
    while now := live(restarted, experiment):
        (run,) = now
        played.append((restarted.result(run).seed, restarted.result(run).experiment_attempt))
        play(restarted, run)
    assert sorted(played) == [(1, 2), (2, 1), (3, 1)]
    assert look(restarted, experiment) == ("closed", None)
    assert check(restarted.controller).problems == []
    restarted.controller.database.close()


def test_a_cell_that_keeps_failing_is_given_up_until_the_experiment_is_resumed(rules, hosting):
    experiment = rules.declare(task := rules.new_task(), hosting=hosting)
    settle(rules)
    for _ in range(3):
        fail_it(rules, *live(rules, experiment))
    assert look(rules, experiment) == (
        "open",
        f"{task} seed 17: the infrastructure failed again in each of 2 reruns",
    )
    rules.in_experiment(experiment, hosted_experiments.resume, None)
    settle(rules)
    play(rules, *live(rules, experiment))
    assert look(rules, experiment) == ("closed", None)


def test_no_more_runs_begin_after_three_crashes_and_none_is_rerun(rules, hosting):
    experiment = rules.declare(rules.new_task(), seeds=[1, 2, 3, 4], hosting=hosting, parallel=1)
    settle(rules)
    for _ in range(3):
        play(rules, *live(rules, experiment), exit_code=1)
    assert "crashed at its start 3 times in a row" in look(rules, experiment)[1]
    rules.in_experiment(experiment, hosted_experiments.resume, 4)
    settle(rules)
    assert [rules.result(run).seed for run in live(rules, experiment)] == [4]


@on_both
def test_an_experiment_whose_token_is_revoked_says_so_and_goes_on_with_another(rules, hosting):
    red = rules.caller(Role.TEAM, "red")
    experiment = rules.declare(rules.new_task(), caller=red, hosting=hosting)
    rules.do(tokens.revoke, rules.operator, red.token_id)
    settle(rules)
    assert "the token was revoked" in look(rules, experiment)[1]
    rules.in_experiment(experiment, hosted_experiments.resume, None)
    settle(rules)
    assert [rules.result(run).team for run in live(rules, experiment)] == ["red"]


@on_both
def test_its_model_cannot_become_another_while_it_is_open(rules):
    model = rules.new_model()
    experiment = rules.declare(rules.new_task(), hosting={"agent": rules.new_agent(), "model": model})
    for change in ({"url": "http://other.invalid/v1"}, {"upstream": "other"}):
        with pytest.raises(Refusal, match=f"the open experiment {experiment} uses"):
            rules.new_model(name=model, **change)
    rules.new_model(name=model, key_env="ANOTHER_KEY")
    rules.in_experiment(experiment, declarations.abandon, "a mistake")
    rules.new_model(name=model, upstream="other")


@on_both
def test_abandoning_it_stops_its_agents_and_its_launches(rules, hosting):
    rules.report_node(slots=1)
    experiment = rules.declare(rules.new_task(), seeds=[1, 2, 3], hosting=hosting, parallel=2)
    settle(rules)
    given = rules.start_agent(*live(rules, experiment))
    rules.in_experiment(experiment, hosted_experiments.abandon, "a mistake")
    assert rules.heartbeat(given.job).stop
    settle(rules)
    made = rules.do(launches.listing, rules.operator, experiment, None, None, 10)
    assert [launch.state for launch in made] == ["cancelled", "begun"]


def test_its_runs_are_all_hosted_alike_or_none_is(rules, hosting):
    task, agent = rules.new_task(), hosting["agent"]
    ours, external = rules.declare(task, id="ours", hosting=hosting), rules.declare(task)
    assert rules.declare(task, id="ours", hosting=hosting) == ours
    launch = rules.launch(task, agent=agent, experiment=ours)
    settle(rules)
    assert rules.launch(task, agent=agent, experiment=ours) == launch
    assert len(live(rules, ours)) == 1
    with refused("conflict", "the service begins its runs itself"):
        rules.begin(task, experiment=ours)
    with refused("conflict", "is external"):
        rules.launch(task, agent=agent, experiment=external)
    with refused("conflict", "another agent, model or limits"):
        rules.launch(task, agent=agent, experiment=ours, limits={"max_steps": 1})
    rules.new_agent(id=agent, command=["changed"])
    for again in (hosting, None):
        with refused("conflict", "taken by another declaration"):
            rules.declare(task, id="ours", hosting=again)
    with refused("bad_request", "no agent 'absent'"):
        rules.declare(task, hosting={"agent": "absent"})
    with refused("bad_request", "`parallel` is for a hosted experiment"):
        rules.declare(task, parallel=2)


def test_the_plan_has_the_most_that_the_model_may_cost(rules, hosting):
    task, model = rules.new_task(), rules.new_model(input_price=2, output_price=10)

    def cost(**more):
        declaration = Declaration(system="s", tasks=[task], seeds=[1, 2], hosting=hosting | more)
        plan = rules.do(plans.for_declaration, rules.operator, declaration)
        assert plan.blockers == []
        return plan.max_cost, plan.max_cost_with_reruns

    assert cost() == (0, 0)
    assert cost(model=model) == cost(model=model, limits={"max_steps": 5}) == (None, None)
    assert cost(model=model, limits={"max_cost": 1.5}) == (3, 9)
    assert cost(model=model, limits={"max_cost": 1.5, "max_tokens": 100_000}) == (2, 6)
