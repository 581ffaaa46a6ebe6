import json

from tests.service.holding import WAIT, holding
from tests.support.service import proctor
from tests.support.tasks import submission
from tests.support.waiting import until

RANDOM = "od -An -N6 -tu2 /dev/urandom | tr -d ' '"


def sh(run, line, *arguments, **options):
    return run.job(["sh", "-c", line, *arguments], **options)


def replayed(service, run, status, *arguments):
    done = service.proctor("replay", run.id, "--json", *arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def started(job):
    until(lambda: "started" in job.refresh().stdout)
    return job


def test_a_log_with_times_and_a_bytecode_cache_do_not_change_the_verdict(service, tmp_path):
    script = (
        "import os, shift, time\n"
        "open('log', 'w').write(str(time.time()))\n"
        "rows = open('/data/sample_submission.csv').read()\n"
        "open('submission.csv', 'w').write(rows.replace(',0', f\",{shift.BY}.{os.environ['PROCTOR_SEED']}\"))\n"
    )
    with service.begin(starter={"train.py": script}) as run:
        for by in (1, 2):
            run.write("shift.py", f"BY = {by}\n")
            assert run.job(["python3", "train.py"]).wait().exit_code == 0
            assert run.evaluate().wait().slot == by
    report = replayed(service, run, 0, "--keep", tmp_path / "kept")
    assert [(each["verdict"], each["job_number"], each["caveats"]) for each in report["artifacts"]] == [
        ("same", 1, []),
        ("same", 2, []),
    ]
    assert (report["first_differing_job"], report["notes"]) == (1, [])
    assert [(file["path"], file["how"]) for file in report["jobs"][0]["files"]] == [("log", "content")]
    assert (tmp_path / "kept/work/submission.csv").read_bytes() == run.read("submission.csv")
    said = service.proctor("replay", run.id).stdout
    assert said.startswith("SAME: every artifact")
    assert "Job 1 was the first to differ" in said


def test_a_different_artifact_names_the_first_job_that_differed(service):
    with service.begin() as run:
        sh(run, "mkdir model; ln -s model/weights latest; echo 1 > steady")
        sh(run, f"{RANDOM} > model/weights")
        sh(run, 'sed "s/,0/,$(cat latest)/" /data/sample_submission.csv > submission.csv').wait()
    report = replayed(service, run, 1)
    assert (report["verdict"], report["first_differing_job"]) == ("different", 2)
    assert [[file["path"] for file in job["files"]] for job in report["jobs"]] == [
        [],
        ["model/weights"],
        ["submission.csv"],
    ]
    (artifact,) = report["artifacts"]
    assert (
        artifact["replayed_sha256"] == report["jobs"][2]["files"][0]["replayed_sha256"] != artifact["sha256"]
    )


def test_a_job_does_not_see_what_was_written_while_it_ran(service):
    with service.begin() as run:
        run.write("input", "before")
        with holding(service, run):
            job = started(sh(run, f"echo started; {WAIT}; cp input copy; echo job > contested"))
            run.write("input", "meanwhile")
            run.write("contested", "agent")
        job.wait()
        sh(run, 'cat input copy contested > seen; printf %s "$0" > submission.csv', submission()).wait()
    report = replayed(service, run, 0)
    assert [job["finding"] for job in report["jobs"]] == ["same"] * 3


def test_stopped_jobs_are_not_held_against_the_jobs_after_them(service):
    with service.begin() as run:
        endless = started(sh(run, f"{RANDOM} > checkpoint; echo started; sleep 600"))
        sh(run, "touch never").cancel()
        endless.cancel().wait()
        sh(run, "sleep 600", seconds=0.2)
        sh(run, 'sed "s/,0/,$(cat checkpoint)/" /data/sample_submission.csv > submission.csv').wait()
    report = replayed(service, run, 0)
    assert [(job["finding"], job["from_record"]) for job in report["jobs"]] == [
        ("different", True),
        ("never_started", False),
        ("left_nothing", False),
        ("same", False),
    ]
    assert (
        "files of the stopped job 1, which were taken from the record" in report["artifacts"][0]["caveats"][0]
    )


def test_an_artifact_is_never_called_the_same_because_it_was_taken_from_the_record(service):
    with service.begin() as run:
        line = (
            f'sed "s/,0/,$({RANDOM})/" /data/sample_submission.csv > submission.csv; echo started; sleep 600'
        )
        started(sh(run, line)).cancel().wait()
    assert replayed(service, run, 1)["artifacts"][0]["replayed_sha256"] is None


def test_a_draft_that_its_job_later_spoiled_is_seen_again(service):
    with service.begin() as run:
        sh(
            run, 'printf %s "$0" > submission.csv; sleep 3; echo spoiled > submission.csv', submission(4)
        ).wait()
    (artifact,) = replayed(service, run, 0)["artifacts"]
    assert (artifact["made_by"], artifact["verdict"]) == ("draft", "same")


def test_an_artifact_that_the_agent_wrote_or_had_copied_is_said_to_be_so(service):
    with service.begin() as run:
        run.write("submission.csv", submission(1))
        run.evaluate().wait()
        run.write("ready.csv", submission(2))
        sh(run, "cp ready.csv submission.csv").wait()
    written, copied = replayed(service, run, 0)["artifacts"]
    assert (written["made_by"], copied["made_by"]) == ("write", "job")
    assert "proves nothing about how it was made" in written["caveats"][0]
    assert "the same bytes to 'ready.csv'" in copied["caveats"][0]


def test_an_artifact_that_the_agent_copied_from_a_job_is_judged_by_that_job(service):
    with service.begin() as run:
        for value in ("echo 1", RANDOM):
            sh(run, f'sed "s/,0/,$({value})/" /data/sample_submission.csv > predictions').wait()
            run.write("submission.csv", run.read("predictions"))
            run.evaluate().wait()
    artifacts = replayed(service, run, 1)["artifacts"]
    assert [(each["verdict"], each["job_number"], each["copied_from"]) for each in artifacts] == [
        ("same", 1, "predictions"),
        ("different", 2, "predictions"),
    ]


def test_what_cannot_be_replayed_is_refused(service, tmp_path):
    run = service.begin()
    unfinished = service.proctor("replay", run.id)
    run.finish()
    (tmp_path / "mine").touch()
    no_bubblewrap = {"PROCTOR_URL": service.url, "PROCTOR_TOKEN": service.token, "PATH": str(tmp_path)}
    for done, cause in (
        (unfinished, "has not finished"),
        (service.proctor("replay", run.id, "--keep", tmp_path), "not an empty folder"),
        (proctor("replay", run.id, env=no_bubblewrap), "bubblewrap is not installed"),
    ):
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr
    assert replayed(service, run, 2)["verdict"] == "undecided"


def test_a_background_job_that_was_only_watched_is_reproduced(service):
    with service.begin() as run:
        run.write("rows", submission(2))
        line = f"echo epoch > log; cp rows submission.csv; echo started; {WAIT}; echo done >> log"
        with holding(service, run):
            job = started(sh(run, line, background=True))
            assert sh(run, "cat log").wait().stdout == "epoch\n"
            run.write("rows", "for the next try")
            assert run.evaluate().wait().state == "scored"
        job.wait()
    (artifact,) = replayed(service, run, 0)["artifacts"]
    assert (artifact["verdict"], artifact["job_number"]) == ("same", 2)
    assert "the record does not say which of them made the file" in artifact["caveats"][0]


def test_an_artifact_that_needed_the_overlap_is_undecided_and_not_different(service):
    with service.begin() as run:
        with holding(service, run):
            job = started(sh(run, f"echo started; {WAIT}; cp rows submission.csv", background=True))
            run.write("rows", submission(2))
        assert job.wait().state == "succeeded"
    report = replayed(service, run, 2)
    assert (report["verdict"], report["first_differing_job"]) == ("undecided", None)
    assert report["jobs"][1]["finding"] == "overlapped"
    assert "here each job runs alone" in report["artifacts"][0]["caveats"][-1]


def test_a_background_job_that_nothing_reached_is_held_to_its_bytes(service):
    with service.begin() as run:
        sh(
            run, f'sed "s/,0/,$({RANDOM})/" /data/sample_submission.csv > submission.csv', background=True
        ).wait()
    assert replayed(service, run, 1)["first_differing_job"] == 1


def test_a_stopped_job_does_not_lend_the_records_bytes_to_a_job_beside_it(service):
    with service.begin() as run:
        started(
            sh(run, "cp /data/sample_submission.csv submission.csv; echo started; sleep 600", background=True)
        )
        assert run.validate().valid
        sh(run, f'sed "s/,0/,$({RANDOM})/" /data/sample_submission.csv > submission.csv').wait()
    (artifact,) = replayed(service, run, 2)["artifacts"]
    assert (artifact["job_number"], artifact["verdict"]) == (2, "undecided")
