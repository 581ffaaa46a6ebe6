"""The device nodes that a job gets."""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from mlproctor_sandbox.host.driver import GpuFault
from mlproctor_sandbox.host.owned_folders import abandoned, claim

DEV = Path("/dev")
_STANDARD = ("full", "null", "random", "tty", "urandom", "zero")
_MODPROBE_SECONDS = 60


class Devices:
    """A root service's jobs own the host's nodes and could chmod them, so each job gets copies.

    That takes CAP_MKNOD, and a cache or temporary folder that is not mounted `nodev`.
    """

    def __init__(self, scratch: Path) -> None:
        self._copies_in = None
        if any((DEV / name).stat().st_uid == os.geteuid() for name in _STANDARD):
            self._copies_in = next(filter(self._holds_nodes, [scratch, Path(tempfile.gettempdir())]), None)
        if self._copies_in:
            for leftover in abandoned(self._copies_in):
                shutil.rmtree(leftover, ignore_errors=True)

    def options(self, gpu: int | None, held: ExitStack) -> list[str]:
        """bubblewrap's options for /dev, good until `held` closes."""
        names = [] if gpu is None else self._nvidia_nodes(gpu)
        source = DEV
        if self._copies_in:
            names += _STANDARD
            source = self._copy(names, self._copies_in, held)
        options = ["--dev", "/dev"]
        for name in names:
            options += ["--dev-bind", str(source / name), f"/dev/{name}"]
        return options

    def _nvidia_nodes(self, gpu: int) -> list[str]:
        if not (DEV / "nvidia-uvm").exists() and (modprobe := shutil.which("nvidia-modprobe")):
            # After a boot, the first program to use CUDA runs this. It is setuid, so no job could.
            with suppress(subprocess.TimeoutExpired):
                subprocess.run([modprobe, "-u", "-c=0"], capture_output=True, timeout=_MODPROBE_SECONDS)
        needed = [f"nvidia{gpu}", "nvidiactl", "nvidia-uvm"]
        for name in needed:
            if not (DEV / name).is_char_device():
                raise GpuFault(
                    f"{DEV / name} does not exist; load the NVIDIA driver and its nvidia-uvm module, "
                    "or leave the GPU out of CUDA_VISIBLE_DEVICES"
                )
        return needed + ["nvidia-uvm-tools"] * (DEV / "nvidia-uvm-tools").exists()

    def _copy(self, names: Sequence[str], parent: Path, held: ExitStack) -> Path:
        folder = claim(parent, held)
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        for name in names:
            os.mknod(folder / name, stat.S_IFCHR | 0o666, (DEV / name).stat().st_rdev)
        return folder

    def _holds_nodes(self, parent: Path) -> bool:
        with suppress(OSError), ExitStack() as held:
            (self._copy(["null"], parent, held) / "null").read_bytes()
            return True
        return False
