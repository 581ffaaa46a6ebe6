"""Prints the share of answers.csv that a submission gets right. A row gives a class, or a score for each class."""

import csv
import json
import math
import sys


def rows_of(path: str) -> list[list[str]]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        return [row for row in csv.reader(file) if row]


def best(cells: list[str], classes: int) -> int | None:
    scores = [float(cell or "nan") for cell in cells]
    if len(scores) != classes:
        raise ValueError(f"a row has {len(scores)} scores, for {classes} classes")
    given = [at for at in range(classes) if not math.isnan(scores[at])]
    return max(given, key=scores.__getitem__, default=None)


def main(submission: str, classes: str | None = None) -> None:
    answers = [int(label) for _, label in rows_of("answers.csv")[1:]]
    rows = rows_of(submission)[1:]
    if len(rows) != len(answers):
        raise ValueError(f"there are {len(rows)} rows, for {len(answers)} answers")
    chosen: list[float | None]
    if classes:
        by_index = {float(index): best(cells, int(classes)) for index, *cells in rows}
        chosen = [by_index[at] for at in range(len(answers))]
    else:
        chosen = [float(cell) for (cell,) in rows]
    print(json.dumps({"score": sum(chosen[at] == label for at, label in enumerate(answers)) / len(answers)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
