"""Reviews, decisions and human interventions. Each is written once, to the log, and read from there."""

from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.errors import Code, Refusal, quoted
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.reviews import enrolment
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.storage.tables import Role, Run
from mlproctor_controller.storage.tables.reviews import (
    HumanIntervention,
    ManuscriptDecision,
    ManuscriptReview,
)
from mlproctor_controller.storage.transaction import Transaction
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.manuscripts.records import (
    Automation,
    Intervention,
    Ruling,
    StoredIntervention,
    StoredReview,
    StoredRuling,
)
from mlproctor_scoring.manuscripts.reviews import Review, ReviewKind, require_fit

REVIEWED = "review_manuscript"
DECIDED = "decide_manuscript"
INTERVENED = "human_intervention"
MOST_INTERVENTIONS = 1000


def add_review(
    tx: Transaction, caller: Caller, number: int, review: Review, automation: Automation | None = None
) -> StoredReview:
    """One for each reviewer, or model, and manuscript. Sending the same one again changes nothing."""
    if automation:
        caller.require()
    elif caller.role is not Role.REVIEWER:
        raise Refusal(
            Code.FORBIDDEN,
            "a human review needs a reviewer's token, because every other role can see the authors",
        )
    manuscript, run = enrolment.find(tx, caller, number, lock=True)
    rubric = enrolment.rules(tx, run).rubric
    try:
        require_fit(review, rubric)
    except ScoringError as error:
        raise Refusal(Code.BAD_REQUEST, f"the review does not fit the rubric: {error}") from None
    kind, reviewer = (
        (ReviewKind.AUTOMATED, automation.model) if automation else (ReviewKind.HUMAN, caller.name)
    )
    for earlier in reviews_of(tx, number):
        if (earlier.kind, earlier.reviewer) == (kind, reviewer):
            if earlier.review == review:
                return earlier
            raise Refusal(Code.CONFLICT, f"{quoted(reviewer)} has already reviewed manuscript {number}")
    position = log_entries.intervention(
        tx,
        caller.name,
        REVIEWED,
        run=run.id,
        manuscript=number,
        artifact_sha256=manuscript.artifact_sha256,
        review_kind=kind.value,
        reviewer=reviewer,
        review=_without_floats(review),
        automation=_without_floats(automation) if automation else None,
    )
    tx.add(ManuscriptReview(position=position, number=number, kind=kind, reviewer=reviewer))
    return StoredReview(kind=kind, reviewer=reviewer, at=tx.now, review=review, automation=automation)


def decide(tx: Transaction, caller: Caller, number: int, ruling: Ruling) -> StoredRuling:
    """The operator's, on the reviews. A later one stands, and both stay in the log."""
    caller.require()
    _, run = enrolment.find(tx, caller, number, lock=True)
    if not reviews_of(tx, number):
        raise Refusal(
            Code.CONFLICT, f"manuscript {number} has no review yet, so there is nothing to decide on"
        )
    position = log_entries.intervention(
        tx, caller.name, DECIDED, run=run.id, manuscript=number, ruling=_without_floats(ruling)
    )
    tx.add(ManuscriptDecision(position=position, number=number))
    return StoredRuling(**dict(ruling), by=caller.name, at=tx.now)


def intervene(tx: Transaction, caller: Caller, run_id: str, intervention: Intervention) -> StoredIntervention:
    """What a person did for a run, during it or afterwards."""
    caller.require(Role.TEAM)
    run = run_lookup.find(tx, caller, run_id, lock=True)
    recorded = sa.select(sa.func.count()).where(HumanIntervention.run_id == run.id)
    if tx.session.scalars(recorded).one() >= MOST_INTERVENTIONS:
        raise Refusal(Code.TOO_LARGE, f"a run may have at most {MOST_INTERVENTIONS:,} interventions")
    position = log_entries.intervention(
        tx, caller.name, INTERVENED, run=run.id, intervention=_without_floats(intervention)
    )
    tx.add(HumanIntervention(position=position, run_id=run.id))
    return StoredIntervention(**dict(intervention), by=caller.name, at=tx.now)


def reviews_of(tx: Transaction, number: int) -> list[StoredReview]:
    positions = sa.select(ManuscriptReview.position).where(ManuscriptReview.number == number)
    return [review_from(entry) for entry in _entries(tx, positions)]


def ruling_on(tx: Transaction, number: int) -> StoredRuling | None:
    entries = _entries(tx, sa.select(ManuscriptDecision.position).where(ManuscriptDecision.number == number))
    return StoredRuling.model_validate(_with_author(entries[-1], "ruling")) if entries else None


def interventions_in(tx: Transaction, run: Run) -> list[StoredIntervention]:
    entries = _entries(tx, sa.select(HumanIntervention.position).where(HumanIntervention.run_id == run.id))
    return [StoredIntervention.model_validate(_with_author(entry, "intervention")) for entry in entries]


def review_from(entry: dict[str, Any]) -> StoredReview:
    return StoredReview(
        kind=entry["review_kind"],
        reviewer=entry["reviewer"],
        at=entry["at"],
        review=Review.model_validate(_with_floats(entry["review"])),
        automation=entry["automation"] and Automation.model_validate(_with_floats(entry["automation"])),
    )


def _entries(tx: Transaction, positions: sa.Select[int]) -> list[Any]:
    return list(log_entries.documents(tx, tx.session.scalars(positions)).values())


def _with_author(entry: dict[str, Any], part: str) -> dict[str, Any]:
    return _with_floats(entry[part]) | {"by": entry["by"], "at": entry["at"]}


def _without_floats(given: BaseModel) -> dict[str, Any]:
    fields = given.model_dump(mode="json")
    return {name: repr(value) if isinstance(value, float) else value for name, value in fields.items()}


def _with_floats(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {
        name: float(fields[name]) for name in ("minutes", "cost_usd") if fields.get(name) is not None
    }
