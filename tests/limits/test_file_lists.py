"""A task's or a job's list of files: a longer one is refused, and the longest is survived."""

import dataclasses

import pytest

from mlproctor_controller.limits import GIB, MIB
from tests.limits.capping import BAD, LARGE, announce, assert_refused, service_fixture
from tests.limits.rows import limit
from tests.support.refusals import refused
from tests.support.service import Service
from tests.support.tasks import passing_report, submission, taken_on_trust, write_task

pytestmark = limit("A task's or a job's list of files")

MOST = 250_000
CAUSE = "250,000 files.*PROCTOR_LISTED_FILES"
COMMIT = "/v1/worker/jobs/any/commit"
# The 5 KiB a file that the page states, and the rest of the service.
confined = service_fixture("module", MOST * 5 * 1024 + GIB // 4)


def task_of(folder, files, name="{:020}.jpg"):
    loaded = taken_on_trust(write_task(folder, "many"))
    data = loaded.task.data
    paths = (f"images/{number // 1000}/{name.format(number)}" for number in range(files - len(data)))
    task = loaded.task.model_copy(
        update={"data": (*data, *(data[0].model_copy(update={"path": path}) for path in paths))}
    )
    return dataclasses.replace(loaded, task=task, admission=passing_report(task))


@pytest.mark.parametrize("route", ["/v1/task-uploads", "/v1/tasks", COMMIT])
def test_a_list_declared_too_long_is_refused_unread(capped, route):
    status, text = announce(capped, "POST", route, MOST * 384 + 16 * MIB + 1)
    assert (status, "PROCTOR_LISTED_FILES" in text) == (413, True)


@pytest.mark.parametrize(
    ("route", "frame"),
    [
        ("/v1/task-uploads", b'{"files": [%s0]}'),
        ("/v1/tasks", b'{"task": {"data": [%s0]}}'),
        (COMMIT, b'{"lease": "any", "changes": {"deleted": [%s0]}}'),
    ],
    ids=["hashes", "task", "job"],
)
def test_a_swarm_is_refused_whether_or_not_its_count_is_allowed(capped, route, frame):
    assert_refused(capped.request("POST", route, content=frame % (b"{}," * 25 * MIB)), LARGE, CAUSE)
    assert_refused(capped.request("POST", route, content=frame % (b"0," * 1_700_000)), BAD, ".")


def test_a_correction_may_be_as_long_as_the_task_that_it_corrects(capped):
    body = {"reason": "a tie", "replaces": "0" * 64, "snapshot": {"rows": [0] * 300_000}}
    assert_refused(
        capped.request("POST", "/v1/tasks/absent/corrections", json=body), (404, "not_found"), "absent"
    )


def test_too_many_files_are_refused_before_any_is_uploaded(capped):
    assert_refused(
        capped.request("POST", "/v1/task-uploads", json={"files": ["0" * 64] * (MOST + 1)}), LARGE, CAUSE
    )


def test_a_budget_of_more_files_than_a_job_may_change_is_refused(capped):
    with refused("too_large", "250,001 files in /work.*PROCTOR_LISTED_FILES"):
        capped.new_task(files=MOST + 1)


def test_the_setting_moves_the_limit_and_a_job_keeps_what_fits(tmp_path):
    with Service(tmp_path, starter_tasks=False, listed_files=10) as service:
        with refused("too_large", "10 files"):
            service.operator.install(task_of(tmp_path / "eleven", 11))
        run = service.operator.begin(service.operator.install(task_of(tmp_path / "ten", 10))["id"])
        job = run.job(
            ["sh", "-c", 'touch $(seq 10 29); printf %s "$0" > submission.csv', submission()]
        ).wait()
        assert (job.code, job.skipped[0]) == (
            "disk_limit",
            "'19' is over the limit on how much one job may change, so it stays as it was",
        )
        names = [*map(str, range(10, 19)), "submission.csv"]
        assert [entry.name for entry in run.list()] == names == run.job(["ls"]).wait().stdout.split()

        # Deletions that are not listed come back, and nothing is removed through what took their folder's place.
        (outside := tmp_path / "outside").mkdir()
        for number in range(70):
            run.write(f"d/{number}", "")
            (outside / str(number)).touch()
        assert run.job(["sh", "-c", f"rm -r d; ln -s {outside} d"]).wait().code == "disk_limit"
        assert len(list(outside.iterdir())) == 70
        assert len(run.list("d")) == len(run.job(["ls", "d"]).wait().stdout.split()) == 70


@pytest.mark.thorough
@pytest.mark.timeout(1200)
def test_the_longest_task_is_installed_staged_and_sealed(capped, tmp_path):
    name = f"{'x' * 60}/{{:0240}}"  # so that the list has nearly all the bytes that it may
    run = capped.operator.begin(capped.operator.install(task_of(tmp_path, MOST, name))["id"])
    assert run.job(["sh", "-c", "ls -U /data/images/*/* | grep -c ^0"]).wait().stdout == f"{MOST - 3}\n"
    run.finish()
    assert capped.finished(run).state == "finished"


@pytest.mark.thorough
@pytest.mark.timeout(1200)
def test_a_job_that_changes_more_files_keeps_the_longest_list(capped):
    assert not capped.group.ran_out_of_memory()
    capped.stop()  # and so forget the task above
    capped.start()
    run = capped.begin(files=MOST)
    job = run.job(["sh", "-c", f"seq -f %0216.0f {MOST} | xargs touch"]).wait()
    assert (job.code, job.skipped[-1]) == ("disk_limit", "and 600 more")
    run.finish()
    assert capped.finished(run).state == "finished"
