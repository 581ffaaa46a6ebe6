from mlproctor_controller.maintenance.metrics import StateCollector
from tests.support.tasks import submission


def test_a_scrape_counts_what_is_unfinished_and_what_serves(rules):
    rules.report_node(gpus=[8000])
    busy, waiting = rules.begin(), rules.begin(tier="hard")
    rules.start_job(busy)
    rules.queue_job(busy)
    rules.queue_job(waiting)
    rules.write(waiting, submission())
    rules.evaluate(waiting)
    rules.finish(rules.begin())
    found = {
        (sample.name.removeprefix("proctor_"), *sample.labels.values()): sample.value
        for family in StateCollector(rules.controller).collect()
        for sample in family.samples
    }
    assert found.pop(("longest_wait_seconds", "pool.hard")) >= 0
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
