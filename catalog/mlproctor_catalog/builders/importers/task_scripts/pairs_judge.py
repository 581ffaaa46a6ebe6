"""The percentage of sentence pairs that a saved classifier gets right. The player gets only the sentences."""

import json

import numpy as np
import proctor_judge as judge  # type: ignore[import-not-found]

SETTINGS = json.loads((judge.FILES / "settings.json").read_text(encoding="utf-8"))
BATCH = 32


def main() -> None:
    with (judge.FILES / "pairs.jsonl").open(encoding="utf-8") as lines:
        # Pairs of like length need little padding.
        pairs = sorted(map(json.loads, lines), key=lambda pair: len(pair["text1"]) + len(pair["text2"]))
    player, right = judge.start(), 0
    # Nothing of the submission has run yet. Code in it could replace the loader, and reason across pairs.
    if sorted(set(player.call("os.listdir", ".")) - {".proctor"}) != [SETTINGS["folder"]]:
        judge.invalid(SETTINGS["only_a_model"])
    for start in range(0, len(pairs), BATCH):
        batch = pairs[start : start + BATCH]
        texts = ([pair[side] for pair in batch] for side in ("text1", "text2"))
        answer = player.call("model_player.classify", SETTINGS["folder"], *texts, SETTINGS["tokens"])
        with judge.blaming(SETTINGS["unusable"]):
            classes = np.asarray(answer, dtype=np.int64).reshape(len(batch))
        right += int((classes == [pair["label"] for pair in batch]).sum())
    judge.score(100 * right / len(pairs))


if __name__ == "__main__":
    main()
