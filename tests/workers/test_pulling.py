"""A worker's long-poll for jobs, against a real gateway."""

import contextlib
import http.client
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa

from mlproctor.operations import Area
from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs import scheduling
from mlproctor_controller.schemas.worker import Commit
from mlproctor_gateway.operations import claim_polls
from mlproctor_sandbox.open import open_sandbox
from mlproctor_workers.client import GatewayAway, GatewayRefused, LeaseLost
from mlproctor_workers.jobs.slots import Slots
from mlproctor_workers.workspace.checkout_cache import CheckoutCache
from tests.support.pulling import pulling
from tests.support.waiting import until

both_ways = pytest.mark.parametrize("way", ["socket", "in process"])


@pytest.fixture
def way():
    return "socket"


@pytest.fixture
def scene(rules, way):
    with pulling(rules, way) as opened:
        yield opened


def test_an_idle_pool_shares_its_reads_and_one_job_is_claimed_by_one_of_them(scene, rules, monkeypatch):
    names, run = [f"node-{at}" for at in range(30)], rules.begin()
    for name in names:
        rules.report_node(name=name)
    polls, statements, claims = scene.poll(*names), [], []
    sa.event.listen(
        rules.controller.database._engine, "before_cursor_execute", lambda *seen: statements.append(seen[2])
    )
    until(lambda: statements.count("BEGIN") >= 3)
    assert len(statements) <= 3 * (statements.count("BEGIN") + 1)
    assert "BEGIN IMMEDIATE" not in statements
    claim = scheduling.claim_together
    monkeypatch.setattr(
        scheduling,
        "claim_together",
        lambda tx, asks: claims.extend(ask.job_id for ask in asks) or claim(tx, asks),
    )
    job = rules.queue_job(run)
    (answered,) = until(lambda: [poll for poll in polls if poll.done()])
    scene.until_open(29)
    assert (answered.result().assignment.job, claims) == (job, [job])


def test_a_job_that_no_news_told_of_is_found_and_its_lease_does_not_count_the_wait(scene, rules):
    (poll,) = scene.poll("node")
    (waiting,) = scene.polls._polls
    waiting.began -= 100
    waiting.request = waiting.request.model_copy(update={"wait": 1000})
    with contextlib.closing((elsewhere := rules.restarted()).controller.database):
        job = elsewhere.queue_job(elsewhere.begin())
    assert poll.result().assignment.job == job
    assert poll.result().seconds_left() > 100


def test_a_worker_that_hangs_up_is_given_nothing(scene, rules):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(scene.url).netloc)) as connection:
        body = rules.asking(wait=20).model_dump_json()
        connection.request("POST", "/v1/worker/claim", body, {"Authorization": f"Bearer {scene.token}"})
        scene.until_open(1)
    scene.until_open(0)
    job = rules.queue_job(rules.begin())
    assert scene.link.claim(rules.asking(lease="another")).assignment.job == job


def test_a_worker_that_hangs_up_during_its_claim_holds_up_no_other(scene, rules, monkeypatch):
    monkeypatch.setattr(claim_polls, "_SLOW_CLAIM_SECONDS", 1000)
    run, claim = rules.begin(), scheduling.claim_together
    rules.report_node(name="other")
    connection = http.client.HTTPConnection(urlsplit(scene.url).netloc)
    body = rules.asking("node", "node", 20).model_dump_json()
    connection.request("POST", "/v1/worker/claim", body, {"Authorization": f"Bearer {scene.token}"})
    scene.until_open(1)

    def hung_up(tx, asks):
        monkeypatch.setattr(scheduling, "claim_together", claim)
        connection.close()
        scene.until_open(0)
        return [None]

    monkeypatch.setattr(scheduling, "claim_together", hung_up)
    job = rules.queue_job(run)
    scene.until_open(0)
    assert scene.link.claim(rules.asking("other", "other", 20)).assignment.job == job


def test_a_worker_that_asked_long_ago_must_ask_again_and_another_gets_the_job_if_it_does_not(
    scene, rules, monkeypatch
):
    (vanished,) = scene.poll("node")
    monkeypatch.setattr(claim_polls, "FRESH_SECONDS", 0)
    job = rules.queue_job(rules.begin())
    assert (vanished.result(), rules.offered()) == (None, [job])
    monkeypatch.setattr(claim_polls, "FRESH_SECONDS", 1000)
    rules.report_node(name="alive", slots=1)
    assert scene.link.claim(rules.asking("alive", "another", 20)).assignment.job == job


@both_ways
def test_a_gateway_that_stops_sends_its_workers_elsewhere(scene):
    (poll,) = scene.poll("node")
    scene.polls.close()
    assert poll.result(15) is None


@both_ways
def test_a_poll_ends_when_its_token_is_revoked(scene, rules):
    (poll,) = scene.poll("node")
    rules.do(tokens.revoke, rules.operator, rules.do(tokens.authenticate, scene.token).token_id)
    with pytest.raises(GatewayRefused, match="revoked"):
        poll.result()


@both_ways
def test_a_job_whose_answer_was_lost_or_came_twice_is_started_once(scene, rules, monkeypatch):
    first, second = (rules.queue_job(rules.begin()) for _ in range(2))
    claim, both_answered, started = scene.link.claim, threading.Barrier(2), queue.Queue()
    puller = scene.puller(lambda lease: started.put(lease.assignment.job))

    def losing(request):
        assert claim(request)
        raise GatewayAway("the connection broke")

    monkeypatch.setattr(scene.link, "claim", losing)
    with pytest.raises(GatewayAway):
        puller.pull(20)
    monkeypatch.setattr(scene.link, "claim", lambda request: (claim(request), both_answered.wait())[0])
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(puller.pull, [20, 20]))
    puller.wait_until_idle(60)
    assert (list(started.queue), rules.offered()) == ([first], [second])


@pytest.mark.parametrize("way", ["in process"])
def test_a_worker_in_the_gateways_process_gets_its_job_however_old_its_poll_and_is_refused_like_any(
    scene, rules, monkeypatch
):
    monkeypatch.setattr(claim_polls, "FRESH_SECONDS", 0)
    (poll,) = scene.poll("node")
    job = rules.queue_job(run := rules.begin())
    lease = poll.result()
    assert (lease.heartbeat().stop, lease.manifest(Area.WORK).deleted) == (False, [])
    with pytest.raises(GatewayRefused, match="exit_code"):
        scene.link.post(f"/jobs/{job}/commit", Commit.model_construct(lease="node", exit_code=-1))
    lease.commit(exit_code=0)
    assert rules.job(run, job).state == "succeeded"
    with pytest.raises(LeaseLost):
        lease.heartbeat()


def test_contention_counts_the_runs_that_are_running_and_not_a_runs_own_overlap():
    slots, stop = Slots(), threading.Event()
    with slots.take("committing", stop) as earlier:
        slots.release(earlier)
        with slots.take("run", stop) as training, slots.take("run", stop) as tail:
            assert (training.most_runs, tail.most_runs) == (1, 1)
            with slots.take("other", stop) as other:
                assert (training.most_runs, other.most_runs) == (2, 2)


def test_a_worker_has_a_checkout_to_ask_about_only_once_its_jobs_have_left_it(tmp_path):
    cache = CheckoutCache(tmp_path / "checkouts", 2**30, open_sandbox("none"))
    with cache.using("run"), cache.using("run"):
        assert not cache.has_unused
    with cache.using("other"):
        assert cache.has_unused


def test_a_run_that_comes_back_from_another_worker_finds_nothing_of_its_old_workstation(tmp_path):
    cache, roots = CheckoutCache(tmp_path / "checkouts", 2**30, open_sandbox("none")), []
    for workstation in (1, 1, 3):
        with cache.using("run", workstation) as checkout:
            checkout.root.mkdir(parents=True, exist_ok=True)
            roots.append(checkout.root)
    cache.trim()
    assert [root.exists() for root in roots] == [False, False, True]
