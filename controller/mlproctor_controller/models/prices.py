"""What tokens cost, in billionths of a US dollar, so that sums are exact."""

import math
from decimal import Decimal
from typing import Any, NamedTuple

from mlproctor_controller.storage.tables.models import Model

_PER_DOLLAR = 10**9
_INPUT_RATES = ("input", "cache_read", "cache_write")


class Tokens(NamedTuple):
    input: int = 0
    """With those that were read from the cache or written to it."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """Kept for an hour. They are not among `cache_write`."""


def from_dollars(amount: float) -> int:
    return int(Decimal(repr(amount)) * _PER_DOLLAR)


def dollars(model: Model, amount: int) -> float | None:
    return amount / _PER_DOLLAR if model.prices else None


def cost(model: Model, tokens: Tokens) -> int:
    if not model.prices:
        return 0
    rates = _reached(model, tokens.input)[-1]
    uncached = max(0, tokens.input - tokens.cache_read - tokens.cache_write - tokens.cache_write_1h)
    counts = tokens._asdict() | {"input": uncached}
    return math.ceil(sum(count * _per_token(rates[name]) for name, count in counts.items()))


def highest_rates(
    model: Model, input_bound: int, *, caches_for_an_hour: bool = True
) -> tuple[Decimal, Decimal]:
    """The most that one token of input, and one of output, can cost in a call with up to so much input."""
    tiers, names = _reached(model, input_bound), _INPUT_RATES + ("cache_write_1h",) * caches_for_an_hour
    return (
        _per_token(max((rates[name] for rates in tiers for name in names), default=0)),
        _per_token(max((rates["output"] for rates in tiers), default=0)),
    )


def _reached(model: Model, input_tokens: int) -> list[dict[str, Any]]:
    return model.prices[:1] + [rates for rates in model.prices[1:] if input_tokens > rates["above"]]


def _per_token(per_million: float) -> Decimal:
    return Decimal(repr(per_million)) * (_PER_DOLLAR // 10**6)
