"""What a job's processes are using now, read from a /proc. Where there is none, nothing is found."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mlproctor_sandbox.host.open_files import gpu_handles, names_in, unlinked_bytes

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Positions in /proc/PID/stat, counted from the field after the program's name.
_STATE, _SESSION, _TIMES, _THREADS, _RESIDENT = 0, 3, slice(11, 15), 17, 21


@dataclass(frozen=True)
class Reading:
    cpu_seconds: float = 0
    memory_bytes: int = 0
    tasks: int = 0


class Unlinked(NamedTuple):
    """Files that are deleted but still open, which no scan would find."""

    work_bytes: int = 0
    tmp_bytes: int = 0


@dataclass(frozen=True)
class ProcessTree:
    proc: Path
    session: int | None = None
    """Picks the job out of a /proc that lists other processes too."""
    tmp: str = "/tmp"
    """As the job names it."""

    def read(self) -> Reading:
        members = list(self._members())
        ticks = sum(int(count) for _, fields in members for count in fields[_TIMES])
        memory = sum(_memory_bytes(folder, fields) for folder, fields in members)
        return Reading(ticks / _TICKS_PER_SECOND, memory, sum(int(fields[_THREADS]) for _, fields in members))

    def living(self) -> list[int]:
        return [int(folder.name) for folder, fields in self._members() if fields[_STATE] not in (b"Z", b"X")]

    def kill_largest(self) -> bool:
        """As the kernel does for memory, but never the first process. False if there was none to kill."""
        others = [member for member in self._members() if member[0].name != "1"]
        if not others:
            return False
        folder, _ = max(others, key=lambda member: _memory_bytes(*member))
        try:
            handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            finally:
                os.close(handle)
        except (FileNotFoundError, ProcessLookupError):
            return True
        except (AttributeError, OSError):  # This kernel, or this build of Python, is too old for that.
            return False
        return True

    def unlinked(self, device: int) -> Unlinked:
        return Unlinked(*unlinked_bytes(self._folders(), device, self.tmp))

    def gpu_handles(self) -> int:
        return gpu_handles(self._folders())

    def _folders(self) -> list[str]:
        return [str(folder) for folder, _ in self._members()]

    def _members(self) -> Iterator[tuple[Path, list[bytes]]]:
        for name in filter(str.isdigit, names_in(str(self.proc))):
            with suppress(OSError):
                fields = (self.proc / name / "stat").read_bytes().rpartition(b")")[2].split()
                if fields and self.session in (None, int(fields[_SESSION])):
                    yield self.proc / name, fields


def _memory_bytes(folder: Path, fields: list[bytes]) -> int:
    """The process's share of its pages, so that forked workers are not each charged for the same ones."""
    try:
        lines = (folder / "smaps_rollup").read_bytes().splitlines()
    except PermissionError:
        return int(fields[_RESIDENT]) * _PAGE_BYTES
    except OSError:
        return 0
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(b"Pss:"))
