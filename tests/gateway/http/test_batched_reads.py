"""Reads that share a transaction, with no server."""

import asyncio
import threading

import pytest
import sqlalchemy as sa

from mlproctor_controller.auth import tokens
from mlproctor_controller.errors import Refusal
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.lookups import Lookup
from mlproctor_controller.storage.tables import Role
from mlproctor_gateway.http import batched_reads
from mlproctor_gateway.http.batched_reads import SharedReads
from tests.support.databases import on_both


def issue(rules, name, seconds=None):
    token, secret = rules.do(tokens.create, rules.operator, Role.TEAM, name, None, seconds)
    return token.id, secret


async def identify(reads, *secrets):
    callers = (reads.read(secret, tokens.caller_of) for secret in secrets)
    found = await asyncio.gather(*callers, return_exceptions=True)
    return [getattr(each, "name", each) for each in found]


@on_both
def test_tokens_shown_together_take_one_statement_and_each_gets_its_own_answer(rules):
    (_, ada), (_, bob), (_, brief) = issue(rules, "ada"), issue(rules, "bob"), issue(rules, "brief", 60)
    rules.pass_time(61)
    fetches = []
    reads = SharedReads(rules.controller, lambda tx, keys: fetches.append(keys) or tokens.by_secret(tx, keys))
    first, unknown, second, expired, again = asyncio.run(identify(reads, ada, "nobody", bob, brief, ada))
    assert (first, second, again, len(fetches)) == ("ada", "bob", "ada", 1)
    assert "does not know" in str(unknown)
    assert "expired" in str(expired)


@on_both
def test_a_token_shown_after_its_revocation_does_not_join_a_read_that_began_before(rules):
    token, secret = issue(rules, "ada")
    fetched, revoked = threading.Event(), threading.Event()

    def slow(tx, keys):
        rows = tokens.by_secret(tx, keys)
        fetched.set()
        revoked.wait()
        return rows

    async def race():
        reads = SharedReads(rules.controller, slow)
        early = asyncio.create_task(reads.read(secret, tokens.caller_of))
        await asyncio.to_thread(fetched.wait)
        rules.do(tokens.revoke, rules.operator, token)
        late = asyncio.create_task(reads.read(secret, tokens.caller_of))
        await asyncio.sleep(0)
        revoked.set()
        assert (await early).name == "ada"
        with pytest.raises(Refusal, match="revoked"):
            await late

    asyncio.run(race())


def test_other_rows_that_reads_want_are_fetched_together_and_kept_no_longer_than_their_transaction(rules):
    fetches = []
    upper = Lookup(lambda _, keys: fetches.append(sorted(keys)) or {key: key.upper() for key in keys if key})
    reads = SharedReads(rules.controller, lambda *_: {})

    def read(key, wanted):
        return reads.read(key, lambda tx, _: upper(tx.session, key), [(upper, wanted)])

    async def serve():
        together = await asyncio.gather(read("a", "a"), read("b", "b"), read("", ""), read("c", "a"))
        assert (together, await read("a", "a")) == (["A", "B", None, "C"], "A")

    asyncio.run(serve())
    assert fetches == [["", "a", "b"], ["c"], ["a"]]


def test_reading_goes_on_after_an_outage_and_after_a_caller_leaves(rules):
    _, secret = issue(rules, "ada")

    async def serve():
        reads = SharedReads(rules.controller, tokens.by_secret)
        broken = reads.read(secret, lambda tx, _: tx.session.execute(sa.text("SELECT * FROM nowhere")))
        failed = await asyncio.gather(broken, reads.read(secret, tokens.caller_of), return_exceptions=True)
        assert {type(error) for error in failed} == {sa.exc.OperationalError}
        leaving = asyncio.create_task(reads.read(secret, tokens.caller_of))
        await asyncio.sleep(0)
        leaving.cancel()
        assert await identify(reads, *[secret] * 450) == ["ada"] * 450

    asyncio.run(serve())


@pytest.mark.parametrize("where", ["fetch", "use"])
def test_one_reads_own_fault_fails_no_other(rules, where):
    _, secret = issue(rules, "ada")

    def fetch(tx, keys):
        if where == "fetch" and "odd" in keys:
            raise sa.exc.NoResultFound
        return tokens.by_secret(tx, keys)

    def use(tx, row):
        raise sa.exc.NoResultFound

    async def serve():
        reads = SharedReads(rules.controller, fetch)
        crowd = identify(reads, *[secret] * (batched_reads._BATCH + 1))
        return await asyncio.gather(reads.read("odd", use), crowd, return_exceptions=True)

    fault, others = asyncio.run(serve())
    assert isinstance(fault, sa.exc.NoResultFound)
    assert others == ["ada"] * (batched_reads._BATCH + 1)


def test_later_reads_overtake_one_that_is_stuck_while_a_thread_is_free(rules, monkeypatch):
    monkeypatch.setattr(batched_reads, "_SLOW_SECONDS", 0.01)
    _, secret = issue(rules, "ada")
    entered, freed = threading.Semaphore(0), threading.Event()

    def stick(tx, row):
        entered.release()
        return freed.wait(60)

    async def serve():
        reads, stuck = SharedReads(rules.controller, tokens.by_secret), []
        for _ in range(batched_reads._THREADS):
            assert await identify(reads, secret) == ["ada"]
            stuck.append(asyncio.create_task(reads.read(secret, stick)))
            await asyncio.to_thread(entered.acquire)
        last = asyncio.create_task(identify(reads, secret))
        finished, _ = await asyncio.wait([last, *stuck], timeout=0.05)
        freed.set()
        assert (finished, await last) == (set(), ["ada"])
        assert await asyncio.gather(*stuck) == [True] * batched_reads._THREADS

    asyncio.run(serve())


@on_both
def test_only_the_runs_that_moved_on_are_reported_as_revised(rules):
    task = rules.new_task()
    still, moved = rules.begin(task), rules.begin(task)
    seen = {run.id: run.revision for run in rules.do(run_lookup.by_id, [still, moved]).values()}
    assert rules.do(run_lookup.revised, seen) == {}
    rules.on(moved, lambda tx, run: tx.notify(run))
    assert rules.do(run_lookup.revised, seen) == {moved: seen[moved] + 1}
