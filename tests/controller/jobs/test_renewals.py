"""A call for orders renews its lease, alone or with others."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from mlproctor.operations import StopReason
from mlproctor_controller.auth import tokens
from mlproctor_controller.errors import Refusal
from mlproctor_controller.jobs import renewals, syncs
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.schemas.worker import SyncKind, SyncRequest
from mlproctor_controller.storage.tables import Role, Run
from tests.support.databases import on_both, only_postgresql
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("steady_clock")


def running(rules, lease, task=None, **fields):
    run = rules.begin(task)
    return run, renewals.Ask(rules.worker, run, rules.start_job(run, lease, **fields), lease, 0)


def together(tx, ask):
    return renewals.renew_quiet(tx, [ask])[ask]


@on_both
@pytest.mark.parametrize("renew", [renewals.renew, together])
def test_a_lease_lasts_a_whole_term_beyond_the_wait_and_no_heartbeat_shortens_that(rules, renew):
    rules.report_node()
    run, ask = running(rules, "mine")
    assert rules.do(renew, ask).orders.lease_seconds == 45
    assert rules.heartbeat(ask.job_id, lease="mine").lease_seconds > 30
    rules.pass_time(40)
    rules.sweep()
    assert rules.job(run, ask.job_id).state == "running"
    rules.pass_time(6)
    assert rules.do(renewals.renew_quiet, [ask]) == {}
    rules.sweep()
    assert rules.job(run, ask.job_id).state == "lost"


def test_a_step_back_of_the_clock_does_not_leave_a_lease_far_in_the_future(rules):
    rules.report_node()
    _, ask = running(rules, "mine")
    rules.step_clock(-1000)
    assert rules.heartbeat(ask.job_id, lease="mine").lease_seconds == 45


@on_both
def test_only_jobs_with_no_orders_and_nothing_wrong_are_renewed_together(rules):
    rules.report_node(slots=8)
    task = rules.new_task()
    jobs = {name: running(rules, name, task, background=True) for name in "abcde"}
    quiet, cancelled, closed, wanted, ended = (ask for _, ask in jobs.values())
    rules.on(jobs["b"][0], job_requests.cancel, cancelled.job_id)
    rules.on(jobs["c"][0], finish.close, StopReason.FINISHED)
    sync = rules.on(jobs["d"][0], syncs.ask, SyncRequest(kind=SyncKind.LIST))
    rules.commit(ended.job_id, lease="e")
    revoked = rules.caller(Role.WORKER, "gone")
    rules.do(tokens.revoke, rules.operator, revoked.token_id)
    elsewhere = tokens.Caller(rules.worker.token_id, Role.WORKER, "pool", ("hard",))
    refused = [
        ended,
        quiet._replace(lease="b"),
        quiet._replace(job_id="none"),
        quiet._replace(run_id=wanted.run_id),
        quiet._replace(caller=elsewhere),
    ]
    served = wanted._replace(after_sync=sync.number)

    asks = [quiet, served, cancelled, closed, wanted, quiet._replace(caller=revoked), *refused]
    assert rules.do(renewals.renew_quiet, asks).keys() == {quiet, served}
    assert [rules.do(renewals.renew, ask).orders.stop for ask in (cancelled, closed)] == [True, True]
    assert rules.do(renewals.renew, wanted).orders.syncs.keys() == {sync.number}
    for ask in refused:
        with pytest.raises(Refusal):
            rules.do(renewals.renew, ask)


def test_a_job_is_told_to_stop_at_its_runs_deadline_though_no_sweeper_has_come(rules):
    rules.report_node()
    run, ask = running(rules, "mine")
    rules.do(lambda tx: setattr(tx.session.get_one(Run, run), "deadline", tx.now))
    assert rules.do(renewals.renew_quiet, [ask]) == {}
    assert rules.do(renewals.renew, ask).orders.stop


@only_postgresql
def test_a_run_that_is_locked_holds_up_no_other_renewal(rules):
    rules.report_node()
    (locked, first), (_, second) = running(rules, "first"), running(rules, "second")
    with rules.controller.write() as tx:
        run_lookup.lock(tx, locked)
        assert rules.do(renewals.renew_quiet, [first, second]).keys() == {second}


@only_postgresql
def test_a_sync_that_is_committed_during_a_renewal_is_not_taken_as_seen(rules, monkeypatch):
    rules.report_node()
    run, ask = running(rules, "mine", background=True)
    # This holds the statement up after it has taken its snapshot, and before it locks its rows.
    gate = sa.cast(sa.func.pg_advisory_xact_lock(7), sa.Text) == ""
    monkeypatch.setattr(renewals, "_GOING_ON", renewals._GOING_ON.where(gate))
    held_up = sa.text("SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))")
    with ThreadPoolExecutor() as threads, rules.controller.write() as tx:
        tx.session.execute(sa.select(gate))
        renewal = threads.submit(rules.do, together, ask)
        until(lambda: tx.session.scalar(held_up))
        sync = syncs.ask(tx, run_lookup.lock(tx, run), SyncRequest(kind=SyncKind.LIST))
    assert renewal.result().revision < sync.number
