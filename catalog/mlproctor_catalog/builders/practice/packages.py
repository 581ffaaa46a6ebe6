"""Where a build gets its sources: a folder of the user's, or a cache that pip and apt-get fill."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from mlproctor_catalog.builders.practice import debian
from mlproctor_catalog.builders.practice.entries import Origin
from mlproctor_catalog.builders.starter.sources import Member, download_wheel, from_wheel
from mlproctor_catalog.errors import TaskError


class Packages:
    """With a `folder`, nothing is downloaded."""

    def __init__(self, folder: Path | None = None) -> None:
        if folder is not None and not folder.is_dir():
            raise TaskError(f"{folder} is not a folder; --packages takes one that holds the wheels")
        self._offline = folder is not None
        self._folder = _cache() if folder is None else folder
        self._failed: dict[str, TaskError] = {}

    def read(self, origin: Origin, tell: Callable[[str], None] = lambda _: None) -> list[bytes]:
        """The origin's files in their order, each with its pinned hash."""
        members = [Member(origin.package, origin.version, *file) for file in origin.files.items()]
        if origin.debian and (installed := debian.from_installed(members)):
            return installed
        try:
            return self._opened(origin, members)
        except TaskError:
            if self._offline:
                raise
        # Several tasks share a package, and an index that is away takes long to say so.
        if origin.package in self._failed:
            raise self._failed[origin.package]
        tell(f"downloading {origin.package} {origin.version}")
        try:
            self._download(origin, members[0])
            return self._opened(origin, members)
        except TaskError as error:
            self._failed[origin.package] = error
            raise

    def _opened(self, origin: Origin, members: list[Member]) -> list[bytes]:
        if origin.debian:
            return debian.from_archive(members, self._folder)
        return [from_wheel(member, self._folder) for member in members]

    def _download(self, origin: Origin, member: Member) -> None:
        """Only a whole download enters the cache, where it replaces a damaged copy."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".downloading-", dir=self._folder) as scratch:
                (debian.download_archive if origin.debian else download_wheel)(member, Path(scratch))
                pattern = (
                    f"{origin.package}_*.deb" if origin.debian else f"{origin.package}-{origin.version}-*"
                )
                for damaged in self._folder.glob(pattern):
                    damaged.unlink(missing_ok=True)
                for file in Path(scratch).iterdir():
                    file.replace(self._folder / file.name)
        except OSError as error:
            raise TaskError(
                f"{self._folder} cannot hold downloads: {error.strerror}; set XDG_CACHE_HOME to a writable folder"
            ) from error


def _cache() -> Path:
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (configured if configured.is_absolute() else Path.home() / ".cache") / "mlproctor/packages"
