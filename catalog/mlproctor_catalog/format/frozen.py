"""The base of the catalog's documents."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """It cannot be changed, and refuses a key that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid")
