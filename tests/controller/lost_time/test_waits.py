"""The quick look at a wait, against the reading of every job."""

import random
from unittest import mock

import pytest

from mlproctor_controller.lost_time import waits
from mlproctor_controller.storage.tables import Job, Role

pytestmark = pytest.mark.usefixtures("steady_clock")

LARGE_GPU = {"gpu": True, "gpu_memory_mib": 4000}


@pytest.mark.parametrize("wanted", [{}, LARGE_GPU], ids=["cpu", "gpu"])
def test_the_quick_look_changes_no_verdict_and_settles_some(rules, wanted):
    rules.report_node(gpus=[1000, 8000])
    chance, task = random.Random(20), rules.new_task(tier="medium")
    rival, other, run = (
        rules.begin(task, rules.caller(Role.TEAM, "rival")),
        rules.begin(task),
        rules.begin(task),
    )
    job, moments = rules.queue_job(run, background=True, **wanted), []
    rules.do(lambda tx: setattr(tx.session.get_one(Job, job), "due_at", None))  # so that no worker takes it

    def verdicts(tx, row):
        waiting = tx.session.get_one(Job, job)
        for since in moments[-4:]:
            with mock.patch.object(waits, "_is_plainly_its_own", return_value=False):
                slow = waits.our_part(tx, row, waiting, since)
            assert waits.our_part(tx, row, waiting, since) == slow
            if tx.now - since > waits.USUAL:
                seen.add((waits._is_plainly_its_own(tx, row, waiting, (since, tx.now)), bool(slow)))

    def wait(*seconds):
        moments.append(rules.do(lambda tx: tx.now))
        rules.pass_time(chance.choice(seconds))
        rules.on(run, verdicts)

    seen = set()
    for turn in range(12):
        wait(0.1, 1, 1.8, 2.2, 5)
        if wanted and turn % 3 == 0:  # the team has only the small device, which is not in the way
            ahead = {
                "a": rules.start_job(rival, "a", **LARGE_GPU),
                "b": rules.start_job(other, "b", gpu=True),
            }
        else:
            ahead = {"a": rules.start_job(other, "a", **wanted)}
        wait(0.1, 1, 3, 8)
        for lease, each in ahead.items():
            rules.commit(each, lease=lease)
    assert seen >= {(True, False), (False, True)}
