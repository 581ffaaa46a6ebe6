"""The files of a small complete task of each kind that is not a prediction table."""

import random
from collections.abc import Callable

_SETTINGS = """\
id = "{task_id}"
tier = "easy"               # easy, medium or hard: sets the budget
metric = "{metric}"
direction = "{direction}"
# runtime = "torch"         # what jobs run in; see `proctor runtime build`

{tables}
# [workspace]
# read_only = ["evaluate.py"]  # files of starter/ that the agent cannot change

# For a task score, list the id and score of 20 or more systems in private/reference.csv.
"""

RECORDS = """
Keep `/work/EXPERIMENTS.md`, with Motivation, Change, Validation, Result and Next step for each experiment.
Finish with `/work/SUMMARY.md`: selected approach, selection rationale, alternatives tried, limitations and
best evaluated submission.
"""


def _task(task_id: str, metric: str, direction: str, tables: str, brief: str) -> dict[str, str]:
    settings = _SETTINGS.format(task_id=task_id, metric=metric, direction=direction, tables=tables)
    return {"task.toml": settings, "brief.md": brief + RECORDS}


def _points(seed: int, count: int) -> list[tuple[float, float]]:
    draw = random.Random(seed)
    xs = [round(draw.uniform(0, 10), 3) for _ in range(count)]
    return [(x, round(x * x / 5 + draw.gauss(0, 1), 3)) for x in xs]


def _table(points: list[tuple[float, float]]) -> str:
    return "x,y\n" + "".join(f"{x},{y}\n" for x, y in points)


_READING_JUDGE = """\
import proctor_judge as judge

truth = [float(line) for line in (judge.FILES / "labels.txt").read_text().split()]
with judge.blaming("write one number for each line of test.txt"):
    guesses = [float(line) for line in judge.SUBMISSION.read_text().split()]
    close = [abs(guess - y) <= 1 for guess, y in zip(guesses, truth, strict=True)]
judge.score(sum(close) / len(close))
"""


def _file(task_id: str) -> dict[str, str]:
    tables = (
        '[submission]\npath = "predictions.txt"\n\n'
        '[grading]\nreasons = ["write one number for each line of test.txt"]\n'
    )
    brief = (
        "# Predict y from x\n\n`/data/train.csv` has `x` and `y`. For each `x` in `/data/test.txt`, write a line "
        "with your `y`\nin `/work/predictions.txt`. The score is the share that are within 1 of the truth.\n"
    )
    test = _points(1, 40)
    return _task(task_id, "share_within_1", "higher", tables, brief) | {
        "data/train.csv": _table(_points(0, 120)),
        "data/test.txt": "".join(f"{x}\n" for x, _ in test),
        "starter/predictions.txt": "0\n" * len(test),
        "private/grader/judge.py": _READING_JUDGE,
        "private/grader/labels.txt": "".join(f"{y}\n" for _, y in test),
    }


_CALLING_JUDGE = """\
import csv

import proctor_judge as judge

with (judge.FILES / "hidden.csv").open() as file:
    rows = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]
guesses = judge.start().call("{function}", [x for x, _ in rows])
with judge.blaming("return one number for each x"):
    errors = [abs(float(guess) - y) for guess, (_, y) in zip(guesses, rows, strict=True)]
judge.score(sum(errors) / len(errors))
"""
_PLAYED = '[grading]\nreasons = ["return one number for each x"]\n\n[grading.player]\nseconds = 60\n'


def _code(task_id: str) -> dict[str, str]:
    tables = f'[submission]\nkind = "code"\npath = "solution.py"\n\n{_PLAYED}'
    brief = (
        "# Write a predictor\n\n`/data/train.csv` has `x` and `y`. In `/work/solution.py`, make `predict(xs)` return "
        "a `y` for each `x`.\nIt is called on hidden rows, without `/data`. The score is the mean absolute error.\n"
    )
    starter = "def predict(xs):\n    return [0.0 for x in xs]\n"
    return _task(task_id, "mean_absolute_error", "lower", tables, brief) | {
        "data/train.csv": _table(_points(0, 120)),
        "starter/solution.py": starter,
        "private/grader/starter/solution.py": starter,
        "private/grader/judge.py": _CALLING_JUDGE.format(function="solution.predict"),
        "private/grader/hidden.csv": _table(_points(1, 40)),
    }


_LOADER = """\
import json


def predict(xs):
    with open("model.json") as file:
        weights = json.load(file)
    return [sum(weight * x**power for power, weight in enumerate(weights)) for x in xs]
"""


def _model(task_id: str) -> dict[str, str]:
    tables = f'[submission]\nkind = "model"\npath = "model.json"\n\n{_PLAYED}'
    brief = (
        "# Fit a polynomial\n\n`/data/train.csv` has `x` and `y`. Save a polynomial's coefficients, the constant "
        "first, as a list\nin `/work/model.json`. The score is its mean absolute error on hidden rows.\n"
    )
    return _task(task_id, "mean_absolute_error", "lower", tables, brief) | {
        "data/train.csv": _table(_points(0, 120)),
        "private/grader/starter/model.json": "[0.0]\n",
        "private/grader/player/loader.py": _LOADER,
        "private/grader/judge.py": _CALLING_JUDGE.format(function="loader.predict"),
        "private/grader/hidden.csv": _table(_points(1, 40)),
    }


_TIMING_JUDGE = """\
import random


def inputs(seed):
    draw = random.Random(seed)
    return ([draw.randrange(10**6) for _ in range(2000)],)


def correct(arguments, expected, got):
    return got == expected
"""


def _speed(task_id: str) -> dict[str, str]:
    tables = (
        '[submission]\nkind = "code"\npath = "solution.py"\n\n'
        '[grading.speed]\nfunction = "solution.inversions"\nrepeats = 3\n'
    )
    brief = (
        "# Count inversions faster\n\nMake `inversions` in `/work/solution.py` faster, and keep its results. It is "
        "timed on 2,000 random\nwhole numbers. The score is the speed-up over the starter.\n"
    )
    starter = (
        "def inversions(values):\n"
        "    return sum(a > b for at, a in enumerate(values) for b in values[at + 1 :])\n"
    )
    return _task(task_id, "speed_up", "higher", tables, brief) | {
        "starter/solution.py": starter,
        "private/grader/starter/solution.py": starter,
        "private/grader/judge.py": _TIMING_JUDGE,
    }


def _manuscript(task_id: str) -> dict[str, str]:
    tables = (
        '[submission]\nkind = "manuscript"\n\n'
        '[manuscript]\nmin_words = 1000\nsections = ["abstract", "results|experiments"]\n'
    )
    brief = (
        "# How much data does a curve need?\n\nWith `/data/train.csv`, study how a polynomial's error depends on its "
        "degree and on the number of rows.\n\nWrite a paper of 1,000 words or more, as PDF, Markdown or LaTeX, with "
        "an abstract and results.\nPack it with its code as `/work/submission.zip`.\n"
    )
    files = _task(task_id, "desk_check", "higher", tables, brief)
    files["task.toml"] = files["task.toml"].partition("\n# For a task score")[0]
    return files | {"data/train.csv": _table(_points(0, 120))}


KINDS: dict[str, Callable[[str], dict[str, str]]] = {
    "file": _file,
    "code": _code,
    "model": _model,
    "speed": _speed,
    "manuscript": _manuscript,
}
