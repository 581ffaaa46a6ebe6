import os
import time
from datetime import timedelta

import pytest
import sqlalchemy as sa

from mlproctor_controller.audit.integrity import check
from mlproctor_controller.auth import tokens
from mlproctor_controller.evaluations import validation
from mlproctor_controller.maintenance import gc
from mlproctor_controller.runs import workspaces
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.trajectories import sealing
from tests.support.rules import Rules
from tests.support.tasks import submission

DAY = 86400


@pytest.fixture
def rules(stored_rules):
    return stored_rules


def stored(rules, **options):
    return {each.sha256 for each in rules.controller.blobs.listing(**options)}


def collect(rules, *arguments, **options):
    done = gc.collect(rules.controller, *arguments, **options)
    return done.model_dump(exclude_defaults=True, exclude={"dry_run"})


def test_an_orphan_is_spared_then_set_aside_then_removed(rules):
    orphan = rules.stored("orphan").sha256
    assert collect(rules) == {}
    assert collect(rules, timedelta(), dry_run=True) == {"set_aside": 1, "set_aside_bytes": 6}
    assert collect(rules, timedelta()) == {"set_aside": 1, "set_aside_bytes": 6}
    assert collect(rules, timedelta()) == {"waiting": 1}
    rules.pass_time(3700)
    assert collect(rules, dry_run=True) == collect(rules) == {"removed": 1, "removed_bytes": 6}
    assert rules.controller.blobs.size(orphan) is None


def test_nothing_that_a_run_or_a_task_version_refers_to_is_touched(rules):
    task = rules.new_task(starter={"train.py": "print(1)"})
    run = rules.begin(task)
    rules.write(run, "a version that was replaced", "notes")
    rules.commit(rules.start_job(run), {"notes": rules.file("one that was deleted")})
    rules.commit(rules.start_job(run), deleted=["notes"])
    rules.on(run, workspaces.record_artifact, rules.stored("a draft that no workspace held"), None)
    rules.write(run, "the artifact")
    rules.judge(rules.evaluate(run), "3")
    rules.finish(run)
    rules.write(rules.begin(task), "a live run's file", "notes")
    (rules.root / task / "data/extra.txt").write_text("only in a version that never ran")
    (rules.root / task / "starter/train.py").write_text("print(2)")
    rules.install(rules.root / task)
    (rules.root / task / "data/extra.txt").unlink()
    (rules.root / task / "starter/train.py").unlink()
    rules.install(rules.root / task)
    before = stored(rules)
    rules.stored("orphan")
    rules.pass_time(400 * DAY)
    assert (collect(rules)["set_aside"], collect(rules)["removed"]) == (1, 1)
    assert (stored(rules), stored(rules, aside=True)) == (before, set())
    trajectory = rules.on(run, lambda _, found: found.trajectory_sha256)
    assert before >= {name for name, _ in sealing.blobs_of(rules.controller.blobs, trajectory)}
    assert check(rules.controller).problems == []


def test_an_upload_that_repeats_an_orphan_survives_a_collector_that_had_chosen_it(rules, monkeypatch):
    run, blobs = rules.begin(), rules.controller.blobs
    name, set_aside = rules.stored("again").sha256, blobs.set_aside

    def too_late(sha256):
        rules.write(run, "again", "notes")
        set_aside(sha256)

    monkeypatch.setattr(blobs, "set_aside", too_late)
    collect(rules, timedelta())
    assert stored(rules, aside=True) == {name}
    rules.pass_time(2 * DAY)
    assert collect(rules) == {}
    assert (blobs.read(name), stored(rules, aside=True)) == (b"again", set())


def test_a_job_can_commit_an_upload_that_was_set_aside_meanwhile(rules):
    job, file = rules.start_job(rules.begin()), rules.file("on its way")
    assert collect(rules, timedelta())["set_aside"] == 1
    rules.commit(job, {"model": file})
    rules.pass_time(2 * DAY)
    collect(rules)
    assert rules.controller.blobs.read(file.sha256) == b"on its way"


def test_run_tokens_and_checks_go_only_when_they_are_of_no_more_use(rules):
    run = rules.begin()
    rules.write(run, submission())
    task, history = rules.on(run, lambda tx, run: (tx.task(run), workspaces.artifact_history(tx, run)))
    validation.until_valid(rules.controller, task, history)
    rules.do(tokens.create, rules.operator, Role.TEAM, "brief", None, 1)
    assert collect(rules) == {}
    rules.judge(rules.evaluate(run), "3")
    rules.finish(run)
    rules.pass_time(20 * DAY)
    assert collect(rules) == {"checks": 1}
    rules.pass_time(20 * DAY)
    assert collect(rules, dry_run=True) == collect(rules) == {"tokens": 1}
    assert (rules.do(tokens.listing, run), check(rules.controller).problems) == ([], [])


def test_a_receipts_own_files_stay_even_if_the_runs_row_is_damaged(rules):
    rules.scored(rules.new_task(), "3")
    rules.do(lambda tx: tx.session.execute(sa.update(Run).values(trajectory_sha256=None)).close())
    assert "set_aside" not in collect(rules, timedelta())


def test_one_collection_is_due_in_each_period(rules):
    assert gc.collect_if_due(rules.controller)
    assert gc.collect_if_due(rules.controller) is None
    rules.pass_time(gc.PERIOD.total_seconds())
    assert gc.collect_if_due(rules.controller)


def test_another_services_store_is_left_alone(tmp_path):
    ours = Rules(tmp_path)
    ours.new_task()
    mistaken = Rules(tmp_path, blob_url=str(tmp_path / "theirs"))
    theirs = mistaken.stored("another service's").sha256
    with pytest.raises(OSError, match="same service"):
        collect(mistaken, timedelta())
    assert stored(mistaken) == {theirs}


def test_only_an_upload_that_was_abandoned_is_discarded(tmp_path):
    rules = Rules(tmp_path)
    with rules.controller.blobs.writer() as in_flight:
        abandoned = tmp_path / "blobs/incoming/abandoned"
        abandoned.touch()
        os.utime(abandoned, (0, time.time() - 2 * DAY))
        assert collect(rules, timedelta()) == {"uploads": 1}
        assert (rules.controller.blobs.size(in_flight.keep()), abandoned.exists()) == (0, False)


def test_a_new_database_leaves_an_old_ones_blobs_alone(tmp_path):
    rules = Rules(tmp_path)
    theirs, ours = rules.stored("theirs").sha256, rules.stored("ours").sha256
    os.utime(tmp_path / "blobs" / theirs[:2] / theirs, (0, time.time() - 2 * DAY))
    rules.pass_time(2 * DAY)
    collect(rules)
    assert (stored(rules), stored(rules, aside=True)) == ({theirs}, {ours})
