"""The kinds of value that many requests have."""

from typing import Annotated

from pydantic import Field, StrictInt

from mlproctor._terms import EXPERIMENT_RUNS

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[str, Field(pattern=r"^[^\x00]{1,200}$")]
Reason = Annotated[str, Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$", max_length=2000)]
Size = Annotated[int, Field(ge=0, lt=2**62)]
TaskId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
Seeds = Annotated[
    list[Annotated[StrictInt, Field(ge=0, lt=2**32)]], Field(min_length=1, max_length=EXPERIMENT_RUNS)
]
