"""What a reference agent is told: its model, its limits and its kit."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from mlproctor import BadArgument
from mlproctor.agents.chat import Chat, Completion
from mlproctor.agents.chat._client import is_proxied

_OURS = (
    *("model", "messages", "system", "tools", "stream", "max_tokens", "max_completion_tokens"),
    *("input", "instructions", "max_output_tokens", "previous_response_id", "conversation"),
)


class Settings(BaseModel):
    """Each field is also a variable: `max_steps` is `PROCTOR_MAX_STEPS`. The model's key is not among them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    model: str | None = Field(default=None, min_length=1, max_length=200)
    model_api: str | None = None
    model_url: str | None = None
    model_options: dict[str, Any] = Field(default_factory=dict)
    model_retry_seconds: float = Field(default=300, ge=0)
    max_steps: int | None = Field(default=None, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    max_cost: float | None = Field(default=None, gt=0)
    input_price: float | None = Field(default=None, ge=0, le=10**5)
    cached_price: float | None = Field(default=None, ge=0, le=10**5)
    output_price: float | None = Field(default=None, ge=0, le=10**5)
    reply_tokens: int = Field(default=8192, ge=16)
    context_tokens: int = Field(default=64_000, ge=256)
    kit: Path | None = None

    @classmethod
    def variables(cls) -> dict[str, str]:
        return {name: f"PROCTOR_{name.upper()}" for name in cls.model_fields}

    @classmethod
    def from_environment(cls, given: Mapping[str, Any] | None = None) -> Self:
        """What is `given`, and not None, comes before the environment."""
        found = {name: value for name, variable in cls.variables().items() if (value := os.getenv(variable))}
        try:
            return cls(**found | {name: value for name, value in (given or {}).items() if value is not None})
        except ValidationError as error:
            faults = (": ".join([*map(str, fault["loc"][:1]), fault["msg"]]) for fault in error.errors())
            raise BadArgument("; ".join(faults).replace("Value error, ", "")) from None

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these settings."""
        values = self.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        return {
            self.variables()[name]: value if isinstance(value, str) else json.dumps(value)
            for name, value in values.items()
        }

    def chat(self, report: Callable[[str], None] = lambda line: None) -> Chat:
        if self.model is None:
            raise BadArgument("this agent needs a model; name one with --model or PROCTOR_MODEL")
        return Chat(
            self.model,
            api=self.model_api,
            url=self.model_url,
            options=self.model_options,
            retry_seconds=self.model_retry_seconds,
            report=report,
        )

    def cost(self, made: Completion) -> float | None:
        """In US dollars: what the endpoint says, or else by the prices, which are for a million tokens."""
        if made.cost_usd is not None or self.input_price is None or self.output_price is None:
            return made.cost_usd
        cached = min(made.cached_tokens, made.prompt_tokens)
        return (
            (made.prompt_tokens - cached) * self.input_price
            + cached * (self.input_price if self.cached_price is None else self.cached_price)
            + made.completion_tokens * self.output_price
        ) / 1e6

    @field_validator("model_options", mode="before")
    @classmethod
    def _read_options(cls, value: Any) -> Any:
        try:
            options = json.loads(value) if isinstance(value, str) else value
            json.dumps(options, allow_nan=False)
        except (ValueError, TypeError, RecursionError):
            raise ValueError('must be a JSON object, like {"temperature": 0.5}') from None
        if isinstance(options, dict) and (taken := [name for name in _OURS if name in options]):
            raise ValueError(f"the agent sets {taken[0]} itself; use reply_tokens to limit a reply's length")
        return options

    @model_validator(mode="after")
    def _require_prices(self) -> Self:
        prices = (self.input_price, self.output_price)
        own_limit = self.max_cost
        if own_limit and is_proxied(self.model or "", self.model_api, self.model_url):
            own_limit = None
        if None in prices and (own_limit, self.cached_price, *prices) != (None,) * 4:
            raise ValueError("to count the cost, give both input_price and output_price")
        return self
