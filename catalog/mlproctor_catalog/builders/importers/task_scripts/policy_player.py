"""Loads the submitted checkpoints, and draws actions from their policies."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import jax  # type: ignore[import-not-found]
import numpy as np
from src import helpers, networks  # type: ignore[import-not-found]

_loaded: dict[str, Any] = {}


def _network(seed: int) -> Any:
    config = helpers.load_config("src/config.yaml").train_config
    return networks.get_model_ready(jax.random.PRNGKey(seed), config)


def load(batch: int) -> int:
    """Returns how many checkpoints there are."""
    model = _network(0)[0]

    def draw(weights: Any, seen: Any, key: Any) -> Any:
        key, now = jax.random.split(key)
        return key, model.apply(weights, seen, rng=None)[1].sample(seed=now)

    saved = sorted(Path("checkpoints").glob("config*.pkl"))
    weights = [jax.device_put(helpers.load_pkl_object(file)["network"]) for file in saved]
    _loaded.update(draw=jax.jit(draw), weights=weights, batch=batch, key=jax.random.PRNGKey(0))
    return len(weights)


def act(checkpoint: int, seen: Any) -> Any:
    """Every batch has one size, so that the policy is compiled once."""
    batch, parts = _loaded["batch"], []
    for start in range(0, len(seen), batch):
        rows = np.resize(seen[start : start + batch], (batch, *seen.shape[1:]))
        _loaded["key"], actions = _loaded["draw"](_loaded["weights"][checkpoint], rows, _loaded["key"])
        parts.append(actions)
    return np.concatenate(parts)[: len(seen)]


if __name__ == "__main__":
    # Untrained checkpoints, with which the judge is proved.
    for at in range(int(sys.argv[1])):
        helpers.save_pkl_object({"network": _network(at)[1]}, f"checkpoints/config-{at}.pkl")
