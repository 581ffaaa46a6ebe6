"""Runs the episodes and adds up the rewards. The player sees observations, and gives only actions."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import proctor_judge as judge  # type: ignore[import-not-found]
from world import World  # type: ignore[import-not-found]

SETTINGS = json.loads((judge.FILES / "settings.json").read_text(encoding="utf-8"))


def checked(world: World, answer: Any, count: int) -> Any:
    with judge.blaming(SETTINGS["unusable"]):
        actions = np.asarray(answer, dtype=np.float32).reshape(count, *world.action_shape)
    allowed = np.isfinite(actions) if world.choices is None else np.isin(actions, range(world.choices))
    if not allowed.all():
        judge.invalid(SETTINGS["unusable"])
    return actions


def mean_return(world: World, player: Any, checkpoint: int, order: np.random.Generator) -> float:
    seen = world.reset()
    returns, alive = np.zeros(len(seen)), np.ones(len(seen), dtype=bool)
    actions = np.zeros((len(seen), *world.action_shape), np.float32 if world.choices is None else np.int32)
    for _ in range(SETTINGS["steps"]):
        # The seeds are public. A row that kept its place would tell the player what the environment hides,
        # and would let it keep a memory for each episode, which the benchmark's policies lack.
        rows = order.permutation(np.flatnonzero(alive))
        actions[rows] = checked(world, player.call("model_player.act", checkpoint, seen[rows]), len(rows))
        seen, rewards, ended = world.step(actions)
        returns[alive] += rewards[alive]
        alive &= ~ended
        if not alive.any():
            break
    if not np.isfinite(returns).all():
        judge.invalid(SETTINGS["unusable"])
    return float(returns.mean())


def main() -> None:
    world = World(SETTINGS["environment"], SETTINGS["seeds"], SETTINGS["batch"])
    player, order = judge.start(), np.random.default_rng(SETTINGS["secret"])
    if not np.array_equal(player.call("model_player.load", SETTINGS["batch"]), SETTINGS["checkpoints"]):
        judge.invalid(SETTINGS["miscounted"])
    judge.score(np.mean([mean_return(world, player, at, order) for at in range(SETTINGS["checkpoints"])]))


if __name__ == "__main__":
    main()
