"""The sizes of blobs that were in the store a moment ago."""

import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Mapping

# Far less than the time for which the collector holds what it has set aside.
_SECONDS = 900
_MOST = 500_000


class Recent:
    def __init__(self) -> None:
        self._seen: OrderedDict[str, tuple[int, float]] = OrderedDict()
        self._lock = threading.Lock()

    def note(self, sizes: Mapping[str, int]) -> None:
        with self._lock:
            for sha256, size in sizes.items():
                self._seen[sha256] = size, time.monotonic() + _SECONDS
                self._seen.move_to_end(sha256)
            self._forget()

    def sizes(self, hashes: Collection[str]) -> dict[str, int]:
        with self._lock:
            self._forget()
            return {sha256: self._seen[sha256][0] for sha256 in hashes if sha256 in self._seen}

    def _forget(self) -> None:
        now = time.monotonic()
        while self._seen and (len(self._seen) > _MOST or next(iter(self._seen.values()))[1] < now):
            self._seen.popitem(last=False)
