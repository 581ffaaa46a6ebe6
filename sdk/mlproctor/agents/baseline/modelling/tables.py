"""Find the training and test rows among a task's files. Every cell stays text until its use is known."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

MAX_TABLES = 50
_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?")


class NotUnderstood(Exception):
    """The data are not a table problem that this code can solve."""


@dataclass(frozen=True)
class Tables:
    train_name: str
    test_name: str
    train: pd.DataFrame
    test: pd.DataFrame
    """The same feature columns as `train`, one row for each of `ids`."""
    answers: pd.DataFrame
    ids: list[str]


def missing(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(_MISSING)


def unanswered(cells: pd.Series) -> pd.Series:
    """The gaps in a target. Among words, `None` is a class like any other."""
    gaps = missing(cells)
    truths = cells.str.lower().isin(("true", "false"))
    return gaps if (gaps | truths | numbers(cells).notna()).all() else cells == ""


def numbers(cells: pd.Series) -> pd.Series:
    """The cells as floats, with NaN for whatever is not a finite number."""
    values = pd.to_numeric(cells, errors="coerce").astype(float)
    return values.where(values.abs() < float("inf"))


def find_tables(data: Path, sample: Path, id_column: str, targets: Sequence[str], one_hot: bool) -> Tables:
    """With `one_hot`, the targets name classes, and the training table may hold them in a single column."""
    known = [id_column, *targets]
    expected = _read(sample, known)
    if id_column not in expected:
        raise NotUnderstood(f"{sample.name} has no column {id_column!r}")
    ids = expected[id_column].tolist()
    tables, faults = _read_all(data, sample, known)
    unread = "".join(f"; {fault}" for fault in faults[:3])

    # A column that the test rows fill is a feature, even if its values look like the classes.
    likely_test = _covering(tables, id_column, ids, "test") if one_hot else None
    given = [id_column, *(_filled(_rows(tables[likely_test], id_column, ids)) if likely_test else ())]
    labelled = {
        name: answers
        for name, table in tables.items()
        if len(answers := _answers(table, targets, table.columns.difference(given) if one_hot else ())) > 0
    }
    if not labelled:
        raise NotUnderstood(f"no CSV or TSV table holds values of {', '.join(targets[:5])}{unread}")
    train_name = max(labelled, key=lambda name: ("train" in name.lower(), tables[name].size))
    answers = labelled[train_name]

    # Ids may start afresh in each file, so rows that have an answer are never taken for test rows.
    unlabelled = {
        name: table.drop(index=labelled[name].index) if name in labelled else table
        for name, table in tables.items()
    }
    test_name = _covering(unlabelled, id_column, ids, "test")
    if test_name is None:
        raise NotUnderstood(f"no table has a row for every id of {sample.name}{unread}")
    test = _rows(unlabelled[test_name], id_column, ids)

    train = tables[train_name].loc[answers.index]
    wanted = [column for column in _filled(test) if column and column not in known]
    if id_column in train and not any(column in train for column in wanted):
        train_ids = train[id_column].tolist()
        others = {name: table for name, table in tables.items() if name != train_name}
        if features_name := _covering(others, id_column, train_ids, "train"):
            train = _rows(tables[features_name], id_column, train_ids)
            train_name = f"{features_name} with {train_name}"
    shared = [column for column in wanted if column in train]
    if not shared:
        raise NotUnderstood(f"{train_name} and {test_name} share no feature column")
    return Tables(
        train_name,
        test_name,
        train[shared].reset_index(drop=True),
        test[shared],
        answers.reset_index(drop=True),
        ids,
    )


def _read_all(data: Path, sample: Path, known: Sequence[str]) -> tuple[dict[str, pd.DataFrame], list[str]]:
    paths = [
        path
        for pattern in ("*", "*/*")
        for path in sorted(data.glob(pattern))
        if path.name.lower().endswith(_ENDINGS) and path.is_file() and path != sample
    ]
    tables, faults = {}, []
    for path in paths[:MAX_TABLES]:
        try:
            tables[path.relative_to(data).as_posix()] = _read(path, known)
        except NotUnderstood as fault:
            faults.append(str(fault))
    return tables, faults


def _read(path: Path, known: Sequence[str]) -> pd.DataFrame:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        text = _decode(raw).lstrip("\r\n")
        separator = max(",\t;|", key=text.partition("\n")[0].count)
        # With a header row, pandas would take a surplus first field for an index and shift the rest.
        cells = pd.read_csv(io.StringIO(text), sep=separator, header=None, dtype=str, keep_default_na=False)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise NotUnderstood(f"{path.name} cannot be read as a table ({str(error).strip()})") from error
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    names = cells.iloc[0].tolist()
    spellings = {name.casefold(): name for name in known if name not in names}
    cells.columns = [spellings.get(name.casefold(), name) for name in names]
    table = cells.iloc[1:].loc[:, ~cells.columns.duplicated()].reset_index(drop=True)
    if separator != ",":
        for column in table.columns.drop(known[0], errors="ignore"):
            if (table[column].str.fullmatch(r"-?\d+(,\d+)?") | missing(table[column])).all():
                table[column] = table[column].str.replace(",", ".")
    return table


def _answers(table: pd.DataFrame, targets: Sequence[str], label_columns: Iterable[str]) -> pd.DataFrame:
    """The target columns, for the rows that have any answer."""
    if all(target in table for target in targets):
        answers = table[list(targets)]
        return answers[~answers.apply(unanswered).all(axis=1)]
    for column in label_columns:
        labels = table[column][table[column] != ""]
        # A class `cat` may be submitted in a column such as `class_cat`.
        for classes in (list(targets), [target.rpartition("_")[2] for target in targets]):
            if len(set(classes)) == len(targets) and labels.nunique() > 1 and labels.isin(classes).all():
                flags = [(labels == name).astype(int).astype(str) for name in classes]
                return pd.DataFrame(dict(zip(targets, flags, strict=True)))
    return pd.DataFrame()


def _filled(table: pd.DataFrame) -> list[str]:
    return [column for column in table if (table[column] != "").any()]


def _covering(tables: dict[str, pd.DataFrame], id_column: str, ids: list[str], hint: str) -> str | None:
    wanted = set(ids)
    names = [name for name, table in tables.items() if id_column in table and wanted <= set(table[id_column])]
    return max(names, key=lambda name: (hint in name.lower(), tables[name].shape[1]), default=None)


def _rows(table: pd.DataFrame, id_column: str, ids: list[str]) -> pd.DataFrame:
    return table.drop_duplicates(id_column).set_index(id_column).loc[ids].reset_index(drop=True)


def _decode(raw: bytes) -> str:
    """A job's runtime has no library for encodings, but Python itself reads byte-order marks."""
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        return raw.decode("cp1252")
