"""The files that a table of one's own points at, however its paths were written."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import polars as pl

from mlproctor_catalog.builders.derive import media
from mlproctor_catalog.builders.derive.attachments import Attachment, Links, suffix
from mlproctor_catalog.errors import TaskError
from mlproctor_scoring.wording import quote

_FILE_NAME = r"^[^\n]+(\.[A-Za-z][A-Za-z0-9]{1,4}|[\\/][^\s\\/]+)$"
_SAMPLE = 100
_SUBFOLDERS = 100

_Listing = Callable[[Path], dict[str, str]]


def find_links(rows: pl.DataFrame, home: Path, *, named: bool) -> Links:
    """`home` is the table's folder. If it was `named` as that of the files, a cell may leave the suffix out."""
    links: Links = {}
    listing = cache(_listing)
    for column in rows:
        cells = column.filter(column != "").unique(maintain_order=True)
        are_names = (cells.str.contains(_FILE_NAME) & ~cells.str.contains("://")).sum() > len(cells) / 2
        if not (are_names or (named and not links and len(cells) > rows.height / 2 and _is_key(cells))):
            continue
        sample = cells.gather_every(len(cells) // _SAMPLE + 1).to_list()
        place = _place(column.name, sample, home, listing)
        if place is None:
            if are_names and media.main_kind(sample):
                raise TaskError(
                    f"column {quote(column.name)} names files such as {quote(sample[0])}, but most are not in "
                    f"{home}; name their folder with --files, or pass the column to --drop"
                )
            continue
        if len(cells) > media.MAX_FILES:
            raise TaskError(f"column {quote(column.name)} names over {media.MAX_FILES:,} files; use fewer")
        found = {cell: _find(cell, *place, listing) for cell in cells}
        links[column.name] = {
            cell: [Attachment(str(path), suffix(path.name).lower(), False)]
            for cell, path in found.items()
            if path
        }
    if named and not links:
        raise TaskError(f"no column of the table names the files in {home}")
    return links


def _is_key(cells: pl.Series) -> bool:
    """A count or an age would match files that are merely numbered."""
    return cells.cast(pl.Float64, strict=False).has_nulls() or bool(
        re.search("id|name|file", cells.name.lower())
    )


def _place(column: str, sample: Sequence[str], home: Path, listing: _Listing) -> tuple[Path, int] | None:
    """Where a column's paths start, and how many of their first parts were another machine's."""

    def holds(folder: Path, skipped: int = 0) -> bool:
        return 2 * sum(_find(cell, folder, skipped, listing) is not None for cell in sample) > len(sample)

    deepest = min(32, max(len(_parts(cell)) for cell in sample))
    places = [(home, 0), (home.parent, 0), *((home, skipped) for skipped in range(1, deepest))]
    if place := next((place for place in places if holds(*place)), None):
        return place
    folders = sorted(path for name in set(listing(home).values()) if os.path.isdir(path := home / name))
    fitting = list(filter(holds, folders[:_SUBFOLDERS]))
    if len(fitting) > 1:
        raise TaskError(
            f"the files of column {quote(column)} could be those in {fitting[0]} or in {fitting[1]}; "
            "name their folder with --files"
        )
    return (fitting[0], 0) if fitting else None


def _parts(cell: str) -> list[str]:
    return [part for part in re.split(r"[\\/]", cell) if part not in ("", ".")]


def _find(cell: str, folder: Path, skipped: int, listing: _Listing) -> Path | None:
    path = Path("/") if cell.startswith("/") and not skipped else folder
    parts = _parts(cell)[skipped:]
    if os.path.isfile(exact := path.joinpath(*parts)):
        return exact
    for part in parts:
        path = path / listing(path).get(part, listing(path).get(_folded(part), part))
    return path if os.path.isfile(path) else None


def _listing(folder: Path) -> dict[str, str]:
    """Each entry by its name, by that name as Windows or macOS would match it, and a medium by its stem."""
    try:
        names = sorted(os.listdir(folder))
    except (OSError, ValueError):
        return {}
    kind = media.main_kind(name for name in names if media.kind_of(name))
    stems = {
        _folded(os.path.splitext(name)[0]): name for name in names if kind and media.kind_of(name) is kind
    }
    return stems | {_folded(name): name for name in names} | {name: name for name in names}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
