import contextlib
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mlproctor_cli.main import app, main
from mlproctor_controller.queue.celery import Queues
from tests.support.cluster import Component
from tests.support.files import zipped
from tests.support.kaggle import KEY, TOKEN, USERNAME, Contest, error
from tests.support.kaggle.exam import COPIES_THE_SAMPLE, SLUG, official_task
from tests.support.processes import children_of
from tests.support.service import Service, proctor
from tests.support.services import Redis, free_port
from tests.support.tasks import submission
from tests.support.waiting import until

pytestmark = pytest.mark.system


@pytest.fixture
def contest(kaggle):
    kaggle.handlers["GetLeaderboard"] = lambda body: {"submissions": [{"teamId": 1, "score": "0.01"}]}
    return kaggle.contests.setdefault(SLUG, Contest(data={"sample_submission.csv": b"id,y\n"}))


def check(kaggle, *arguments, **changes):
    ended = CliRunner().invoke(
        app, ["kaggle", "check", SLUG, *map(str, arguments)], env=kaggle.environment | changes
    )
    assert isinstance(ended.exception, SystemExit | None), ended.exception
    return ended


def test_the_check_only_reads_until_it_is_told_to_spend(kaggle, contest, tmp_path):
    (file := tmp_path / "s.csv").write_text(submission())
    assert check(kaggle).exit_code == 0
    planned = check(kaggle, "--submit", file)
    assert "With --yes, this would upload" in planned.stdout
    assert all(call.method.startswith(("Get", "List", "Introspect")) for call in kaggle.calls)
    for _ in range(2):
        report = json.loads(check(kaggle, "--submit", file, "--yes", "--json").stdout)
        assert report["ok"]
        assert report["checks"][-2]["detail"] == "50000001 has the private score 0.25"
    assert contest.files == [file.read_bytes()]


def test_the_check_takes_code_through_a_notebook(kaggle, contest, tmp_path):
    contest.code = True
    (file := tmp_path / "s.zip").write_bytes(zipped({"inference.py": COPIES_THE_SAMPLE}))
    ended = check(
        kaggle,
        "--submit",
        file,
        "--yes",
        PROCTOR_KAGGLE_TOKEN="",
        PROCTOR_KAGGLE_USERNAME=USERNAME,
        PROCTOR_KAGGLE_KEY=KEY,
    )
    assert (ended.exit_code, contest.files) == (0, [b"id,y\n"]), ended.output
    assert "private notebook" in ended.stdout


def test_a_failed_check_says_what_to_do_and_spends_nothing(kaggle, contest, tmp_path):
    (file := tmp_path / "s.csv").write_text(submission())
    contest.entered = False
    ended = check(kaggle, "--submit", file, "--yes")
    assert (ended.exit_code, kaggle.count("StartSubmissionUpload")) == (1, 0)
    assert "accept the competition's rules" in ended.stdout
    wrong = check(kaggle, PROCTOR_KAGGLE_TOKEN="a-wrong-one")
    assert (wrong.exit_code, wrong.stdout.count("FAILED")) == (1, 1)


def test_the_check_with_no_credentials_is_refused(kaggle, monkeypatch, capsys):
    monkeypatch.setenv("PROCTOR_KAGGLE_ENDPOINT", kaggle.url)
    monkeypatch.setattr("sys.argv", ["proctor", "kaggle", "check"])
    with pytest.raises(SystemExit) as ended:
        main()
    assert (ended.value.code, kaggle.calls) == (2, [])
    assert "set PROCTOR_KAGGLE_TOKEN" in capsys.readouterr().err


@pytest.mark.parametrize("token", [TOKEN, "a-wrong-one"])
def test_the_doctor_tries_the_account(kaggle, tmp_path, token):
    given = {"PROCTOR_KAGGLE_TOKEN": token, "PROCTOR_GRADER_FOLDER": str(tmp_path)}
    found = json.loads(CliRunner().invoke(app, ["doctor", "--json"], env=kaggle.environment | given).stdout)
    assert (found[-1]["check"], found[-1]["ok"]) == ("Kaggle", token == TOKEN)


def test_serve_scores_on_kaggle_and_keeps_the_credentials_from_children_jobs_and_logs(
    kaggle, contest, tmp_path
):
    kaggle.fail("GetCompetition", error(500, f"cannot look up {TOKEN}"))
    with Service(tmp_path, starter_tasks=False, **kaggle.settings) as service:
        run = service.operator.begin(service.add_task(official_task(tmp_path / "task")))
        job = service.op("job", run=run.id, argv=["sh", "-c", "env"], seconds=60, gpu=False, wait=20)
        environments = []
        for child in children_of(service.process.pid):
            with contextlib.suppress(OSError):  # it has just ended
                environments.append(Path(f"/proc/{child}/environ").read_text())
        run.write("submission.csv", submission(4))
        service.op("finish", run=run.id)
        result = service.finished(run)
    assert (result.raw_score, result.submission_id) == ("0.25", "50000001")
    assert any("PROCTOR_GRADER_FOLDER" in each for each in environments)
    assert "PROCTOR_SEED" in job.text
    assert "cannot look up" in service.log.read_text()
    assert not [text for text in (*environments, job.text, service.log.read_text()) if TOKEN in text]


def test_a_clusters_broker_scores_on_kaggle_and_will_not_start_without_an_account(exam, tmp_path):
    it = exam()
    stored = it.rules.controller.settings
    with Redis(tmp_path / "redis") as redis:
        given = {
            "PROCTOR_DATABASE_URL": stored.database_url,
            "PROCTOR_BLOB_URL": stored.blob_url,
            "PROCTOR_QUEUE_URL": redis.url,
            "PROCTOR_GRADER_URL": f"http://127.0.0.1:{free_port()}",
            "PROCTOR_GRADER_TOKEN": "t" * 32,
            "PROCTOR_PLATFORMS": '["grader", "kaggle"]',
        }
        refused = proctor("broker", env=given, timeout=120)
        assert (refused.returncode, "set PROCTOR_KAGGLE_TOKEN" in refused.stderr) == (2, True)

        it.contest.pending_looks = 0
        Queues(redis.url).publish(it.id)
        broker = Component(tmp_path, "broker", ["broker"], given | it.kaggle.environment)
        broker.start()
        try:
            until(lambda: it.row.state.final or broker.process.poll() is not None)
        finally:
            ended = broker.stop()
    assert (ended, it.row.raw_score, it.contest.files) == (0, "0.25", [it.content]), broker.log.read_text()
    assert TOKEN not in broker.log.read_text()
