"""Has pip resolve and download an agent's Python packages. None of their code runs."""

import os
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from mlproctor._admin.agents import PackageTarget
from mlproctor_cli.output.errors import CommandError
from mlproctor_sandbox.interface import Content
from mlproctor_sandbox.runtimes.packages import is_ours

# A wheel may require a source archive by its URL, which pip would build whatever --only-binary says.
_PIP_THAT_STARTS_NOTHING = """
import runpy, sys

def forbid(event, arguments):
    if event == "subprocess.Popen":
        raise PermissionError("a package would have to be built from source")

sys.addaudithook(forbid)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_PIP_LINES = 12


def download(
    requirements: Sequence[str], alone: Sequence[str], target: PackageTarget, folder: Path, scratch: Path
) -> Content:
    """Those that come `alone` bring no dependencies. Gives what the wheels unpack to."""
    python = _python_with_pip(scratch)
    if requirements:
        _pip(python, ["--dest", str(folder), *requirements], target, scratch)
    if alone:
        _pip(python, ["--dest", str(folder), "--no-deps", *alone], target, scratch)
    size = files = 0
    seen: dict[str, str] = {}
    for wheel in sorted(folder.iterdir()):
        name = wheel.name.partition("-")[0].lower()
        if is_ours(name):
            raise CommandError(
                f"{name} is refused, because mlproctor includes the labels of its tasks; for the SDK, write sdk = true"
            )
        if (other := seen.setdefault(name, wheel.name)) != wheel.name:
            raise CommandError(
                f"the packages need both {other} and {wheel.name}; pin the same version in both lists"
            )
        try:
            with zipfile.ZipFile(wheel) as archive:
                members = archive.infolist()
        except zipfile.BadZipFile as error:
            raise CommandError(f"{wheel.name} is not a wheel: {error}") from None
        size, files = size + sum(each.file_size for each in members), files + len(members)
    return Content(size, files)


def _pip(python: str, arguments: list[str], target: PackageTarget, scratch: Path) -> None:
    """pip reads the user's own configuration."""
    newest = int(target.glibc.split(".")[1])
    platforms = [*(f"manylinux_2_{minor}" for minor in range(newest, 4, -1)), "manylinux2014", "linux"]
    options = [
        *("--only-binary=:all:", "--no-input", "--progress-bar=off", "--disable-pip-version-check"),
        *("--implementation=cp", f"--python-version={target.python}"),
        *(f"--platform={each}_{target.machine}" for each in platforms),
    ]
    done = subprocess.run(
        [python, "-P", "-c", _PIP_THAT_STARTS_NOTHING, "download", *options, *arguments],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        said = [line for line in done.stdout.splitlines() if line.strip()]
        first = next((at for at, line in enumerate(said) if line.lstrip().upper().startswith("ERROR")), 0)
        raise CommandError(
            f"pip could not get the agent's packages as wheels for Python {target.python} on {target.machine}:\n"
            + "".join(f"  {line[:400]}\n" for line in said[first:][-_PIP_LINES:])
            + "Check the names and versions. A package is never built, since that would run its code. If one has no "
            "wheel, make one with `pip wheel` and name its folder in PIP_FIND_LINKS, or use packages_without_deps"
        )


def _python_with_pip(scratch: Path) -> str:
    """uv makes environments without pip."""
    if find_spec("pip"):
        return sys.executable
    if subprocess.run([sys.executable, "-m", "venv", scratch / "pip"], capture_output=True).returncode == 0:
        return str(scratch / "pip/bin/python")
    raise CommandError("an agent's Python packages are fetched with pip; install it beside mlproctor")
