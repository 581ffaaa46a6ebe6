import random

import pytest

from mlproctor_catalog.admission import admit
from tests.support.files import write_files


class Toy:
    """A task folder that a test can change: y = 2x + noise, with 60 training and 30 test rows."""

    SOURCE = '[source]\nplatform = "kaggle"\ncompetition = "toy-prices-2020"\nscore_field = "private"\n'

    def __init__(self, root):
        self.root = root
        draw = random.Random(0)
        xs = [round(draw.uniform(0, 10), 3) for _ in range(90)]
        rows = [(at, x, round(2 * x + draw.gauss(0, 1), 3)) for at, x in enumerate(xs, 1)]
        self.settings()
        self.write("brief.md", "Predict y from x.\n")
        self.split(rows[:60], rows[60:])
        self.board(at / 10 for at in range(1, 26))

    def write(self, name, content):
        return write_files(self.root, {name: content}) / name

    def table(self, name, header, rows):
        lines = ([header] if header else []) + [",".join(map(str, row)) for row in rows]
        return self.write(name, "\n".join(lines) + "\n")

    def settings(self, top="", submission="", tables="", metric="rmse", direction="lower"):
        self.write(
            "task.toml",
            f'id = "toy"\ntier = "easy"\nmetric = "{metric}"\ndirection = "{direction}"\n{top}\n'
            f'[submission]\nid_column = "id"\ntarget_columns = ["y"]\n{submission}\n{tables}\n',
        )

    def split(self, train, test, constant=0):
        self.train, self.test = train, test
        self.table("data/train.csv", "id,x,y", train)
        self.table("data/test.csv", "id,x", [row[:2] for row in test])
        self.table("data/sample_submission.csv", "id,y", [(row[0], constant) for row in test])
        self.table("private/answers.csv", "id,y", [(row[0], row[2]) for row in test])

    def classify(self, train_labels, test_labels, metric="accuracy", constant=None, **settings):
        self.settings(metric=metric, direction="higher", **settings)
        rows = [(at, at * 37 % 1009, label) for at, label in enumerate([*train_labels, *test_labels], 1)]
        constant = train_labels[0] if constant is None else constant
        self.split(rows[: len(train_labels)], rows[len(train_labels) :], constant)
        self.board(0.99 - at / 1000 for at in range(25))

    def board(self, scores):
        self.table("private/reference.csv", "id,score", [(f"s{at}", s) for at, s in enumerate(scores)])

    def make_official(self, tables=""):
        self.settings(top='track = "official"', tables=self.SOURCE + tables)
        (self.root / "private/answers.csv").unlink()


@pytest.fixture
def checks_alone(monkeypatch):
    """The attacks are most of an admission's time, and a check has to find its fault without their help."""
    monkeypatch.setattr(admit, "_attack", lambda *_: None)


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "toy")


@pytest.fixture
def official(toy):
    toy.make_official()
    return toy
