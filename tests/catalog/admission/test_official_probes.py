"""The probes of an official task, which spend the platform's quota."""

import csv
import io
import json
import math
import shutil
import statistics

import pytest
from typer.testing import CliRunner

from mlproctor_broker.platforms.kaggle.errors import KaggleTrouble
from mlproctor_catalog.admission.admit import admit
from mlproctor_catalog.admission.probes import ledger
from mlproctor_catalog.errors import TaskError
from mlproctor_cli.commands.task import probe as probe_command
from tests.support.environment import export
from tests.support.kaggle import DROP, Contest, StandIn, error

pytestmark = pytest.mark.system


@pytest.fixture
def kaggle(official, monkeypatch):
    truth = {str(at): y for at, _, y in official.test}

    def rmse(content):
        rows = list(csv.DictReader(io.StringIO(content.decode())))
        if not all(abs(float(row["y"])) < 1e100 for row in rows):
            raise ValueError("Evaluation Exception")
        return (
            "0.0",
            f"{math.dist([float(r['y']) for r in rows], [truth[r['id']] for r in rows]) / 30**0.5:.5f}",
        )

    with StandIn() as stand_in:
        stand_in.contest = stand_in.contests["toy-prices-2020"] = Contest(score=rmse, pending_looks=0)
        export(monkeypatch, stand_in.environment)
        yield stand_in


def probe(toy, *options):
    return CliRunner().invoke(probe_command.app, [str(toy.root), *options], catch_exceptions=False)


def test_probes_are_shown_first_then_sent_over_days_of_quota_and_never_twice(official, kaggle):
    shown = json.loads(probe(official, "--json").stdout)
    assert (shown["admitted"], kaggle.calls) == (True, [])
    count = kaggle.contest.daily = shown["not_run"] // 2 + 1

    first = probe(official, "--run")
    assert (first.exit_code, len(kaggle.contest.files)) == (0, count)
    assert "00:00 UTC" in first.stderr
    assert f"Not run: {shown['not_run'] - count}" in first.stdout

    kaggle.contest.today = 0
    official.write("brief.md", "A new brief changes no score.")
    report = json.loads(probe(official, "--run", "--json").stdout)
    assert (report["admitted"], report["not_run"], report["bypasses"]) == (True, 0, 0)
    assert len(kaggle.contest.files) == len(set(kaggle.contest.files)) == shown["not_run"]
    found = {each["name"]: each for each in report["probes"]}
    assert (found["huge values"]["outcome"], found["huge values"]["detail"]) == ("refused", "by the platform")
    mean = statistics.fmean(y for *_, y in official.train)
    expected = math.sqrt(statistics.fmean((y - mean) ** 2 for *_, y in official.test))
    assert float(found["training mean"]["raw_score"]) == pytest.approx(expected, abs=1e-5)

    (official.root / ledger.LEDGER).unlink()
    assert json.loads(probe(official, "--run", "--json").stdout)["probes"] == report["probes"]
    assert kaggle.count("CreateSubmission") == shown["not_run"]


def test_a_bypass_on_the_platform_ends_the_probing_and_fails_admission(official, kaggle):
    official.board(7 + at / 100 for at in range(25))
    done = probe(official, "--run")
    assert (done.exit_code, len(kaggle.contest.files)) == (1, 3)
    assert "'training mean' gets a task score of 100.0" in done.stderr
    official.table("data/train.csv", "id,x,y", official.train[1:])
    assert "'training mean, from earlier data'" in admit(official.root).problems[0]
    assert (probe(official, "--run").exit_code, len(kaggle.contest.files)) == (1, 3)


def test_another_competitions_ledger_counts_for_nothing(official, kaggle):
    unsent = admit(official.root).admission.not_run
    probe(official, "--run", "--limit", "2")
    assert admit(official.root).admission.not_run == unsent - 2
    official.settings('track = "official"', tables=official.SOURCE.replace("2020", "2021"))
    assert admit(official.root).admission.not_run == unsent


def test_a_probe_in_doubt_is_not_sent_again_while_the_list_lags(official, kaggle, monkeypatch):
    monkeypatch.setenv("PROCTOR_KAGGLE_DOUBT_SECONDS", "0")
    kaggle.contest.lagging = True
    kaggle.fail("CreateSubmission", DROP, after=True)
    for words in ("no score after", "it is not known whether"):
        with pytest.raises(KaggleTrouble, match=words):
            probe(official, "--run", "--wait", "0")
    kaggle.contest.lagging = False
    assert probe(official, "--run", "--limit", "1").exit_code == 0
    assert kaggle.count("CreateSubmission") == 1
    assert admit(official.root).unsettled[0].name != "sample"


@pytest.mark.parametrize("fault", [DROP, error(403, "no")])
def test_a_probe_that_never_arrived_is_sent_by_a_later_command(official, kaggle, monkeypatch, fault):
    monkeypatch.setenv("PROCTOR_KAGGLE_DOUBT_SECONDS", "0" if fault is DROP else "3600")
    kaggle.fail("CreateSubmission", fault)
    with pytest.raises(KaggleTrouble):
        probe(official, "--run", "--wait", "0")
    probe(official, "--run", "--limit", "1")
    assert len(kaggle.contest.files) == 1


def test_two_commands_cannot_probe_one_folder_at_once(official, kaggle):
    with ledger.held(official.root), pytest.raises(TaskError, match="is working on this folder"):
        probe(official, "--run")
    assert kaggle.contest.files == []


def test_a_code_tasks_probes_run_as_notebooks_on_the_hidden_rows(official, kaggle):
    hidden = (official.root / "data/sample_submission.csv").read_bytes()
    official.settings('track = "official"', 'kind = "code"', official.SOURCE)
    official.table("data/sample_submission.csv", "id,y", [("a", 0), ("b", 0)])
    shutil.copy(official.root / "data/sample_submission.csv", official.root / "data/test.csv")
    contest = kaggle.contest
    contest.code, contest.data = (
        True,
        {file.name: file.read_bytes() for file in (official.root / "data").iterdir()},
    )
    contest.hidden = contest.data | {"sample_submission.csv": hidden}
    report = json.loads(probe(official, "--run", "--limit", "2", "--json").stdout)
    found = {each["name"]: each["outcome"] for each in report["probes"]}
    assert (found["no inference.py"], found["constant 1"], found["NaN"]) == ("refused", "passed", "not_run")
    assert [file.decode().split()[1:] for file in contest.files] == [
        [f"{at},{value}" for at, *_ in official.test] for value in (0, 1)
    ]
    assert admit(official.root).folder.task.artifact_path == "submission.zip"
