"""The models that hosted agents can call."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from mlproctor._admin.fields import Name
from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.resource import Resource, unchecked
from mlproctor._client.wire import segment

Price = Annotated[float, Field(ge=0, le=10_000)]


class EndpointApi(StrEnum):
    OPENAI = "openai"
    ANTHROPIC = "anthropic"


class Rates(BaseModel):
    """US dollars for a million tokens."""

    above: int = 0
    """They apply to the whole of a call that has more input tokens than this."""
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float


class NewModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: Name
    url: Annotated[str, Field(max_length=2000)]
    """What the vendor's own package takes as its base URL."""
    api: EndpointApi
    key_env: Annotated[str, Field(max_length=2000)]
    """The name of the broker's variable that holds the key."""
    upstream: Name | None = None
    """What the endpoint calls it, if not `name`."""
    input_price: Price | None = None
    output_price: Price | None = None
    """In US dollars for a million tokens. Without them, the published prices are used if there are any."""
    cache_read_price: Price | None = None
    cache_write_price: Price | None = None
    max_output: Annotated[int, Field(ge=1, le=10**8)] | None = None
    """The most tokens that a reply can have when its request sets no limit."""
    token_ids: bool = False
    """Ask for token ids and log-probabilities with each call of Chat Completions, as vLLM gives them."""
    teams: list[Name] = Field(default_factory=list, max_length=1000)


class ModelRemoval(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name


class GrantedModel(BaseModel):
    """What a team may know of a model."""

    name: str
    upstream: str
    endpoint: str
    """Its host."""
    apis: list[ModelApi]
    prices: list[Rates]
    """From the shortest inputs to the longest. Empty if no price is known."""


class ModelView(GrantedModel):
    url: str
    api: EndpointApi
    key_env: str
    max_output: int | None
    token_ids: bool
    teams: list[str]
    added_at: datetime


class AddedModel(ModelView):
    changed: bool
    replaced: bool


class TrialRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    api: ModelApi | None = None
    """By default, the first format that the endpoint takes."""


class Trial(BaseModel):
    api: ModelApi
    model: str | None
    """As the endpoint named it in its answer."""
    called_tool: bool
    """Whether the model called the tool that it was asked to."""
    seconds: float


class Models(Resource):
    def listing(self) -> list[ModelView]:
        return self._get(list[ModelView], "/v1/models")

    def read(self, name: str) -> GrantedModel:
        return self._get(GrantedModel, f"/v1/models/{segment(name)}")

    def add(self, model: NewModel) -> AddedModel:
        """It replaces any model of that name, for the runs that begin from now on."""
        return self._post(AddedModel, "/v1/models", model)

    def trial(self, name: str, api: ModelApi | None = None) -> Trial:
        """One real call with a tool, made by the broker. It is refused if the key is missing or the call fails."""
        return self._post(Trial, f"/v1/models/{segment(name)}/trial", unchecked(TrialRequest, api=api))

    def remove(self, name: str) -> ModelView:
        return self._post(ModelView, "/v1/models/removals", unchecked(ModelRemoval, name=name))
