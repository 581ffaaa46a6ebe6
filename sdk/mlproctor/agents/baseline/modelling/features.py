"""Turn columns of text into matrices. Nothing here sees a target, so one encoding serves every fold."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

from .tables import NotUnderstood, missing, numbers

Array = NDArray[Any]

MAX_LEVELS = 1_000
MAX_TERMS = 50_000
_DENSE_LEVELS = 20
_TEXT_COMPONENTS = 24
_DATE = r"\d{4}[-/]\d{1,2}([-/]\d{1,2}.*)?|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}.*"


class Kind(StrEnum):
    NUMERIC = "numeric"
    DATE = "date"
    CATEGORICAL = "categorical"
    TEXT = "text"
    UNUSED = "unused"


@dataclass(frozen=True)
class Features:
    """Training rows first, then test rows."""

    kinds: dict[str, Kind]
    missing_cells: int
    ordered: dict[str, Array]
    """Numbers and dates as they were read, with NaN for gaps."""
    plain: Array
    """Standardised, with gaps filled and flagged."""
    unskewed: Array
    """The same, with long tails drawn in."""
    wide: Any
    """`plain`, with every level and word as a sparse column if there are many."""


def encode(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> Features:
    rows = len(train)
    table = pd.concat([train, test], ignore_index=True)
    kinds, ordered, gaps = {}, {}, 0
    measures: list[Array] = []
    flags: list[Array] = []
    blocks = []
    for name in table:
        absent = missing(table[name])
        cells = table[name].mask(absent, "")
        gaps += int(absent[:rows].sum())
        kind = Kind.UNUSED
        if cells[:rows].nunique() < 2:
            pass
        elif (values := numbers(cells)).count() >= 0.95 * (~absent).sum():
            kind, ordered[name] = Kind.NUMERIC, values.to_numpy()
            measures.append(ordered[name])
        elif (parts := _date_parts(cells)) is not None:
            kind, ordered[name] = Kind.DATE, parts[0]
            measures += parts
        elif (terms := _terms(cells, rows)) is not None:
            kind = Kind.TEXT
            blocks.append(terms)
            svd = TruncatedSVD(min(_TEXT_COMPONENTS, terms.shape[1] - 1, rows - 1), random_state=seed)
            flags += list(svd.fit(terms[:rows]).transform(terms).T)
            measures.append(np.log1p(cells.str.len().to_numpy(float)))
        elif (levels := _levels(cells, rows)) is not None:
            kind = Kind.CATEGORICAL
            flags += list(levels[:, :_DENSE_LEVELS].toarray().T)
            if levels.shape[1] > _DENSE_LEVELS:
                blocks.append(levels[:, _DENSE_LEVELS:])
                measures.append(pd.factorize(cells, sort=True)[0].astype(float))
        kinds[name] = kind

    flags += [np.isnan(values).astype(float) for values in measures if np.isnan(values[:rows]).any()]
    measures = [_filled(values, rows) for values in measures if not np.isnan(values[:rows]).all()]
    measures = [values for values in measures if np.ptp(values[:rows]) > 0]
    if not measures and not flags:
        raise NotUnderstood("no column holds numbers, dates, repeated categories or text")
    plain = np.column_stack([_standard(values, rows) for values in measures] + flags)
    unskewed = np.column_stack([_standard(_unskewed(values, rows), rows) for values in measures] + flags)
    wide = sparse.hstack([sparse.csr_matrix(plain), *blocks], format="csr") if blocks else plain
    return Features(kinds, gaps, ordered, plain, unskewed, wide)


def _date_parts(cells: pd.Series) -> list[Array] | None:
    present = cells[cells != ""]
    if present.str.fullmatch(_DATE).mean() < 0.95:
        return None
    # One order for the whole column: 03/04 must not mean March in a file that also holds 25/04.
    day_first = bool((numbers(present.str.extract(r"^(\d{1,2})[-/.]")[0]) > 12).any())
    dates = pd.to_datetime(cells, errors="coerce", format="mixed", dayfirst=day_first, utc=True)
    if dates.count() < 0.9 * len(present):
        return None
    days = (dates - dates.min()).dt.total_seconds() / 86_400
    season = 2 * np.pi * dates.dt.dayofyear / 365.25
    parts = (days, dates.dt.dayofweek, dates.dt.day, dates.dt.hour, np.sin(season), np.cos(season))
    return [part.to_numpy(float, na_value=np.nan) for part in parts]


def _terms(cells: pd.Series, rows: int) -> Any:
    """TF-IDF of words and pairs of words, if the column reads as prose."""
    known = cells[:rows][cells[:rows] != ""]
    if known.nunique() < min(100, len(known) / 4) or known.str.count(r"\s+").mean() < 1:
        return None
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, max_features=MAX_TERMS, sublinear_tf=True)
    try:
        terms = vectorizer.fit(known).transform(cells)
    except ValueError:  # No word occurs twice.
        return None
    return terms if terms.shape[1] > 1 else None


def _levels(cells: pd.Series, rows: int) -> Any:
    """One sparse column for each level that training repeats, commonest first."""
    counts = cells[:rows].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels = counts[counts > 1].index[:MAX_LEVELS]
    if levels.empty:
        return None
    codes = levels.get_indexer(cells)
    seen = np.flatnonzero(codes >= 0)
    return sparse.csr_matrix((np.ones(len(seen)), (seen, codes[seen])), shape=(len(cells), len(levels)))


def _filled(values: Array, rows: int) -> Array:
    return np.where(np.isnan(values), np.nanmedian(values[:rows]), values)


def _standard(values: Array, rows: int) -> Array:
    scaled: Array = (values - values[:rows].mean()) / (values[:rows].std() or 1)
    return scaled


def _unskewed(values: Array, rows: int) -> Array:
    known = values[:rows]
    if known.min() < 0 or stats.skew(known) < 1:
        return values
    logarithms: Array = np.log(np.maximum(values, 0) + np.quantile(known[known > 0], 0.05))
    return logarithms
