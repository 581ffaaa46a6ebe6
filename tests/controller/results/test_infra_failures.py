import pytest

from mlproctor_controller.storage.tables import Node
from mlproctor_controller.trajectories import events
from mlproctor_controller.trajectories.redaction import Excerpt

FULL = {"refusal": {"code": "storage_full", "error": "full"}}
DONE = {"observation": {"stdout": "storage_full"}}
OURS, THEIRS = ("infra_failure", "service"), ("agent_failure", "agent")


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([("write", FULL), ("status", DONE)], OURS),
        ([("job", FULL), ("evaluate", {"refusal": {"code": "no_artifact"}})], OURS),
        ([("write", FULL), ("job", DONE)], THEIRS),
        ([("report", FULL)], THEIRS),
    ],
)
def test_a_run_whose_last_work_met_a_full_disk_is_not_a_zero(rules, calls, expected):
    run = rules.begin()
    for op, said in calls:
        rules.do(events.record, [events.Call(run, rules.operator, "http", op, Excerpt(said, {}), 0)])
    result = rules.finish(run)
    assert (result.status, result.blame) == expected


@pytest.mark.parametrize(("workers", "expected"), [(1, OURS), (2, THEIRS)])
def test_a_job_that_waits_while_every_worker_is_unwell_is_lost_at_the_close(rules, workers, expected):
    run = rules.begin()
    rules.queue_job(run)
    if workers == 2:
        rules.report_node(name="healthy")
    with rules.controller.write() as tx:
        node = tx.session.get_one(Node, "node")
        node.report = node.report | {"trouble": "the disk is full"}
    result = rules.finish(run)
    assert (result.status, result.blame) == expected
