"""A drawn problem as the files of a task. Nothing here knows the family, so no public file can name it."""

import io
from collections.abc import Mapping

import numpy as np
import pandas as pd

from mlproctor_catalog.admission.public_tables import SAMPLE
from mlproctor_catalog.builders.generate import Size, boards
from mlproctor_catalog.builders.generate.problem import Problem, Public
from mlproctor_catalog.builders.generate.randomness import Random
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.config import SETTINGS, settings_text
from mlproctor_catalog.format.folder import ANSWERS
from mlproctor_catalog.format.protocol import GENERATED_BUDGETS
from mlproctor_scoring import metrics

# Fixed, so that the same board seals the same snapshot whenever it is made.
_FROZEN_AT = "2027-01-01T00:00:00Z"
_METRICS = {
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "r2": "R squared",
    "roc_auc": "the area under the ROC curve, so give a score that rises with the chance of a 1",
    "accuracy": "accuracy",
}
_BRIEF = """\
# Predict `{target}` for each {story.subject}

{story.owner} keeps a record of each {story.subject}, and wants to predict `{target}`, which is {kind}.
The setting is invented, so a column's name says nothing about its effect.

## Data

| File | Rows | Columns |
|---|---|---|
{files}

{notes}The test rows are of the same kind as the training rows, and their answers have been checked.
Everything else is as it was recorded.
Ids were drawn by lot, and neither they nor the order of the rows carry information.

## Submission

Write `/work/submission.csv` with the columns `id` and `{target}`, and one row for each row of `/data/test.csv`.
`/data/sample_submission.csv` shows the format. The metric is {metric}; {direction} is better.
"""


def files(
    random: Random, task_id: str, size: Size, problem: Problem, board: boards.Board
) -> dict[str, bytes]:
    public, target = problem.public, problem.public.target
    ids = random.permutation(len(public.table)) + 100_001
    known = len(public.labels)
    order = {"train": np.argsort(ids[:known]), "test": known + np.argsort(ids[known:])}
    table = public.table[random.shuffled(list(public.table))].copy()
    table.insert(0, "id", ids)
    table[target.name] = target.cells(np.r_[public.labels, problem.answers])
    train, test = (table.iloc[rows] for rows in order.values())
    tables = {"train": train, "test": test.drop(columns=target.name)}
    for name, other in public.others.items():
        keyed = other.assign(id=ids[other["id"]]) if "id" in other else other
        keys_first = sorted(keyed, key=lambda column: column not in table)
        tables[name] = keyed[keys_first].iloc[random.permutation(len(other))]

    guess = target.cells(target.predictions(boards.constant(problem)))
    contents = {f"data/{name}.csv": _csv(each) for name, each in tables.items()} | {
        SAMPLE: _csv(test[["id"]].assign(**{target.name: guess})),
        ANSWERS: _csv(test[["id", target.name]]),
        REFERENCE: _csv(pd.DataFrame(board.scores.items(), columns=["id", "score"])),
        "brief.md": _brief(public, tables).encode(),
        SETTINGS: _settings(task_id, size, public).encode(),
    }
    if public.images is not None:
        for name, rows in order.items():
            np.save(array := io.BytesIO(), public.images[rows])
            contents[f"data/{name}_images.npy"] = array.getvalue()
    return contents


def _csv(table: pd.DataFrame) -> bytes:
    return str(table.to_csv(index=False, lineterminator="\n", float_format="%.10g")).encode()


def _brief(public: Public, tables: Mapping[str, pd.DataFrame]) -> str:
    story, target, notes = public.story, public.target, list(public.notes)
    if story.source in public.table:
        notes.append(
            f"`{story.group}` is where a {story.subject} belongs, and `{story.source}` is who recorded it."
        )
    if public.others:
        notes.append("Columns of the same name in two tables refer to the same thing.")
    if public.images is not None:
        side = public.images.shape[1]
        notes.append(
            f"`/data/train_images.npy` and `/data/test_images.npy` hold a grey picture of {side} by {side} bytes "
            "for each row, in the order of the rows."
        )
    return _BRIEF.format(
        story=story,
        target=target.name,
        kind=f"one of {_listed(sorted(target.classes))}" if target.classes else "a number",
        files="\n".join(
            f"| `/data/{name}.csv` | {len(table):,} | {_listed(list(table))} |"
            for name, table in tables.items()
        ),
        notes="".join(f"{note}\n\n" for note in notes),
        metric=_METRICS[target.metric],
        direction=metrics.lookup(target.metric).direction,
    )


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _settings(task_id: str, size: Size, public: Public) -> str:
    return settings_text(
        {
            "id": task_id,
            "tier": "easy",
            "metric": public.target.metric,
            "direction": metrics.lookup(public.target.metric).direction,
            "frozen_at": _FROZEN_AT,
            "submission": {"id_column": "id", "target_columns": [public.target.name]},
            "budget": GENERATED_BUDGETS[size],
        }
    )
