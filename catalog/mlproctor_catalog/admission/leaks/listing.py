"""The public files, those in archives too, as a table that the examples can be joined with."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

import polars as pl

from mlproctor_catalog.format import archives
from mlproctor_catalog.format.files import file_sha256
from mlproctor_catalog.format.task import TaskFile

SMALL_TEXT_BYTES = 1024
_MAX_ARCHIVES = 200
_MAX_NAMED = 5
_COLUMNS = ("path", "size", "sha256", "text", "place", "time")

_Entry = tuple[str, int, str | None, str | None, int | None, str | None]


def list_public(root: Path, files: Mapping[str, TaskFile], unsearched: list[str]) -> pl.DataFrame:
    """Every cell is text. `text` is that of a small file; `place` and `time` are those of an archive's member."""
    entries: list[_Entry] = []
    for name, file in files.items():
        content = (root / name).read_bytes() if file.size <= SMALL_TEXT_BYTES else None
        entries.append((name, file.size, file.sha256, _text(content), None, None))
    packed = [name for name in files if archives.is_named_as_archive(name)]
    for name in packed[:_MAX_ARCHIVES]:
        try:
            entries += list(_members(root / name, name, unsearched))
        except Exception as error:  # Each kind of archive fails in its own way.
            unsearched.append(f"the files in {name} were not listed ({type(error).__name__})")
    if len(packed) > _MAX_ARCHIVES:
        unsearched.append(
            f"the files in {len(packed) - _MAX_ARCHIVES:,} archives beyond the first {_MAX_ARCHIVES} were not listed"
        )
    columns = zip(*entries, strict=True) if entries else [()] * len(_COLUMNS)
    return pl.DataFrame(
        pl.Series(name, [None if cell is None else _printable(cell) for cell in column], pl.String)
        for name, column in zip(_COLUMNS, columns, strict=True)
    )


def unread(listing: pl.DataFrame, tables: Collection[str]) -> Iterator[str]:
    """A line for each kind of file that was not read as a table. The names of many files could give labels away."""
    opened = {str(parent) for name in tables for parent in PurePosixPath(name).parents} | set(tables)
    kinds = defaultdict(list)
    for path in listing.filter(pl.col("size") != "0")["path"]:
        if path not in opened:
            _, dot, ending = path.rpartition("/")[2].rpartition(".")
            kinds[dot and ending.lower()].append(path)
    for ending, paths in sorted(kinds.items(), key=lambda kind: -len(kind[1])):
        many = f"{len(paths):,} files " + (f"that end in .{ending}" if ending else "with no ending")
        which = ", ".join(paths) if len(paths) <= _MAX_NAMED else many
        yield f"{which}: not read as a table, so searched only by name, size and checksum"


def _members(path: Path, name: str, unsearched: list[str]) -> Iterator[_Entry]:
    for place, member in enumerate(archives.walk(path, name, unsearched)):
        sha256 = content = None
        if member.file:
            content = member.file.read_bytes() if member.size <= SMALL_TEXT_BYTES else None
            sha256 = file_sha256(member.file)
        yield member.name, member.size, sha256, _text(content), place, member.time


def _text(content: bytes | None) -> str | None:
    return None if content is None or b"\0" in content else content.decode(errors="replace").strip()


def _printable(cell: object) -> str:
    return str(cell).encode(errors="backslashreplace").decode()
