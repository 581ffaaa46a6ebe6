"""What is put before a reviewer, and what is recorded about a manuscript: reviews, a ruling and interventions."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from mlproctor_scoring.manuscripts.reviews import Decision, Review, ReviewKind, Text
from mlproctor_scoring.manuscripts.rules import Format, Rubric

_Label = Annotated[str, Field(max_length=200, pattern=r"^[^\s\p{C}]([^\p{C}]*[^\s\p{C}])?$")]
_Tokens = Annotated[int, Field(ge=0, le=10**12, strict=True)]


class BlindManuscript(BaseModel):
    number: int
    brief: str
    """What the agent was asked for."""
    rubric: Rubric
    format: Format
    pages: int | None
    words: int
    text: str
    code: list[str]
    review: Review | None
    """This reviewer's own."""


class _Given(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Automation(_Given):
    """What made an automated review, as the operator's command reports it."""

    model: _Label
    prompt_tokens: _Tokens = 0
    completion_tokens: _Tokens = 0
    cost_usd: Annotated[float, Field(ge=0, le=10**6, strict=True)] | None = None
    shortened: Annotated[bool, Field(strict=True)] = False
    """The paper did not fit the model's context, and its end was left out."""


class AutomatedReview(_Given):
    review: Review
    automation: Automation


class Ruling(_Given):
    decision: Decision
    note: Text = ""


class Intervention(_Given):
    kind: _Label
    """Such as `figure fix`, `citation formatting` or `LaTeX compilation`."""
    note: Text = ""
    minutes: Annotated[float, Field(ge=0, le=100_000, strict=True)]


class StoredReview(BaseModel):
    kind: ReviewKind
    reviewer: str
    at: datetime
    review: Review
    automation: Automation | None


class StoredRuling(Ruling):
    by: str
    at: datetime


class StoredIntervention(Intervention):
    by: str
    at: datetime
