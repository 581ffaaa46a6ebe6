import pytest

from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.receipts import verify_receipt
from mlproctor_scoring.audit.signed_notes import Signer
from tests.scoring.audit.forgery import BOARD, CORRECTED, KEYS, OTHER_SIGNER, SIGNER, Experiment, Log

MINIMAL = {
    "run": "r",
    "status": "ok",
    "submission_id": "s",
    "artifact_sha256": "a" * 64,
    "snapshot_sha256": BOARD["sha256"],
    "raw_score": "2.5",
    "score": "25.0",
}


def signed(*raw_scores, **changes):
    log = Experiment()
    return log.receipt(log.run("a", 1, *raw_scores, **changes))


def faults(receipt):
    with pytest.raises(VerificationFailed) as caught:
        verify_receipt(receipt, KEYS)
    return str(caught.value)


def test_a_receipt_gives_its_recomputed_rank():
    verified = verify_receipt(signed("2.5", "3.5", later_field={"x": [1]}), KEYS)
    assert (verified.grade.beaten, verified.grade.quadratic_score, verified.result.task) == (2, 25.0, "a")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"kind": "score", "evaluations": 2, "seed": "seventeen", "note": "naïve"},
        {"status": "agent_failure", "raw_score": None, "score": "0.0"},
        {"status": "infra_failure", "raw_score": None, "score": None, "snapshot_sha256": None},
    ],
)
def test_another_logs_receipt_needs_only_the_contracts_fields(changes):
    verified = verify_receipt(Log(MINIMAL | changes).receipt(0, OTHER_SIGNER, SIGNER), KEYS)
    assert (verified.outcome.run, verified.result, verified.key) == ("r", None, SIGNER.vkey)


def test_a_receipt_from_before_a_rotation_needs_the_old_key():
    receipt = Log(MINIMAL).receipt(0, OTHER_SIGNER)
    assert verify_receipt(receipt, [*KEYS, OTHER_SIGNER.vkey]).key == OTHER_SIGNER.vkey
    assert f"is by {OTHER_SIGNER.verifier.label}, not by {SIGNER.verifier.label}" in faults(receipt)
    assert "proctor audit key --all" in faults(receipt)
    assert "--all" not in faults(Log(MINIMAL).receipt(0, Signer("another.log", bytes(32))))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"score": "99.0"}, "entry.score is '99.0', but entry.raw_score '2.5' gives '25.0'"),
        ({"score": 25.0}, "entry.score is the float 25.0"),
        ({"raw_score": None}, "entry.raw_score is null"),
        ({"raw_score": "NaN"}, "entry.raw_score: "),
        ({"status": "great"}, "entry.status is 'great'"),
        ({"status": "agent_failure"}, "the status agent_failure gives '0.0'"),
        ({"status": "infra_failure", "score": "0.0"}, "the status infra_failure gives null"),
        ({"snapshot_sha256": None}, "no snapshot to rank against"),
        ({"kind": "verdict"}, "a receipt is for a result"),
    ],
)
def test_a_signature_does_not_excuse_a_wrong_outcome(changes, fault):
    assert fault in faults(Log(MINIMAL | changes).receipt(0))


@pytest.mark.parametrize(
    ("raw_scores", "changes", "fault"),
    [
        (
            ["3.5", "2.5"],
            {},
            "entry.raw_score is '3.5', but the best evaluation, entry.evaluations[1], has '2.5'",
        ),
        (["2.501", "2.5"], {}, "the best evaluation, entry.evaluations[1]"),
        (["2.5", "2.50"], {"submission_id": "s2"}, "entry.submission_id is 's2'"),
        (["2.5"], {"evaluations": []}, "entry.status is 'ok', but entry.evaluations allow only"),
        (["2.5"], {"status": "infra_failure", "score": None}, "allow only ok or budget_exceeded"),
        (["2.5"], {"direction": "higher"}, "entry.direction is 'higher', but snapshot has 'lower'"),
        (["2.5"], {"flags": ["unisolated"]}, "entry.ranked is true"),
        (["2.5"], {"attempt": True}, "entry.attempt is true"),
        (["2.5"], {"ranked": 1}, "entry.ranked is 1"),
    ],
)
def test_a_signature_does_not_excuse_a_result_that_breaks_the_rules(raw_scores, changes, fault):
    assert fault in faults(signed(*raw_scores, **changes))


def test_the_score_of_an_evaluation_that_does_not_stand_is_recomputed_too():
    log = Experiment()
    index = log.run("a", 1, "2.5", "3.5")
    log.entries[index]["evaluations"][1]["score"] = "1.0"
    assert faults(log.receipt(index)).startswith("entry.evaluations[1].score is '1.0'")


def test_another_well_sealed_snapshot_cannot_be_swapped_in():
    assert "entry.snapshot_sha256 is" in faults(signed("0.5") | {"snapshot": CORRECTED})


@pytest.mark.parametrize("index", [True, 1.0, "1", -1, 2**70])
def test_an_index_is_a_whole_number(index):
    assert faults(Log({}, MINIMAL).receipt(1) | {"index": index}).startswith("index must be a whole number")


def test_a_hash_has_one_spelling():
    receipt = Log({}, MINIMAL).receipt(1)
    [good] = receipt["proof"]
    for spelling in (good[:-1], good + "\n", good[:-2] + chr(ord(good[-2]) + 1) + "="):
        assert faults(receipt | {"proof": [spelling]}).startswith("proof[0] is")


def test_what_cannot_be_hashed_is_refused():
    nested = []
    for _ in range(900):
        nested = [nested]
    for value, fault in (("\ud800", "not valid Unicode"), (float("nan"), "not a finite"), (nested, "nested")):
        assert fault in faults(Log(MINIMAL).receipt(0) | {"entry": MINIMAL | {"run": value}})
