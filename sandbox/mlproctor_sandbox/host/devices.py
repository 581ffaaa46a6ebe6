"""The device nodes that a job gets."""

import os
import shutil
import stat
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from mlproctor_sandbox.host.owned_folders import abandoned, claim
from mlproctor_sandbox.interface import SandboxError

_STANDARD = ("full", "null", "random", "tty", "urandom", "zero")
_NVIDIA_CONTROL = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")


class Devices:
    """A root service's jobs own the host's nodes and could chmod them, so each job gets copies."""

    def __init__(self, scratch: Path, dev: Path = Path("/dev")) -> None:
        self._dev = dev
        self._copies_in = None
        if any((dev / name).stat().st_uid == os.geteuid() for name in _STANDARD):
            self._copies_in = next(filter(self._holds_nodes, [scratch, Path(tempfile.gettempdir())]), None)
        if self._copies_in:
            for leftover in abandoned(self._copies_in):
                shutil.rmtree(leftover, ignore_errors=True)

    def options(self, gpu: int | None, held: ExitStack) -> list[str]:
        """bubblewrap's options for /dev, good until `held` closes."""
        names = [] if gpu is None else self._nvidia_nodes(gpu)
        source = self._dev
        if self._copies_in:
            names += _STANDARD
            source = self._copy(names, self._copies_in, held)
        options = ["--dev", "/dev"]
        for name in names:
            options += ["--dev-bind", str(source / name), f"/dev/{name}"]
        return options

    def _nvidia_nodes(self, gpu: int) -> list[str]:
        for name in (f"nvidia{gpu}", "nvidiactl"):
            if not (self._dev / name).is_char_device():
                raise SandboxError(
                    f"GPU {gpu} was granted but {self._dev / name} does not exist; "
                    "load the NVIDIA driver, or take the GPU out of this worker's settings"
                )
        return [f"nvidia{gpu}", *(name for name in _NVIDIA_CONTROL if (self._dev / name).exists())]

    def _copy(self, names: Sequence[str], parent: Path, held: ExitStack) -> Path:
        folder = claim(parent, held)
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        for name in names:
            os.mknod(folder / name, stat.S_IFCHR | 0o666, (self._dev / name).stat().st_rdev)
        return folder

    def _holds_nodes(self, parent: Path) -> bool:
        with suppress(OSError), ExitStack() as held:
            (self._copy(["null"], parent, held) / "null").read_bytes()
            return True
        return False
