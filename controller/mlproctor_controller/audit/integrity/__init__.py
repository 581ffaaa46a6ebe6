"""`audit check`: the log against its tree and signatures, the rows against the log, the blobs against both.

The log does not record everything, so some edits cannot be found. These are a token's hash, parent or
creation time; an added token that is well-formed for a run or for the service itself; a run's jobs and files,
until it finishes; bookkeeping such as request ids, leases, queues, nodes and counters; launches that began no
run; uploads that belong to no agent; and the deletion of a checkpoint.
"""

from mlproctor_controller.audit.integrity import (
    agent_checks,
    blob_checks,
    hosting_checks,
    log_checks,
    model_checks,
    record_checks,
    review_checks,
    run_checks,
    training_checks,
    weight_checks,
)
from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.storage.context import Controller

__all__ = ["Findings", "check"]


def check(controller: Controller) -> Findings:
    """It reads one consistent view of the database, so the service may go on working meanwhile."""
    findings = Findings()
    blobs: dict[str, str] = {}
    with controller.read() as tx:
        with findings.about("the log"):
            log_checks.check(tx, findings)
        record_checks.check(tx, findings, blobs)
        run_checks.check(tx, findings, blobs)
        with findings.about("the weights"):
            weight_checks.check(tx, findings, blobs)
        with findings.about("the agents"):
            agent_checks.check(tx, findings, blobs)
        hosting_checks.check(tx, findings)
        with findings.about("the models"):
            model_checks.check(tx, findings)
        training_checks.check(tx, findings)
        review_checks.check(tx, findings)
    blob_checks.check(controller, blobs, findings)
    return findings
