"""Ends a job that has no GPU, but has been passed one over a Unix socket by a neighbour that does."""

import math
import time
from collections.abc import Callable

from mlproctor_sandbox.host.open_files import HAS_HANDLE, NO_HANDLE

# Programs pass each other files all the time, and one that is still loading can leave them waiting for seconds.
_DOUBT_SECONDS = 30
_PAUSE_SECONDS = 1


class GpuWatch:
    def __init__(self) -> None:
        self.cleared_at = -math.inf
        """When the last look began that found nothing."""
        self._doubted_since = math.inf
        self._looked_at, self._wanted_at = -math.inf, math.inf

    def begin(self, since: float) -> None:
        """Look soon, unless a look has begun since then, and every second afterwards."""
        self._wanted_at = since
        # So jobs that pass the device on to ever newer ones gain no time.
        if self.cleared_at < since:
            self._doubted_since = min(self._doubted_since, since)

    def look(self, handles: Callable[[], int]) -> str | None:
        """Why the job must end, if it must."""
        now = time.monotonic()
        is_due = self._looked_at < self._wanted_at or now > self._looked_at + _PAUSE_SECONDS
        if now < self._wanted_at or not is_due:
            return None
        self._looked_at = now
        found = handles()
        if found == HAS_HANDLE:
            return (
                "the job was killed for holding another job's GPU; to use a GPU, start the job with the "
                "`gpu` option"
            )
        if found == NO_HANDLE:
            self.cleared_at, self._doubted_since = now, math.inf
        else:
            self._doubted_since = min(self._doubted_since, now)
        if now < self._doubted_since + _DOUBT_SECONDS:
            return None
        return (
            f"the job was killed, since for {_DOUBT_SECONDS} s it may have been holding another job's GPU: "
            "it left descriptors unread in a socket, or its open files could not be listed"
        )
