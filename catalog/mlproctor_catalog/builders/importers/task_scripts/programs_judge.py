"""The share of problems that one of their programs solves. The player gets the inputs, and never an output."""

from __future__ import annotations

import csv
import json
import sys
from typing import Any

import proctor_judge as judge  # type: ignore[import-not-found]
from player.programs_seam import decode, runner  # type: ignore[import-not-found]

SETTINGS = json.loads((judge.FILES / "settings.json").read_text(encoding="utf-8"))
# For moving the inputs and outputs. The player keeps the limit itself, unless a program has tampered with it.
_GRACE_SECONDS = 2


class Replay:
    """Takes a program's place in their runner, and prints or returns what the program did."""

    def __init__(self, given: list[Any], prints: bool) -> None:
        self._given, self._prints = iter(given), prints

    def __getattr__(self, name: str) -> Any:
        return lambda *_: sys.stdout.write(next(self._given)) if self._prints else decode(next(self._given))


def is_right(reply: object, problem: dict[str, Any], text: str) -> bool:
    try:
        given = json.loads(reply) if isinstance(reply, bytes) else None
    except (ValueError, RecursionError):
        return False
    if not isinstance(given, list) or len(given) != len(problem["inputs"]):
        return False
    theirs = runner(lambda _: Replay(given, problem.get("fn_name") is None))
    # It guards against programs, and none runs here.
    theirs.reliability_guard = lambda: None
    try:
        return all(theirs.run_test({"input_output": text}, test=""))
    except Exception:
        return False  # As under their grader, where it ends the program's process.


def submitted() -> list[list[str]]:
    """Only a player has the file. This one runs nothing of it."""
    with judge.start() as player:
        # The starter has no programs, so only this shows that a runtime which cannot run any is at fault.
        player.module("programs_player")
        path = player.get("submission.csv")
    csv.field_size_limit(2**31 - 1)
    with judge.blaming(SETTINGS["unusable"]), path.open(newline="", encoding="utf-8-sig") as file:
        rows = [[row[name] or "" for name in SETTINGS["columns"]] for row in csv.DictReader(file)]
    if len(rows) != SETTINGS["problems"]:
        judge.invalid(SETTINGS["unusable"])
    return rows


class Programs:
    """A program that breaks the player fails, and the next gets a new player."""

    def __init__(self) -> None:
        self._player: Any = None

    def run(self, program: str, problem: dict[str, Any]) -> object:
        blind = {"inputs": problem["inputs"], "outputs": [""] * len(problem["inputs"])}
        blind["fn_name"] = problem.get("fn_name")
        if self._player is None:
            self._player = judge.start(forgiving=True)
            self._player.module("programs_player")
        try:
            reply = self._player.call("programs_player.run", program, json.dumps(blind), SETTINGS["seconds"])
        except judge.PlayerFailed as failed:
            if failed.kind in ("time", "output"):
                raise  # These are limits of the whole grading.
            self._player.close()
            self._player = None
            return None
        return reply if self._player.seconds <= SETTINGS["seconds"] + _GRACE_SECONDS else None


def main() -> None:
    sys.path.append(str(judge.FILES / "player"))
    runner(str)
    rows, programs, solved = submitted(), Programs(), 0
    with (judge.FILES / "problems.jsonl").open(encoding="utf-8") as lines:
        for row, text in zip(rows, lines):  # noqa: B905
            if problem := json.loads(text):
                attempts = filter(str.strip, dict.fromkeys(row))
                solved += any(is_right(programs.run(each, problem), problem, text) for each in attempts)
    judge.score(solved / len(rows))


if __name__ == "__main__":
    main()
