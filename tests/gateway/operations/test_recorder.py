"""The bounds, the seal and the queue of a run's recording, with no server."""

import asyncio
import errno
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from structlog.testing import capture_logs

from mlproctor import operations as ops
from mlproctor_controller import limits
from mlproctor_controller.audit import atif
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.audit.transcripts import Transcript
from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Refusal
from mlproctor_controller.lost_time import heartbeat
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.storage.tables.exchanges import Exchange
from mlproctor_controller.trajectories import events, redaction, usage
from mlproctor_gateway.operations import recorder
from mlproctor_gateway.operations.recorder import Recorder
from tests.support.databases import on_both


@pytest.fixture(autouse=True)
def _flush_waits(monkeypatch):
    monkeypatch.setattr(recorder, "_FLUSH_SECONDS", 60)


def agent(run):
    return Caller("token", Role.RUN, run, (run,))


def call(run, op="status", caller=None, **observation):
    said = redaction.of({"request": {}, "observation": observation})
    return events.Call(run, caller or agent(run), "http", op, said, 0, folds=op == "status")


def report(rules, run, **fields):
    return rules.on(run, lambda tx, row: usage.add(tx, agent(run), row, ops.Report(run=run, **fields)))


def entries(rules, run):
    return [
        json.loads(line)
        for page in Transcript(rules.controller, rules.operator, run).pages()
        for line in page
    ]


def test_a_long_text_keeps_both_ends_and_no_part_of_a_token():
    text = "a" * (limits.ENTRY_TEXT // 2 - 30) + "mlp_" + "s" * 43 + "b" * 100_000 + "end"
    excerpt = redaction.of({"observation": {"stdout": text, "names": ["x"] * 1000}})
    kept = excerpt.fields["observation"]
    assert kept["stdout"].replace("a", "").replace("b", "") == "[token][… cut …]end"
    assert len(kept["names"]) == limits.ENTRY_ITEMS
    assert excerpt.cut == {"observation.stdout": len(text), "observation.names": 1000}


@pytest.mark.parametrize("letter", ["a", "\0", "😀"])
def test_no_entry_outgrows_its_bound(letter):
    text = letter * 20_000
    job = {"argv": [text] * 300, "stdout": text, "stderr": text, "skipped": [text] * 50}
    excerpt = redaction.of({"request": {"argv": job["argv"]}, "observation": job})
    assert len(events.rendered(vars(excerpt))) <= limits.ENTRY_BYTES


def test_a_run_that_outgrows_its_room_is_cut_short_and_then_only_counted(rules, monkeypatch):
    monkeypatch.setattr(limits, "RECORDED_BYTES", 1000)
    monkeypatch.setattr(limits, "RECORDED_OPERATIONS", 2)
    monkeypatch.setattr(limits, "REPORTS", 2)
    run = rules.begin()
    for _ in range(2):
        rules.do(events.record, [call(run, "job", stdout="x" * 2000)] * 3)
    for _ in range(2):
        report(rules, run, reasoning="y" * 2000, prompt_tokens=1)
    with pytest.raises(Refusal, match="2 reports"):
        report(rules, run, prompt_tokens=1)
    whole, short, gap, whole_report, short_report = entries(rules, run)
    assert (whole["cut"], short["cut"]) == ({}, {"observation.stdout": 2000})
    assert (gap["kind"], gap["times"]) == ("gap", 4)
    assert (whole_report["cut"], short_report["cut"]) == ({}, {"self_reported.reasoning": 2000})
    document = json.loads(b"".join(atif.document(Transcript(rules.controller, rules.operator, run))))
    assert document["steps"][3]["message"].startswith("4 operations were not recorded")
    assert document["final_metrics"]["total_prompt_tokens"] == 2


@on_both
def test_a_flood_from_outside_takes_none_of_a_hosted_agents_room(rules, monkeypatch):
    monkeypatch.setattr(limits, "RECORDED_BYTES", 4000)
    monkeypatch.setattr(limits, "RECORDED_OPERATIONS", 2)
    monkeypatch.setattr(limits, "RECORDED_FROM_OUTSIDE", 3)
    run = rules.begin_hosted()
    flood = [call(run, "read", rules.operator, text="x" * 2000)] * 5
    for _ in range(3):
        rules.do(events.record, flood)
        rules.do(events.record, [call(run, "job", stdout="y" * 500)])
    rules.do(events.record, flood)
    found = entries(rules, run)
    assert [each["cut"] for each in found if each.get("op") == "job"] == [{}, {}]
    assert sum(each.get("op") == "read" for each in found) == 3
    gaps = [(each.get("outside", False), each["times"]) for each in found if each["kind"] == "gap"]
    assert gaps == [(True, 2), (True, 5), (True, 10), (False, 1)]
    document = b"".join(atif.document(Transcript(rules.controller, rules.operator, run)))
    assert b"10 operations from outside were not recorded" in document


def test_a_flood_from_outside_does_not_hide_who_finished_the_run(rules, monkeypatch):
    monkeypatch.setattr(limits, "RECORDED_FROM_OUTSIDE", 3)
    run = rules.begin_hosted()
    rules.do(events.record, [call(run, "read", rules.operator)] * 5)
    rules.do(events.record, [call(run, "finish", rules.operator)] * 50)
    found = entries(rules, run)
    assert [each.get("op") for each in found[:5]] == ["read", "read", "read", None, "finish"]
    assert len(found) < 25


@on_both
def test_nothing_after_the_seal_changes_it_and_an_edit_is_caught(rules):
    run = rules.begin()
    rules.do(events.record, [call(run), call(run)])
    rules.finish(run)
    rules.do(events.record, [call(run), call(run, "list", rules.operator), call(run)])
    report(rules, run, message="late")
    assert [(entry["kind"], entry.get("times")) for entry in entries(rules, run)] == [
        ("operation", 2),
        ("operation", 2),
        ("report", None),
    ]
    assert check(rules.controller).problems == []
    rules.do(
        lambda tx: tx.session.execute(sa.update(Exchange).where(Exchange.number == 1).values(line=b"{}"))
    )
    (problem,) = check(rules.controller).problems
    assert "trajectory_sha256" in problem


@on_both
def test_gateways_that_record_the_same_runs_at_once_lose_nothing(rules):
    task = rules.new_task()
    runs = [rules.begin(task) for _ in range(4)]

    def gateway(turn):
        rules.do(events.record, [call(run, op) for run in runs[:: (-1) ** turn] for op in ("status", "list")])
        report(rules, runs[0], prompt_tokens=1, request_id=str(turn // 2))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(gateway, range(8)))
    assert [len(entries(rules, run)) for run in runs] == [20, 16, 16, 16]
    assert report(rules, runs[0]).prompt_tokens == 4


def test_the_polls_of_different_callers_are_never_folded_together(rules):
    run = rules.begin()
    callers = [Caller("token", Role.OPERATOR, f"watcher-{number}", None) for number in range(3)]
    for _ in range(2):
        rules.do(events.record, [call(run, caller=caller) for caller in callers])
    assert [(entry["name"], entry["times"]) for entry in entries(rules, run)] == [
        (caller.name, 2) for caller in callers
    ]


def test_calls_wait_out_an_outage_and_are_kept_when_the_gateway_stops(rules, monkeypatch):
    run = rules.begin()

    def full(tx, calls):
        raise OSError("no space left")

    async def serve():
        waiting = Recorder(rules.controller)
        async with waiting.running():
            with monkeypatch.context() as patch:
                patch.setattr(events, "record", full)
                for number in range(450):
                    waiting.note(call(run, "list", size=number))
                await waiting.flush()
            assert entries(rules, run) == []

    asyncio.run(serve())
    assert [entry["observation"]["size"] for entry in entries(rules, run)] == list(range(450))


def test_a_run_is_not_sealed_while_a_full_disks_refusal_waits_to_be_recorded(rules, monkeypatch):
    run = rules.begin()
    said = redaction.of({"request": {}, "refusal": {"code": "storage_full", "error": "the disk is full"}})

    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    async def serve():
        waiting = Recorder(rules.controller)
        async with waiting.running():
            rules.do(heartbeat.beat)
            with monkeypatch.context() as patch:
                patch.setattr(events, "record", full)
                waiting.note(events.Call(run, agent(run), "http", "write", said, 0))
                await waiting.flush()
                assert not waiting.can_record()  # so its gateway does not beat
                rules.step_clock(10)
                assert rules.finish(run).state == "finalizing"
            await waiting.flush()
            assert waiting.can_record()
            rules.do(heartbeat.beat)
            rules.sweep()

    asyncio.run(serve())
    assert rules.result(run).status == "infra_failure"


def test_a_call_that_cannot_be_recorded_costs_no_other_its_record(rules):
    run = rules.begin()
    calls = [call(run, "list", size=number) for number in range(3)]
    calls[1].said.fields["observation"]["size"] = float("nan")

    async def serve():
        recording = Recorder(rules.controller)
        async with recording.running():
            for each in calls:
                recording.note(each)

    with capture_logs() as logged:
        asyncio.run(serve())
    assert [entry["observation"]["size"] for entry in entries(rules, run)] == [0, 2]
    assert [each["run"] for each in logged if each["event"] == "a call was not recorded"] == [run]


def test_a_flood_of_polls_is_slowed_and_none_is_dropped(rules, monkeypatch):
    monkeypatch.setattr(recorder, "_BATCH", 10)
    monkeypatch.setattr(recorder, "_MOST_PENDING", 25)
    run = rules.begin()

    async def serve():
        flooded = Recorder(rules.controller)
        async with flooded.running():
            for _ in range(100):
                flooded.note(call(run))
                await flooded.keep_up()

    asyncio.run(serve())
    assert [entry["times"] for entry in entries(rules, run)] == [100]


@on_both
def test_the_oldest_poll_that_is_remembered_is_still_folded(rules):
    run = rules.begin()
    for _ in range(2):
        rules.do(events.record, [call(run, answer=number) for number in range(events._FOLDABLE)])
    assert [entry["times"] for entry in entries(rules, run)] == [2] * events._FOLDABLE


@on_both
def test_counting_repeats_changes_only_the_count_of_each_runs_own_line(rules):
    task = rules.new_task()
    runs = [rules.begin(task) for _ in range(3)]
    text = 'a "quote", a \\ and \0é😀'
    rules.do(events.record, [call(runs[1], "list"), *(call(run, text=text) for run in runs)])
    before = [entries(rules, run) for run in runs]
    rules.do(events.record, [call(run, text=text) for run in (runs[0], runs[1], runs[1])])
    after = [entries(rules, run) for run in runs]
    assert [[entry["times"] for entry in each] for each in after] == [[2], [1, 3], [1]]
    for each in after[:2]:
        del each[-1]["last_at"]
        each[-1]["times"] = 1
    assert after == before


def test_recording_polls_scans_no_table(rules):
    task = rules.new_task()
    polls = [call(rules.begin(task)) for _ in range(2)]
    rules.do(events.record, polls)
    statements = []
    with rules.controller.write() as tx:
        connection = tx.session.connection()
        sa.event.listen(connection, "before_cursor_execute", lambda *sent: statements.append(sent[2:4]))
        events.record(tx, polls)
        steps = [
            step.detail
            for statement, values in list(statements)
            for step in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values)
        ]
    assert {step.split()[1] for step in steps if step.startswith("SCAN")} == {"json_each"}
    assert [step for step in steps if step.startswith("SEARCH exchanges") and "number" not in step] == []


def test_a_held_call_is_found_though_earlier_ones_are_committed_during_the_search():
    held = Recorder(None)

    class Interrupted(str):
        def __eq__(self, other):
            del held._pending[0]  # as the event loop may, between two steps of a job's commit
            return False

    held.note(call(Interrupted("earlier")))
    held.note(call("run"))
    assert held.holds("run")
