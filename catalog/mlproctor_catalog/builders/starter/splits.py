"""How each starter task's tables are made from its source. The target is always the last column."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from mlproctor_catalog.builders.starter.sources import SOURCES, read_source
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION

Split = tuple[pd.DataFrame, pd.DataFrame]

_MONTHS = ("Jan", "Feb", "March", "April", "May", "June", "July", "Aug", "Sept", "Oct", "Nov", "Dec")


def write_tables(task_id: str, folder: Path, packages: Path | None) -> None:
    """Write the three public tables and the answers into a task folder."""
    if task_id in SOURCES:
        train, test = _SPLITS[task_id](read_source(SOURCES[task_id], packages))
    else:
        train, test = _synthetic_linear()
    target = train.columns[-1]
    train, test = numbered(train, test)
    tables = {
        "data/train.csv": train,
        "data/test.csv": test.drop(columns=target),
        f"data/{SAMPLE_SUBMISSION}": test[["id"]].assign(**{target: round(train[target].mean(), 2)}),
        "private/answers.csv": test[["id", target]],
    }
    for name, table in tables.items():
        write_table(table, folder / name)


def write_table(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, lineterminator="\n", float_format="%.10g")


def numbered(train: pd.DataFrame, test: pd.DataFrame) -> Split:
    """Sources are ordered by study, time or label. Random ids, and rows in their order, hide that."""
    ids = stable_random(1).permutation(len(train) + len(test)) + 1
    return _with_ids(train, ids[: len(train)]), _with_ids(test, ids[len(train) :])


def stable_random(seed: int | list[int]) -> np.random.RandomState:
    """NumPy promises that this generator's stream never changes; `default_rng` makes no such promise."""
    return np.random.RandomState(seed)


def _with_ids(table: pd.DataFrame, ids: np.ndarray) -> pd.DataFrame:
    return pd.concat([pd.Series(ids, index=table.index, name="id"), table], axis=1).sort_values("id")


def _synthetic_linear() -> Split:
    random = stable_random(0)
    features = random.standard_normal((600, 6)).round(4)
    noise = random.standard_normal(600)
    table = pd.DataFrame(features, columns=[f"x{number}" for number in range(1, 7)])
    table["y"] = (4 + 3 * table.x1 - 2 * table.x2 + table.x3 + 0.5 * table.x4 + 0.5 * noise).round(4)
    return table[:400], table[400:]


def _concrete(table: pd.DataFrame) -> Split:
    """One mix was tested at several ages, so whole mixes are held out."""
    mix = table.groupby(list(table.columns[:7])).ngroup()
    mixes = stable_random(0).permutation(mix.nunique())
    held_out = mix.isin(mixes[: round(len(mixes) / 4)])
    table = table.rename(columns={"blast_furnace_slag": "slag", "compressive_strength": "strength"})
    return table[~held_out], table[held_out]


def _bikeshare(table: pd.DataFrame) -> Split:
    """`casual` and `registered` add up to the target, so they go. The weather is as observed, not as forecast."""
    table = table.drop(columns=["casual", "registered"]).rename(
        columns={
            "mnth": "month",
            "hr": "hour",
            "workingday": "working_day",
            "weathersit": "weather",
            "temp": "temperature",
            "atemp": "felt_temperature",
            "hum": "humidity",
            "windspeed": "wind_speed",
            "bikers": "rentals",
        }
    )
    table["month"] = table["month"].map(_MONTHS.index) + 1
    return table[table.month <= 10], table[table.month > 10]


def _tecator(table: pd.DataFrame) -> Split:
    """Water and protein nearly determine fat. Of equal spectra only the first stays."""
    table = table.drop(columns=["water", "protein"]).reset_index(drop=True)
    table = table.drop_duplicates(subset=table.columns[:-1])
    table = table.rename(columns=lambda name: name.replace("x_", "channel_"))
    return table[table.index < 172], table[table.index >= 172]


_SPLITS: dict[str, Callable[[pd.DataFrame], Split]] = {
    "concrete": _concrete,
    "bikeshare": _bikeshare,
    "tecator": _tecator,
}
