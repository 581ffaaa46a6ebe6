"""Where a run's workstation goes, and what it takes there."""

import itertools

import pytest

from mlproctor._admin.pools import Gpu, Quota
from mlproctor_controller.jobs import placement, scheduling, workers
from mlproctor_controller.runs import quotas
from mlproctor_controller.storage.tables import Job, Node, Role
from tests.support.databases import on_both, only_postgresql
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")

LEASES = (f"lease-{number}" for number in itertools.count())


@pytest.fixture
def rules(new_rules):
    return new_rules(lease_seconds=10_000)


def beside(rules, run, **fields):
    return rules.queue_job(run, background=True, **fields)


def dealt(rules, *asking):
    return rules.matches(asking)


def claim(rules, node, job):
    """Whatever placement would have said."""
    return rules.do(scheduling.claim, rules.worker, rules.asking(node, next(LEASES)), job)


def start(rules, node, job):
    assert dealt(rules, node) == {node: job}
    return claim(rules, node, job)


def end(rules, job):
    rules.commit(job, lease=rules.do(lambda tx: tx.session.get_one(Job, job).lease))


def kept_from(rules, node, job):
    """It is not chosen for that worker, and a claim that was chosen before things changed is turned down."""
    return job not in dealt(rules, node).values() and claim(rules, node, job) is None


def at_home_on(rules, node, run):
    end(rules, claim(rules, node, rules.queue_job(run)).job)
    return run


def test_a_running_runs_jobs_join_it_without_a_slot_or_a_place_in_the_quota(rules):
    rules.report_node(name="own", slots=1)
    rules.report_node(name="other")
    rules.do(quotas.set_quota, rules.operator, rules.operator.team, Quota(running_jobs=1))
    run = rules.begin()
    start(rules, "own", beside(rules, run))
    same_team = rules.queue_job(rules.begin())
    other_team = rules.queue_job(rules.begin(caller=rules.caller(Role.TEAM, "blue")))
    tail = beside(rules, run)
    rules.pass_time(60)
    assert kept_from(rules, "other", tail)
    start(rules, "own", tail)
    assert kept_from(rules, "own", other_team)
    assert kept_from(rules, "other", same_team)
    assert [node.running_jobs for node in rules.do(workers.listing)] == [0, 1]
    assert [team.running_jobs for team in rules.do(quotas.listing) if team.quota.running_jobs] == [1]


@pytest.mark.parametrize("how", ["drained", "leaving"])
def test_a_draining_worker_takes_the_jobs_of_its_running_runs_and_no_others(rules, how):
    rules.report_node()
    run, idle = rules.begin(), at_home_on(rules, "node", rules.begin())
    start(rules, "node", beside(rules, run))
    rules.report_node(leaving=how == "leaving")
    rules.do(workers.drain, rules.operator, "node", draining=how == "drained")
    assert kept_from(rules, "node", rules.queue_job(idle))
    start(rules, "node", beside(rules, run))
    rules.report_node(leaving=True, stopped=True)
    assert kept_from(rules, "node", beside(rules, run))


@on_both
def test_a_runs_gpu_jobs_share_one_device_and_wait_for_one_on_their_own_worker(rules):
    rules.report_node(name="own", gpus=[8000, 16_000])
    rules.report_node(name="other", gpus=[16_000])
    first, second, third = (rules.begin(tier="medium") for _ in range(3))
    devices = [start(rules, "own", beside(rules, run, gpu=True)).gpu_uuid for run in (first, first)]
    assert devices == ["own-gpu-0"] * 2
    assert kept_from(rules, "own", beside(rules, first, gpu=True, gpu_memory_mib=12_000))
    holder = start(rules, "own", beside(rules, second, gpu=True))
    start(rules, "own", beside(rules, third))
    waiting = beside(rules, third, gpu=True)
    assert kept_from(rules, "own", waiting)
    assert kept_from(rules, "other", waiting)
    start(rules, "own", beside(rules, third))
    end(rules, holder.job)
    assert start(rules, "own", waiting).gpu_uuid == holder.gpu_uuid == "own-gpu-1"


@pytest.mark.parametrize("at_home", [[], [8000]])
def test_a_gpu_job_is_refused_while_a_background_job_keeps_its_run_from_a_fitting_gpu(rules, at_home):
    rules.report_node(name="home", gpus=at_home)
    rules.report_node(name="other", gpus=[16_000])
    run = rules.begin(tier="medium")
    server = claim(rules, "home", beside(rules, run)).job
    with refused("gpu_unavailable", "background jobs keep it"):
        rules.queue_job(run, gpu=True, gpu_memory_mib=12_000)
    end(rules, server)
    ahead = claim(rules, "home", rules.queue_job(run)).job
    job = rules.queue_job(run, gpu=True, gpu_memory_mib=12_000)
    end(rules, ahead)
    assert start(rules, "other", job).gpu_uuid == "other-gpu-0"


def test_an_idle_run_goes_back_to_its_worker_and_waits_only_a_moment_for_it(rules):
    for name in ("a", "home", "z"):
        rules.report_node(name=name)
    job = rules.queue_job(at_home_on(rules, "home", rules.begin()))
    assert (dealt(rules, "a", "home", "z"), dealt(rules, "a")) == ({"home": job}, {})
    rules.pass_time(placement.RESERVED_SECONDS)
    assert (dealt(rules, "a", "home", "z"), dealt(rules, "a")) == ({"home": job}, {"a": job})


@on_both
def test_a_job_that_its_quota_held_back_still_goes_to_its_worker(rules):
    for name in ("home", "other"):
        rules.report_node(name=name)
    rules.do(quotas.set_quota, rules.operator, rules.operator.team, Quota(running_jobs=1))
    run = at_home_on(rules, "home", rules.begin())
    ahead = start(rules, "other", rules.queue_job(rules.begin())).job
    job = rules.queue_job(run)
    rules.pass_time(600)
    rules.report_node(name="home")
    end(rules, ahead)
    assert (dealt(rules, "other"), dealt(rules, "home")) == ({}, {"home": job})


@pytest.mark.parametrize("why", ["full", "drained", "unwell", "silent", "no GPU"])
def test_a_run_moves_at_once_if_its_worker_cannot_have_it(rules, why):
    rules.report_node(name="home", slots=1)
    rules.report_node(name="other", gpus=[8000])
    run = at_home_on(rules, "home", rules.begin(tier="medium"))
    if why == "full":
        assert claim(rules, "home", rules.queue_job(rules.begin()))
    rules.report_node(name="home", slots=1, trouble="its disk is full" if why == "unwell" else None)
    rules.do(workers.drain, rules.operator, "home", draining=why == "drained")
    rules.pass_time(31 * (why == "silent"))
    start(rules, "other", rules.queue_job(run, gpu=why == "no GPU"))


def test_a_worker_is_told_when_a_run_has_left_it_and_when_it_is_back_from_elsewhere(rules):
    for name in ("a", "b"):
        rules.report_node(name=name)
    run, seen = rules.begin(), []
    for node in "aaba":
        given = claim(rules, node, rules.queue_job(run))
        end(rules, given.job)
        seen.append((given.workstation, rules.report_node(name="a", checkouts=[run]).gone_runs))
    assert seen == [(1, []), (1, []), (2, [run]), (3, [])]


def test_a_run_with_gpu_time_prefers_a_worker_with_a_gpu_and_others_leave_it_free(rules):
    rules.report_node(name="cpu", slots=8)
    rules.report_node(name="gpu", gpus=[8000], slots=16)
    plain = rules.queue_job(rules.begin())
    assert dealt(rules, "cpu", "gpu") == {"cpu": plain}
    start(rules, "gpu", plain)
    rules.report_node(name="cpu", slots=32)
    job = rules.queue_job(rules.begin(tier="medium"))
    assert (dealt(rules, "cpu", "gpu"), dealt(rules, "cpu")) == ({"gpu": job}, {})
    rules.pass_time(placement.RESERVED_SECONDS)
    assert dealt(rules, "cpu") == {"cpu": job}


def test_a_free_slot_goes_to_the_team_whose_turn_it_is_and_not_to_the_run_that_had_it(rules):
    rules.report_node(slots=1)
    rules.queue_job(at_home_on(rules, "node", rules.begin()))
    start(rules, "node", rules.queue_job(rules.begin(caller=rules.caller(Role.TEAM, "blue"))))


def test_a_lease_serves_one_job_and_a_worker_that_has_restarted_gets_none_under_its_old_boot(rules):
    rules.report_node()
    run, request = rules.begin(), rules.asking()
    rules.commit(rules.start_job(run))
    job = rules.queue_job(run)
    with refused("lease_lost"):
        rules.do(scheduling.claim, rules.worker, request, job)
    rules.report_node(boot="second")
    with refused("conflict"):
        rules.do(scheduling.claim, rules.worker, request.model_copy(update={"lease": "fresh"}), job)
    assert rules.offered() == [job]


def test_a_runs_overlapping_jobs_do_not_fill_its_teams_quota_in_the_record_of_lost_time(rules):
    rules.report_node()
    rules.do(quotas.set_quota, rules.operator, rules.operator.team, Quota(running_jobs=2))
    busy, run = rules.begin(), rules.begin(tier="hard")
    for _ in range(2):
        start(rules, "node", beside(rules, busy))
    rules.report_node(pools=["easy"])
    rules.queue_job(run)
    rules.pass_time(500)
    assert rules.finish(run).lost_seconds == pytest.approx(500, abs=5)


@only_postgresql
def test_a_claim_in_progress_holds_up_none_on_another_worker(rules):
    for name in ("a", "b"):
        rules.report_node(name=name)
    first, second = (rules.queue_job(rules.begin()) for _ in range(2))
    request = rules.asking("a")
    with rules.controller.write() as tx:
        assert scheduling.claim(tx, rules.worker, request, first)
        assert claim(rules, "b", first) is None
        assert claim(rules, "b", second)


@only_postgresql
def test_two_workers_that_see_one_device_do_not_both_get_it(rules):
    for name in ("a", "b"):
        rules.report_node(name=name)
        with rules.controller.write() as tx:
            node = tx.session.get_one(Node, name)
            node.report = node.report | {"gpus": [dict(Gpu(uuid="one", model="Test", memory_mib=8000))]}
    first, second = (rules.queue_job(rules.begin(tier="medium"), gpu=True) for _ in range(2))
    request = rules.asking("a")
    with rules.controller.write() as tx:
        assert scheduling.claim(tx, rules.worker, request, first).gpu_uuid == "one"
        assert claim(rules, "b", second) is None
    assert kept_from(rules, "b", second)
