"""From `prepare` to a verified receipt: the real kagglesdk, a real service, and the stand-in for Kaggle."""

import json

import pytest
from typer.testing import CliRunner

from mlproctor import Client
from mlproctor_catalog.admission import source_scan
from mlproctor_catalog.builders.kaggle.build import source_of
from mlproctor_cli.main import app
from tests.catalog.builders.kaggle.material import (
    BOARDS,
    DIGITS,
    LEAF,
    accuracies,
    digit_files,
    leaf_files,
    losses,
    real_scores,
)
from tests.support.files import zipped
from tests.support.kaggle import Contest, StandIn
from tests.support.kaggle.competitions import Competitions
from tests.support.service import Service

pytestmark = pytest.mark.system

INFERENCE = """
import csv, json, os
step = json.load(open("weights.json"))["step"]
rows = csv.DictReader(open(os.path.join(os.environ["PROCTOR_DATA"], "test.csv")))
with open(os.environ["PROCTOR_OUTPUT"], "w") as file:
    file.write("id,label\\n" + "".join(f"{row['id']},{int(row['pixel0']) // step}\\n" for row in rows))
"""


class Track:
    def __init__(self, kaggle, service):
        self.kaggle, self.service = kaggle, service
        self.competitions = Competitions(kaggle)
        self.team = service.new_token("team", "owls")

    def operator(self, *arguments, status=0):
        """The real commands, in this process: starting one for each would take longer than the test."""
        env = {"PROCTOR_URL": self.service.url, "PROCTOR_TOKEN": self.service.token}
        env |= self.kaggle.environment | {"PROCTOR_OFFICIAL_DIR": str(self.service.folder / "official")}
        done = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    def prepare(self, slug):
        (prepared,) = json.loads(self.operator("task", "prepare", slug, "--json").stdout)
        return prepared["task"], prepared["folder"]

    def begin(self, task):
        assert self.service.op("begin", self.team, task=task, model="m", effort="e", seed=17).is_client_error
        self.service.operator.post(f"/v1/tasks/{task}/grants", {"team": "owls", "allowed": True})
        begun = Client(self.service.url, self.team).begin(task)
        return begun, Client(self.service.url, begun.token).run(begun.id)

    def verified_score(self, run):
        receipt = self.service.folder / f"{run.id}.json"
        receipt.write_bytes(self.service.request("GET", f"/v1/audit/runs/{run.id}/receipt").content)
        self.operator("verify", receipt, "--key", self.service.request("GET", "/v1/audit/key").text.strip())
        return json.loads(receipt.read_text())

    def assert_blind(self, begun, entry):
        def seen(op, **fields):
            reply = self.service.op(op, begun.token, run=begun.id, **fields)
            assert reply.is_success, reply.text
            return reply.text.replace("\\n", "\n")

        texts = [seen("task"), seen("status"), seen("evaluation-status"), seen("list", area="data", path="")]
        assert (
            source_scan.scan_text("a reply", "\n".join(texts), source_of(entry), source_scan.Reading.PROSE)
            == []
        )
        assert str(self.kaggle.contests[entry.id].submissions[0]["ref"]) not in "".join(texts)


@pytest.fixture(scope="module")
def track(tmp_path_factory):
    with (
        StandIn() as kaggle,
        Service(tmp_path_factory.mktemp("track"), starter_tasks=False, **kaggle.settings) as service,
    ):
        yield Track(kaggle, service)
    assert "Traceback" not in service.log.read_text(), service.log.read_text()


def test_a_file_task_goes_from_prepare_to_a_verified_receipt(track):
    # Without the real board: a made-up one, on which 0.10465 beats 30 of 100 teams.
    scores, expected = (real_scores(LEAF.id), 25.18844154440307) if BOARDS.is_dir() else (losses(100), 9.0)
    contest = Contest(score=lambda content: ("0.20001", "0.10465"))
    listing = track.competitions.add(LEAF.id, leaf_files(), scores, contest)
    listing.public = listing.private  # as this competition's really are

    task, folder = track.prepare(LEAF.id)
    assert "not confirmed" in track.operator("task", "add", folder, status=1).stderr
    track.operator("task", "confirm", LEAF.id, "--sign-off-board")
    track.operator("task", "add", folder)
    (status,) = json.loads(track.operator("catalog", "status", LEAF.id, "--json").stdout)
    assert (status["task"], status["blockers"], status["not_asked"]) == (task, [], [])

    begun, run = track.begin(task)
    script = "sed 's/0.25,0.25,0.5/0.5,0.25,0.25/' /data/sample_submission.csv > submission.csv"
    job = run.job(["sh", "-c", f"{script}; ls /data/images | wc -l; env; cat /proc/self/mountinfo"]).wait()
    assert job.stdout.split()[0] == "42"
    assert (
        source_scan.scan_text("a job's output", job.stdout, source_of(LEAF), source_scan.Reading.CODE) == []
    )
    assert run.evaluate().wait().raw_score == "0.10465"
    track.assert_blind(begun, LEAF)
    run.finish()

    result = track.service.finished(run)
    assert (result.status, result.score, result.track) == ("ok", expected, "official")
    assert [file.splitlines()[1] for file in contest.files] == [b"31,0.5,0.25,0.25"]
    receipt = track.verified_score(run)
    assert (receipt["entry"]["score"], len(receipt["snapshot"]["rows"])) == (repr(expected), len(scores))


def test_a_code_task_is_run_on_the_hidden_test_set_and_ends_in_a_verified_receipt(track):
    def accuracy(content):
        rows = [line.split(",") for line in content.decode().splitlines()[1:]]
        right = sum(int(label) == int(row) * 7 % 10 for row, label in rows if int(row) % 10)
        return "0.50000", f"{right / 50:.5f}"

    contest = Contest(score=accuracy, code=True, data=digit_files(), hidden=digit_files(rows=50))
    track.competitions.add(DIGITS.id, digit_files(), accuracies(), contest)
    task, folder = track.prepare(DIGITS.id)
    track.operator("task", "confirm", folder)
    track.operator("task", "add", folder)

    begun, run = track.begin(task)
    run.write("submission.zip", zipped({"inference.py": INFERENCE, "weights.json": '{"step": 20}'}))
    assert float(run.evaluate().wait().raw_score) == 0.9
    track.assert_blind(begun, DIGITS)
    run.finish()

    # 0.9 ties with the 19th of 45 teams, and beats 26.
    share = 26.5 / 45
    assert track.service.finished(run).score == 100 * share * share
    assert track.verified_score(run)["entry"]["score"] == repr(100 * share * share)
