import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from mlproctor._admin.pools import Quota
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.errors import Refusal
from mlproctor_controller.jobs import scheduling, workers
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import quotas
from mlproctor_controller.storage.tables import Role
from tests.support.databases import on_both, only_postgresql
from tests.support.refusals import refused
from tests.support.tasks import submission

pytestmark = pytest.mark.usefixtures("steady_clock")

LEASES = (f"lease-{number}" for number in itertools.count())


def backlog(rules, team, runs, **job):
    caller, task = rules.caller(Role.TEAM, team), rules.new_task(tier="medium")
    return [rules.queue_job(rules.begin(task, caller), **job) for _ in range(runs)]


def draw(rules, like, **options):
    assignment = rules.claim(like, lease := next(LEASES), **options)
    return assignment and (assignment.job, lease, assignment.gpu_uuid)


def test_a_team_behind_anothers_backlog_gets_every_other_turn(rules):
    hoard, few = backlog(rules, "hoarder", 8), backlog(rules, "modest", 2)
    served = []
    for _ in range(6):
        job, lease, _ = draw(rules, hoard[0])
        rules.commit(job, lease=lease)
        served.append(job)
    assert served == [hoard[0], few[0], hoard[1], few[1], hoard[2], hoard[3]]


def test_a_free_slot_goes_to_the_team_with_the_fewest_running_jobs(rules):
    rules.report_node(slots=8)
    hoard = backlog(rules, "hoarder", 5)
    for job in hoard[:3]:
        draw(rules, job)
    few = backlog(rules, "modest", 3)
    assert [draw(rules, hoard[4])[0] for _ in range(4)] == [*few, hoard[3]]


@on_both
def test_a_team_is_held_to_its_quotas_and_others_are_not(new_rules):
    rules = new_rules(team_running_jobs=2)
    rules.report_node()
    rules.do(quotas.set_quota, rules.operator, "red", Quota(live_runs=3, running_jobs=1))
    red, blue = backlog(rules, "red", 3), backlog(rules, "blue", 3)
    with refused("no_capacity", "quota of 3"):
        backlog(rules, "red", 1)
    started = [draw(rules, red[0]) for _ in range(4)]
    assert [each and each[0] for each in started] == [blue[0], red[0], blue[1], None]
    rules.commit(red[0], lease=started[1][1])
    assert draw(rules, red[0])[0] == red[1]
    standing = {
        each.team: (each.live_runs, each.running_jobs, each.quota.running_jobs)
        for each in rules.do(quotas.listing)
    }
    assert standing == {"blue": (3, 2, 2), "red": (3, 1, 1)}


def test_a_gpu_job_gets_the_smallest_free_device_that_is_large_enough(rules):
    rules.report_node(gpus=[24_000, 8_000, 16_000], slots=8)
    (cpu,) = backlog(rules, "red", 1)
    large = backlog(rules, "red", 3, gpu=True, gpu_memory_mib=12_000)
    (small,) = backlog(rules, "red", 1, gpu=True)
    assert draw(rules, cpu)[2] is None
    started = [draw(rules, large[0]) for _ in range(4)]
    assert [each and (each[0], each[2]) for each in started] == [
        (large[0], "node-gpu-2"),
        (large[1], "node-gpu-0"),
        (small, "node-gpu-1"),
        None,
    ]
    rules.commit(large[0], lease=started[0][1])
    assert draw(rules, small)[::2] == (large[2], "node-gpu-2")
    with refused("gpu_unavailable", "24000 MiB"):
        backlog(rules, "red", 1, gpu=True, gpu_memory_mib=40_000)


def test_a_drained_worker_finishes_its_job_and_takes_no_more_until_it_is_resumed(rules):
    first, second = backlog(rules, "red", 2)
    _, lease, _ = draw(rules, first)
    assert rules.do(workers.drain, rules.operator, "node", draining=True).state == "draining"
    rules.report_node()
    assert draw(rules, second) is None
    rules.commit(first, lease=lease)
    assert [each.state for each in rules.do(workers.listing)] == ["drained"]
    rules.do(workers.drain, rules.operator, "node", draining=False)
    assert draw(rules, second)[0] == second
    rules.pass_time(31)
    assert [each.state for each in rules.do(workers.listing)] == ["silent"]


def at_once(step, times):
    def attempt(number):
        try:
            return step(number)
        except Refusal as refusal:
            return refusal.code

    with ThreadPoolExecutor(10) as threads:
        return list(threads.map(attempt, range(times)))


@on_both
def test_concurrent_claims_start_each_job_once_on_a_device_of_its_own(rules):
    rules.report_node(gpus=[8000] * 3)
    queued = backlog(rules, "red", 6, gpu=True)
    started = list(filter(None, at_once(lambda number: rules.claim(queued[0], f"racer-{number}"), 20)))
    assert (
        len(started) == len({each.job for each in started}) == len({each.gpu_uuid for each in started}) == 3
    )


@on_both
def test_concurrent_claims_keep_to_a_teams_quota_and_to_each_workers_slots(rules):
    rules.do(quotas.set_quota, rules.operator, "red", Quota(running_jobs=2))
    red, blue = backlog(rules, "red", 10), backlog(rules, "blue", 10)
    for number in range(10):
        rules.report_node(name=f"node-{number}")
    asked = [(rules.asking(f"node-{number}", job), job) for number, job in enumerate(red)]
    asked += [(rules.asking("node", job), job) for job in blue]
    at_once(lambda number: rules.do(scheduling.claim, rules.worker, *asked[number]), 20)
    # A claim that met the team's lock got nothing. Now it may have its job, and one that got a job gets it again.
    given = [rules.do(scheduling.claim, rules.worker, *each) for each in asked]
    assert [sum(map(bool, team)) for team in (given[:10], given[10:])] == [2, 4]


@on_both
def test_concurrent_begins_and_evaluations_keep_their_counts_and_the_log_whole(new_rules):
    rules = new_rules(pool_live_runs=5)
    task = rules.new_task()
    begun = [run for run in at_once(lambda _: rules.begin(task), 20) if run != "no_capacity"]
    assert sorted(rules.result(run).attempt for run in begun) == [1, 2, 3, 4, 5]

    def submit(number):
        rules.write(begun[number % 2], submission(number))
        return rules.evaluate(begun[number % 2], str(number))

    at_once(submit, 40)
    assert [[each.slot for each in rules.evaluations(run)] for run in begun[:2]] == [[1, 2], [1, 2]]
    assert check(rules.controller).problems == []


def test_of_two_workers_with_one_name_the_older_is_refused_and_loses_nobody_a_job(rules):
    rules.report_node(boot="second")
    run = rules.begin()
    job = rules.start_job(run)
    for _ in range(2):
        with refused("conflict", "PROCTOR_WORKER_NAME"):
            rules.report_node(boot="first")
        rules.report_node(boot="second")
    assert rules.job(run, job).state == "running"


def test_a_lease_is_not_renewed_for_ever_after_the_run_has_closed(new_rules):
    rules = new_rules(lease_seconds=3000)
    rules.report_node()
    run = rules.begin(wall_seconds=10)
    job = rules.start_job(run)
    rules.pass_time(2000)
    assert rules.heartbeat(job).stop
    rules.pass_time(2000)
    rules.sweep()
    assert (rules.job(run, job).state, rules.result(run).state) == ("timed_out", "finished")


@only_postgresql
def test_a_held_run_holds_up_no_claim_and_its_holder_cannot_keep_it_for_ever(rules):
    run = rules.begin()
    job = rules.queue_job(run)
    with rules.controller.write() as tx:
        run_lookup.lock(tx, run)
        assert rules.claim(job) is None
        assert tx.session.scalar(sa.text("SHOW idle_in_transaction_session_timeout")) == "1min"
    assert rules.claim(job).job == job


def together(rules, *pairs, lease=None):
    """Whether each worker got its job, in one transaction."""
    asks = [
        scheduling.Ask(rules.worker, rules.asking(node, lease or next(LEASES)), job) for node, job in pairs
    ]
    return [bool(given) for given in rules.do(scheduling.claim_together, asks)]


@on_both
def test_claims_that_share_a_transaction_keep_to_slots_and_quotas(rules):
    rules.report_node(slots=2)
    rules.report_node(name="other")
    rules.do(quotas.set_quota, rules.operator, "red", Quota(running_jobs=1))
    red, blue = backlog(rules, "red", 2), backlog(rules, "blue", 3)
    pairs = [*(("other", job) for job in red), *(("node", job) for job in blue)]
    assert together(rules, *pairs) == [True, False, True, True, False]


@on_both
def test_claims_that_share_a_transaction_start_a_job_once_and_keep_a_run_on_one_worker(rules):
    rules.report_node(name="other")
    run = rules.begin()
    first, second = (rules.queue_job(run, background=True) for _ in range(2))
    pairs = ("node", first), ("node", first), ("other", second), ("node", second)
    assert together(rules, *pairs) == [True, False, False, True]


@on_both
def test_a_lease_serves_one_job_however_its_claims_are_grouped(rules):
    pairs = [("node", job) for job in backlog(rules, "red", 2)]
    assert together(rules, *pairs, lease="one") == [True, False]
    assert together(rules, pairs[1], lease="one") == [False]
