"""The quick look at a wait, against the reading of every job."""

import random
from unittest import mock

from mlproctor_controller.lost_time import waits
from mlproctor_controller.storage.tables import Job


def test_the_quick_look_changes_no_verdict_and_settles_some(rules):
    chance, task = random.Random(20), rules.new_task()
    other, run = rules.begin(task), rules.begin(task)
    job, moments = rules.queue_job(run, background=True), []
    rules.do(lambda tx: setattr(tx.session.get_one(Job, job), "due_at", None))  # so that no worker takes it

    def verdicts(tx, row):
        waiting = tx.session.get_one(Job, job)
        for since in moments[-6:]:
            with mock.patch.object(waits, "_behind_its_like_throughout", return_value=False):
                slow = waits.our_part(tx, row, waiting, since)
            assert waits.our_part(tx, row, waiting, since) == slow
            if tx.now - since > waits.USUAL:
                seen.add((waits._behind_its_like_throughout(tx, row, waiting, (since, tx.now)), bool(slow)))

    def wait(*seconds):
        moments.append(rules.do(lambda tx: tx.now))
        rules.pass_time(chance.choice(seconds))
        rules.on(run, verdicts)

    seen = set()
    for _ in range(15):
        wait(0.1, 1, 1.8, 2.2, 5)
        ahead = rules.start_job(other)
        wait(0.1, 1, 3, 8)
        rules.commit(ahead)
    assert seen >= {(True, False), (False, True)}
