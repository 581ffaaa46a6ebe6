"""Experiments as the files that `proctor stats` reads, and what was metered of their runs.

The files do not say which benchmark a task is from, so `proctor stats` takes every task that has the inputs.
"""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from mlproctor_scoring.stats.experiments import Pool, RunCost
from mlproctor_scoring.stats.inputs import Constants
from mlproctor_scoring.wording import inert


def files(pooled: Pool) -> dict[str, str]:
    """The text of each, by its name."""
    runs = (
        (inert(row.system), row.task, row.direction, row.seed, _whole(row.step), row.score, row.status)
        for row in (*pooled.rows, *pooled.fixed_baselines())
    )
    actions = ((inert(a.system), a.task, a.step, a.command) for a in pooled.actions for _ in range(a.times))
    constants = {name: _given(task.constants) for name, task in pooled.tasks.items()}
    written = {
        "runs.csv": _csv(("system", "task", "direction", "seed", "step", "score", "status"), runs),
        "constants.json": json.dumps(constants, indent=1) + "\n",
    }
    costs = [
        (inert(name), *run.model_dump().values())
        for name, each in pooled.experiments.items()
        for run in each.costs
    ]
    if costs:
        written["metered.csv"] = _csv(("system", *RunCost.model_fields), costs)
    return written | (
        {"actions.csv": _csv(("system", "task", "step", "action"), actions)} if pooled.actions else {}
    )


def _whole(step: float | None) -> int | None:
    return None if step is None else int(step)


def _given(constants: Constants) -> dict[str, object]:
    values = asdict(constants)
    values |= values.pop("thresholds") or {}
    return {name: value for name, value in values.items() if value is not None}


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue()
