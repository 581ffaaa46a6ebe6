"""The share of the hidden graphs' pointers that a saved CLRS model gets right."""

import json
from typing import Any

import numpy as np
import proctor_judge as judge  # type: ignore[import-not-found]

SETTINGS = json.loads((judge.FILES / "settings.json").read_text(encoding="utf-8"))
_BATCH = 4


def ask(player: Any, function: str, *arguments: object) -> Any:
    try:
        return player.call(f"pointers_player.{function}", *arguments)
    except judge.PlayerFailed as failed:
        if failed.kind != "raised":
            raise
        judge.invalid(SETTINGS["unusable"])


def main() -> None:
    problems = dict(np.load(judge.FILES / "problems.npz"))
    answers, right = problems.pop("answers"), 0
    player = judge.start(forgiving=True)
    ask(player, "read")
    player.module("baselines")
    for start in range(0, len(answers), _BATCH):
        batch = {name: values[start : start + _BATCH] for name, values in problems.items()}
        pointers = ask(player, "predict", SETTINGS["algorithm"], batch)
        if np.shape(pointers) != answers[start : start + _BATCH].shape:
            judge.invalid(SETTINGS["unusable"])
        right += int(np.sum(pointers == answers[start : start + _BATCH]))
    judge.score(right / answers.size)


if __name__ == "__main__":
    main()
