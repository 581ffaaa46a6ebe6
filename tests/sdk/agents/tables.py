"""Made-up tables for the bundled agent to learn."""

import numpy as np
import pandas as pd

TRAIN, TEST = 200, 80


def table():
    """Features, and a signal in them that a linear model catches only in part."""
    random = np.random.default_rng(5)
    a, b = random.uniform(-2, 2, (2, TRAIN + TEST)).round(3)
    colour = random.choice(["red", "green", "blue"], len(a))
    ids = [f"{row:04}" for row in random.permutation(len(a))]
    ids[-2:] = "NA", "7"
    signal = a + 1.5 * a * b + (colour == "red") + random.normal(0, 0.1, len(a))
    return pd.DataFrame({"id": ids, "a": a, "b": b, "colour": colour}), signal


def regression():
    rows, signal = table()
    return rows, pd.DataFrame({"y": signal.round(4)})


def thirds(signal, names):
    return np.array(names)[np.searchsorted(np.quantile(signal, [1 / 3, 2 / 3]), signal)]


def write_data(folder, rows, answers, sample=0, labels=None):
    folder.mkdir(parents=True, exist_ok=True)
    rows.join(answers if labels is None else labels)[:TRAIN].to_csv(folder / "train.csv", index=False)
    rows[TRAIN:].to_csv(folder / "test.csv", index=False)
    guess = rows[["id"]][TRAIN:].assign(**dict.fromkeys(answers, sample))
    guess.to_csv(folder / "sample_submission.csv", index=False)
