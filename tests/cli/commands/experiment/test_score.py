import hashlib
import json

import pytest

from tests.support.files import write_files
from tests.support.service import proctor

ORIGIN = {"track": "offline", "test_set_id": "v1"}
PLACE = ORIGIN | {"competition_id": "toy", "metric": "mae", "direction": "lower", "split": "test"}
BOARD = PLACE | {
    "unit": "reference_system",
    "frozen": True,
    "frozen_at": "2026-01-01T00:00:00Z",
    "source_url": "https://example.org/toy",
    "score_decimals": 2,
    "rows": [{"id": name, "score": score} for name, score in zip("abcd", [1, 2, 3, 4], strict=True)],
}
TASKS = [{"id": tier, "tier": tier, "snapshot_sha256": "abc"} | ORIGIN for tier in ("easy", "medium", "hard")]
IDENTITY = {
    "experiment_id": "x",
    "system_id": "s",
    "profile_manifest_sha256": "a" * 64,
    "protocol_sha256": "b" * 64,
}
RUN = (
    {"task_id": "easy", "seed": 18, "status": "ok", "score": 60, "snapshot_sha256": "abc"} | ORIGIN | IDENTITY
)


@pytest.fixture
def score(tmp_path):
    """Runs `proctor score`. An argument that is a list or a dict is passed as a JSON file."""

    def run(*arguments):
        words = []
        for number, argument in enumerate(arguments):
            if isinstance(argument, list | dict):
                (tmp_path / f"{number}.json").write_text(json.dumps(argument))
                argument = f"{number}.json"
            words.append(argument)
        return proctor("score", *words, cwd=tmp_path)

    return run


@pytest.fixture
def task(tmp_path):
    files = {
        "task.toml": 'id = "toy"\ntier = "easy"\nmetric = "mae"\ndirection = "lower"\n'
        '[submission]\nid_column = "id"\ntarget_columns = ["y"]\n',
        "brief.md": "Predict y.\n",
        "data/sample_submission.csv": "id,y\n1,0\n2,0\n3,0\n",
        "private/answers.csv": "id,y\n1,10\n2,20\n3,30\n",
        "private/reference.csv": "id,score\n" + "".join(f"system-{n},{n}\n" for n in range(20)),
    }
    return write_files(tmp_path / "toy", files)


def test_a_sealed_snapshot_grades_a_result(score):
    sealed = json.loads(score("seal", BOARD).stdout)
    graded = json.loads(score("grade", sealed, PLACE | {"raw_score": 1.5}, "--json").stdout)
    assert (graded["raw_score"], graded["quadratic_score"]) == ("1.50", 56.25)
    assert graded["snapshot_sha256"] == sealed["sha256"]


@pytest.mark.parametrize(
    "arguments",
    [
        (TASKS, [RUN], "--seeds", "17", "18", "19", "20"),
        ("--seeds=17", "18", "--seeds", "19", "20", TASKS, [RUN], "--json"),
    ],
)
def test_one_seeds_flag_takes_several_values(score, arguments):
    report = json.loads(score("aggregate", *arguments).stdout)
    assert (report["overall"], report["expected_runs"]) == (5, 12)


def test_an_experiment_reports_its_identity(score):
    roster = {"expected_task_ids": ["easy", "medium", "hard"], "seeds": [18]}
    manifest = IDENTITY | roster | {"frozen": True, "closed": True}
    report = json.loads(score("aggregate-experiment", manifest, TASKS, [RUN]).stdout)
    assert (report["overall"], report["system_id"]) == (20, "s")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("seal", "absent.json"), "absent.json cannot be read"),
        (("seal", [1]), "must be a JSON object"),
        (("grade", BOARD | {"sha256": "0"}, PLACE), "does not match"),
        (("aggregate", TASKS, [RUN]), "unexpected seed 18"),
        (("file", "toy", "absent.csv"), "absent.csv cannot be read"),
    ],
)
def test_a_refusal_is_one_line_and_exit_2(score, arguments, cause):
    done = score(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_file_is_scored_and_ranked_under_the_hash_of_its_original_bytes(score, task, tmp_path):
    content = b"id;y\r\n3;30\r\n1;10,5\r\n2;32,5\r\n"
    (tmp_path / "s.csv").write_bytes(content)
    report = json.loads(score("file", task, "s.csv").stdout)
    assert (report["raw_score"], report["score"]) == (repr(13 / 3), 56.25)
    assert (report["rank"]["raw_score"], report["rank"]["beaten"]) == ("4.33333", 15)
    assert report["artifact_sha256"] == hashlib.sha256(content).hexdigest()
    assert "read decimal commas" in report["repairs"]


def test_an_invalid_file_exits_1_with_its_problems(score, task, tmp_path):
    (tmp_path / "s.csv").write_text("id,y\n1,10\n")
    done = score("file", task, "s.csv")
    report = json.loads(done.stdout)
    assert (done.returncode, report["valid"], report["raw_score"], report["score"]) == (1, False, None, 0)
    assert "missing 2 of 3 ids" in done.stderr
