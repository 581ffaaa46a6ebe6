import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from mlproctor._admin.hosting import ModelApi
from mlproctor.operations import StopReason
from mlproctor_controller.auth import tokens
from mlproctor_controller.errors import Refusal
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lost_time import heartbeat, record
from mlproctor_controller.models import budgets, outages
from mlproctor_controller.models.budgets import BudgetHeld, BudgetSpent
from mlproctor_controller.models.outcomes import Ending
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.storage.tables.models import Model
from tests.support.databases import on_both
from tests.support.metering import Metered, add_model, chat_reply


@pytest.fixture
def rules(rules, monkeypatch):
    """Its clock moves only when a test moves it."""
    clock, start = rules.controller.database, datetime.now(UTC)
    monkeypatch.setattr(clock, "now", lambda session: start + clock.ahead)
    add_model(rules)
    return rules


@pytest.mark.parametrize("limit", [{"max_cost": 1.0}, {"max_tokens": 750}, {"max_steps": 5}])
@on_both
def test_a_limit_holds_under_parallel_calls(rules, limit):
    metered = Metered(rules, **limit)

    def call_until_spent(_):
        with contextlib.suppress(BudgetSpent):
            while True:
                with contextlib.suppress(BudgetHeld):
                    metered.call()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call_until_spent, range(6)))
    used = metered.usage()
    assert (used.calls, used.input_tokens, used.output_tokens, used.cost) == (5, 500, 250, 1.0)
    assert (used.models, used.endpoint) == (["big-1"], "models.invalid")


def test_the_output_limit_is_lowered_to_what_is_left(rules):
    for limits, asked, choices, sent in [
        ({"max_cost": 1.0}, 128_000, 1, 450),
        ({"max_tokens": 1000}, 128_000, 1, 900),
        ({"max_tokens": 1000}, 128_000, 3, 300),
        ({"max_tokens": 1000}, None, 1, 900),
        ({"max_tokens": 1000}, 5, 1, 5),
        ({"max_tokens": 100_000}, None, 1, budgets.USUAL_OUTPUT),
        ({"max_tokens": 10**6}, None, 1, None),
        ({}, 10**30, 1, 10**30),
    ]:
        assert Metered(rules, **limits).reserve(100, asked, choices=choices).max_output == sent


def test_input_is_reserved_at_the_rate_for_an_hour_only_if_that_is_asked_for(rules):
    def raise_the_rate(tx):
        model = tx.session.get_one(Model, metered.model.id)
        model.prices = [model.prices[0] | {"cache_write_1h": 20_000}]

    metered = Metered(rules, max_cost=1.0)
    rules.do(raise_the_rate)
    with pytest.raises(BudgetSpent):
        metered.reserve(100, caches_for_an_hour=True)
    assert metered.reserve(100).max_output == 50


@on_both
def test_what_one_broker_hears_decides_the_outage_that_another_began(rules):
    doubted, other = Metered(rules), Metered(rules)
    other.reserve()
    rules.do(outages.passed_trial, other.model.id, other.api, 1.0)
    began = rules.do(lambda tx: tx.now)
    rules.pass_time(10)
    rules.do(lambda tx: outages.begin(tx, doubted.run, began, tx.now))
    rules.do(lambda tx: outages.heard(tx, other.model.id, [outages.Delivery(began, tx.after(-5))]))
    assert rules.do(outages.is_undecided, doubted.run)
    rules.do(lambda tx: outages.heard(tx, other.model.id, [outages.Delivery(began, tx.now)]))
    rules.do(lambda tx: outages.begin(tx, doubted.run, began, tx.after(-1)))
    assert not rules.on(doubted.run, outages.is_failing)
    assert rules.finish(doubted.run).lost_seconds == 0


@pytest.mark.parametrize(("may_be_load", "began_first", "lost"), [(1, 1, 0), (0, 1, 10), (1, 0, 10)])
def test_an_answer_withdraws_an_outage_only_if_its_call_could_have_caused_it(
    rules, may_be_load, began_first, lost
):
    metered = Metered(rules)
    held = began_first and metered.reserve()
    rules.do(lambda tx: outages.begin(tx, metered.run, None, tx.now if may_be_load else None))
    rules.pass_time(5)
    held = held or metered.reserve()
    rules.pass_time(5)
    metered.settle(held)
    assert not rules.on(metered.run, outages.is_failing)
    assert rules.finish(metered.run).lost_seconds == lost


def test_a_call_waits_for_those_in_flight_unless_it_could_never_fit(rules):
    metered = Metered(rules, max_tokens=1000)
    first = metered.reserve(100, 700)
    with pytest.raises(BudgetHeld):
        metered.reserve(100, 700)
    with pytest.raises(BudgetSpent, match="limit on tokens"):
        metered.reserve(990, 700)
    metered.settle(first)
    assert metered.reserve(100, 700).max_output == 700
    assert not rules.on(metered.run, budgets.is_spent)
    rules.do(budgets.note_spent, metered.run)
    assert rules.on(metered.run, budgets.is_spent)
    metered.reserve(10, 10)
    assert not rules.on(metered.run, budgets.is_spent)


def test_only_the_open_runs_own_live_token_may_call(rules):
    metered, other = Metered(rules), rules.begin()
    unmetered = rules.do(tokens.authenticate, rules.do(tokens.issue, Role.RUN, other, scope=[other])[1])
    for caller in (rules.operator, rules.worker, rules.caller(Role.TEAM, "team"), unmetered):
        with pytest.raises(Refusal, match="only the agent of a hosted run"):
            rules.do(budgets.reserve, caller, ModelApi.CHAT, 1, 1)
    with pytest.raises(Refusal, match="takes chat or responses calls, and not messages"):
        metered.reserve(api="messages")
    rules.on(metered.run, finish.close, StopReason.FINISHED)
    with pytest.raises(Refusal, match="has closed"):
        metered.reserve()
    revoked = Metered(rules)
    rules.do(tokens.revoke, rules.operator, revoked.caller.token_id)
    with pytest.raises(Refusal, match="revoked"):
        revoked.reserve()


@on_both
def test_a_dead_brokers_call_is_charged_once_and_a_renewed_one_lives_on(rules):
    metered = Metered(rules)
    dead, alive = metered.reserve(400, 1000), metered.reserve()
    rules.pass_time(budgets.LEASE_SECONDS - 5)
    assert rules.do(budgets.renew, [alive.call_id]) == set()
    rules.pass_time(6)
    rules.sweep()
    assert not metered.settle(dead)
    assert metered.settle(alive)
    assert not metered.settle(alive)
    used = metered.usage()
    assert (used.calls, used.input_tokens, used.output_tokens) == (2, 200, 50)


def test_after_our_own_outage_a_broker_has_time_to_settle(rules):
    metered = Metered(rules)
    held = metered.reserve()
    rules.outage(3 * budgets.LEASE_SECONDS)
    rules.sweep()
    assert metered.settle(held)


@on_both
def test_a_result_waits_for_the_calls_in_flight(rules):
    metered = Metered(rules)
    held = metered.reserve()
    assert rules.finish(metered.run).state == "finalizing"
    finish.advance(rules.controller, metered.run)
    assert rules.result(metered.run).state == "finalizing"
    assert rules.do(budgets.renew, [held.call_id]) == {held.call_id}
    metered.settle(held)
    rules.sweep()
    assert rules.result(metered.run).state == "finished"
    assert metered.usage().transcript_sha256


def test_a_call_with_no_usage_is_estimated_and_hanging_up_is_never_cheaper(rules):
    request, reply = {"input": "x" * 388}, chat_reply(content="y" * 80) | {"usage": None}
    for ending, charged in [
        (Ending.REFUSED, (0, 0, 0)),
        (Ending.ANSWERED, (1, 100, 20)),
        (Ending.BROKEN, (1, 100, 20)),
        (Ending.ABANDONED, (1, 400, 900)),
    ]:
        metered = Metered(rules)
        held = metered.reserve(400, 900)
        rules.pass_time(10)
        metered.settle(held, reply, request, ending)
        used = metered.usage()
        assert (used.calls, used.input_tokens, used.output_tokens) == charged


def test_a_broken_stream_of_messages_keeps_the_input_that_it_reported(rules):
    add_model(rules, "claude", api="anthropic")
    metered = Metered(rules, "claude")
    reply = {
        "content": [{"type": "text", "text": "y" * 80}],
        "usage": {"input_tokens": 7, "output_tokens": 1},
    }
    metered.call(reply, ending=Ending.BROKEN)
    assert (metered.usage().input_tokens, metered.usage().output_tokens) == (7, 20)


@on_both
def test_an_endpoints_outage_is_lost_time_and_no_shortage_of_storage(rules):
    metered, spared = Metered(rules), Metered(rules)
    rules.do(outages.begin, metered.run)
    rules.pass_time(20)
    rules.do(outages.begin, metered.run)
    assert not rules.do(record.awaits_room)
    heartbeat.beat_if_needed(rules.controller)
    rules.do(record.storage_has_room)
    rules.pass_time(20)
    assert [each.id for each in rules.do(outages.failing_models)] == [metered.model.id]
    assert [rules.on(each.run, outages.is_failing) for each in (metered, spared)] == [True, False]
    rules.do(outages.end, metered.model.id)
    assert not rules.on(metered.run, outages.is_failing)
    rules.pass_time(20)
    assert rules.finish(metered.run).lost_to == {"model_outage": 40}
    assert rules.finish(spared.run).lost_seconds == 0


def test_an_outage_ends_with_an_answered_call_or_with_the_run(rules):
    answered, closed = Metered(rules), Metered(rules)
    for each in (answered, closed):
        rules.do(outages.begin, each.run)
    answered.call()
    assert not rules.on(answered.run, outages.is_failing)
    rules.pass_time(10**6)
    assert rules.finish(closed.run).status == "infra_failure"
    rules.do(outages.begin, closed.run)
    assert rules.do(outages.failing_models) == []
