"""The judge's episodes of a gymnax environment: a batch for each seed, all stepped together."""

from __future__ import annotations

from typing import Any

import gymnax  # type: ignore[import-not-found]
import jax  # type: ignore[import-not-found]
import numpy as np


class World:
    """Keys are drawn in the benchmark's order, so a seed gives the same episodes as it does there."""

    def __init__(self, name: str, seeds: list[int], batch: int) -> None:
        environment, physics = gymnax.make(name)
        space = environment.action_space(physics)
        self.action_shape = tuple(space.shape)
        self.choices: int | None = getattr(space, "n", None)
        """None if an action is a vector of real numbers."""
        self._seeds = np.stack([jax.random.PRNGKey(seed) for seed in seeds])

        def begin(key: Any) -> Any:
            return jax.vmap(lambda own: environment.reset(own, physics))(jax.random.split(key, batch))

        def advance(key: Any, states: Any, actions: Any) -> Any:
            # The first split is the policy's.
            key, chance = jax.random.split(jax.random.split(key)[0])
            step = jax.vmap(lambda *own: environment.step(*own, physics)[:4])
            return key, *step(jax.random.split(chance, batch), states, actions)

        self._begin, self._advance = jax.jit(jax.vmap(begin)), jax.jit(jax.vmap(advance))

    def reset(self) -> Any:
        self._keys = self._seeds
        seen, self._states = self._begin(self._keys)
        return _rows(seen)

    def step(self, actions: Any) -> tuple[Any, Any, Any]:
        """For each episode: what it now shows, the reward, and whether it has ended."""
        actions = actions.reshape(len(self._seeds), -1, *self.action_shape)
        self._keys, seen, self._states, rewards, ended = self._advance(self._keys, self._states, actions)
        return _rows(seen), np.ravel(rewards), np.ravel(ended).astype(bool)


def _rows(batches: Any) -> Any:
    return np.asarray(batches).reshape(-1, *batches.shape[2:])
