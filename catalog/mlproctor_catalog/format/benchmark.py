"""`[benchmark]` in task.toml: which benchmark a task comes from, and what that benchmark's statistics need."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field, model_validator

from mlproctor_catalog.format.frozen import Frozen
from mlproctor_scoring.spec import Direction
from mlproctor_scoring.stats.inputs import Constants, Thresholds

_Number = Annotated[float, Field(allow_inf_nan=False, strict=True)]
_Name = Annotated[str, Field(min_length=1, max_length=200)]


class BenchmarkName(StrEnum):
    MLAGENTBENCH = "mlagentbench"
    MLGYM = "mlgym"
    AIRS = "airs"
    MLEBENCH = "mlebench"


class Medals(Frozen):
    gold: _Number
    silver: _Number
    bronze: _Number
    median: _Number


class Benchmark(Frozen):
    """Never shown to an agent."""

    name: BenchmarkName
    task: _Name
    """The task's id there."""
    baseline: _Number | None = None
    """The score of the system `baseline`."""
    reference: _Number | None = None
    sota: _Number | None = None
    optimum: _Number | None = None
    worst: _Number | None = None
    board: Annotated[tuple[_Number, ...], Field(min_length=1)] | None = None
    """Scores that set the medals. Unlike `private/reference.csv`, they give no task score."""
    thresholds: Medals | None = None
    group: _Name | None = None

    @model_validator(mode="after")
    def _medals_have_one_source(self) -> Self:
        if self.board and self.thresholds:
            raise ValueError("has both a board and thresholds; keep one")
        return self

    def constants(self, direction: Direction) -> Constants:
        plain = self.model_dump(include={"reference", "sota", "optimum", "worst", "board", "group"})
        thresholds = Thresholds(**self.thresholds.model_dump()) if self.thresholds else None
        return Constants(**plain, thresholds=thresholds, direction=direction)
