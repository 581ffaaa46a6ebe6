"""A bundle on disk. A file is replaced only by a whole one."""

from pathlib import Path
from typing import Any

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.saving import save_json


def write_bundle(bundle: Any, out: Path, folder: Path | None) -> list[Path]:
    """Gives the paths of the files beside the bundle."""
    parts = (
        {folder / f"{name}.json": bundle[name] for name in ("manifest", "tasks", "results")} if folder else {}
    )
    if out.resolve() in {path.resolve() for path in parts}:
        raise CommandError(f"--files would write over {out}; give the bundle another name")
    for path, document in ({out: bundle} | parts).items():
        save_json(path, document)
    return list(parts)
