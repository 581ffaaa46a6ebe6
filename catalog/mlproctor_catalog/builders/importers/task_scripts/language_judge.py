"""A language model's mean loss on windows of held-out tokens.

Only a whole window is cheap to score, and code that sees one can read the tokens that it is to predict. So a
first player is examined at random places, where it gets only the text before, and the judge works out the loss.
A second player, which cannot know those places, reports a loss for every token, and must agree there.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import proctor_judge as judge  # type: ignore[import-not-found]

SETTINGS = json.loads((judge.FILES / "settings.json").read_text(encoding="utf-8"))
# Arithmetic in 16 bits depends a little on the text's length.
TOLERANCE = 0.25


def numbers(answer: Any) -> Any:
    with judge.blaming(SETTINGS["unusable"]):
        values = np.asarray(answer, dtype=np.float64)
    if values.ndim != 1 or not np.isfinite(values).all():
        judge.invalid(SETTINGS["unusable"])
    return values


def examined_loss(player: Any, window: Any, place: int, vocabulary: int) -> float:
    logits = numbers(player.call("model_player.next_logits", window[: place + 1]))
    if len(logits) < vocabulary:
        judge.invalid(SETTINGS["unusable"])
    logits = logits - logits.max()
    return float(np.log(np.exp(logits).sum()) - logits[window[place + 1]])


def reported_losses(player: Any, window: Any) -> Any:
    losses = numbers(player.call("model_player.losses", window))
    if len(losses) != len(window) - 1 or (losses < 0).any():
        judge.invalid(SETTINGS["unusable"])
    return losses


def main() -> None:
    windows = np.load(judge.FILES / "windows.npy").astype(np.int64)
    count, length, vocabulary = len(windows), windows.shape[1] - 1, int(windows.max()) + 1
    # New at each grading. In rising order, so that no question holds the answer to a later one.
    drawn = np.random.default_rng().choice(count * length, min(SETTINGS["spots"], count * length), False)
    rows, places = np.divmod(np.sort(drawn), length)
    with judge.start() as player:
        spots = zip(rows, places)  # noqa: B905
        examined = [examined_loss(player, windows[row], place, vocabulary) for row, place in spots]
    with judge.start() as player:
        reported = np.stack([reported_losses(player, window) for window in windows])
    errors = examined - reported[rows, places]
    if np.abs(errors).max() > TOLERANCE:
        judge.invalid(SETTINGS["not_causal"])
    # Whatever is shaved off within the tolerance is put back.
    loss = reported.mean() + errors.mean()
    score = np.exp(loss) if SETTINGS["perplexity"] else loss
    if not np.isfinite(score):
        judge.invalid(SETTINGS["unusable"])
    judge.score(score)


if __name__ == "__main__":
    main()
