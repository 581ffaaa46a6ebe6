"""Writing a file whole or not at all. Every package may import this module, which imports nothing of ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(
    path: Path, *, mode: int = 0o666, durable: bool = False, drafts: Path | None = None
) -> Iterator[BinaryIO]:
    """A draft that replaces `path` when the block ends. If the block raises, `path` stays as it was.

    The draft has `mode`, less the umask, from the start. It lies beside `path`, or in the folder `drafts` on the
    same file system. A `durable` file and its name are on the disk when the block ends.
    """
    draft = (drafts or path.parent) / f".{os.urandom(16).hex()}.part"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with open(descriptor, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(descriptor)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
