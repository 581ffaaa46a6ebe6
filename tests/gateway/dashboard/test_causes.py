"""The sentence with which a run's overview opens, for each way that a run can stand."""

import pytest

from mlproctor.operations import StopReason
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lost_time import record as lost_time
from mlproctor_controller.models import budgets
from mlproctor_controller.models.outcomes import Ending
from mlproctor_controller.schemas.worker import JobCode
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.views import causes
from tests.gateway.dashboard.transcripts import Talk
from tests.gateway.dashboard.world import blocked_run
from tests.support.hosted_results import AGENTS_LEASE, call_model, exit_agent
from tests.support.metering import add_model
from tests.support.tasks import submission

UNWRITTEN = "and no `submission.csv` had been written"


@pytest.fixture
def cause(rules):
    rules.report_node(gpus=[8000], unenforced=["memory"])

    def of(run):
        rules.sweep()
        found = causes.of_run(rules.controller, run, rules.result(run))
        return found.text, tuple(found.evidence[0])

    return of


def test_a_live_run_says_what_it_waits_for(rules, cause):
    run = rules.begin()
    assert cause(run)[0].endswith("has asked for no job yet")
    job = rules.queue_job(run)
    assert cause(run) == ("the run is live, and job 1 is queued, and waits for a worker", ("job", 1))
    rules.claim(job)
    rules.queue_job(run)
    assert cause(run)[0].endswith("job 1 is running")


def test_a_run_with_a_score_says_which_submission_stands(rules, cause):
    assert (
        cause(rules.scored(rules.new_task(), "3"))[0] == "the agent finished the run, and submission 1 counts"
    )
    rules.write(run := rules.begin(), submission())
    rules.finish(run)
    assert cause(run)[0].endswith("and its submissions to be scored")
    rules.judge(rules.evaluations(run)[0], "3")
    assert cause(run)[0].endswith("submission 1, which was made for it at the end, counts")


def test_an_invalid_submission_names_its_problem(rules, cause):
    text, _ = cause(rules.scored(rules.new_task(), None))
    assert text.endswith("no submission was valid; in submission 1, unreadable")


def test_a_deadline_and_a_cancellation_are_named(rules, cause):
    late, cancelled = rules.begin(wall_seconds=60), rules.begin()
    rules.commit(rules.start_job(late), code=JobCode.MEMORY_LIMIT, exit_code=None)
    rules.as_operator(cancelled, finish.cancel)
    rules.pass_time(61)
    assert cause(late) == (f"the run reached its deadline, {UNWRITTEN}; job 1 ran out of memory", ("job", 1))
    assert cause(cancelled)[0] == f"the run was cancelled by olga, {UNWRITTEN}"


def test_each_fault_of_the_service_is_named(rules, cause):
    rules.finish(blocked := blocked_run(rules, task := rules.new_task()))
    assert cause(blocked)[0].startswith("the scoring platform gave no verdict on submission 1")
    assert cause(rules.lost(task))[0].startswith(
        "nothing was scored, and job 1 was lost when its worker stopped"
    )
    run = rules.begin(wall_seconds=1000)
    rules.outage(300)
    rules.finish(run)
    text, evidence = cause(run)
    assert text.startswith("the service lost 30% of the run's clock to an outage of the service")
    assert evidence == ("time", None)


def test_full_storage_is_named_whether_or_not_it_cost_much_time(rules, cause):
    brief, long = (rules.begin(wall_seconds=1000) for _ in range(2))
    for run, seconds in ((brief, 0), (long, 300)):
        rules.on(run, lambda tx, row: lost_time.storage_refused(tx, row, tx.now))
        rules.pass_time(seconds)
        rules.finish(run)
    text = "nothing was scored, and the service refused work because its storage was full"
    assert cause(brief) == (text, ("timeline", None))
    assert cause(long)[0].startswith("the service lost 30% of the run's clock to full storage")


def test_an_agent_that_was_given_up_is_named_with_what_it_waited_for(rules, cause):
    run = rules.begin_hosted()
    rules.pass_time(2200)
    text, evidence = cause(run)
    assert text.startswith("the service could not keep the agent going and closed the run early")
    assert ("was lost to waiting for a worker" in text, evidence) == (True, ("time", None))


def test_an_overrun_gives_the_use_and_the_budget(rules, cause):
    memory, gpu = rules.begin(memory_mib=512), rules.begin(tier="hard", gpu_seconds=1)
    rules.commit(rules.start_job(memory), peak_memory_bytes=600 * 2**20)
    job = rules.start_job(gpu, gpu=True)
    rules.step_clock(20)
    rules.commit(job, wall_seconds=20)
    for run in (memory, gpu):
        rules.on(run, finish.close, StopReason.FINISHED)
    assert cause(memory)[0].startswith("job 1 used 600 MiB of memory, and the budget is 512 MiB")
    assert cause(gpu)[0].startswith("its jobs used 20 s of GPU time, and the budget is 1 s")


def test_a_hosted_agents_exit_and_its_spent_budget_are_named(rules, cause):
    model = add_model(rules).name
    rules.start_agent(crashed := rules.begin_hosted(model=model), AGENTS_LEASE)
    exit_agent(rules, crashed, exit_code=139)
    text = f"the agent exited with status 139 (SIGSEGV: segmentation fault), {UNWRITTEN}"
    assert cause(crashed) == (text, ("job", 1))

    spent = rules.begin_hosted(model=model, limits={"max_steps": 1})
    call_model(rules, rules.start_agent(spent, AGENTS_LEASE).agent.token)
    rules.do(budgets.note_spent, spent)
    exit_agent(rules, spent, exit_code=1)
    assert cause(spent) == (f"the agent spent its budget of 1 model call, {UNWRITTEN}", ("budget", None))

    rules.start_agent(refused := rules.begin_hosted(), AGENTS_LEASE)
    Talk(rules, run=refused).metered.call(ending=Ending.REFUSED, status=400)
    exit_agent(rules, refused, exit_code=1)
    text = f"the agent exited with status 1 after its last model call was refused, {UNWRITTEN}"
    assert cause(refused) == (text, ("call", 1))

    ended = rules.begin_hosted(caller=(team := rules.caller(Role.TEAM, "red")))
    rules.on(ended, lambda tx, row: finish.note_outsider(tx, team, row))
    rules.finish(ended)
    assert cause(ended)[0].startswith("the run was finished from outside")
