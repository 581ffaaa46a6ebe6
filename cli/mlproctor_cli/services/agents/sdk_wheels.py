"""Wheels of the SDK and of what it needs, made from this installation with no network."""

import zipfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path, PurePosixPath

import mlproctor
from mlproctor_sandbox.runtimes import python

REQUIREMENTS = ("httpx", "pydantic")
RANGES = ("httpx>=0.27,<1", "pydantic>=2.7,<3")
"""As the SDK's own distribution has them."""


def sdk_files() -> dict[PurePosixPath, Path]:
    """The SDK alone: the rest of mlproctor holds the starter tasks' labels."""
    package = Path(mlproctor.__file__).parent
    return {PurePosixPath(file.relative_to(package.parent)): file for file in python.files_under(package)}


def write_sdk(folder: Path) -> None:
    _write(folder / f"mlproctor_sdk-{mlproctor.__version__}-py3-none-any.whl", sdk_files().items())


def write_requirements(folder: Path) -> None:
    """They suit only a Python and a machine like this one."""
    for name, found in python.closure(REQUIREMENTS, metadata.distribution, python.OWN).items():
        tags = [
            line[4:].strip()
            for line in (found.read_text("WHEEL") or "").splitlines()
            if line.startswith("Tag:")
        ]
        tag = max(tags, default="py3-none-any")
        _write(folder / f"{name.replace('-', '_')}-{found.version}-{tag}.whl", python.package_files(found))


def pinned_requirements() -> list[str]:
    return [f"{name}=={metadata.version(name)}" for name in REQUIREMENTS]


def _write(wheel: Path, files: Iterable[tuple[PurePosixPath, Path]]) -> None:
    """With no times and no compression, so that the same files give the same hash anywhere."""
    wheel.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for place, file in sorted(files):
            archive.writestr(zipfile.ZipInfo(str(place)), file.read_bytes())
