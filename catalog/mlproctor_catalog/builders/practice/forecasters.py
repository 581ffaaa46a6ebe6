"""The reference systems for many monthly series, from last year's values to one model of all the series."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from mlproctor_catalog.builders.practice.splits import SEASON
from mlproctor_catalog.builders.practice.systems import Systems
from mlproctor_catalog.builders.starter.systems import Estimator
from mlproctor_scoring.spec import SubmissionSpec

_HORIZON = 24
_STEPS = np.arange(1, _HORIZON + 1)
_MONTH = (_STEPS - 1) % SEASON
_YEARS_AHEAD = (_STEPS - 1) // SEASON + 1

_Forecaster = Callable[[list[np.ndarray]], np.ndarray]
"""From every series' history to a row of the next months for each."""


def forecasters(data: Path, spec: SubmissionSpec) -> Systems:
    train = pl.read_csv(data / "train.csv", infer_schema_length=None).sort("series", "month")
    test = pl.read_csv(data / "test.csv")
    histories = [rows["value"].to_numpy().astype(float) for rows in train.partition_by("series")]
    series = np.searchsorted(train["series"].unique().sort().to_numpy(), test["series"].to_numpy())

    def predict(forecaster: _Forecaster) -> pl.DataFrame:
        return pl.DataFrame(
            {spec.target_columns[0]: forecaster(histories)[series, test["month"].to_numpy() - 1]}
        )

    return {name: partial(predict, forecaster) for name, forecaster in _forecasters().items()}


def _forecasters() -> dict[str, _Forecaster]:
    smoothing = {
        f"holt-winters-{name}": _each(_holt_winters, level=level, trend=trend, season=season)
        for name, (level, trend, season) in {
            "slow": (0.1, 0.02, 0.1),
            "middling": (0.25, 0.02, 0.25),
            "quick": (0.6, 0.1, 0.4),
            "no-trend": (0.25, 0, 0.25),
        }.items()
    }
    pooled = {
        **{f"pooled-ridge-{years}-years": partial(_pooled, Ridge(1), years) for years in (1, 2, 3)},
        **{f"pooled-neighbours-{k}": partial(_pooled, KNeighborsRegressor(k), 2) for k in (3, 20)},
        "pooled-extra-trees": partial(
            _pooled, ExtraTreesRegressor(30, min_samples_leaf=3, max_features=0.3, random_state=0), 2
        ),
    }
    return {
        **{f"mean-of-last-{n}-months": _each(_level, months=n) for n in (1, 12, 36)},
        **{f"same-month-of-{n}-years": _each(_same_month, years=n) for n in (1, 2, 3, 5)},
        **{f"same-month-with-drift-{n}-years": _each(_drifting, years=n) for n in (1, 3, 10)},
        **{f"trend-and-season-{n}-years": _each(_trend_and_season, years=n) for n in (3, 5, 10)},
        **{f"seasonal-smoothing-{a}": _each(_smoothed, weight=a, drift=0) for a in (0.1, 0.3, 0.7)},
        **{f"theta-{a}": _each(_smoothed, weight=a, drift=0.5) for a in (0.1, 0.3, 0.7)},
        **smoothing,
        **{f"log-{name}": _on_logs(forecaster) for name, forecaster in smoothing.items()},
        **pooled,
        "blend": _blend(
            _on_logs(smoothing["holt-winters-middling"]),
            pooled["pooled-ridge-3-years"],
            _each(_drifting, years=10),
        ),
    }


def _each(method: Callable[..., np.ndarray], **options: float) -> _Forecaster:
    return lambda histories: np.array([method(past, **options) for past in histories])


def _on_logs(forecaster: _Forecaster) -> _Forecaster:
    return lambda histories: np.asarray(np.expm1(forecaster([np.log1p(past) for past in histories])))


def _blend(*parts: _Forecaster) -> _Forecaster:
    return lambda histories: np.asarray(np.mean([part(histories) for part in parts], axis=0))


def _last_years(past: np.ndarray, years: int) -> np.ndarray:
    """A row for each year, counted back from the end, so that the first column is the month that comes next."""
    return past[-min(years, len(past) // SEASON) * SEASON :].reshape(-1, SEASON)


def _level(past: np.ndarray, months: int) -> np.ndarray:
    return np.full(_HORIZON, past[-months:].mean())


def _same_month(past: np.ndarray, years: int) -> np.ndarray:
    return np.asarray(_last_years(past, years).mean(axis=0)[_MONTH])


def _drifting(past: np.ndarray, years: int) -> np.ndarray:
    growth = np.diff(_last_years(past, years + 1).mean(axis=1)).mean()
    return np.asarray(_same_month(past, 1) + growth * _YEARS_AHEAD)


def _trend_and_season(past: np.ndarray, years: int) -> np.ndarray:
    table = _last_years(past, years)
    growth = np.polyfit(np.arange(len(table)), table.mean(axis=1), 1)[0]
    return np.asarray(table.mean(axis=0)[_MONTH] + growth * ((len(table) - 1) / 2 + _YEARS_AHEAD))


def _smoothed(past: np.ndarray, weight: float, drift: float) -> np.ndarray:
    """Exponential smoothing without the season. Adding half the series' slope is the theta method."""
    table = _last_years(past, 5) + 1
    season = (table / table.mean(axis=1, keepdims=True)).mean(axis=0)
    plain = (table / season).ravel()
    level = np.average(plain, weights=(1 - weight) ** np.arange(len(plain))[::-1])
    slope = np.polyfit(np.arange(len(plain)), plain, 1)[0]
    return np.asarray((level + drift * slope * (_STEPS - 1 + 1 / weight)) * season[_MONTH] - 1)


def _holt_winters(past: np.ndarray, level: float, trend: float, season: float) -> np.ndarray:
    """Additive, with a damped trend. The arguments are how fast each of the three follows the series."""
    damping, table = 0.98, _last_years(past, 10)
    height, slope = float(table[0].mean()), 0.0
    offsets = (table[0] - height).tolist()
    for at, value in enumerate(table[1:].ravel().tolist()):
        error = value - height - damping * slope - offsets[at % SEASON]
        height += damping * slope + level * error
        slope = damping * slope + level * trend * error
        offsets[at % SEASON] += (1 - level) * season * error
    return np.asarray(height + slope * np.cumsum(damping**_STEPS) + np.array(offsets)[_MONTH])


def _pooled(model: Estimator, years: int, histories: list[np.ndarray]) -> np.ndarray:
    """One model from some years of any series to the two after, as logarithms over the last year's mean."""
    seen, logs = years * SEASON, [np.log1p(past) for past in histories]
    windows = np.array(
        [
            log[end - seen - _HORIZON : end]
            for log in logs
            for end in range(len(log), seen + _HORIZON - 1, -11)
        ]
    )
    windows -= windows[:, seen - SEASON : seen].mean(axis=1, keepdims=True)
    latest = np.array([log[-seen:] for log in logs])
    level = latest[:, -SEASON:].mean(axis=1, keepdims=True)
    fitted = clone(model).fit(windows[:, :seen], windows[:, seen:])
    return np.asarray(np.expm1(fitted.predict(latest - level) + level))
