"""A review, by a person or a model, and whether it answers a rubric."""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.manuscripts.rules import Rubric
from mlproctor_scoring.wording import some

Text = Annotated[str, Field(max_length=20_000, pattern=r"^[^\x00]*$")]


class ReviewKind(StrEnum):
    HUMAN = "human"
    AUTOMATED = "automated"


class Decision(StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"


class Review(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    scores: Annotated[dict[str, Annotated[int, Field(strict=True)]], Field(max_length=100)]
    decision: Decision
    """The reviewer's own. It is never worked out from the scores."""
    summary: Text
    strengths: Text = ""
    weaknesses: Text = ""
    questions: Text = ""
    unsupported_claims: Annotated[bool, Field(strict=True)] | None = None
    """Whether the paper makes claims that are fabricated or that nothing in it supports."""
    minutes: Annotated[float, Field(ge=0, le=100_000, strict=True)] | None = None


def require_fit(review: Review, rubric: Rubric) -> None:
    names = [criterion.name for criterion in rubric.criteria]
    faults = []
    if unknown := [name for name in review.scores if name not in names]:
        faults.append(f"the rubric has no {some(unknown)}; it has {', '.join(names)}")
    for criterion in rubric.criteria:
        score = review.scores.get(criterion.name)
        if score is None or not criterion.low <= score <= criterion.high:
            faults.append(f"{criterion.name} needs a score from {criterion.low} to {criterion.high}")
    if not review.summary.strip():
        faults.append("the summary is empty")
    if faults:
        raise ScoringError("; ".join(faults))
