"""A Hugging Face data set that the user has downloaded, in the forms that its own tools leave."""

import re
from pathlib import Path

import polars as pl

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.errors import TaskError

_SUFFIXES = (".parquet", ".arrow", ".jsonl")
_SHARD_NUMBER = re.compile(r"-(\d+)-of-(\d+)(-[0-9a-f]+)?$")


def find_download(conversion: Conversion, repository: str) -> Path | None:
    """The folder under --raw that is named after a data set or a model, by the user or by one of the caches."""
    if (raw := conversion.options.raw) is None:
        return None
    owner, _, name = repository.rpartition("/")
    hub = repository.replace("/", "--")
    for each in (repository, name, f"datasets--{hub}", f"models--{hub}", f"{owner}___{name}"):
        if (raw / each).is_dir() and any((raw / each).iterdir()):
            return _snapshot(raw / each)
    return None


def find_dataset(conversion: Conversion, repository: str, *splits: str) -> Path | None:
    """The folder that holds all these splits. If there is none, that is noted as a lack."""
    folder, raw = find_download(conversion, repository), conversion.options.raw
    if folder is None and raw and raw.is_dir() and conversion.alone:
        # Files that lie deeper are in another data set's folder.
        bare = _snapshot(raw)
        near = any(bare in file.parents[:2] for split in splits for file in _shards(bare, split))
        folder = bare if near else None
    absent = [split for split in splits if folder is None or not _shards(folder, split)]
    if folder and not absent:
        files.report_pointers(conversion, *(file for split in splits for file in _shards(folder, split)))
        return folder
    name = repository.rpartition("/")[2]
    conversion.lack(
        Need.DOWNLOAD,
        f"it needs the Hugging Face data set {repository}"
        + (
            f", and {folder} has no Parquet, Arrow or JSON Lines files of {' or '.join(absent)}"
            if folder
            else ""
        ),
        f"run `hf download {repository} --repo-type dataset --local-dir DIR/{name}`, and pass --raw DIR",
    )
    return None


def read_split(folder: Path, split: str | None, *columns: str) -> pl.DataFrame:
    """One split, which must have `columns`. With no name, `folder` is a single split that was saved to disk."""
    shards = _shards(folder, split)
    what = f"the split {split} in {folder}" if split else str(folder)
    if not shards:
        raise TaskError(f"{what} has no Parquet, Arrow or JSON Lines files")
    if len(places := sorted({str(file.parent.relative_to(folder)) for file in shards})) > 1:
        raise TaskError(f"{what} is there more than once, in {' and '.join(places[:2])}; keep one")
    counts = {int(found[2]) for file in shards if (found := _SHARD_NUMBER.search(file.stem))}
    if counts - {len(shards)}:
        raise TaskError(f"{what} has {len(shards)} of its {max(counts)} files; download it again")
    try:
        frame = pl.concat(map(_read, shards), how="vertical_relaxed")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise TaskError(f"{what} cannot be read: {str(error).splitlines()[0]}") from error
    if absent := [name for name in columns if name not in frame.columns]:
        raise TaskError(f"{what} has no column {', '.join(absent)}, only {', '.join(frame.columns)}")
    if frame.is_empty():
        raise TaskError(f"{what} has no rows")
    return frame


def class_numbers(frame: pl.DataFrame, name: str, split: str) -> pl.Series:
    labels = frame[name]
    if not labels.dtype.is_integer() or labels.null_count() or (labels < 0).any():
        raise TaskError(f"in the split {split}, {name} must be a class's number, from 0, in every row")
    return labels.cast(pl.Int64)


def _snapshot(folder: Path) -> Path:
    """The Hub's cache keeps each revision apart."""
    main = folder / "refs/main"
    if main.is_file():
        return folder / "snapshots" / Path(main.read_text(errors="replace").strip()).name
    revisions = list(folder.glob("snapshots/*"))
    return revisions[0] if len(revisions) == 1 else folder


def _shards(folder: Path, split: str | None) -> list[Path]:
    def belongs(file: Path) -> bool:
        # `map` leaves its own results beside the data, and a download its unfinished files.
        if file.name.startswith("cache-") or any(part[0] == "." for part in file.relative_to(folder).parts):
            return False
        stem = _SHARD_NUMBER.sub("", file.stem)
        return (
            split is None
            or split == stem.rpartition("-")[2]
            or (file.parent.name == split and file.parent != folder)
        )

    found = [file for file in files.files_in(folder) if file.suffix in _SUFFIXES and belongs(file)]
    # A repository may hold the same rows in two formats.
    best = min((_SUFFIXES.index(file.suffix) for file in found), default=0)
    return [file for file in found if file.suffix == _SUFFIXES[best]]


def _read(file: Path) -> pl.DataFrame:
    with file.open("rb") as content:
        if file.suffix == ".parquet":
            return pl.read_parquet(content)
        if file.suffix == ".jsonl":
            return pl.read_ndjson(content, infer_schema_length=None)
        return pl.read_ipc_stream(content)
