"""What the isolating sandboxes agree on about a job's file systems."""

import resource
from collections.abc import Sequence
from pathlib import Path

from mlproctor_sandbox.interface import Command, Limits

_PAGE_BYTES = resource.getpagesize()
# Each mount adds to the time that a job takes to start.
_READ_ONLY_MOUNTS = 64


def scratch_sizes(limits: Limits) -> dict[str, int]:
    sizes = {"/tmp": min(limits.disk_bytes, limits.memory_bytes), "/dev/shm": limits.shm_bytes}
    # Whole pages, as the kernel counts them, and never 0, which to tmpfs means no limit.
    return {target: max(1, -(-size // _PAGE_BYTES)) * _PAGE_BYTES for target, size in sizes.items()}


def largest_file(limits: Limits) -> int:
    """One byte more than the quota, so that a file which hits this limit is seen to be over it."""
    return max(limits.disk_bytes, limits.shm_bytes) + 1


def read_only_files(command: Command) -> dict[str, Path]:
    """By place in the sandbox, the files of /work to mount read-only, those nearest the top first."""
    work = command.work.resolve()
    chosen = sorted(command.read_only, key=lambda path: (path.count("/"), path))[:_READ_ONLY_MOUNTS]
    files = {f"/work/{path}": work / path for path in chosen}
    # A mount follows links, which could bring in a file of the host.
    return {
        place: file
        for place, file in files.items()
        if file.is_file() and file.resolve() == file and file.is_relative_to(work)
    }


def hidden_under(source: Path, hide: Sequence[Path]) -> list[Path]:
    """The paths that have to be masked when `source` is mounted."""
    return [path for path in hide if path != source and path.is_relative_to(source) and path.exists()]
