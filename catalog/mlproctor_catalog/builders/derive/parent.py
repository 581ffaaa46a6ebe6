"""The task that another is derived from. Its files are known by name; only those of the training side are read."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import polars as pl

from mlproctor_catalog.builders.derive.recipe import Recipe
from mlproctor_catalog.builders.derive.spreadsheets import summary_row
from mlproctor_catalog.builders.derive.tables import SUFFIXES, find_column, read_rows
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.config import SETTINGS, Settings, read_settings
from mlproctor_catalog.format.files import file_sha256
from mlproctor_catalog.official import OfficialTask, SplitKind, official_tasks
from mlproctor_catalog.official.preparation_record import LISTING
from mlproctor_scoring.archive.unpack import MAX_BYTES
from mlproctor_scoring.wording import some

FILE_COLUMN = "file"
FOLDER_LABEL = "class"


@dataclass(frozen=True)
class Parent:
    root: Path
    settings: Settings
    entry: OfficialTask | None
    files: tuple[str, ...]
    """Relative to `data/`."""
    home: Path | None = None
    """If it stands in for data of one's own: where the paths in its table start."""

    @property
    def data(self) -> Path:
        return self.root / "data"


def open_parent(root: Path, home: Path | None = None) -> Parent:
    """Unlike `folder.load`, this hashes nothing and needs no board."""
    if not (root / SETTINGS).is_file():
        raise TaskError(f"{root} has no {SETTINGS}; give a task's folder, or the id of a prepared task")
    problems: list[str] = []
    settings = read_settings(root, problems)
    if settings is None or problems:
        raise TaskError(problems)
    entry = next((task for task in official_tasks() if task.id == settings.source.competition), None)
    files = [
        path.relative_to(root / "data").as_posix()
        for folder, _, names in os.walk(root / "data")
        for path in (Path(folder, name) for name in names if not name.startswith("."))
        if path.is_file() and not path.is_symlink()
    ]
    return Parent(root, settings, entry, tuple(sorted(files)), home)


def words(path: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower())


def is_test_side(path: str) -> bool:
    return bool({"test", "tests", "testing", "testset", "submission"} & set(words(path)))


def is_training_side(path: str) -> bool:
    return bool({"train", "training", "trainset"} & set(words(path))) and not is_test_side(path)


def with_hints(parent: Parent, recipe: Recipe) -> Recipe:
    """Fill in the split and the tables. A hint that names a file which is not there is passed over."""
    hint = parent.entry.derive if parent.entry else None
    split, by = recipe.split, recipe.by
    if hint and split in (None, hint.split):
        split, by = hint.split, by or hint.by
    if by and recipe.split is None and split in (None, SplitKind.RANDOM):
        raise TaskError("--by needs --split grouped or --split chronological")
    split = split or SplitKind.RANDOM
    if (split is SplitKind.RANDOM) != (by is None):
        raise TaskError(f"a {split} split {'takes no --by' if by else 'needs --by COLUMN'}")
    train = _named(parent, recipe.train, "--train") or _present(parent, hint.train if hint else None)
    test = _named(parent, recipe.test, "--test") or _present(parent, hint.test if hint else None)
    join = [_named(parent, name, "--join") for name in recipe.join]
    join += [_present(parent, name) for name in (hint.join if hint else ())]
    for name in (train, *join):
        if name and (name == test or is_test_side(name)):
            raise TaskError(f"data/{name} belongs to the test set, which a derived task may not use")
    filled = {
        "split": split,
        "by": by,
        "train": train or _only_table(parent, "train", "--train"),
        "test": test or _only_table(parent, "test", "--test"),
        "join": tuple(dict.fromkeys(filter(None, join))),
    }
    return recipe.model_copy(update=filled)


def training_rows(parent: Parent, recipe: Recipe, inputs: dict[str, str]) -> pl.DataFrame:
    if recipe.train is None:
        return _rows_from_folders(parent)
    rows = read_input(parent, recipe.train, inputs)
    if summary := summary_row(rows):
        raise TaskError(f"data/{recipe.train} has {summary}, which is not an example; remove it")
    return rows


def joined(parent: Parent, rows: pl.DataFrame, name: str, inputs: dict[str, str]) -> pl.DataFrame:
    side = read_input(parent, name, inputs)
    keys = {column: found for column in side.columns if (found := find_column(rows, column))}
    side = side.rename(keys)
    on = list(keys.values())
    if not on:
        raise TaskError(f"data/{name} shares no column with the training table, so it cannot be joined")
    if side.select(on).is_duplicated().any():
        raise TaskError(
            f"data/{name} has several rows for one {some(on)}; give it to agents as a separate file, with --include"
        )
    return rows.join(side, on=on, how="left", maintain_order="left").fill_null("")


def read_input(parent: Parent, name: str, inputs: dict[str, str]) -> pl.DataFrame:
    if (parent.data / name).stat().st_size > MAX_BYTES:
        raise TaskError(
            f"data/{name} is larger than {MAX_BYTES >> 30} GiB, which is the limit for deriving a task"
        )
    digest = inputs[f"data/{name}"] = file_sha256(parent.data / name)
    if (parent.root / LISTING).is_file():
        with (parent.root / LISTING).open(encoding="utf-8", errors="replace") as lines:
            if f"{digest}  data/{name}\n" not in lines:
                raise TaskError(
                    f"data/{name} has changed since {LISTING} was written; prepare the task again"
                )
    return read_rows(parent.data, name)


def _named(parent: Parent, name: str | None, flag: str) -> str | None:
    if name is None:
        return None
    if found := _present(parent, name) or _present(parent, name.removeprefix("data/")):
        return found
    raise TaskError(f"{parent.data} has no file {name!r} for {flag}")


def _present(parent: Parent, name: str | None) -> str | None:
    return name if name in parent.files else None


def _only_table(parent: Parent, side: str, flag: str) -> str | None:
    belongs = is_training_side if side == "train" else is_test_side
    tables = {
        path: named
        for path in parent.files
        if path.lower().endswith(SUFFIXES)
        and belongs(name := PurePosixPath(path).name)
        and "submission" not in (named := words(name.partition(".")[0]))
        and not (side == "train" and is_test_side(path))
    }
    plain = [path for path, named in tables.items() if named == [side]]
    found = plain or list(tables)
    found = [path for path in found if path.count("/") == min(other.count("/") for other in found)]
    if len(found) > 1:
        raise TaskError(f"several files could be the {side} table ({some(found)}); name one with {flag}")
    return found[0] if found else None


def _rows_from_folders(parent: Parent) -> pl.DataFrame:
    """With no table, the class is the file's folder (`cat/1.jpg`) or the start of its name (`cat.1.jpg`)."""
    paths = [PurePosixPath(path) for path in parent.files if is_training_side(path.rpartition("/")[0])]
    for labels in ([path.parent.name for path in paths], [path.name.partition(".")[0] for path in paths]):
        if 2 <= len(set(labels)) <= len(labels) / 5 and not any(map(is_training_side, set(labels))):
            return pl.DataFrame({FILE_COLUMN: list(map(str, paths)), FOLDER_LABEL: labels})
    raise TaskError(
        f"{parent.data} has no training table, and no training files named or filed by class; "
        "name the table with --train"
    )
