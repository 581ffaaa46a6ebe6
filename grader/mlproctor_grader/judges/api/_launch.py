"""The judge's first program: it runs the task's script, or times the submission with that script's inputs."""

from __future__ import annotations

import os
import runpy
import statistics
import sys
import traceback
from typing import Any

from . import FILES, score
from ._line import ORDERS, OURS, conclude
from ._players import Player, PlayerFailed


def main() -> None:
    script = FILES / ORDERS["judge"]
    sys.path.insert(0, str(script.parent))
    sys.argv = [str(script)]
    paths = [str(script.parent), str(OURS), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    try:
        if "speed" in ORDERS:
            _compare_speeds(runpy.run_path(str(script)), **ORDERS["speed"])
        else:
            runpy.run_path(str(script), run_name="__main__")
    except PlayerFailed as failed:
        conclude("failed", failed.kind)


def _compare_speeds(
    script: dict[str, Any], function: str, repeats: int, starter_seconds: float | None
) -> None:
    inputs, correct = script["inputs"], script["correct"]
    seconds: dict[str, list[float]] = {"starter": [], "submission": []}
    for repeat in range(repeats):
        # Unknown until now, so no answer can have been kept from an earlier repeat or an earlier grading.
        arguments = inputs(int.from_bytes(os.urandom(4), "big"))
        if not isinstance(arguments, tuple):
            raise TypeError("inputs() must return a tuple of the arguments")
        results = {}
        # The submission begins, so one that does not run is refused without a wait for the starter.
        for side in sorted(seconds, reverse=not repeat % 2):
            with Player(side) as player:
                player.module(function.rpartition(".")[0])
                results[side] = player.call(function, *arguments)
                seconds[side].append(player.seconds)
        if not _agrees(correct, arguments, results["starter"], results["submission"]):
            conclude("failed", "wrong")
    print(f"seconds: {seconds}")
    speed_up = statistics.median(seconds["starter"]) / statistics.median(seconds["submission"])
    score(starter_seconds / speed_up if starter_seconds else speed_up)


def _agrees(correct: Any, arguments: Any, expected: Any, got: Any) -> bool:
    """A check that fails on the starter's own result is at fault. One that fails only on `got` is not."""
    try:
        if correct(arguments, expected, got):
            return True
    except Exception:
        traceback.print_exc()
    if not correct(arguments, expected, expected):
        raise RuntimeError("correct() refuses the starter's own result")
    return False
