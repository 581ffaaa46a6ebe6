"""What the isolating sandboxes agree on about a job's file systems."""

import os
import resource
from collections.abc import Sequence
from pathlib import Path

from mlproctor_sandbox.interface import Command, Limits

_PAGE_BYTES = resource.getpagesize()
# Each mount adds to the time that a job takes to start.
_READ_ONLY_MOUNTS = 64
_BYTES_AROUND_A_FILE = 8192
AGENT_HOME_BYTES = 64 * 2**20


def tmp_bytes(limits: Limits) -> int:
    return min(limits.disk_bytes, limits.memory_bytes)


def most_block_bytes(limits: Limits) -> int:
    """What /work and /tmp may take of the disk together. Some file systems reserve as much again as a file holds."""
    return 2 * (limits.disk_bytes + tmp_bytes(limits) + limits.files * _BYTES_AROUND_A_FILE) + 2**30


def scratch_sizes(command: Command, *, own_tmp: bool) -> dict[str, int]:
    """The folders that are held in memory."""
    limits = command.limits
    sizes = {**({"/tmp": tmp_bytes(limits)} if own_tmp else {}), "/dev/shm": limits.shm_bytes}
    if command.agent and command.agent.own_home:
        sizes["/home"] = AGENT_HOME_BYTES
    return {target: whole_pages(size) for target, size in sizes.items()}


def whole_pages(size: int) -> int:
    """As the kernel counts them, and never 0, which to tmpfs means no limit."""
    return max(1, -(-size // _PAGE_BYTES)) * _PAGE_BYTES


def largest_file(limits: Limits) -> int:
    """One byte more than the quota, so that a file which hits this limit is seen to be over it."""
    return max(limits.disk_bytes, limits.shm_bytes) + 1


def mountable(work: Path, read_only: Sequence[str]) -> list[str]:
    """Those of the files that can be mounted read-only, the nearest to the top first."""
    chosen = sorted(read_only, key=lambda path: (path.count("/"), path))[:_READ_ONLY_MOUNTS]
    top = work.resolve() if chosen else work
    # A mount follows links, which could bring in a file of the host.
    return [
        path
        for path in chosen
        if os.path.isfile(file := top / path) and file.resolve() == file and file.is_relative_to(top)
    ]


def read_only_files(command: Command) -> dict[str, Path]:
    """By place in the sandbox, for a command that a workstation has admitted."""
    return {f"/work/{path}": command.work.resolve() / path for path in command.read_only}


def hidden_under(source: Path, hide: Sequence[Path]) -> list[Path]:
    """The paths that have to be masked when `source` is mounted."""
    depth = len(source.parts)
    return [
        path for path in hide if path.parts[depth:] and path.parts[:depth] == source.parts and path.exists()
    ]
