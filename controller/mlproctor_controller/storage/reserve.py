"""Room that is held back beside an embedded database, since freeing files on a full disk takes a few writes."""

import contextlib
import os
import shutil
from pathlib import Path

from mlproctor_controller.limits import MIB

BYTES = 12 * MIB
_STEP = 4 * MIB


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def fill(self) -> None:
        """Unless room is short."""
        if self._size() < BYTES and self._free() > 3 * BYTES:
            with contextlib.suppress(OSError), self._path.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, BYTES)

    def draw(self) -> None:
        """Give a part back if the disk is full. The rest is for the next try, should something else take that."""
        if (size := self._size()) and self._free() < _STEP // 2:
            os.truncate(self._path, max(0, size - _STEP))

    def _size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def _free(self) -> int:
        return shutil.disk_usage(self._path.parent).free
