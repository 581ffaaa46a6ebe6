"""The NVIDIA devices that this process may hand out, as nvidia-smi reports them."""

import os
import re
import shutil
import subprocess
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from mlproctor_sandbox.interface import Gpu, SandboxError

_QUERY_SECONDS = 60
_NO_DEVICES = "No devices were found"
_WITHOUT = "To work without GPUs, set CUDA_VISIBLE_DEVICES to an empty string"
# CUDA reads a list up to its first invalid entry. These are the ones that people and Slurm use on purpose.
_END_OF_LIST = ("", "-1", "none", "NoDevFiles")


def gpus() -> list[Gpu]:
    """Empty without nvidia-smi. Raises SandboxError if it is broken, or a variable names no usable device."""
    program = shutil.which("nvidia-smi")
    granted, chosen = _entries("NVIDIA_VISIBLE_DEVICES"), _entries("CUDA_VISIBLE_DEVICES")
    if program is None or [] in (granted, chosen):
        return []
    devices = _query(program)
    if granted and not _already_applied(granted, devices):
        devices = _select(devices, granted, "NVIDIA_VISIBLE_DEVICES")
    if chosen:
        devices = _select(devices, chosen, "CUDA_VISIBLE_DEVICES")
    return list(map(_gpu, devices))


def _entries(variable: str) -> list[str] | None:
    if variable not in os.environ:
        return None
    entries = [entry.strip().rpartition("=")[2] for entry in os.environ[variable].split(",")]
    return entries[: next((at for at, entry in enumerate(entries) if entry in _END_OF_LIST), None)]


def _already_applied(granted: list[str], devices: list[Element]) -> bool:
    """In a container nvidia-smi lists only what was granted, renumbered, and the variable keeps the host's numbers."""
    if all(map(str.isdecimal, granted)):
        return len(set(granted)) == len(devices)
    # Devices that arrive through CDI leave `void` here, and those that arrive as mounts leave a path.
    return granted in (["all"], ["void"]) or granted[0].startswith("/")


def _query(program: str) -> list[Element]:
    # The lighter --query-gpu has no field for the minor number.
    try:
        answer = subprocess.run(
            [program, "-q", "-x"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_QUERY_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _broken(str(error)) from error
    if answer.returncode != 0:
        said = " ".join((answer.stdout + answer.stderr).decode(errors="replace").split())
        if said == _NO_DEVICES:
            return []
        raise _broken(f"status {answer.returncode}: {said[-300:] or 'no message'}")
    try:
        report = ElementTree.fromstring(answer.stdout)
    except ElementTree.ParseError as error:
        raise _broken(f"its report is not XML: {error}") from error
    if report.tag != "nvidia_smi_log":
        raise _broken("its report is not an nvidia_smi_log")
    return report.findall("gpu")


def _select(devices: list[Element], entries: list[str], variable: str) -> list[Element]:
    selected = []
    for entry in entries:
        if entry.isdecimal():
            matches = devices[int(entry) : int(entry) + 1]
        else:
            matches = [device for device in devices if _text(device, "uuid").startswith(entry)]
        if len(matches) != 1:
            known = ", ".join(_text(device, "uuid") for device in devices) or "none"
            raise SandboxError(
                f"{variable} holds {entry!r}, which does not name one whole GPU; nvidia-smi lists {known}"
            )
        selected += matches
    return list(dict.fromkeys(selected))


def _gpu(device: Element) -> Gpu:
    uuid, model, minor = (_text(device, field) for field in ("uuid", "product_name", "minor_number"))
    memory = re.fullmatch(r"(\d+) MiB", _text(device, "fb_memory_usage/total"))
    if _text(device, "mig_mode/current_mig") == "Enabled":
        raise SandboxError(
            f"{uuid} is split by MIG, and a job needs a whole GPU; list the others in CUDA_VISIBLE_DEVICES"
        )
    if not (uuid.startswith("GPU-") and model and memory):
        raise _broken(f"it gives no UUID, name or memory size for the device at {device.get('id')}")
    return Gpu(uuid, model, int(memory[1]), int(minor) if minor.isdecimal() else -1)


def _text(device: Element, field: str) -> str:
    return device.findtext(field, "").strip()


def _broken(reason: str) -> SandboxError:
    return SandboxError(f"nvidia-smi failed ({reason}). Check the NVIDIA driver. {_WITHOUT}")
