"""Find the labels among the files that an agent would get, and put them out of its reach."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import polars as pl

from mlproctor_catalog.admission.answer_leaks import LeakSearch
from mlproctor_catalog.admission.public_tables import column
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.files import files_in
from mlproctor_catalog.format.files import file_sha256
from mlproctor_catalog.format.tables import PublicTable, is_named_as_table, tables_among, tables_in
from mlproctor_catalog.format.task import TaskFile

_LABEL_NAME = re.compile(
    r"(test[_-]?)?(answers?|ground[_-]?truth|solutions?|gold([_-]\w+)?)|test[_-]?(labels?|targets?|y)|y[_-]test",
    re.IGNORECASE,
)


def is_named_as_labels(path: Path) -> bool:
    return path.suffix != ".py" and bool(_LABEL_NAME.fullmatch(path.stem))


def _table(path: Path) -> pl.DataFrame | None:
    if path.suffix.lower() != ".csv":
        return None
    try:
        return pl.read_csv(path, infer_schema=False, encoding="utf8-lossy", glob=False)
    except pl.exceptions.PolarsError:
        return None


def has_column(path: Path, column: str) -> bool:
    table = _table(path) if path.is_file() else None
    return table is not None and column in table.columns


def id_column(path: Path, *, any_name: bool = False) -> str | None:
    """The first column of a table, if it is named as an id and tells the rows apart."""
    table = _table(path)
    if table is None or table.width < 2:
        return None
    if not (any_name or re.search(r"(?i:^id|_id|^idx)$|[a-z]I[dD]$", table.columns[0])):
        return None
    return table.columns[0] if table.to_series().is_unique().all() else None


def withhold_copies(conversion: Conversion, draft: Draft) -> None:
    """Remove each public file in which admission's search finds the labels. A sample is blanked instead."""
    public = {
        file.relative_to(conversion.root).as_posix(): file
        for file in (*files_in(conversion.data), *files_in(conversion.starter))
    }
    hashes = {file_sha256(file) for file in draft.labels}
    sizes = {file.stat().st_size for file in draft.labels} - {0}
    copies = {
        name for name, file in public.items() if file.stat().st_size in sizes and file_sha256(file) in hashes
    }
    found = dict(_leaks(conversion, draft, public))
    for name in sorted(copies | found.keys()):
        if is_sample(public[name]) and blank(public[name], public[name]):
            conversion.moved(name, "this sample held the labels; it now holds one constant")
            continue
        public[name].unlink()
        conversion.moved(name, "it holds the labels")
        if name not in copies:
            conversion.note(f"{found[name]}, so all of {name} is gone. Put back what else of it agents need.")


def is_sample(file: Path) -> bool:
    return "sample" in file.name.lower()


def frame_of(file: Path) -> pl.DataFrame | None:
    """The first table in a file, in any format that admission reads."""
    return next((table.frame for table in tables_in(file, file.name, [])), None)


def sample_of(conversion: Conversion) -> pl.DataFrame | None:
    areas = (conversion.data, conversion.starter)
    files = (file for area in areas for file in _tables_near_top(area, "submission"))
    samples = sorted(filter(is_sample, files), key=lambda file: "submission" not in file.name.lower())
    return frame_of(samples[0]) if samples else None


def _tables_near_top(area: Path, word: str) -> list[Path]:
    """A folder below may hold thousands of tables, so there only those with `word` in their name count."""
    below = sorted(file for file in area.glob("*/*") if word in file.name.lower())
    return [file for file in (*sorted(area.glob("*")), *below) if is_named_as_table(file.name)]


def _leaks(conversion: Conversion, draft: Draft, public: dict[str, Path]) -> Iterator[tuple[str, str]]:
    """Each public file that gives labels away, with how."""
    labels = [table.frame for file in draft.labels for table in tables_in(file, file.name, [])]
    labels = [frame for frame in labels if frame.height > 1]
    if not labels:
        return
    sample = sample_of(conversion)
    named = (
        file for file in _tables_near_top(conversion.data, "test.") if file.stem.lower().startswith("test")
    )
    tests = [table for file in named for table in tables_in(file, file.name, [])]
    searches = [_search(answers, sample, tests) for answers in labels]
    # The search looks at sizes only, and hashing a whole data set would take long.
    files = {
        name: TaskFile(path=name, size=file.stat().st_size, sha256="0" * 64) for name, file in public.items()
    }
    warnings: list[str] = []
    for table in tables_among(conversion.root, files, warnings):
        for leak in (search.examine(table) for search in searches):
            if leak and leak.certain:
                within = (table.name, *map(str, PurePosixPath(table.name).parents))
                yield next(name for name in within if name in public), leak.what
    for warning in warnings:
        conversion.note(f"{warning}.")


def _search(answers: pl.DataFrame, sample: pl.DataFrame | None, tests: list[PublicTable]) -> LeakSearch:
    """Answers may carry features and keys too, which are no secret. The sample tells which are asked for."""
    ids = answers[:, 0]
    if sample is not None and sample.width > 1 and (named := column(answers, sample.columns[0])) is not None:
        ids = named
    if answers.width == 1 or not ids.is_unique().all():
        ids = pl.Series("row number", [f"row {at:012}" for at in range(answers.height)])
    order = None if sample is None else column(sample, ids.name)
    others = [cells for cells in answers if cells.name != ids.name]

    def search_for(targets: list[pl.Series]) -> LeakSearch:
        return LeakSearch(pl.DataFrame([ids, *targets]), ids.name, order)

    def is_given(cells: pl.Series, shown: pl.Series) -> bool:
        frame = pl.DataFrame([shown] if order is None else [order, shown])
        leak = search_for([cells]).examine(PublicTable("", frame))
        return leak is not None and leak.certain

    pairs = [] if sample is None else [(cells, column(sample, cells.name)) for cells in others]
    asked = [(cells, shown) for cells, shown in pairs if shown is not None]
    if asked:
        # What a sample gives beside a column that it blanks is a key, such as a time.
        targets = [cells for cells, shown in asked if not is_given(cells, shown)] or [
            each for each, _ in asked
        ]
    else:
        unseen = [cells for cells in others if all(column(test.frame, cells.name) is None for test in tests)]
        targets = (unseen or others)[-1:]
    search = search_for(targets)
    any(map(search.learn_test_table, tests))
    return search


def _values(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == cells.null_count() else cells


def blank(source: Path, destination: Path) -> bool:
    """Write a table with its ids and one constant in each other column. False if it is no table."""
    table = _table(source)
    if table is None:
        return False
    keyed = table.width > 1 and table.to_series().is_unique().all()
    constants = (pl.lit(_constant(cells)).alias(cells.name) for cells in table.get_columns()[keyed:])
    table.with_columns(constants).write_csv(destination)
    return True


def _constant(cells: pl.Series) -> str:
    """One of a few classes tells nothing of any row. Free text would be one row's answer."""
    if _values(cells).dtype.is_numeric():
        return "0"
    return str(cells.min()) if cells.n_unique() <= len(cells) / 2 else "unknown"


def echoes(file: Path, score: float) -> bool:
    """Whether a score is a number that the submission itself gives: its first cell, or a column's mean."""
    with file.open(errors="replace") as text:
        first = re.split(r"[,;\s]", text.read(100).strip())[0]
    table = _table(file)
    columns = [_values(cells) for cells in table] if table is not None else []
    given = [pl.Series([first]).cast(pl.Float64, strict=False), *columns]
    means = (cells.mean() for cells in given if cells.dtype.is_numeric())
    return any(isinstance(mean, float) and abs(mean - score) <= 1e-9 * abs(score) for mean in means)
