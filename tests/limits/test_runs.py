"""The limits on a run and on its jobs."""

import pytest

from mlproctor import Client
from mlproctor_controller.limits import GIB, MIB
from tests.endurance.confined import Confined
from tests.limits.capping import CAP, LARGE, announce, assert_refused, sql
from tests.limits.rows import case, limit
from tests.support.tasks import submission, taken_on_trust, write_task
from tests.support.waiting import until

FULL = (503, "no_capacity")


def sh(run, line):
    return run.job(["sh", "-c", line]).wait()


@pytest.mark.parametrize(
    ("fields", "outcome", "cause"),
    [
        case("`argv`", {"argv": ["x"] * 8001}, LARGE, "8000 items", part="items"),
        case("`argv`", {"argv": ["echo", "x" * 131_072]}, LARGE, "131071 bytes", part="one item"),
        case("`argv`", {"argv": ["x" * 120_000] * 9}, LARGE, "1048576 in all", part="all"),
        case("GPU time", {"argv": ["true"], "gpu": True}, (409, "gpu_unavailable"), "budget has no GPU"),
    ],
)
def test_a_job_beyond_a_limit_is_not_started(capped, fields, outcome, cause):
    assert_refused(capped.op("job", run=capped.run.id, **fields), outcome, cause)


@pytest.mark.parametrize(
    ("counter", "most", "op", "cause"),
    [
        case("Files and folders in `/work`", "workspace_files", 200_000, "write", "200000 files"),
        case("Bytes in all versions of the files", "stored_bytes", 500 * GIB, "write", "10 times 51200 MiB"),
        case(
            "Versions of files and folders",
            "stored_files",
            1_000_000,
            "write",
            "its limit with 1000000 of them",
        ),
        case("Jobs", "job_count", 100_000, "job", "100000 jobs"),
    ],
)
def test_a_run_may_reach_a_count_and_not_pass_it(capped, run, counter, most, op, cause):
    sql(capped, f"UPDATE runs SET {counter} = ? WHERE id = ?", most - 1, run.id)
    last, beyond = (
        capped.op(op, run=run.id, **({"argv": ["true"]} if op == "job" else {"path": name, "base64": "eA=="}))
        for name in "ab"
    )
    assert last.is_success
    assert_refused(beyond, LARGE, cause)


@limit("Versions of files and folders")
def test_a_run_that_has_stored_all_its_versions_can_still_delete_and_submit(capped, run):
    sql(capped, "UPDATE runs SET stored_files = ? WHERE id = ?", 1_000_000 - 2, run.id)
    job = sh(run, "touch a b c")
    assert (job.code, [entry.name for entry in run.list()]) == ("disk_limit", ["a", "b"])
    assert sh(run, "mv a moved").code == "disk_limit"
    assert sh(run, "ls").stdout.split() == ["a", "b"]
    assert sh(run, "rm a b; echo draft > submission.csv").state == "succeeded"
    run.write("submission.csv", submission(10.5))
    assert [entry.name for entry in run.list()] == ["submission.csv"]
    assert run.evaluate().wait().state == "scored"


@limit("Bytes in `/work`")
def test_an_upload_beyond_the_workspace_is_refused_unread(capped, run):
    status, text = announce(capped, "PUT", f"/v1/runs/{run.id}/files/work/big", 50 * GIB + 1)
    assert (status, "of its 51200 MiB" in text) == (413, True)


@limit("Bytes in `/work`")
def test_an_upload_that_declares_no_length_is_refused_as_it_comes(capped, run):
    sql(capped, "UPDATE runs SET workspace_bytes = ? WHERE id = ?", 50 * GIB - MIB, run.id)
    reply = capped.request("PUT", f"/v1/runs/{run.id}/files/work/big", content=(bytes(MIB) for _ in range(9)))
    assert_refused(reply, LARGE, "room")


@limit("Bytes in `/work`")
def test_a_jobs_file_beyond_the_workspace_is_dropped_unread(run):
    job = sh(run, f"echo kept > small; truncate -s {50 * GIB + 1} big")
    assert (job.code, [entry.name for entry in run.list()]) == ("disk_limit", ["small"])


@limit("A path, or a symlink's target", "Skipped files that a job lists")
def test_what_a_job_cannot_keep_is_listed_and_then_counted(run):
    job = sh(run, f"for n in $(seq 60); do ln -s {'x' * 1025} $n; done")
    assert (job.state, len(job.skipped), job.skipped[-1], run.list()) == ("succeeded", 51, "and 10 more", [])
    assert "longer than 1024 bytes" in job.skipped[0]


@limit("Files that are mounted read-only")
def test_a_read_only_file_that_is_not_mounted_is_restored(capped, tmp_path):
    write_task(tmp_path, "read-only", starter={f"{number}.py": "ours" for number in range(100, 165)})
    with (tmp_path / "task.toml").open("a") as settings:
        settings.write('[workspace]\nread_only = ["*.py"]\n')
    run = capped.operator.begin(capped.operator.install(taken_on_trust(tmp_path))["id"])
    job = sh(run, "for file in *.py; do echo x > $file; done")
    assert job.stderr.count("Read-only file system") == 64
    assert job.skipped == ["'164.py' is a read-only file of the task, and stays as it was"]
    assert sh(run, "cat 164.py").stdout == "ours"


@limit("Processes and threads")
def test_a_thread_beyond_the_limit_does_not_start(run):
    threads = """if True:
        import threading
        try:
            for started in range(1, 5000):
                threading.Thread(target=threading.Event().wait, daemon=True).start()
        except RuntimeError as error:
            print(started, error)
    """
    assert run.job(["python3", "-c", threads]).wait().stdout == "2048 can't start new thread\n"


@pytest.mark.parametrize(
    ("folder", "budget"), [case("`/dev/shm`", "/dev/shm", "shm_mib"), case("`/tmp`", "/tmp", "disk_mib")]
)
def test_a_job_that_writes_beyond_scratch_space_fails(capped, folder, budget):
    """The tiers' sizes are above the cap, so the task sets its own."""
    job = sh(
        capped.begin(**{budget: 64}),
        f"for n in $(seq 200); do head -c 10M /dev/zero > {folder}/$n || exit; done",
    )
    assert job.state == "failed"
    # /tmp is watched, and so is /dev/shm under bubblewrap before 0.7, which cannot size a tmpfs.
    assert "No space left" in job.stderr or "grew past its limit" in job.stderr


@limit("Memory, with `/dev/shm`")
@pytest.mark.thorough
def test_a_job_that_wants_more_than_the_cap_dies_alone(tmp_path):
    """It has a service of its own, since the kill is counted against the cap's group too."""
    with Confined(tmp_path, memory_bytes=CAP, starter_tasks=False) as service:
        run = service.begin(memory_mib=256)
        job = run.job(["python3", "-c", f"held = b'x' * {2 * CAP}"]).wait()
        assert (job.state, "memory limit" in job.error) == ("out_of_memory", True)
        run.write("submission.csv", submission())
        assert run.evaluate().wait().state == "scored"


@limit("Output")
def test_output_larger_than_the_cap_is_cut(run):
    job = sh(run, f"echo head; head -c {CAP} /dev/zero; echo tail")
    assert (job.state, job.stdout[:5], job.stdout[-5:]) == ("succeeded", "head\n", "tail\n")
    assert len(job.stdout) < MIB + 200
    assert str(CAP + 10 - MIB) in job.stdout.replace(",", "")


@limit("Submissions")
def test_a_third_submission_is_refused(capped, run):
    for error in range(3):
        capped.op("write", run=run.id, path="submission.csv", base64=f"AAA{error}")
        reply = capped.op("evaluate", run=run.id)
    assert_refused(reply, (409, "no_submissions_left"), "all 2 submission slots")


@limit("A team's live runs and running jobs")
def test_a_team_is_held_to_its_quota(capped):
    team = capped.new_token("team", "held")
    capped.operator.put("/v1/teams/held/quota", {"live_runs": 2, "running_jobs": 1})
    first, second = (Client(capped.url, team).begin(capped.task) for _ in range(2))
    assert_refused(capped.op("begin", team, task=capped.task), FULL, "quota of 2")
    running = first.job(["sh", "-c", "echo up; sleep 300"])
    until(lambda: running.refresh().stdout)
    waiting = second.job(["true"])
    assert sh(capped.run, "true").state == "succeeded"
    assert waiting.refresh().state == "queued"
    running.cancel()
    assert waiting.wait().state == "succeeded"


@limit("Live runs")
@pytest.mark.thorough
def test_a_full_pool_refuses_a_run(capped):
    task = capped.new_task(tier="medium")
    replies = [capped.op("begin", task=task) for _ in range(2001)]
    assert replies[1999].is_success
    assert_refused(replies[2000], FULL, "2000 live runs")


@limit("Unfinished background jobs", "A command in `status`")
def test_a_seventeenth_background_job_is_refused_and_status_stays_short(capped, run):
    argv = ["sh", "-c", "sleep 300", *["x" * 100_000] * 9]
    replies = [capped.op("job", run=run.id, argv=argv, background=True) for _ in range(17)]
    assert replies[15].is_success
    assert_refused(replies[16], (409, "conflict"), "16 jobs in the background")
    assert [7900 < len("".join(job.argv)) < 8000 for job in run.status().jobs] == [True] * 16
    run.finish()


@limit("Queued jobs")
@pytest.mark.thorough
def test_a_long_queue_is_told_to_wait(capped, run):
    replies = [capped.op("job", run=run.id, argv=["sleep", "300"]) for _ in range(1002)]
    assert replies[999].is_success
    assert_refused(replies[-1], (429, "rate_limited"), "1000 jobs queued")
    run.finish()


@limit("Human interventions")
@pytest.mark.thorough
def test_the_thousand_and_first_intervention_is_refused(capped, run):
    route, body = f"/v1/runs/{run.id}/interventions", {"kind": "other", "minutes": 1}
    replies = [capped.request("POST", route, json=body) for _ in range(1001)]
    assert replies[999].is_success
    assert_refused(replies[-1], LARGE, "1,?000")
