"""The part of a brief that tells of files and columns. It is read from the files, never from memory."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from mlproctor_catalog.builders.kaggle.columns import as_code, describe_columns
from mlproctor_catalog.builders.kaggle.samples import Sample
from mlproctor_catalog.files.progress import size_text
from mlproctor_catalog.format.task import SAMPLE_SUBMISSION, Source, SubmissionKind, TaskFile
from mlproctor_catalog.format.text import peek_text
from mlproctor_scoring.wording import counted

PROFILED_ROWS = 50_000

_CROWD = 12
"""More like files or sibling folders than this are told of together."""
_MAX_ENTRIES = 60
_MAX_JSON_BYTES = 32 * 2**20
_MAX_CELLS = 5_000_000


def describe_data(data: Path, files: Sequence[TaskFile], source: Source) -> str:
    lines = ["## Files", "", f"`/data` holds {counted(len(files), 'file')}, {_total(files)} in all.", ""]
    tables: dict[tuple[str, ...], str] = {}
    sections: list[str] = []
    entries = sorted(_entries(files), key=lambda entry: _order(entry[0]))
    for name, group in entries[:_MAX_ENTRIES]:
        first = group[0].path
        frame, shape = _inspect(data / first)
        if len(group) == 1:
            lines.append(f"- {as_code(first)}: {', '.join(filter(None, [shape, _total(group)]))}")
        else:
            example = f"such as {as_code(first)}" + (f" ({shape})" if shape else "")
            lines.append(f"- {as_code(name)}: {counted(len(group), 'file')}, {_total(group)}, {example}")
        if frame is not None and first != SAMPLE_SUBMISSION:
            sections += ["", f"### Columns of {as_code(first)}", "", *describe_columns(frame, tables, source)]
            tables.setdefault(tuple(frame.columns), first)
    if rest := [file for _, group in entries[_MAX_ENTRIES:] for file in group]:
        lines.append(f"- and {counted(len(rest), 'more file')}, {_total(rest)}")
    return "\n".join(lines + sections) + "\n"


def describe_submission(sample: Sample, kind: SubmissionKind) -> str:
    targets = sample.target_columns
    named = ", ".join(map(as_code, targets))
    if len(targets) > _CROWD:
        named = f"{len(targets):,} more, from {as_code(targets[0])} to {as_code(targets[-1])}"
    layout = f"the columns of `/data/{SAMPLE_SUBMISSION}`: {as_code(sample.id_column)}, then {named}"
    if kind is SubmissionKind.CODE:
        return f"## The submission's columns\n\nThe file that your program writes has {layout}.\n"
    rows = f"It needs one row for each of the sample's {counted(sample.rows, 'id')}."
    return f"## The submission's columns\n\n`/work/submission.csv` has {layout}. {rows}\n"


def _order(name: str) -> tuple[int, bool, str]:
    """Training files come first, so that a test file is told of by what it lacks."""
    return name.count("/"), "train" not in name.lower(), name


def _total(files: Sequence[TaskFile]) -> str:
    return size_text(sum(file.size for file in files))


def _entries(files: Sequence[TaskFile]) -> Iterator[tuple[str, list[TaskFile]]]:
    subfolders: dict[str, set[str]] = defaultdict(set)
    by_folder: dict[str, list[TaskFile]] = defaultdict(list)
    for file in files:
        by_folder[file.path.rpartition("/")[0]].append(file)
    for folder in filter(None, by_folder):
        parts = folder.split("/")
        for at, part in enumerate(parts):
            subfolders["/".join(parts[:at])].add(part)
    groups: dict[str, list[TaskFile]] = defaultdict(list)
    for folder, members in by_folder.items():
        parts = folder.split("/") if folder else []
        crowded = next(
            (at for at in range(len(parts)) if len(subfolders["/".join(parts[:at])]) > _CROWD), None
        )
        shown = parts if crowded is None else parts[:crowded] + ["*"] * (len(parts) - crowded)
        for file in members:
            name = file.path.rpartition("/")[2]
            # At the top, files of one kind have each their own meaning, unless only a number tells them apart.
            pattern = f"*{PurePosixPath(name).suffix}" if folder else re.sub(r"\d+", "*", name)
            groups["/".join([*shown, pattern])].append(file)
    for name, group in groups.items():
        if len(group) > _CROWD:
            yield name, group
        else:
            yield from ((file.path, [file]) for file in group)


def _inspect(path: Path) -> tuple[pl.DataFrame | None, str]:
    """A table's first rows, and a few words on the file's shape."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            array = np.load(path, mmap_mode="r", allow_pickle=False)
            return None, f"an array of {array.dtype} with shape {array.shape}"
        if suffix in (".json", ".jsonl", ".ndjson"):
            return _inspect_json(path)
        if suffix == ".parquet":
            table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        elif suffix in (".csv", ".tsv"):
            table = _scan_delimited(path)
        else:
            return None, ""
        most = min(PROFILED_ROWS, _MAX_CELLS // len(table.collect_schema()))
        frame, rows = table.head(most).collect(), table.select(pl.len()).collect().item()
        frame = frame if suffix == ".parquet" else pl.DataFrame(list(map(_typed, frame)))
        shape = f"{counted(rows, 'row')} and {counted(frame.width, 'column')}"
        return frame, shape + (f" (described from the first {frame.height:,})" if rows > frame.height else "")
    except (Exception, pl.exceptions.PanicException):  # A data set's files can be anything.
        return None, ""


def _scan_delimited(path: Path) -> pl.LazyFrame:
    # Our own reader holds a whole table in memory, and these run to tens of GB.
    header = (peek_text(path, 2**16) or "").partition("\n")[0]
    if not header:
        raise ValueError("not text")
    separator = max(",\t;", key=header.count)
    quote = None if separator == "\t" and '"' not in header else '"'
    table = pl.scan_csv(
        path, glob=False, separator=separator, quote_char=quote, infer_schema=False, encoding="utf8-lossy"
    )
    # Polars makes a name up for a row index that has none.
    has_index = header.startswith((separator, f'""{separator}'))
    return table.rename({table.collect_schema().names()[0]: "(no name)"}) if has_index else table


def _typed(texts: pl.Series) -> pl.Series:
    filled = texts.set(texts.is_in(["", "NA", "NaN", "nan"]).fill_null(False), None)
    if not filled.str.contains(r"^0\d").any():
        for kind in (pl.Int64, pl.Float64):
            if (numbers := filled.cast(kind, strict=False)).null_count() == filled.null_count():
                return numbers
    return texts.replace("", None)


def _inspect_json(path: Path) -> tuple[pl.DataFrame | None, str]:
    """A list of records, or one on each line. A file too large to hold is read as far as whole records go."""
    text, whole = peek_text(path, _MAX_JSON_BYTES) or "", path.stat().st_size <= _MAX_JSON_BYTES
    records = list(islice(_records(text), PROFILED_ROWS))
    if not records or (len(records) == 1 and not text.lstrip().startswith("[")):
        return None, ""
    keys = list(dict.fromkeys(key for record in records for key in record))[:1000]
    frame = pl.DataFrame([_json_column(key, [record.get(key) for record in records]) for key in keys])
    layout = "a JSON list of" if text.lstrip().startswith("[") else "JSON lines with"
    exact = whole and len(records) < PROFILED_ROWS
    return frame, f"{layout} {'' if exact else 'at least '}{counted(len(records), 'record')}"


def _records(text: str) -> Iterator[dict[str, object]]:
    decoder, between, at = json.JSONDecoder(), re.compile(r"[\s\[,]*"), 0
    while (gap := between.match(text, at)) and text.startswith("{", gap.end()):
        try:
            record, at = decoder.raw_decode(text, gap.end())
        except ValueError:
            return
        yield record


def _json_column(key: str, cells: list[object]) -> pl.Series:
    if any(isinstance(cell, list) for cell in cells):
        return pl.Series(key, [None if cell is None else [] for cell in cells], pl.List(pl.Null))
    if any(isinstance(cell, dict) for cell in cells):
        return pl.Series(key, [None if cell is None else {"": 0} for cell in cells])
    texts = [cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells]
    return _typed(pl.Series(key, texts, pl.String))
