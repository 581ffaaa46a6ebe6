"""Without isolation there is no /data, so links into it are pointed at the real folder while a job runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DATA = "/data"


@contextmanager
def pointing_at(data: Path, work: Path) -> Iterator[None]:
    """Afterwards every link into the real folder names /data, the job's own too, and so holds on any machine."""
    real = str(data)
    # The real folders may themselves lie under a /data.
    _repoint(work, _DATA, real, but=(real, str(work)))
    try:
        yield
    finally:
        _repoint(work, real, _DATA)


def _repoint(work: Path, old: str, new: str, but: tuple[str, ...] = ()) -> None:
    for link in _links(work):
        # What the job has locked or nested too deep is left as it is.
        with suppress(OSError):
            target = os.readlink(link)
            if _is_under(target, old) and not any(_is_under(target, folder) for folder in but):
                os.unlink(link)
                os.symlink(new + target.removeprefix(old), link)


def _is_under(target: str, folder: str) -> bool:
    return target == folder or target.startswith(f"{folder}/")


def _links(work: Path) -> list[str]:
    links, folders = [], [str(work)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    links.append(entry.path)
                elif entry.is_dir():
                    folders.append(entry.path)
    return links
