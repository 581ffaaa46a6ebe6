import json

import pytest

from tests.scoring.audit.forgery import AT, OTHER_SIGNER, SIGNER, Experiment, Log, closed
from tests.support.service import proctor

RECEIPT = closed().receipt(3)
TEXT = json.dumps(RECEIPT, ensure_ascii=False)


@pytest.fixture
def verify(tmp_path):
    def run(content, *arguments):
        file = tmp_path / "my file.json"
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        done = proctor("verify", file, *arguments or ("--key", SIGNER.vkey))
        assert "Traceback" not in done.stderr
        return done

    return run


def words(text):
    return " ".join(text.split())


def test_a_receipt_says_what_it_proves_and_what_it_cannot(verify):
    done = verify(TEXT.encode("utf-16"))
    assert done.returncode == 0, done.stderr
    for phrase in (
        "beats 2 and ties 0 of 4",
        "score 25.0",
        "cannot prove",
        "told the truth",
        "even one within this checkpoint",
        "at most that it was eligible",
        f"logged at {AT}",
    ):
        assert phrase in words(done.stdout)


def test_a_bundle_shows_its_old_and_new_totals_and_the_runs_never_started(verify):
    experiment = closed()
    experiment.correct("a")
    experiment.total()
    text = words(verify(experiment.bundle()).stdout)
    assert "overall 40.625" in text
    assert "as closed 32.8125 amended to 40.625; a had its snapshot corrected (a typo)" in text
    assert "never started b, seed 2: counts as 0" in text
    found = json.loads(verify(experiment.bundle(), "--key", SIGNER.vkey, "--json").stdout)
    assert (found["verified"], found["overall"], found["reruns"]) == (True, 40.625, 1)


def test_a_receipt_says_whose_run_it_was_and_what_else_the_team_had_tried(verify):
    log, counts = (
        Experiment(),
        {"other_runs": 5, "other_evaluations": 8, "outside_runs": 4, "outside_evaluations": 7},
    )
    receipt = log.receipt(log.run("a", 2, "2.5", "3.5", **counts))
    text = words(verify(receipt).stdout)
    assert "team blue system sys model m experiment exp seed 2 attempt 1 evaluations 2" in text
    assert "other runs 5 runs with 8 evaluations" in text
    assert "outside the experiment: 4 runs with 7 evaluations" in text
    found = json.loads(verify(receipt, "--key", SIGNER.vkey, "--json").stdout)
    due = counts | {
        "team": "blue",
        "system": "sys",
        "seed": 2,
        "attempt": 1,
        "evaluations": 2,
        "eligible": True,
    }
    assert {name: found[name] for name in due} == due


def test_an_infra_failures_receipt_is_not_eligible(verify):
    assert "ranked no: an infra_failure" in words(verify(closed().receipt(5)).stdout)


def test_another_logs_receipt_shows_what_it_has(verify):
    names = ("run", "status", "submission_id", "artifact_sha256", "snapshot_sha256", "raw_score", "score")
    receipt = Log({name: RECEIPT["entry"][name] for name in names}).receipt(0)
    assert "run run-0 status ok" in words(verify(receipt).stdout)


def test_a_bundle_shows_its_feedback_its_mixed_models_and_when_it_held(verify):
    experiment = Experiment()
    experiment.run("a", 1, "2.5", "3.5", outside_runs=2, outside_evaluations=4)
    last = experiment.run("b", 1, "2.5")
    for index in (last - 1, last):
        experiment.entries[index]["model"] = "larger"
    experiment.total()
    text = words(verify(experiment.bundle()).stdout)
    for phrase in (
        "MIXED, so this is not one system's score: m (1 run), larger (1 run)",
        "test feedback 3 submissions",
        "2 runs with 4 evaluations",
        "3 other experiments",
        f"as of entry 6, logged at {AT}",
    ):
        assert phrase in text


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "is empty"),
        (TEXT.encode()[:500], "not valid JSON"),
        (b"\x89PNG\r\n\x1a\n", "not UTF-8"),
        (TEXT.replace('"index": 3', '"index": 4, "index": 3').encode(), "repeats the key 'index'"),
        ([RECEIPT], "neither a receipt"),
        ({"ok": False, "error": "no", "code": "not_found"}, "'ok', 'error', 'code', which is neither"),
        (RECEIPT | {"score": 99}, "score is an unknown field"),
        (closed().bundle() | {"format": "mlproctor-bundle-v2"}, "this release reads"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_foreign_file_exits_1_with_the_reason(verify, content, fault):
    done = verify(content)
    assert (done.returncode, done.stdout) == (1, "")
    assert fault in done.stderr


def test_the_wrong_key_exits_1_and_json_lists_the_faults(verify):
    done = verify(RECEIPT, "--key", OTHER_SIGNER.vkey, "--json")
    [fault] = json.loads(done.stdout)["faults"]
    assert done.returncode == 1
    assert f"is by {SIGNER.verifier.label}" in fault
    assert fault in done.stderr


def test_keys_may_be_repeated_or_come_from_a_file(verify, tmp_path):
    keys = [OTHER_SIGNER.vkey, SIGNER.vkey]
    (tmp_path / "keys.txt").write_text("# ours\r\n" + "\r\n".join(keys), encoding="utf-8-sig")
    (tmp_path / "keys.json").write_text(json.dumps([{"key": key} for key in keys]), encoding="utf-16")
    for given in (keys, [tmp_path / "keys.txt"], [tmp_path / "keys.json"]):
        assert verify(RECEIPT, *(word for key in given for word in ("--key", key))).returncode == 0


def test_a_missing_file_or_a_malformed_key_exits_2(verify, tmp_path):
    missing = proctor("verify", tmp_path / "absent.json", "--key", SIGNER.vkey)
    assert (missing.returncode, "cannot be read" in missing.stderr) == (2, True)
    for key in (SIGNER.vkey[:-4], "", tmp_path / "my file.json"):
        done = verify(RECEIPT, "--key", key)
        assert (done.returncode, "--key" in done.stderr) == (2, True)
