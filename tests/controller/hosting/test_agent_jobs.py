import pytest
import sqlalchemy as sa

from mlproctor_controller import limits
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.jobs import saves
from mlproctor_controller.models import budgets, outages, registry
from mlproctor_controller.models.outcomes import Ending, Outcome
from mlproctor_controller.runs import descriptions, hosted
from mlproctor_controller.schemas.live import Save
from mlproctor_controller.schemas.worker import Changes
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.storage.tables.models import Meter, Model
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.rules import LEASE
from tests.support.tasks import submission

pytestmark = pytest.mark.usefixtures("steady_clock")


@pytest.fixture
def rules(new_rules):
    made = new_rules(lease_seconds=86_400)
    made.report_node(gpus=[8000])
    return made


def started(rules, task=None, **options):
    run = rules.begin_hosted(task, **options)
    return run, rules.start_agent(run)


def wait(rules, seconds):
    rules.pass_time(seconds)
    rules.report_node(boot=rules.asking().boot, gpus=[8000])
    rules.sweep()


def model_of(tx, run):
    return tx.session.scalar(sa.select(Model).join(Meter).where(Meter.run_id == run.id))


def status(rules, run):
    return rules.on(run, descriptions.status)


def save(rules, job, **files):
    changes = Changes(put={name: rules.file(text) for name, text in files.items()})
    rules.do(
        saves.save, rules.worker, job, Save(lease=LEASE, changes=changes, complete=True, writes_version=0)
    )


def test_the_agents_job_is_told_apart_uses_up_no_limit_and_cannot_be_cancelled(rules, monkeypatch):
    monkeypatch.setattr(limits, "BACKGROUND_JOBS", 1)
    monkeypatch.setattr(limits, "JOBS", 2)
    run, given = started(rules)
    own = [rules.start_job(run, "first", background=True), rules.start_job(run, "second")]
    assert [(job.job, job.agent) for job in status(rules, run).jobs] == [
        (given.job, True),
        *((job, False) for job in own),
    ]
    assert rules.job(run, given.job).agent
    with refused("too_large"):
        rules.queue_job(run)
    with refused("conflict", "call `finish`"):
        rules.on(run, job_requests.cancel, given.job)


def test_its_tokens_work_only_while_its_job_runs(rules):
    run, given = started(rules)
    again = rules.start_agent(run)
    for secret in (given.agent.token, again.agent.token):
        assert rules.do(tokens.authenticate, secret).scope == (run,)
    assert given.agent.token not in repr(given)
    rules.report_node(boot="second")
    for secret in (given.agent.token, again.agent.token):
        with refused("unauthorized"):
            rules.do(tokens.authenticate, secret)


@pytest.mark.parametrize(
    "ending", [{"exit_code": 0}, {"exit_code": 69}, {"code": "memory_limit"}, {"code": "disk_limit"}]
)
def test_however_the_agent_ends_its_run_is_finished_on_what_it_has(rules, ending):
    run, given = started(rules)
    rules.commit(given.job, {"submission.csv": rules.file(submission())}, **ending)
    rules.sweep()
    (evaluation,) = rules.evaluations(run)
    rules.judge(evaluation, "3")
    rules.sweep()
    result = rules.result(run)
    assert (result.status, result.stop_reason, result.lost_seconds) == ("ok", "finished", 0)
    assert rules.agent_job(run) == given.job
    assert rules.on(run, hosted.mode) == "hosted"


@on_both
def test_after_its_worker_dies_it_starts_again_on_the_saved_files_and_the_time_is_lost(rules):
    run, given = started(rules)
    wait(rules, 100)
    save(rules, given.job, notes="so far")
    wait(rules, 40)
    rules.report_node(boot="second")
    rules.sweep()
    again = rules.start_agent(run, "next")
    assert (again.agent.restarts, again.workspace_version) == (1, given.workspace_version + 1)
    rules.write(run, submission())
    rules.judge(rules.evaluate(run), "3")
    rules.commit(again.job, lease="next")
    rules.sweep()
    result = rules.result(run)
    assert result.status == "ok"
    assert result.lost_to == {"job_lost": pytest.approx(40, abs=5)}
    assert check(rules.controller).problems == []


def test_a_run_whose_agent_cannot_be_kept_going_is_ours_whatever_it_scored(rules):
    run = rules.begin_hosted()
    rules.write(run, submission())
    rules.judge(rules.evaluate(run), "3")
    for boot in range(limits.RESTARTS_AFTER_LOSS + 1):
        assert rules.start_agent(run).agent.restarts == boot
        rules.report_node(boot=str(boot))
        rules.sweep()
    rules.sweep()
    result = rules.result(run)
    assert (result.status, result.blame) == ("infra_failure", "service")
    assert result.lost_seconds == pytest.approx(6 * 3600, rel=0.01)
    assert check(rules.controller).problems == []


def test_a_run_whose_agent_finds_no_worker_is_given_up_before_its_deadline(rules):
    run = rules.begin_hosted()
    rules.pass_time(2000)
    rules.sweep()
    assert status(rules, run).state == "active"
    rules.pass_time(200)
    rules.sweep()
    assert rules.result(run).status == "infra_failure"


def test_an_outage_is_lost_though_the_agent_ran_and_one_that_it_died_in_restarts_it_once(rules):
    run, given = started(rules)
    rules.outage(60)
    rules.commit(given.job, exit_code=1, wall_seconds=55, data_seconds=5)
    rules.sweep()
    rules.commit(rules.start_agent(run).job, exit_code=1)
    rules.sweep()
    result = rules.result(run)
    assert (result.status, result.resources.jobs) == ("agent_failure", 2)
    assert result.lost_to == {"outage": pytest.approx(59, abs=3), "waited_for_data": pytest.approx(5)}


@pytest.mark.parametrize(("exit_code", "later"), [(0, 0), (1, 60)])
def test_an_agent_that_came_through_an_outage_is_not_restarted(rules, exit_code, later):
    run, given = started(rules)
    rules.outage(60)
    wait(rules, later)
    rules.commit(given.job, exit_code=exit_code, wall_seconds=60 + later)
    rules.sweep()
    assert rules.result(run).resources.jobs == 1


@on_both
def test_a_wait_for_another_teams_gpu_is_lost_unless_a_job_of_the_run_goes_on(rules):
    task = rules.new_task(tier="medium")
    run, given = started(rules, task)
    other = rules.start_job(rules.begin(task, rules.caller(Role.TEAM, "other")), "other", gpu=True)
    waiting = rules.queue_job(run, gpu=True)
    wait(rules, 100)
    beside = rules.start_job(run, "beside", background=True)
    wait(rules, 300)
    rules.commit(other, lease="other")
    assert rules.claim(waiting, "waiting").job == waiting
    for job, lease in ((waiting, "waiting"), (beside, "beside"), (given.job, LEASE)):
        rules.commit(job, lease=lease)
    rules.sweep()
    assert rules.result(run).lost_to == {"waited_for_worker": pytest.approx(100, abs=5)}


def test_a_held_gpu_is_charged_across_a_restart_and_the_agent_is_stopped_when_it_is_spent(rules):
    run, given = started(
        rules, rules.new_task(tier="medium", gpu_seconds=1000), agent=rules.new_agent(gpu="held")
    )
    assert (given.gpu_uuid, given.seconds) == ("node-gpu-0", 1000)
    wait(rules, 600)
    save(rules, given.job, checkpoint="so far")
    wait(rules, 100)
    rules.report_node(boot="second", gpus=[8000])
    rules.sweep()
    again = rules.start_agent(run)
    assert again.seconds == pytest.approx(400, abs=5)
    rules.commit(
        again.job, {"submission.csv": rules.file(submission())}, code="time_limit", wall_seconds=again.seconds
    )
    rules.sweep()
    rules.judge(rules.evaluations(run)[0], "3")
    rules.sweep()
    result = rules.result(run)
    assert (result.status, result.resources.gpu_seconds) == ("ok", pytest.approx(1000))
    assert "GPU time was spent" in rules.job(run, again.job).error


def test_an_agents_own_image_is_recorded_by_its_digest(rules):
    rules.report_node(sandbox="docker", images=["team/agent:3"])
    run, given = started(rules, agent=rules.new_agent(image="team/agent:3"))
    rules.commit(given.job, runtime={"name": "team/agent:3", "sha256": "d" * 64})
    assert rules.on(run, hosted.of).image_sha256 == "d" * 64


@on_both
def test_an_agent_that_exits_while_its_endpoint_fails_starts_again_when_it_recovers(rules):
    run, given = started(rules, model=rules.new_model())
    rules.do(outages.begin, run)
    rules.commit(given.job, {"notes": rules.file("so far")}, exit_code=1)
    rules.sweep()
    wait(rules, 100)
    assert (rules.offered(), status(rules, run).state) == ([], "active")
    rules.do(outages.end, rules.on(run, model_of).id)
    wait(rules, 1)
    again = rules.start_agent(run)
    assert (again.agent.restarts, again.workspace_version) == (1, given.workspace_version + 1)
    rules.commit(again.job, exit_code=1)
    rules.sweep()
    assert rules.result(run).lost_to == {"model_outage": pytest.approx(100, abs=5)}


@pytest.mark.parametrize(("hangs", "verdict"), [(True, "infra_failure"), (False, "agent_failure")])
def test_an_agent_that_exits_on_a_silent_call_is_judged_after_the_trial(rules, hangs, verdict):
    run, given = started(rules, model=rules.new_model())
    caller = rules.do(tokens.authenticate, given.agent.token)
    call = rules.do(budgets.reserve, caller, registry.apis(rules.on(run, model_of))[0], 100, 50)
    rules.commit(given.job, exit_code=1)
    wait(rules, 5)
    assert status(rules, run).state == "active"
    if hangs:
        rules.do(lambda tx: outages.begin(tx, run, None, tx.now))
    rules.do(budgets.settle, call.call_id, Outcome(Ending.ABANDONED))
    wait(rules, 5)
    wait(rules, 2200)
    assert rules.result(run).status == verdict


def test_a_team_that_fills_the_slots_during_an_outage_earns_no_rerun(rules):
    run, given = started(rules, model=rules.new_model())
    rules.do(outages.begin, run)
    rules.commit(given.job, exit_code=1)
    rules.sweep()
    fillers = {lease: rules.start_job(rules.begin(), lease) for lease in "abcd"}
    wait(rules, 10)
    rules.do(outages.end, rules.on(run, model_of).id)
    wait(rules, 1)
    wait(rules, 3000)
    assert status(rules, run).state == "active"
    rules.commit(fillers["a"], lease="a")
    rules.commit(rules.start_agent(run).job, exit_code=1)
    rules.sweep()
    result = rules.result(run)
    assert (result.status, set(result.lost_to)) == ("agent_failure", {"model_outage"})


@on_both
def test_an_agent_that_lost_its_worker_is_not_blamed_for_its_teams_other_agents(rules):
    rules.report_node(name="other", slots=1)
    (run, _), beside = started(rules), rules.begin_hosted()
    rules.report_node(boot="second", trouble="its disk is full")
    rules.start_agent(beside, "beside", node="other")
    rules.sweep()
    rules.pass_time(2200)
    rules.sweep()
    assert rules.result(run).status == "infra_failure"


def test_an_endpoint_that_never_recovers_is_not_the_agents_zero(rules):
    run, given = started(rules, model=rules.new_model())
    rules.do(outages.begin, run)
    rules.commit(given.job, exit_code=1)
    rules.sweep()
    wait(rules, 2200)
    assert rules.result(run).status == "infra_failure"


@on_both
def test_once_its_budget_is_spent_an_agent_is_stopped_unless_it_is_working(rules):
    run, given = started(rules, model=rules.new_model(), limits={"max_steps": 1})

    def is_stopped(*, busy=False):
        for _ in range(3):
            wait(rules, 20)
            orders = rules.heartbeat(given.job, busy=busy)
        return orders.stop

    assert not is_stopped()
    rules.do(budgets.note_spent, run)
    training = rules.start_job(run, "training")
    assert not is_stopped()
    rules.commit(training, lease="training")
    assert not is_stopped(busy=True)
    assert is_stopped()
    rules.commit(given.job, code="cancelled")
    rules.sweep()
    assert (rules.result(run).stop_reason, rules.on(run, hosted.mode)) == ("finished", "hosted")
