"""Sending the files that the service lacks, and saying how far that is."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mlproctor_catalog.files.progress import Progress
from mlproctor_controller.schemas import frames


class Upload(NamedTuple):
    body: Iterator[bytes]
    headers: dict[str, str]
    files: list[Path]


def in_requests(by_hash: Mapping[str, Path], missing: Sequence[str], progress: Progress) -> Iterator[Upload]:
    files = [by_hash[sha256] for sha256 in missing]
    sent, total = 0, sum(file.stat().st_size for file in files)

    def body(some: list[Path]) -> Iterator[bytes]:
        nonlocal sent
        for chunk in frames.pack_files(some):
            if total > frames.CHUNK:
                progress("uploading", min(sent, total), total)
            yield chunk
            sent += len(chunk)

    for some, headers in frames.in_requests(files, missing):
        yield Upload(body(some), headers, some)
