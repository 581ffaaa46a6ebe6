"""Whose fault a shortage of disk is. The disk has 100 GiB free when a run begins, and a reserve of 1 GiB."""

import pytest

from mlproctor._disk import Disk, Space
from mlproctor.operations import StopReason
from mlproctor_catalog.format.grading import NO_ROOM
from mlproctor_controller.audit import integrity
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.jobs import leases
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.limits import GIB, MIB
from mlproctor_controller.lost_time import record
from mlproctor_controller.runs import disk_room
from mlproctor_controller.schemas.worker import DiskRoom, JobCode
from mlproctor_controller.storage.tables import Role
from mlproctor_scoring.spec import Verdict
from tests.support.databases import on_both
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")

OURS, FLAGGED = ("infra_failure", False), ("agent_failure", True)


@pytest.fixture
def rules(new_rules):
    made = new_rules(lease_seconds=600)
    made.report_node()
    leave(made, 100 * GIB)
    return made


def leave(rules, free):
    rules.controller.blobs.disk = lambda: Disk(Space(free, GIB), Space(10**6, 512))


def store(rules, run, size):
    rules.on(run, lambda _, row: setattr(row, "stored_bytes", size))


def run_short(rules, run, taken, **facts):
    job, room = rules.start_job(run), DiskRoom(bytes=taken, least_bytes=GIB // 2, **facts)
    rules.commit(job, code=JobCode.NODE_DISK_FULL, disk_room=room)


def ending(rules, run):
    result = rules.finish(run)
    return result.status, "below_tier" in result.flags


def upload(rules, run, size, *, artifact=False):
    disk_room.require(rules.controller, run, size, size, artifact=artifact)


@pytest.mark.parametrize(("taken", "expected"), [(10 * GIB, OURS), (30 * GIB, FLAGGED)])
def test_a_job_is_to_blame_only_if_it_had_a_good_part_of_the_room_that_its_run_began_with(
    rules, taken, expected
):
    run_short(rules, run := rules.begin(), taken)
    assert ending(rules, run) == expected


@pytest.mark.parametrize(("team", "expected"), [("red", FLAGGED), ("blue", OURS)])
def test_finishing_the_run_that_filled_the_disk_does_not_make_the_shortage_ours(rules, team, expected):
    run, filler = (rules.begin(caller=rules.caller(Role.TEAM, name)) for name in ("red", team))
    store(rules, filler, 60 * GIB)
    rules.finish(filler)
    rules.pass_time(100)
    run_short(rules, run, MIB)
    assert ending(rules, run) == expected


def test_a_team_that_has_filled_the_disk_begins_no_run_on_it(rules):
    store(rules, filler := rules.begin(), 60 * GIB)
    rules.finish(filler)
    leave(rules, GIB + MIB)
    with refused("no_capacity", "nearly full"):
        rules.begin()
    assert rules.launched(rules.launch(rules.new_task())).waiting_for.startswith("room on the service's disk")
    run_short(rules, run := rules.begin(caller=rules.caller(Role.TEAM, "blue")), 100 * MIB)
    assert ending(rules, run) == OURS


@pytest.mark.parametrize(("stayed_full", "expected"), [(False, FLAGGED), (True, OURS)])
def test_the_teams_other_job_may_hold_the_room_unless_the_disk_stays_full_without_it(
    rules, stayed_full, expected
):
    rules.start_job(rules.begin(), "another lease")
    run_short(rules, run := rules.begin(), MIB, stayed_full=stayed_full)
    assert ending(rules, run) == expected


@on_both
def test_an_upload_that_has_not_ended_may_hold_the_room(rules):
    run = rules.begin()
    rules.controller.blobs.incoming_bytes = lambda: 60 * GIB
    run_short(rules, run, MIB)
    assert ending(rules, run) == FLAGGED


@on_both
def test_data_that_never_had_room_is_our_fault_whatever_the_team_holds(rules):
    leave(rules, GIB)
    run = rules.begin()
    store(rules, run, GIB)
    run_short(rules, run, 0, lacked_data=True)
    assert ending(rules, run) == OURS


def test_a_write_that_the_teams_own_bytes_leave_no_room_for_is_flagged(rules):
    store(rules, run := rules.begin(), 60 * GIB)
    leave(rules, GIB)
    with refused("too_large"):
        upload(rules, run, 2 * MIB)
    assert ending(rules, run) == FLAGGED
    assert integrity.check(rules.controller).problems == []


@on_both
def test_a_large_write_whose_room_something_else_took_is_refused_for_our_storage(rules):
    run = rules.begin()
    leave(rules, 2 * GIB)
    with refused("storage_full"):
        upload(rules, run, 3 * GIB // 2)


@on_both
def test_a_small_submission_has_room_whatever_its_team_has_stored(rules):
    run, filler = rules.begin(), rules.begin()
    store(rules, filler, 60 * GIB)
    leave(rules, 400 * MIB)
    upload(rules, run, 50 * MIB, artifact=True)
    for size, artifact in ((MIB, False), (100 * MIB, True)):
        with refused("too_large"):
            upload(rules, run, size, artifact=artifact)


@pytest.mark.parametrize(
    ("team", "seconds", "expected"), [("red", 2, FLAGGED), ("red", 60, OURS), ("blue", 2, OURS)]
)
def test_a_refusal_counts_unless_a_job_of_the_team_could_have_caused_it(rules, team, seconds, expected):
    run, other = (rules.begin(caller=rules.caller(Role.TEAM, name)) for name in ("red", team))
    rules.start_job(other)
    rules.on(run, lambda tx, row: record.storage_refused(tx, row, tx.now))
    if team == "red":
        assert rules.finish(run).state == "finalizing"
    rules.pass_time(seconds)
    rules.do(record.storage_has_room)
    assert ending(rules, run) == expected


def test_an_artifact_that_the_grader_has_no_room_for_is_flagged(rules):
    rules.write(run := rules.begin(), "large")
    delivery = rules.do(deliveries.claim, rules.evaluate(run).id, "broker")
    rules.do(deliveries.record_verdict, delivery, Verdict(valid=False, problems=(NO_ROOM,)))
    assert ending(rules, run) == ("invalid_submission", True)


@pytest.mark.parametrize(("outage", "expected"), [(0, "agent_failure"), (60, "infra_failure")])
def test_a_job_whose_files_outlast_the_time_to_save_them_is_lost_only_after_an_outage(
    rules, outage, expected
):
    job = rules.start_job(run := rules.begin())
    rules.on(run, finish.close, StopReason.FINISHED)
    rules.outage(outage)
    for _ in range(7):
        rules.pass_time(leases.COMMIT_GRACE.total_seconds() / 7.5)
        rules.heartbeat(job)
    rules.pass_time(1200)
    rules.sweep()
    assert rules.result(run).status == expected
