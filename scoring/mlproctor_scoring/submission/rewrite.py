"""A valid submission written out plainly, for a platform that forgives less than our reader does."""

from pathlib import Path

import polars as pl

from mlproctor_scoring.metrics import METRICS
from mlproctor_scoring.spec import SubmissionSpec
from mlproctor_scoring.submission.labels import Classes
from mlproctor_scoring.submission.predictions import Predictions, named_columns
from mlproctor_scoring.table import Table, read_table


def write_plain(
    spec: SubmissionSpec, sample_path: Path, predictions: Predictions, free_rows: bool, destination: Path
) -> None:
    """UTF-8 with commas and line feeds, under the sample's header and, unless rows are free, in its order."""
    table, rows = predictions.table, predictions.rows
    assert table is not None
    assert rows is not None
    sample = read_table(sample_path, named_columns(spec))
    header = sample.header
    cells = {spec.id_column: (table if free_rows else sample).frame[spec.id_column]}
    for name, column in zip(spec.target_columns, predictions.columns, strict=True):
        cells[name] = _texts(spec, sample, table, column.alias(name), rows)
    placed = {header.positions[name]: column for name, column in cells.items()}
    # Columns that the task does not ask for, but the sample has, are copied from it.
    others = {at: name for at, name in enumerate(header.names) if name and at not in placed}
    if others and not free_rows:
        copied = read_table(sample_path, (*named_columns(spec), *others.values())).frame
        placed |= {at: copied[name] for at, name in others.items()}
    frame = pl.DataFrame({header.names[at]: placed[at] for at in sorted(placed)})
    with open(destination, "wb") as file:
        # Polars writes empty text as "", and null as nothing.
        frame.select(pl.all().replace("", None)).write_csv(file)


def _texts(
    spec: SubmissionSpec, sample: Table, table: Table, column: pl.Series, rows: pl.Series
) -> pl.Series:
    if column.dtype != pl.String:
        return table.plain_numbers(column.name, booleans=True).gather(rows)
    if spec.classes is None and spec.metric in METRICS and METRICS[spec.metric].compares_labels:
        # The canonical form would turn 007 into 7 and True into 1, which the platform may not know.
        written = table.frame[column.name].gather(rows)
        shown = Classes(sample.frame[column.name].unique().sort().to_list())
        texts = written.unique()
        names = [text if (code := shown.code(text)) is None else shown.names[code] for text in texts]
        return written.replace_strict(texts, pl.Series(names)).str.replace(r"^(-?[0-9]+)\.0+$", "${1}")
    return column
