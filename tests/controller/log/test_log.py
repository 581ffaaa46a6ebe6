import hashlib
import json

import pytest
import sqlalchemy as sa

from mlproctor_controller.audit import amendments, receipts
from mlproctor_controller.auth import tokens
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.experiments import declarations, totals
from mlproctor_controller.lifecycle import finish
from mlproctor_controller.lifecycle.retry import retry_blocked
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.storage.tables import Role
from mlproctor_scoring.audit.checkpoints import handover_text, open_checkpoint
from mlproctor_scoring.audit.errors import VerificationFailed
from mlproctor_scoring.audit.receipts import verify_receipt
from mlproctor_scoring.audit.signed_notes import Verifier, open_note
from mlproctor_scoring.canonical import canonical_json
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.tasks import submission

pytestmark = pytest.mark.usefixtures("steady_clock")


def tree_hash(leaves):
    """RFC 6962, section 2.1, with nothing stored."""
    if len(leaves) == 1:
        return hashlib.sha256(b"\0" + leaves[0]).digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return hashlib.sha256(b"\1" + tree_hash(leaves[:split]) + tree_hash(leaves[split:])).digest()


def test_each_checkpoint_is_the_tree_hash_of_the_entries_so_far(rules):
    verifiers = [Verifier.parse(key) for key in rules.vkeys()]
    for number in range(35):
        rules.do(log_entries.intervention, "olga", f"step {number} é")
        signed = open_checkpoint(signing.checkpoint(rules.controller).note, verifiers)
        leaves = [canonical_json(entry) for entry in rules.entries()]
        assert (signed.size, signed.root) == (len(leaves), tree_hash(leaves))


@on_both
def test_everything_that_counts_is_logged_in_order_and_with_no_float(rules):
    start = len(rules.entries())
    task = rules.new_task()
    experiment = rules.declare(task)
    run = rules.begin(task, experiment=experiment)
    rules.commit(rules.start_job(run), wall_seconds=1.5, put={"submission.csv": rules.file(submission())})
    rules.judge(rules.evaluate(run), "10.5")
    rules.as_operator(run, finish.cancel)
    rules.sweep()
    rules.in_experiment(experiment, totals.close)
    rules.correct(task, [1, 2, 30])
    rules.in_experiment(rules.declare(task), declarations.abandon, "out of budget")
    rules.do(amendments.withdraw, rules.operator, task, "it leaks", None)
    rules.do(tokens.revoke, rules.operator, rules.caller(Role.TEAM, "red").token_id)
    rules.do(signing.rotate, "olga")
    entries = rules.entries()[start:]
    assert [entry.get("action", entry["kind"]) for entry in entries] == [
        *(
            "task_admitted",
            "experiment_declared",
            "begin",
            "artifact_frozen",
            "verdict",
            "cancel_run",
            "result",
        ),
        *("experiment_closed", "snapshot_corrected", "result", "experiment_amended"),
        *("experiment_declared", "experiment_abandoned", "task_withdrawn", "experiment_amended"),
        *("create_token", "revoke_token", "key_added"),
    ]
    json.loads(json.dumps(entries), parse_float=lambda text: pytest.fail(f"the log holds the float {text}"))


def test_a_refused_change_leaves_no_entry(rules):
    run = rules.begin(wall_seconds=10)
    rules.write(run, submission())
    before = rules.entries()

    def too_slow(tx, run):
        submissions.freeze(tx, run, None)
        rules.step_clock(11)

    with refused("run_closed"):
        rules.on(run, too_slow)
    assert rules.entries() == before


@on_both
def test_a_result_entry_binds_the_whole_run(rules):
    task = rules.new_task()
    rules.begin(task)
    run = rules.begin(task, experiment=rules.declare(task, profile={"model": "m-1", "scaffold": "react"}))
    rules.commit(
        rules.start_job(run), wall_seconds=2.5, cpu_seconds=4, peak_memory_bytes=99, concurrent_jobs=3
    )
    artifacts = []
    for raw_score in ("15.5", "10.5"):
        artifacts.append(rules.write(run, submission(float(raw_score))))
        rules.judge(rules.evaluate(run), raw_score)
    result = rules.finish(run)
    entry = rules.receipt(run)["entry"]
    assert [
        (each["submission_id"], each["artifact_sha256"], each["status"], each["score"])
        for each in entry["evaluations"]
    ] == [("sub-1", artifacts[0], "scored", "6.25"), ("sub-2", artifacts[1], "scored", "25.0")]
    assert all(each["submitted_at"] <= each["settled_at"] for each in entry["evaluations"])
    assert (entry["score"], entry["attempt"], entry["system_id"], entry["model"]) == (
        "25.0",
        2,
        "ours",
        "m-1",
    )
    assert (entry["sandboxes"], entry["most_concurrent_jobs"], entry["ranked"]) == (["bubblewrap"], 3, True)
    assert (entry["runtimes"][0]["sha256"], entry["hardware"][0]["cores"]) == ("a" * 64, 4)
    assert (entry["resources"]["cpu_seconds"], entry["resources"]["peak_memory_bytes"]) == ("4.000", 99)
    for name in ("snapshot", "task", "protocol", "workspace", "trajectory", "profile_manifest"):
        assert entry[f"{name}_sha256"] == getattr(result, f"{name}_sha256") is not None
    assert (
        json.loads(rules.controller.blobs.read(entry["workspace_sha256"]))["submission.csv"]["sha256"]
        == artifacts[1]
    )


def test_a_live_run_has_no_receipt(rules):
    with refused("conflict", "not finished"):
        rules.receipt(rules.begin())


def test_a_retry_adds_a_result_and_the_first_still_verifies(rules):
    run = rules.begin()
    rules.write(run, submission())
    evaluation = rules.evaluate(run)
    rules.pass_time(3700)
    first = rules.finish(run).log_index
    rules.as_operator(run, retry_blocked)
    rules.judge(evaluation, "10.5")
    rules.sweep()
    old, new = rules.receipt(run, first), rules.receipt(run)
    for receipt in (old, new):
        verify_receipt(receipt, rules.vkeys())
    assert (old["entry"]["score"], new["entry"]["score"], new["entry"]["supersedes"]) == (None, "25.0", first)
    assert [each.status for each in rules.result(run).superseded] == ["infra_failure"]
    with refused("not_found"):
        rules.receipt(run, 0)


def test_after_a_rotation_old_receipts_keep_verifying_and_the_old_key_vouches_for_the_new(rules):
    run = rules.scored(rules.new_task(), "10.5")
    before = rules.receipt(run)
    added = rules.do(signing.rotate, "olga")
    old, new = rules.vkeys()
    verify_receipt(before, [old])
    verify_receipt(rules.receipt(run), [new])
    with pytest.raises(VerificationFailed):
        verify_receipt(rules.receipt(run), [old])
    assert open_note(added.handover, [Verifier.parse(old)]) == handover_text(added.origin, new)
    assert rules.do(signing.keys)[0].salt is None


@pytest.mark.parametrize("previous", [None, "the-log-secret"])
def test_the_database_alone_cannot_sign_and_a_changed_secret_needs_a_rotation(rules, previous):
    other = rules.restarted(log_secret="another secret", previous_log_secret=previous)
    if previous is None:
        with refused("unavailable", "rotate-key"):
            signing.checkpoint(other.controller)
    assert bool(other.do(signing.rotate, "olga").handover) == bool(previous)
    open_checkpoint(signing.checkpoint(other.controller).note, [Verifier.parse(other.vkeys()[-1])])


@on_both
def test_a_tree_that_no_longer_extends_its_last_checkpoint_is_not_signed(rules):
    signing.checkpoint(rules.controller)
    rules.do(
        lambda tx: tx.session.execute(sa.text("UPDATE log_nodes SET hash = :forged"), {"forged": bytes(32)})
    )
    rules.begin()
    with refused("unavailable", "audit check"):
        signing.checkpoint(rules.controller)


@pytest.mark.parametrize(
    ("proof", "first", "second"),
    [
        (receipts.inclusion_proof, 2, 2),
        (receipts.inclusion_proof, 0, 999),
        (receipts.consistency_proof, 2, 1),
        (receipts.consistency_proof, 1, 999),
    ],
)
def test_a_proof_beyond_the_log_is_refused(rules, proof, first, second):
    with refused("bad_request"):
        rules.do(proof, first, second)
