from datetime import timedelta

import pytest

from mlproctor.results import LossCause
from mlproctor_controller.lost_time import record
from mlproctor_controller.maintenance.metrics import StateCollector
from tests.support.databases import on_both
from tests.support.metering import Metered, add_model
from tests.support.tasks import submission

pytestmark = pytest.mark.usefixtures("steady_clock")


def scraped(collector):
    return {
        (sample.name.removeprefix("proctor_"), *sample.labels.values()): sample.value
        for family in collector.collect()
        for sample in family.samples
    }


@on_both
def test_a_scrape_counts_what_is_unfinished_and_what_serves(rules):
    rules.report_node(gpus=[8000])
    busy, waiting = rules.begin(), rules.begin(tier="hard")
    rules.start_job(busy)
    rules.queue_job(busy)
    rules.queue_job(waiting)
    rules.write(waiting, submission())
    rules.evaluate(waiting)
    rules.finish(rules.begin())
    found = {key: value for key, value in scraped(StateCollector(rules.controller)).items() if value}
    assert found.pop(("stored_bytes", "runs", rules.result(waiting).team)) == len(submission())
    assert found.pop(("longest_wait_seconds", "pool.hard"), 0) >= 0
    assert found == {
        ("database_up",): 1,
        ("runs", "easy", "active"): 1,
        ("runs", "hard", "active"): 1,
        ("jobs", "pool.easy", "running"): 1,
        ("jobs", "pool.easy", "queued"): 1,
        ("jobs", "pool.hard", "queued"): 1,
        ("evaluations", "grader", "pending"): 1,
        **{
            (name, pool): size
            for name, size in (("workers", 1), ("slots", 4), ("gpus", 1))
            for pool in ("easy", "medium", "hard")
        },
        ("log_entries_total",): len(rules.entries()),
    }


@on_both
def test_lost_time_is_that_of_the_last_hour_and_counts_a_runs_overlapping_spans_once(rules):
    def lose(tx, run, *spans):
        for since, until in spans:
            ends = tx.now + timedelta(seconds=since), tx.now + timedelta(seconds=until)
            record.add(tx, run.id, LossCause.JOB_LOST, *ends)

    one, other = rules.begin(), rules.begin()
    rules.on(one, lose, (0, 100), (900, 1100), (2000, 2200), (2100, 2300))
    rules.on(other, lose, (4500, 9000))
    rules.step_clock(4600)
    found = scraped(StateCollector(rules.controller))
    assert found["recent_lost_seconds", "job_lost"] == pytest.approx(100 + 300 + 100, abs=20)
    assert found["recent_lost_seconds", "storage_full"] == 0


@on_both
def test_model_spend_is_summed_by_model_and_team(rules):
    add_model(rules)
    for _ in range(2):
        (metered := Metered(rules)).call()
    team, found = rules.result(metered.run).team, scraped(StateCollector(rules.controller))
    assert found["model_cost_dollars_total", "big", team] == 0.4
    assert [found["model_tokens_total", "big", team, kind] for kind in ("input", "output")] == [200, 100]
    assert found["model_failing_runs", "big"] == 0


def test_storage_is_summed_again_only_every_ten_minutes(rules):
    run, collector = rules.begin(), StateCollector(rules.controller)
    key = "stored_bytes", "runs", rules.result(run).team
    assert scraped(collector)[key] == 0
    rules.write(run, "12345", "notes.txt")
    assert scraped(collector)[key] == 0
    rules.step_clock(601)
    assert scraped(collector)[key] == 5
