"""Taking little room on a disk. Every package may import this module, which imports nothing of ours."""

import os
from typing import IO

_BLOCK = bytes(4096)


def write_sparse(file: IO[bytes], chunk: bytes | bytearray | memoryview) -> None:
    """Append to a file on disk, leaving a hole for each block of zeros."""
    data = bytes(chunk)
    if data == bytes(len(data)):
        file.truncate(file.seek(len(data), os.SEEK_CUR))
    elif _BLOCK not in data:
        file.write(data)
    else:
        for start in range(-(file.tell() % len(_BLOCK)), len(data), len(_BLOCK)):
            piece = data[max(0, start) : start + len(_BLOCK)]
            if _BLOCK.startswith(piece):
                file.seek(len(piece), os.SEEK_CUR)
            else:
                file.write(piece)
        file.truncate()
