"""The public files that can be read as tables, for admission to search."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from mlproctor_catalog.format import archives
from mlproctor_catalog.format.task import Task, TaskFile
from mlproctor_catalog.format.text import MAX_TEXT_BYTES, peek_text
from mlproctor_scoring import decoding
from mlproctor_scoring.table import read_table

MAX_TABLES = 200
MAX_TABLE_BYTES = 512 * 1024 * 1024
INDEX = "Unnamed: 0"
"""What pandas calls the column that it writes first, and with no name."""

_DELIMITED = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz", ".csv.zip", ".tsv.zip")
_TABLES = (*_DELIMITED, ".parquet", ".feather", ".arrow")
_SUSPECT = re.compile(
    r"answer|(?<!re)solution|truth|(?:test|holdout).*(?:label|target)|(?:^|[\W_])y_?test|test_?y\b", re.I
)
_TEST_LABELS = re.compile(
    r"(?:(?:test|holdout|private)(?:[\W_]?set)?[\W_]?(?:labels?|targets?|answers?|solutions?|(?:ground[\W_]?)?truth|y)"
    r"|(?:labels?|targets?|answers?|solutions?|y)[\W_]?test|answers|solutions?)",
    re.I,
)
_PROSE_AND_CODE = (".md", ".rst", ".pdf", ".html", ".py", ".ipynb", ".r")
_TEXTS = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".md", ".rst", ".html", ".py", ".r")
_CROWD = 50
_LABEL_TYPES = (pl.String, pl.Boolean, pl.Categorical, pl.Enum, pl.Date, pl.Datetime)
_MAX_JSON_DEPTH = 4
_MAX_JSON_TABLES = 20
_MAX_MATRIX_COLUMNS = 2000


@dataclass(frozen=True)
class PublicTable:
    name: str
    frame: pl.DataFrame
    """Every column is text."""


def delimited_files(files: Iterable[TaskFile]) -> list[TaskFile]:
    delimited = {
        f.path: f for f in files if f.path.lower().endswith(_DELIMITED) and f.size <= MAX_TABLE_BYTES
    }
    return [delimited[path] for path in in_search_order(delimited)[:MAX_TABLES]]


def is_named_as_table(name: str) -> bool:
    return name.lower().endswith(_TABLES)


def is_named_as_test_labels(name: str) -> bool:
    """As `test_labels.csv`, `y_test.npy` or `solution.pkl`, in the data; not as `train/answers.json`."""
    file = PurePosixPath(name.lower())
    if file.parts[0] != "data" or file.suffix in _PROSE_AND_CODE or "train" in str(file.parent):
        return False
    return bool(_TEST_LABELS.fullmatch(file.name.partition(".")[0]))


def public_files(task: Task) -> dict[str, TaskFile]:
    """By their paths in the task's folder."""
    return {f"data/{f.path}": f for f in task.data} | {f"starter/{f.path}": f for f in task.starter}


def unreadable_texts(root: Path, task: Task) -> Iterator[str]:
    """Public files named as text that are full of NULs, as UTF-16 with no mark is. No search could see into them."""
    named = (name for name in public_files(task) if name.lower().endswith(_TEXTS))
    for name in in_search_order(named)[:MAX_TABLES]:
        with (root / name).open("rb") as file:
            start = file.read(4096)
        if 4 * start.count(0) > len(start) and decoding.decode_start(start, whole=False) is None:
            yield f"{name} {decoding.HOLDS_NUL}"


def tables_among(root: Path, files: Mapping[str, TaskFile], warnings: list[str]) -> Iterator[PublicTable]:
    """One table at a time. Files that should have been searched and were not are noted in `warnings`."""
    sizes = {name: file.size for name, file in files.items()}
    names = in_search_order(_without_media(name for name, size in sizes.items() if size))
    for name in names[:MAX_TABLES]:
        if sizes[name] > MAX_TABLE_BYTES:
            warnings.append(f"{name} was not searched for labels: it is larger than 512 MiB")
        else:
            yield from tables_in(root / name, name, warnings, whole=True)
    if left := [name for name in names[MAX_TABLES:] if _deserves_search(name)]:
        warnings.append(
            f"only {MAX_TABLES} files were searched for labels; left out: {len(left)}, such as {left[0]}"
        )


def _without_media(names: Iterable[str]) -> list[str]:
    """A small picture or sound can pass for text. Where many files share an ending that no table has, they are such."""
    endings = {name: PurePosixPath(name).suffix.lower() for name in names}
    alike, read = Counter(endings.values()), ("", ".npy", *_TEXTS, *_TABLES)
    return [
        name
        for name, ending in endings.items()
        if alike[ending] <= _CROWD
        or ending in read
        or archives.is_named_as_archive(name)
        or _is_suspect(name)
    ]


def in_search_order(names: Iterable[str]) -> list[str]:
    """The thousands of like files in a folder of samples come last, and telling names first."""
    kinds = {name: (PurePosixPath(name).parent.parts[:2], PurePosixPath(name).suffix) for name in names}
    alike = Counter(kinds.values())
    return sorted(
        kinds, key=lambda name: (alike[kinds[name]] > _CROWD, not _is_suspect(name), name.count("/"), name)
    )


def _is_suspect(name: str) -> bool:
    return bool(_SUSPECT.search(name.rpartition("/")[2]))


def _deserves_search(name: str) -> bool:
    return is_named_as_table(name) or _is_suspect(name)


def tables_in(path: Path, name: str, warnings: list[str], *, whole: bool = False) -> Iterator[PublicTable]:
    """With `whole`, an unnamed index is a column too, and a text that is no table is read as a single column."""
    try:
        if not name.lower().endswith((".csv.gz", ".tsv.gz")) and archives.is_archive(path, name):
            names = [member.name for member in archives.walk(path, name, [], wanted=())]
            wanted = set(in_search_order(_without_media(names))[:MAX_TABLES])
            for member in archives.walk(path, name, warnings, wanted):
                if member.file and member.name in wanted:
                    yield from _tables_of(member.file, member.name, warnings, whole)
            return
    except Exception as error:  # Each kind of archive fails in its own way.
        warnings.append(_unsearched(name, error))
        return
    yield from _tables_of(path, name, warnings, whole)


def _tables_of(path: Path, name: str, warnings: list[str], whole: bool) -> list[PublicTable]:
    try:
        if name.lower().endswith(".json"):
            frames = islice(_json_frames(json.loads(path.read_bytes()), name), _MAX_JSON_TABLES)
            return [PublicTable(*each) for each in frames]
        frame = _read_frame(path, name.lower(), whole)
        while nested := [each.name for each in frame if each.dtype == pl.Struct]:
            frame = frame.unnest(nested, separator=".")
        columns = [c.cast(pl.String) for c in frame if c.dtype.is_numeric() or c.dtype in _LABEL_TYPES]
        return [PublicTable(name, pl.DataFrame(columns))]
    except Exception as error:  # A data set's files can be anything, and each parser fails in its own way.
        if (
            whole
            and not _deserves_search(name)
            and (text := peek_text(path, MAX_TEXT_BYTES))
            and path.stat().st_size <= MAX_TEXT_BYTES
        ):
            return [PublicTable(name, pl.DataFrame({"line": text.splitlines()}))]
        if _deserves_search(name):
            warnings.append(_unsearched(name, error))
        return []


def _unsearched(name: str, error: Exception) -> str:
    return f"{name} was not searched for labels: {str(error).partition(chr(10))[0]:.200}"


def _read_frame(path: Path, name: str, with_index: bool) -> pl.DataFrame:
    if name.endswith((".parquet", ".feather", ".arrow")):
        with path.open("rb") as file:
            return pl.read_parquet(file) if name.endswith(".parquet") else pl.read_ipc(file)
    if name.endswith(".npy"):
        array = np.load(path, allow_pickle=False)
        if array.dtype.names:
            return pl.DataFrame({field: array[field] for field in array.dtype.names})
        # Of images or sounds, only copies can be told.
        if array.ndim > 2 or array[:1].size > _MAX_MATRIX_COLUMNS:
            return pl.DataFrame(
                {"checksum": [f"#{hashlib.sha256(row.tobytes()).hexdigest()}" for row in array]}
            )
        return pl.from_numpy(array.reshape(len(array), -1), orient="row")
    if name.endswith((".jsonl", ".ndjson")):
        lines = decoding.plain(decoding.decode(path.read_bytes())).split("\n")
        return _json_frame([json.loads(line) for line in lines if line.strip()])
    if not name.endswith((*_DELIMITED, ".gz")) and peek_text(path, 4096) is None:
        raise ValueError("its format is not one that admission reads")
    table = read_table(path, max_bytes=MAX_TABLE_BYTES)
    first, *others = table.header.names
    if with_index and first in ("", INDEX) and first not in others:
        table = read_table(path, [first, *table.frame.columns], max_bytes=MAX_TABLE_BYTES)
        return table.frame.rename({first: INDEX})
    return table.frame


def _json_frames(value: object, name: str, depth: int = 0) -> Iterator[tuple[str, pl.DataFrame]]:
    """The document as a table, and then the tables that lie deeper in it, such as ids listed by class."""
    yield name, _json_frame(value)
    if not isinstance(value, dict) or depth == _MAX_JSON_DEPTH:
        return
    lists = {key: cells for key, cells in value.items() if isinstance(cells, list)}
    members = [
        {"key": key, "value": cell}
        for key, cells in lists.items()
        for cell in cells
        if not isinstance(cell, dict | list)
    ]
    if len(lists) > 1 and members:
        yield f"{name}/lists", _json_frame(members)
    if len(value) <= _MAX_JSON_TABLES:
        for at, inner in enumerate(value.values(), 1):  # By number, since a key may be a label.
            if isinstance(inner, dict) or (isinstance(inner, list) and len(lists) > 1):
                yield from _json_frames(inner, f"{name}/{at}", depth + 1)


def _json_frame(value: object) -> pl.DataFrame:
    """Records, a list of values, lists by column, or values by id."""
    if isinstance(value, dict):
        lists = {key: cells for key, cells in value.items() if isinstance(cells, list)}
        if len(lists) == 1:
            return _json_frame(lists.popitem()[1])
        if lists:
            length = Counter(map(len, lists.values())).most_common(1)[0][0]
            return _text_frame({key: cells for key, cells in lists.items() if len(cells) == length})
        return _json_frame([{"key": key} | _record(cell) for key, cell in value.items()])
    records = [_record(cell) for cell in value] if isinstance(value, list) else []
    keys = dict.fromkeys(key for record in records[:100] for key in record)
    return _text_frame({key: [record.get(key) for record in records] for key in keys})


def _record(cell: object) -> dict[str, object]:
    if isinstance(cell, list):
        return {f"column_{number}": item for number, item in enumerate(cell)}
    if not isinstance(cell, dict):
        return {"value": cell}
    record: dict[str, object] = {}
    for key, item in cell.items():
        inner = _record(item) if isinstance(item, dict) and len(item) <= _CROWD else None
        record |= {key: item} if inner is None else {f"{key}.{name}": each for name, each in inner.items()}
    return record


def _text_frame(columns: dict[str, list[object]]) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(key, [None if c is None else str(c) for c in cells], pl.String)
            for key, cells in columns.items()
        ]
    )
