import hashlib
import io
import zipfile

import polars as pl
import pytest

from tests.support.files import zipped
from tests.support.kaggle import DROP, Reply, error
from tests.support.kaggle.exam import COPIES_THE_SAMPLE, SLUG

HOUR = 3600
STARTED = "mlproctor-mark: started\n"
TOO_LONG = "Your Notebook's runtime of 233 minutes exceeds this competition's GPU max of {} minutes."
LISTS_THE_DATA = """
import os, pathlib
data = pathlib.Path(os.environ["PROCTOR_DATA"])
files = sorted(str(each.relative_to(data)) for each in data.rglob("*") if each.is_file())
pathlib.Path(os.environ["PROCTOR_OUTPUT"]).write_text(" ".join([os.environ["PROCTOR_SEED"], *files]))
"""


def versions(it):
    (only,) = it.kaggle.notebooks.versions.values()
    return only


@pytest.mark.parametrize(
    ("nested", "tier", "shape"), [(False, "easy", None), (True, "medium", "NvidiaTeslaT4")]
)
def test_code_becomes_a_private_data_set_and_notebook_that_is_scored_on_the_hidden_set(
    exam, nested, tier, shape
):
    it = exam(code=True, task={"tier": tier})
    it.kaggle.notebooks.nested_mounts = nested
    it.contest.hidden = {"sample_submission.csv": b"id,y\nhidden,0\n"}
    row = it.end()
    assert (row.raw_score, row.uploaded_sha256, it.contest.files) == ("0.25", None, [b"id,y\nhidden,0\n"])
    (dataset,), (version,) = it.kaggle.notebooks.datasets.values(), versions(it)
    assert (dataset["request"]["isPrivate"], dataset["files"]) == (True, {"frozen.bin": it.content})
    sent = version.request
    assert (sent["isPrivate"], sent["enableInternet"], sent.get("machineShape")) == (True, False, shape)
    assert sent["competitionDataSources"] == [SLUG]


def test_an_archive_in_a_wrapping_folder_is_sent_repaired(exam):
    it = exam(zipped({"model/inference.py": COPIES_THE_SAMPLE}), code=True, checked=True)
    row = it.end()
    (dataset,) = it.kaggle.notebooks.datasets.values()
    assert (row.state, len(row.repairs)) == ("scored", 1)
    assert row.uploaded_sha256 == hashlib.sha256(dataset["files"]["frozen.bin"]).hexdigest()


def test_the_code_sees_the_data_as_the_task_has_it(exam):
    it = exam(zipped({"inference.py": LISTS_THE_DATA}), code=True)
    it.contest.data = {
        "sampleSubmission.csv": b"",
        "test.csv.zip": zipped({"test.csv": ""}),
        "train.csv/part-1": b"",
        "test_labels.csv": b"",
    }
    it.end()
    assert it.contest.files == [b"17 sample_submission.csv test.csv train.csv/part-1"]


@pytest.mark.parametrize(
    ("code", "seconds", "said"),
    [
        ("raise KeyError('/kaggle/input/zanzibar')", 100, "ended with an error"),
        ("print('mlproctor-mark: started', end='')", 100, "wrote no file"),
        ("import time; time.sleep(100)", 1, "time limit"),
    ],
)
def test_a_failure_of_the_agents_code_is_invalid_and_only_operators_read_its_log(exam, code, seconds, said):
    it = exam(zipped({"inference.py": code}), code=True, kaggle_notebook_seconds=seconds)
    row = it.end()
    assert (row.state, it.contest.submissions, len(versions(it))) == ("invalid", [], 1)
    assert said in it.seen_by_agent()
    assert not [word for word in ("kaggle", "zanzibar", "proctor-eval") if word in it.seen_by_agent().lower()]
    assert ("KeyError" in row.platform_message) == ("KeyError" in code)


def test_code_that_exhausts_the_session_is_invalid(exam):
    it = exam(code=True)
    failure = "Your notebook tried to allocate more memory than is available."
    it.kaggle.notebooks.endings = [{"status": "ERROR", "failure": failure, "log": STARTED}]
    assert (it.end().state, "more memory or disk" in it.seen_by_agent()) == ("invalid", True)


@pytest.mark.parametrize(
    "log",
    [
        'a "data": "row"\nmlproctor-mark: failed\n',
        '{"data": "say \\"hi\\"\\n"}\n{"data": "mlproctor-mark: failed\\n"}\n',
        '[{"data":"mlproctor-mark: fai"}\n,{"data":"led\\n"}\n,{"data":"cut sho',
    ],
)
def test_the_mark_is_read_from_each_form_of_log(exam, log):
    it = exam(code=True)
    it.kaggle.notebooks.endings = [{"status": "ERROR"}]
    it.kaggle.handlers["ListKernelSessionOutput"] = lambda body: {"log": log}
    assert it.end().state == "invalid"


def test_code_that_fails_only_on_the_hidden_set_is_invalid(exam):
    it = exam(code=True)
    it.contest.hidden = {"test.csv": b""}
    assert it.end().platform_message.startswith("Kaggle rejected it: Your notebook hit")
    assert "hidden test set" in it.seen_by_agent()


def test_kaggles_own_failures_are_run_again_then_blocked_and_a_retry_goes_on(exam):
    it = exam(code=True)
    it.kaggle.notebooks.endings = [
        {"status": "ERROR", "log": STARTED},
        {"status": "CANCEL_ACKNOWLEDGED"},
        {"status": "ERROR", "failure": "No machine"},
    ]
    row = it.end()
    assert (row.state, len(versions(it)), "No machine" in row.platform_message) == ("blocked", 3, True)
    it.retry()
    assert (it.end().state, len(it.ours())) == ("scored", 1)


@pytest.mark.parametrize("fault", ["no data", "other bytes"])
def test_a_wrong_mount_is_not_the_agents_fault(exam, fault):
    it = exam(code=True)
    it.process()
    if fault == "no data":
        it.contest.data = {}
    else:
        next(iter(it.kaggle.notebooks.datasets.values()))["files"]["frozen.bin"] = zipped(
            {"inference.py": ""}
        )
    assert it.end().state == "blocked"


def test_a_notebook_that_stays_running_is_started_again_at_its_deadline(exam):
    it = exam(code=True)
    it.kaggle.notebooks.endings = [{"status": "RUNNING", "log": STARTED + "mlproctor-mark: done\n"}]
    it.process(4)
    it.rules.pass_time(12 * HOUR)
    assert ("is running" in it.process().platform_message, len(versions(it))) == (True, 1)
    it.rules.pass_time(2 * HOUR)
    assert (it.end().state, len(versions(it)), len(it.ours())) == ("scored", 2, 1)


@pytest.mark.parametrize("change", [{"enableInternet": True}, {"isPrivate": False}])
def test_a_notebook_that_was_changed_on_kaggle_is_not_the_one_submitted(exam, change):
    it = exam(code=True)
    it.process(3)
    versions(it)[0].request.update(change)
    assert it.end().state == "scored"
    assert [c.body["kernelVersion"] for c in it.kaggle.calls if c.method == "CreateCodeSubmission"] == [2]


def test_a_data_set_that_kaggle_fails_to_take_in_is_made_again(exam):
    it = exam(code=True)
    it.process()
    next(iter(it.kaggle.notebooks.datasets.values()))["status"] = "FAILED"
    assert (it.end().state, len(it.kaggle.notebooks.datasets)) == ("scored", 2)


@pytest.mark.parametrize("method", ["CreateDataset", "SaveKernel"])
def test_an_error_inside_a_reply_is_not_taken_for_success(exam, method):
    it = exam(code=True)
    it.kaggle.fail(method, Reply(200, {"error": "Your weekly quota is used"}), times=10)
    row = it.process(4)
    assert (row.state, "weekly quota" in row.platform_message) == ("pending", True)
    it.kaggle.mend()
    assert it.end().state == "scored"


def test_a_finished_notebook_waits_for_quota_and_through_a_doubt_without_running_again(exam):
    it = exam(code=True)
    it.contest.today = it.contest.daily
    assert "00:00 UTC" in it.process(6).platform_message
    it.contest.today = 0
    it.kaggle.fail("CreateCodeSubmission", DROP, after=True)
    assert (it.end().state, len(versions(it)), len(it.ours())) == ("scored", 1, 1)


OUTPUT = "import os; output = os.environ['PROCTOR_OUTPUT']\n"


def with_damaged_litter():
    """Our check does not read what macOS adds to an archive."""
    files = {"inference.py": COPIES_THE_SAMPLE, "._weights": "as packed"}
    return zipped(files, zipfile.ZIP_STORED).replace(b"as pa", b"is pa")


@pytest.mark.parametrize(
    ("content", "runs", "said"),
    [
        (zipped({"inference.py": "import os; os.kill(os.getppid(), 9)"}), 3, "each time"),
        (zipped({"inference.py": OUTPUT + "open(output, 'w')"}), 1, "wrote no file"),
        (
            zipped({"inference.py": OUTPUT + "os.symlink(os.path.abspath(__file__), output)"}),
            1,
            "wrote no file",
        ),
        (with_damaged_litter(), 1, "unpacked"),
    ],
    ids=["ends its notebook", "empty file", "link", "damaged litter"],
)
def test_code_cannot_pass_its_failure_off_as_kaggles_to_get_a_rerun(exam, content, runs, said):
    it = exam(content, code=True)
    assert (it.end().state, len(versions(it)), it.contest.submissions) == ("invalid", runs, [])
    assert said in it.seen_by_agent()


@pytest.mark.parametrize(("hours", "state"), [(12, "invalid"), (1, "blocked")])
def test_a_session_cancelled_each_time_is_the_codes_fault_only_past_its_time_limit(exam, hours, state):
    it = exam(code=True)
    it.kaggle.notebooks.endings = [{"status": "CANCEL_ACKNOWLEDGED", "log": STARTED}] * 3
    it.process(3)
    for _ in range(3):
        it.rules.pass_time(hours * HOUR)
        it.process(2)
    assert it.row.state == state


def test_a_notebook_that_ran_longer_than_the_competition_allows_is_invalid(exam):
    it = exam(code=True)
    it.kaggle.fail("CreateCodeSubmission", error(400, TOO_LONG.format(120)), times=30)
    assert (it.end().state, "120 minutes" in it.seen_by_agent()) == ("invalid", True)


def test_a_gpu_that_the_competition_forbids_is_our_fault_and_can_be_taken_away(exam):
    it = exam(code=True, task={"tier": "medium"})
    it.kaggle.fail("CreateCodeSubmission", error(400, TOO_LONG.format(0)), times=30)
    row = it.process(6)
    assert (row.state, "ACCELERATOR=none" in row.platform_message) == ("pending", True)
    it.kaggle.mend()
    it.restart(kaggle_accelerator="none")
    assert (it.end().state, [each.request["enableGpu"] for each in versions(it)]) == ("scored", [True, False])


def test_a_competition_that_the_catalog_knows_to_forbid_gpus_gets_none(exam):
    it = exam(code=True, task={"tier": "medium", "competition": "birdclef-2024"})
    it.kaggle.contests["birdclef-2024"] = it.contest
    assert (it.end().state, versions(it)[0].request["enableGpu"]) == ("scored", False)


def test_a_sample_that_kaggle_mounts_as_parquet_is_there_as_csv(exam):
    it = exam(code=True)
    pl.DataFrame({"id": [7], "y": [0.5]}).write_parquet(sample := io.BytesIO())
    it.contest.data = {"sample_submission.parquet": sample.getvalue(), "test.csv": b""}
    assert (it.end().state, it.contest.files) == ("scored", [b"id,y\n7,0.5\n"])
