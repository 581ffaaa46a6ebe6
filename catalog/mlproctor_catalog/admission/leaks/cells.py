"""A column's cells as comparable values, and the parts that can be cut from them."""

import re
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Parts = dict[str, pl.Expr]
"""By their description. Each reads the column `CELL`."""

CELL = pl.col("cell")
WHOLE: Parts = {"": CELL}
WORD = r"[\p{L}\d]+"
SAMPLE_ROWS = 2000

_MISSING = ["", "na", "n/a", "nan", "null", "none", "unknown", "missing", "?", "-"]
_FILLERS = (-1, -9, -99, -999, -9999)
_NUMBER = r"-?\d+(,\d{3})*(\.\d+)?"
_DATE = r"^\d{4}[-/]\d\d?([-/]\d\d?([ T].*)?)?$"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_PATH = r"^\S.{0,300}\.[A-Za-z][A-Za-z0-9]{1,4}$|^[\w.-]+([/\\][\w.-]+)+$"
_NAMED_AS_KEY = re.compile(
    r"(?i:(^|[\W_])(id|key|uuid|guid|hash|index|idx|row|ref|serial|no|(file|path|user)?name|file|path|url)$"
    r"|^unnamed)|[a-z]I[dD]$"
)
_TEXT = CELL.cast(pl.String)


def header(column: str) -> str:
    return column.strip().casefold()


def canonical(column: pl.Series) -> pl.Series:
    """One spelling for each value, so that `1`, `1.0`, `1,0` and `True` are equal. Blanks are null."""
    plain = column.cast(pl.String).cast(pl.Float64, strict=False)
    if not plain.has_nulls() and (np.abs(values := plain.to_numpy()) < 2**53).all():
        return pl.Series(column.name, values + 0.0).cast(pl.String)
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase()
    text = text.replace({"": None, "true": "1", "false": "0"})
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    # Long numeric ids would collide as floats, so they stay text. Adding zero drops the sign of -0.
    exact = (numbers.abs() < 2**53).fill_null(False)
    return (numbers + 0.0).cast(pl.String).zip_with(exact, text)


def encode(cells: pl.Series) -> Floats:
    """Numbers and dates keep their order, other text is ranked, and what is missing is NaN."""
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        numbers = pl.DataFrame({"cell": cells}).select(_reading(cells)).to_series()
    return np.asarray(np.clip(numbers.to_numpy(), -1e100, 1e100))


def _reading(cells: pl.Series) -> pl.Expr:
    seen = [
        cell for cell in spread_sample(cells, 50).to_list() if cell and cell.strip().lower() not in _MISSING
    ]
    if seen and all(re.fullmatch(r"\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*", cell) for cell in seen):
        return CELL.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if seen and all(re.match(_YEAR_LAST + "$", cell) for cell in seen):
        first, second, year = (CELL.str.extract(_YEAR_LAST, group).cast(pl.Float64) for group in (1, 2, 3))
        return year * 372 + pl.when(first.max() > 12).then(second * 31 + first).otherwise(first * 31 + second)
    return pl.when(CELL != "").then(CELL).rank("dense").cast(pl.Float64)


def is_filled(cells: pl.Series) -> NDArray[np.bool_]:
    """False for a blank, and for what stands in for one, such as `unknown` or a lowest value of -1."""
    numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
    filled = numbers.is_not_null()
    if numbers.has_nulls():
        written = ~cells.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True)
        filled = filled if is_numeric(cells.filter(written)) else written
    if (lowest := numbers.min()) in _FILLERS:
        filled &= numbers.ne_missing(lowest)
    return np.asarray(filled.to_numpy())


def spread_sample(cells: pl.Series, rows: int = SAMPLE_ROWS) -> pl.Series:
    """Cells from all over the column."""
    spread = cells if len(cells) < rows else cells.gather_every(len(cells) // rows + 1)
    return spread.drop_nulls() if spread.has_nulls() else spread


def is_numeric(cells: pl.Series) -> bool:
    seen = spread_sample(cells)
    return seen.cast(pl.Float64, strict=False).null_count() <= len(seen) / 2


def is_whole_numbers(cells: pl.Series) -> bool:
    numbers = spread_sample(cells).cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    return len(numbers) > 0 and bool((numbers == np.floor(numbers)).all())


def is_dates(cells: pl.Series) -> bool:
    return _mostly(cells, f"{_DATE}|{_YEAR_LAST}")


def is_named_as_key(column: str) -> bool:
    return bool(_NAMED_AS_KEY.search(column.strip()))


def is_names(cells: pl.Series) -> bool:
    """Whether a column names its rows or their files, and so should say nothing about them."""
    seen = spread_sample(cells)
    if seen.n_unique() < 0.9 * len(seen) or not len(seen):
        return False
    if is_numeric(cells):
        return is_named_as_key(cells.name) and is_whole_numbers(cells)
    code = r"^\S+$" if is_named_as_key(cells.name) else r"^[\w-]{0,40}\d[\w-]{0,40}$"
    return not is_dates(cells) and (_mostly(cells, _PATH) or _mostly(cells, code))


def _mostly(cells: pl.Series, pattern: str) -> bool:
    seen = [cell for cell in spread_sample(cells, 100).to_list() if cell]
    return sum(bool(re.search(pattern, cell[:400])) for cell in seen) > 0.9 * len(seen)


def cut(cells: pl.Series, parts: Parts) -> list[pl.Series]:
    """Named by their descriptions."""
    if len(parts) == 1 and parts.get("") is CELL:
        return [cells.alias("")]
    # Only a lazy query works out once what many parts share, such as a name's stem.
    query = pl.LazyFrame({"cell": cells}).select(part.alias(name) for name, part in parts.items())
    return query.collect(engine="in-memory").get_columns()


def residues(number: pl.Expr, classes: int) -> Parts:
    return {
        f"its number modulo {base}": number % base for base in sorted({*range(2, 21), classes, 97} - {0, 1})
    }


@cache
def number_parts() -> Parts:
    """How a number was written can tell as much as its value."""
    return WHOLE | {
        "its length": _TEXT.str.len_chars(),
        "its number of decimals": _TEXT.str.extract(r"[.,](\d*)").str.len_chars().fill_null(0),
        "its last digit": _TEXT.str.slice(-1),
        "its fraction": (CELL.cast(pl.Float64, strict=False) % 1).round(9),
        "whether it is missing": CELL.cast(pl.Float64, strict=False).fill_nan(None).is_null(),
    }


@cache
def text_parts() -> Parts:
    words = _TEXT.str.extract_all(WORD)
    shape = (
        _TEXT.str.replace_all(r"\p{Ll}+", "a").str.replace_all(r"\p{Lu}+", "A").str.replace_all(r"\d+", "9")
    )
    numbers = _TEXT.str.extract_all(_NUMBER)
    return WHOLE | {
        "whether it is missing": _TEXT.str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True),
        "its length": _TEXT.str.len_chars(),
        "its case": _TEXT.str.to_lowercase() == _TEXT,
        "its pattern of letters and digits": shape,
        "its punctuation": _TEXT.str.replace_all(WORD, ""),
        "its first character": _TEXT.str.slice(0, 1),
        "its last character": _TEXT.str.slice(-1),
        **{f"its word {_place(at)}": words.list.get(at, null_on_oob=True) for at in range(-4, 6)},
        **{
            f"its figure {_place(at)}": numbers.list.get(at, null_on_oob=True).str.replace_all(",", "")
            for at in (0, -1)
        },
    }


@cache
def name_parts(classes: int) -> Parts:
    path = _TEXT.str.replace_all("\\", "/", literal=True)
    stem = path.str.replace(r"^.*/", "").str.replace(r"\.[A-Za-z]\w{0,4}$", "")
    runs = _TEXT.str.extract_all(r"[0-9]+")
    number = stem.str.extract(r"([0-9]{1,18})[^0-9]*$").cast(pl.Int64)
    digit_sum = pl.sum_horizontal(number // 10**place % 10 for place in range(18))
    return {
        **WHOLE,
        "its folder": path.str.extract(r"^(.*)/"),
        "its last folder": path.str.extract(r"([^/]*)/[^/]*$"),
        "its ending": path.str.extract(r"\.([^./]*)$"),
        **text_parts(),
        "its letters": _TEXT.str.replace_all(r"[^\p{L}]", ""),
        "its number": number,
        "the sum of its digits, modulo 2": digit_sum % 2,
        "the sum of its digits, modulo 10": digit_sum % 10,
        **{f"its run of digits {_place(at)}": runs.list.get(at, null_on_oob=True) for at in (0, 1, 2, -2)},
        **{f"its first {size} characters": stem.str.slice(0, size) for size in (2, 3, 4, 6)},
        **{f"its last {size} characters": stem.str.slice(-size) for size in (2, 3)},
        **{f"its character {_place(at)}": stem.str.slice(at, 1) for at in range(-8, 16)},
        **residues(number, classes),
    }


def _place(at: int) -> str:
    return str(at + 1) if at >= 0 else f"{-at} from the end"
