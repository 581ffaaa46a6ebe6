"""What an operator may choose about a derivation, and the record that a derived task keeps of it."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from mlproctor_catalog.format.config import metric_name
from mlproctor_catalog.format.frozen import Frozen
from mlproctor_catalog.official import SplitKind

RECORD = "private/derivation.json"
ROWS = "private/rows.csv"


class Recipe(Frozen):
    """What is left unset comes from the catalog's hint, or else from the files."""

    split: SplitKind | None = None
    by: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 17
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    train: str | None = None
    test: str | None = None
    target: str | None = None
    join: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    metric: Annotated[str, AfterValidator(metric_name)] | None = None
    files: str | None = None
    """The folder of the files that a table of one's own names."""
    keep_ids: bool = False
    keep_files: bool = False
    max_side: Annotated[int, Field(ge=8)] = 512
    board: bool = True
    fit_rows: Annotated[int, Field(ge=100)] = 20_000


class Board(Frozen):
    origin: Literal["fitted", "predictions", "scores"]
    scores: dict[str, str]
    left_out: dict[str, str] = Field(default={})
    """Why each of the other fitted systems is not on the board."""
    fitted_rows: int | None = None


class Derivation(Frozen):
    format: Literal[1] = 1
    task: str
    derived_at: datetime
    parent: str
    competition: str | None
    inputs: dict[str, str]
    """The SHA-256 of each of the parent's tables that was read."""
    recipe: Recipe
    """With the hints filled in."""
    train_rows: int
    test_rows: int
    train_only_columns: tuple[str, ...]
    attached_files: int
    outputs: dict[str, str]
    """SHA-256 by path. private/data.sha256 in turn lists every public file."""
    board: Board | None
    libraries: dict[str, str]
    notes: tuple[str, ...]
