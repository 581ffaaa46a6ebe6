"""For `audit check`: the rows of manuscripts, reviews, decisions and interventions against the log."""

import json
from typing import TYPE_CHECKING

import sqlalchemy as sa

from mlproctor_controller.reviews import enrolment, records
from mlproctor_controller.storage.tables import LogEntry
from mlproctor_controller.storage.tables.reviews import (
    HumanIntervention,
    Manuscript,
    ManuscriptDecision,
    ManuscriptReview,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.audit.entries import Kind

if TYPE_CHECKING:
    from mlproctor_controller.audit.integrity.findings import Findings

_LOGGED_AS = {"number": "manuscript", "run_id": "run", "kind": "review_kind"}


def check(tx: Transaction, findings: "Findings") -> None:
    """Every column is compared. What a review says has no copy outside the log."""
    interventions = sa.select(LogEntry.position, LogEntry.entry).where(LogEntry.kind == Kind.INTERVENTION)
    entries = []
    with findings.about("the manuscripts"):
        entries = [
            json.loads(entry) | {"position": index} for index, entry in tx.session.execute(interventions)
        ]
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
