"""A built task's files: its data and answers, its texts, and its board."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from mlproctor_catalog.admission.public_tables import SAMPLE
from mlproctor_catalog.builders.practice.entries import Entry, Origin
from mlproctor_catalog.builders.practice.recipes import RECIPES
from mlproctor_catalog.builders.starter.scores import raw_score
from mlproctor_catalog.builders.starter.splits import numbered, write_table
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.board import REFERENCE
from mlproctor_catalog.format.config import SETTINGS, settings_text
from mlproctor_catalog.format.folder import ANSWERS
from mlproctor_scoring import metrics
from mlproctor_scoring.spec import Direction, SubmissionSpec

MIN_SYSTEMS = 30

# Fixed, so that the same board seals the same snapshot whenever it is built.
_FROZEN_AT = "2026-12-25T00:00:00Z"
_BRIEFS = Path(__file__).with_name("briefs")
_METRIC_NAMES = {
    "accuracy": "accuracy",
    "mase": "mean absolute scaled error",
    "multiclass_log_loss": "log loss",
    "rmse": "root mean squared error",
    "rmsle": "the root mean squared error of log(1 + value), so no prediction may be negative",
    "roc_auc": "the area under the ROC curve",
}


def write_task(folder: Path, entry: Entry, origin: Origin, sources: Sequence[bytes]) -> SubmissionSpec:
    """Everything but the board."""
    files = dict(zip(origin.files, sources, strict=True))
    licences = [files.pop(path) for path in origin.files if path.endswith("/copyright")]
    train, test = numbered(*RECIPES[entry.id].split(*files.values()))
    spec = _write_data(folder, train, test, entry.metric)
    direction = metrics.lookup(entry.metric).direction
    brief = "\n".join((_BRIEFS / f"{name}.md").read_text(encoding="utf-8") for name in (entry.id, "_ending"))
    brief = brief.format(
        train=f"{len(train):,}",
        test=f"{len(test):,}",
        targets=", ".join(f"`{name}`" for name in spec.target_columns),
        metric=f"{_METRIC_NAMES[entry.metric]}; {direction} is better",
    )
    (folder / "brief.md").write_bytes(brief.encode())
    (folder / SETTINGS).write_bytes(_settings(entry, origin, spec, direction).encode())
    (folder / "NOTICE").write_bytes(_notice(origin).encode())
    if licences:
        (folder / "LICENSE").write_bytes(b"\n".join(licences))
    return spec


def write_board(folder: Path, entry: Entry, spec: SubmissionSpec, tell: Callable[[str], None]) -> None:
    """Each system's file is scored as an agent's would be. One that does not beat the sample stays off."""
    tell("computing features")
    systems = RECIPES[entry.id].systems(folder / "data", spec)
    ids, file = pl.read_csv(folder / SAMPLE)["id"], folder / "private/prediction.csv"
    sign = 1 if metrics.lookup(entry.metric).direction is Direction.LOWER else -1
    constant, scores = _score(spec, folder, folder / SAMPLE), {}
    for number, (name, system) in enumerate(systems.items(), 1):
        tell(f"fitting {name} ({number} of {len(systems)})")
        try:
            system().with_columns(ids).write_csv(file)
        except np.linalg.LinAlgError:  # Too few examples of a class for this system.
            continue
        if sign * (score := _score(spec, folder, file)) < sign * constant:
            scores[name] = score
    file.unlink(missing_ok=True)
    if len(scores) < MIN_SYSTEMS:
        raise TaskError(f"only {len(scores)} systems beat a constant, and a board needs {MIN_SYSTEMS}")
    ranked = sorted(scores, key=lambda name: (sign * scores[name], name))
    (folder / REFERENCE).write_bytes(
        "".join(["id,score\n", *(f"{n},{scores[n]:.5f}\n" for n in ranked)]).encode()
    )


def _score(spec: SubmissionSpec, folder: Path, file: Path) -> float:
    return round(float(raw_score(spec, folder, file)), 5)


def _write_data(folder: Path, train: pd.DataFrame, test: pd.DataFrame, metric: str) -> SubmissionSpec:
    target, data = train.columns[-1], folder / "data"
    if metric == "multiclass_log_loss":
        known, answers = (pd.get_dummies(side[target], prefix=target, dtype=int) for side in (train, test))
    else:
        known, answers = train[[target]], test[[target]]
    scale = ["scale"] if "scale" in test else []
    write_table(pd.concat([test[["id", *scale]], answers], axis=1), folder / ANSWERS)
    write_table(
        test[["id"]].assign(**{name: _constant(known[name], metric) for name in known}), folder / SAMPLE
    )
    for name, side in (("train", train), ("test", test.drop(columns=[target, *scale]))):
        write_table(side.drop(columns=["image", "frames"], errors="ignore"), data / f"{name}.csv")
        if "image" in side:
            np.save(data / f"{name}_images.npy", np.stack(list(side.image)))
        if "frames" in side:
            write_table(_frames(side), data / f"{name}_frames.csv")
    return SubmissionSpec(
        id_column="id",
        target_columns=tuple(known),
        metric=metric,
        metric_options={"scale_column": "scale"} if scale else {},
    )


def _constant(labels: pd.Series, metric: str) -> object:
    """What suits the metric on the training side."""
    if metric == "accuracy":
        return labels.mode().iloc[0]
    if metric == "rmsle":
        return round(np.expm1(np.log1p(labels).mean()), 4)
    return round(labels.median() if metric == "mase" else labels.mean(), 4)


def _frames(side: pd.DataFrame) -> pd.DataFrame:
    values = np.concatenate(list(side.frames))
    table = pd.DataFrame(values, columns=[f"c{number}" for number in range(1, values.shape[1] + 1)])
    table.insert(0, "id", np.repeat(side.id.to_numpy(), side.frames.map(len)))
    table.insert(1, "frame", table.groupby("id").cumcount())
    return table


def _settings(entry: Entry, origin: Origin, spec: SubmissionSpec, direction: Direction) -> str:
    settings: dict[str, object] = {
        "id": entry.id,
        "tier": "easy",
        "metric": entry.metric,
        "direction": direction,
        "frozen_at": _FROZEN_AT,
        "metric_options": spec.metric_options or None,
        "submission": {"id_column": spec.id_column, "target_columns": spec.target_columns},
        "source": {
            "names": origin.names,
            "url": origin.url or None,
            "credit": f"{origin.credit} See NOTICE.",
        },
    }
    return settings_text(settings)


def _notice(origin: Origin) -> str:
    kind = "Debian" if origin.debian else "Python"
    changes = (*origin.changes, "The rows were shuffled and given random ids.")
    paragraphs = [
        f"{origin.credit}\n{origin.url or ''}".strip(),
        textwrap.fill(f"Terms: {origin.terms}", 100, break_on_hyphens=False),
        f"Read from the {kind} package {origin.package} {origin.version}:\n" + "\n".join(origin.files),
        "Changes made for mlproctor:\n" + "\n".join(f"- {change}" for change in changes),
    ]
    return "\n\n".join(paragraphs) + "\n"
