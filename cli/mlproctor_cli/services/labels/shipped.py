"""The copies of the starter tasks' labels that installing mlproctor leaves on a machine."""

import glob
import json
import os
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import mlproctor_catalog
from mlproctor_cli.services import user_state

PACKAGE = "mlproctor_catalog"
_PRIVATE = "builders/starter/*/*/private"
_ARCHIVES = ("mlproctor-*.whl", "mlproctor-*.tar.gz")


def in_package(package: Path) -> Iterator[Path]:
    yield from _matches(package, _PRIVATE)
    if package.parent.name == "catalog":  # a clone
        clone = package.parent.parent
        yield clone / "deploy/compose/.env"  # the operator's token
        for copy in (f"build/lib/{PACKAGE}", f".venv/lib/*/site-packages/{PACKAGE}"):
            yield from _matches(clone, f"{copy}/{_PRIVATE}")
        yield from _matches(clone, *(f"dist/{name}" for name in _ARCHIVES))


def everywhere() -> Iterator[Path]:
    yield from in_package(Path(mlproctor_catalog.__file__).parent)
    for source in sources():
        yield from [source] if os.path.isfile(source) else in_package(source / "catalog" / PACKAGE)
    cache = user_state.caches()
    yield cache / "mlproctor/packages"  # the data sets that the starter and practice tasks are made from
    uv, pip = (Path(os.environ.get(f"{tool.upper()}_CACHE_DIR") or cache / tool) for tool in ("uv", "pip"))
    for package in _matches(uv, f"archive-v*/*/{PACKAGE}", f"git-v*/checkouts/*/*/catalog/{PACKAGE}"):
        yield from in_package(package)
    yield from _matches(uv, *(f"sdists-v*/{'*/' * depth}{_ARCHIVES[0]}" for depth in (3, 4)))
    yield from _matches(pip, f"wheels/*/*/*/*/{_ARCHIVES[0]}")


def sources() -> Iterator[Path]:
    """The clone or the archive that it was installed from, by the record that installers keep (PEP 610)."""
    for distribution in metadata.distributions(name="mlproctor"):
        source = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
        if source.scheme == "file":
            yield Path(unquote(source.path))


def _matches(folder: Path, *patterns: str) -> Iterator[Path]:
    return (folder / name for pattern in patterns for name in glob.glob(pattern, root_dir=folder))
