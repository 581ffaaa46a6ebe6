"""The rows of manuscripts, reviews, decisions and interventions against the log."""

import sqlalchemy as sa

from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.reviews import enrolment, records
from mlproctor_controller.storage.tables.reviews import (
    HumanIntervention,
    Manuscript,
    ManuscriptDecision,
    ManuscriptReview,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.entries import Kind

_LOGGED_AS = {"number": "manuscript", "run_id": "run", "kind": "review_kind"}


def check(tx: Transaction, findings: Findings) -> None:
    """Every column is compared. What a review says has no copy outside the log."""
    entries = []
    with findings.about("the manuscripts"):
        entries = [entry | {"position": index} for index, entry in log_entries.of_kind(tx, Kind.INTERVENTION)]
    for subject, action, table in (
        ("the manuscripts", enrolment.ENROLLED, Manuscript),
        ("the reviews", records.REVIEWED, ManuscriptReview),
        ("the decisions on manuscripts", records.DECIDED, ManuscriptDecision),
        ("the human interventions", records.INTERVENED, HumanIntervention),
    ):
        with findings.about(subject):
            columns = table.__table__.columns
            rows = {tuple(row) for row in tx.session.execute(sa.select(*columns))}
            logged = {
                tuple(entry[_LOGGED_AS.get(column.name, column.name)] for column in columns)
                for entry in entries
                if entry.get("action") == action
            }
            findings.compare_rows(subject, rows, logged)
