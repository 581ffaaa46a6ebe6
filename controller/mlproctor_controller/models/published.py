"""A model's published prices. Their table is slow to load and large, so a child process reads it.

The prices are copied from genai-prices when a model is added, so the service itself never loads that table.
"""

import functools
import json
import subprocess
import sys
from datetime import UTC, date, datetime
from typing import Any

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


def prices(url: str, upstream: str) -> list[dict[str, Any]]:
    """Today's, from the shortest inputs to the longest. Empty for a model that has none."""
    found: list[dict[str, Any]] = json.loads(_asked(url, upstream, datetime.now(UTC).date()))
    return found


@functools.lru_cache(maxsize=64)
def _asked(url: str, upstream: str, _day: date) -> bytes:
    argv = [sys.executable, "-P", "-m", __name__, url, upstream]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=120).stdout


def look_up(url: str, upstream: str) -> list[dict[str, Any]]:
    """The prices of the vendor at that URL. If it is no known vendor, those of the model's maker."""
    from genai_prices import data_snapshot
    from genai_prices.types import TieredPrices

    snapshot = data_snapshot.get_snapshot()
    try:
        vendor = snapshot.find_provider(None, None, url)
    except LookupError:
        vendor = None
    try:
        listed = snapshot.find_provider_model(upstream, vendor, None, None)[1].get_prices(datetime.now(UTC))
    except LookupError:
        return []
    known = {name: price for name, key in _KEYS.items() if (price := getattr(listed, key)) is not None}
    if not {"input", "output"} <= known.keys():
        return []
    known.setdefault("cache_read", known["input"])
    known.setdefault("cache_write", known["input"])
    known.setdefault("cache_write_1h", known["cache_write"])
    steps = {
        name: {0: price.base} | {tier.start: tier.price for tier in price.tiers}
        if isinstance(price, TieredPrices)
        else {0: price}
        for name, price in known.items()
    }
    return [
        {"above": above}
        | {name: float(each[max(at for at in each if at <= above)]) for name, each in steps.items()}
        for above in sorted(set().union(*steps.values()))
    ]


if __name__ == "__main__":
    json.dump(look_up(*sys.argv[1:]), sys.stdout)
