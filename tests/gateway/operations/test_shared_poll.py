"""The shared poll, when more runs are waited on than it takes at a time. It is told of nothing."""

import asyncio
import contextlib

import pytest

from mlproctor_controller.auth import tokens
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.operations import long_poll

pytestmark = pytest.mark.parametrize("database", ["sqlite", "postgresql"])


@contextlib.asynccontextmanager
async def crowd(rules, monkeypatch, runs):
    monkeypatch.setattr(long_poll, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(long_poll, "RUNS_AT_A_TIME", 2)
    waiters = long_poll.Waiters(rules.controller)
    async with waiters.running(), asyncio.timeout(30):
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(waiters.on(run, rules.operator)) for run in runs]
            yield waiters, others


def test_every_run_has_its_turn(rules, monkeypatch):
    run, asked, revised = rules.begin(), [], run_lookup.revised
    monkeypatch.setattr(run_lookup, "revised", lambda tx, seen: asked.append(len(seen)) or revised(tx, seen))
    rules.on(run, lambda tx, row: tx.notify(row))

    async def wait():
        async with crowd(rules, monkeypatch, [*"abcdef", run]) as (_, waiters):
            for waiter in waiters:
                waiter.revision = 0
            await waiters[-1].changed.wait()
            assert not any(waiter.changed.is_set() for waiter in waiters[:-1])

    asyncio.run(wait())
    assert max(asked) == 2


@pytest.mark.parametrize("how", ["revoked", "expired"])
def test_a_token_that_lapses_does_not_wait_for_its_turn(rules, monkeypatch, how):
    token, secret = rules.do(tokens.create, rules.operator, Role.TEAM, "ada", None, 3600)
    caller, looks = rules.do(tokens.authenticate, secret), []
    monkeypatch.setattr(tokens, "lapsed", lambda *_: looks.append(True) or set())  # its turn never comes

    async def wait():
        async with crowd(rules, monkeypatch, "abcdef") as (waiters, others):
            with waiters.on("mine", caller) as waiter:
                while len(looks) < 3:
                    await asyncio.sleep(0.01)
                assert not waiter.changed.is_set()
                if how == "revoked":
                    rules.do(tokens.revoke, rules.operator, token.id)
                else:
                    rules.step_clock(3601)
                await waiter.changed.wait()
            assert not any(other.changed.is_set() for other in others)

    asyncio.run(wait())
