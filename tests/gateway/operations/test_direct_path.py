"""A job that goes straight to its run's worker, and is answered from its own commit."""

import asyncio
import json

import pytest
import sqlalchemy as sa

from mlproctor import Client, Refused
from mlproctor_controller.auth import tokens
from mlproctor_controller.jobs import leases, scheduling, workers
from mlproctor_controller.storage.tables import Job, JobOutput
from mlproctor_controller.trajectories import events
from mlproctor_gateway.operations import claim_polls
from mlproctor_gateway.operations.call_record import CallRecord
from mlproctor_workers.client import GatewayRefused
from tests.support.databases import on_both
from tests.support.gateway import operator_token
from tests.support.pulling import pulling
from tests.support.waiting import until


@pytest.fixture
def scene(rules):
    with pulling(rules) as opened:
        yield opened


@pytest.fixture
def run(scene, rules):
    """It has had a job, so it has a workstation."""
    token, begun = operator_token(rules), rules.begin()
    rules.commit(rules.start_job(begun))
    with Client(scene.url, token) as client:
        held = client.run(begun)
        held.token = token
        yield held


@pytest.fixture
def handed(monkeypatch):
    """Whether each attempt to hand a job over started it."""
    outcomes, hand_over = [], scheduling.hand_over

    def noting(*given):
        outcomes.append(bool(assignment := hand_over(*given)))
        return assignment

    monkeypatch.setattr(scheduling, "hand_over", noting)
    return outcomes


def recorded(rules, run):
    lines = rules.do(lambda tx: list(events.lines(tx, run.id, 0, 100)))
    return [(entry["op"], entry.get("observation", {}).get("state")) for entry in map(json.loads, lines)]


def started(scene, run):
    """The call that waits for a job, and that job's lease."""
    (poll,) = scene.poll("node")
    call = scene.threads.submit(run.job, ["true"], wait=True)
    lease = poll.result()
    until(lambda: scene.app.state.job_answers._by_job)
    return call, lease


def revoke(rules, token):
    rules.do(tokens.revoke, rules.operator, rules.do(tokens.authenticate, token).token_id)


@on_both
def test_a_job_and_the_record_of_its_call_take_two_commits(scene, rules, run, monkeypatch):
    writes, write = [], rules.controller.write
    (poll,) = scene.poll("node")
    monkeypatch.setattr(rules.controller, "write", lambda: writes.append(1) or write())
    call = scene.threads.submit(run.job, ["true"], wait=True)
    until(lambda: scene.app.state.job_answers._by_job)
    poll.result().commit(exit_code=3, output={"stdout": "said", "stderr": ""})
    job = call.result()
    assert (job.state, job.exit_code, job.stdout, len(writes)) == ("failed", 3, "said", 2)
    assert recorded(rules, run) == [("job", "failed")]


def test_a_job_that_is_not_waited_for_is_recorded_as_it_is_queued(scene, rules, run, handed):
    (poll,) = scene.poll("node")
    assert run.job(["true"]).job == poll.result().assignment.job
    assert (handed, recorded(rules, run)) == ([True], [("job", "queued")])


def test_a_poll_that_was_answered_meanwhile_is_recorded_first(scene, rules, run):
    call, lease = started(scene, run)
    run.status()
    lease.commit(exit_code=0)
    assert call.result().state == "succeeded"
    assert recorded(rules, run) == [("status", "active"), ("job", "succeeded")]


@on_both
def test_a_job_does_not_pass_one_that_is_waiting(scene, rules, run, handed, monkeypatch):
    (poll,), elsewhere = scene.poll("node"), rules.restarted()
    monkeypatch.setattr(claim_polls, "POLL_SECONDS", 1000)
    earlier = elsewhere.queue_job(elsewhere.begin(rules.new_task()))
    elsewhere.controller.database.close()
    later = run.job(["true"]).job
    assert (poll.result().assignment.job, rules.offered()) == (earlier, [later])
    assert True not in handed


@pytest.mark.parametrize("hitch", ["draining", "full", "restarted", "revoked", "stale"])
def test_a_worker_that_may_not_have_the_job_leaves_it_queued(scene, rules, run, handed, hitch, monkeypatch):
    if hitch == "full":
        rules.report_node(slots=1)
        rules.start_job(rules.begin())
    (poll,) = scene.poll("node")
    match hitch:
        case "draining":
            rules.do(workers.drain, rules.operator, "node", draining=True)
        case "restarted":
            rules.report_node(boot="second")
        case "revoked":
            revoke(rules, scene.token)
        case "stale":
            monkeypatch.setattr(claim_polls, "FRESH_SECONDS", 0)
    job = run.job(["true"]).job
    assert (True not in handed, rules.offered()) == (True, [job])
    scene.polls.close()
    assert poll.exception() or poll.result() is None


@on_both
def test_a_start_that_is_rolled_back_leaves_the_worker_asking(scene, rules, run, handed, monkeypatch):
    (poll,) = scene.poll("node")
    with monkeypatch.context() as broken:
        broken.setattr(events, "record", lambda *_: 1 / 0)
        with pytest.raises(Refused):
            run.job(["false"])
    job = run.job(["true"]).job
    assert (handed, poll.result().assignment.job) == ([True, True], job)
    assert rules.do(lambda tx: tx.session.scalar(sa.select(sa.func.count(Job.id)))) == 2


@on_both
def test_a_call_that_cannot_be_recorded_with_its_job_costs_the_job_nothing(scene, rules, run, monkeypatch):
    call, lease = started(scene, run)
    faults, record = [ZeroDivisionError()], events.record

    def failing_once(*given):
        if faults:
            raise faults.pop()
        record(*given)

    monkeypatch.setattr(events, "record", failing_once)
    lease.commit(exit_code=0, changes={"put": {"kept": rules.file("text")}})
    assert (call.result().state, faults) == ("succeeded", [])
    assert (recorded(rules, run), run.read("kept")) == ([("job", "succeeded")], b"text")


def test_a_commit_that_is_refused_at_the_last_answers_nobody(scene, rules, run, monkeypatch):
    call, lease = started(scene, run)
    commit = leases.commit

    def revoked_meanwhile(tx, caller, *given):
        tokens.end(tx, [caller.token_id])
        return commit(tx, caller, *given)

    with monkeypatch.context() as broken:
        broken.setattr(leases, "commit", revoked_meanwhile)
        with pytest.raises(GatewayRefused, match="revoked"):
            lease.commit(exit_code=0)
    lease.commit(exit_code=1)
    assert (call.result().state, recorded(rules, run)) == ("failed", [("job", "failed")])


def test_a_token_that_was_revoked_during_the_job_is_not_told_its_end(scene, rules, run):
    call, lease = started(scene, run)
    revoke(rules, run.token)
    lease.commit(exit_code=0)
    with pytest.raises(Refused, match="revoked"):
        call.result()
    assert rules.job(run.id, lease.assignment.job).state == "succeeded"


def test_an_answer_that_was_recorded_is_given_though_a_look_fails(scene, rules, run, monkeypatch):
    call, lease = started(scene, run)

    async def failing(*_):
        await asyncio.to_thread(lease.commit, exit_code=0)
        raise ZeroDivisionError

    monkeypatch.setattr(scene.app.state.waiters.polls, "read", failing)
    rules.on(run.id, lambda tx, row: tx.notify(row))
    assert (call.result().state, recorded(rules, run)) == ("succeeded", [("job", "succeeded")])


@on_both
def test_a_call_can_still_be_recorded_after_its_jobs_commit_has_failed(rules):
    begun = rules.begin()
    record = CallRecord(None, rules.operator, "http", "job", begun)
    reply = rules.job(begun, rules.queue_job(begun))

    def failing(tx, row):
        record.record_in(tx, row, reply)
        tx.add(JobOutput(job_id="none", stdout=b"", stderr=b""))

    with pytest.raises(sa.exc.IntegrityError):
        rules.on(begun, failing)
    rules.do(events.record, [record.call({"observation": {}})])
    assert len(rules.do(lambda tx: list(events.lines(tx, begun, 0, 100)))) == 1
