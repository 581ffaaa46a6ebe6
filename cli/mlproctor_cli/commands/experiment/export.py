"""A bundle on disk. A file is replaced only by a whole one."""

from pathlib import Path

from mlproctor._admin.resource import Document
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.saving import save_json
from mlproctor_cli.output.terminal import complain
from mlproctor_scoring.spec import Tier


def write_bundle(bundle: Document, out: Path, folder: Path | None) -> list[Path]:
    """Gives the paths of the files beside the bundle."""
    parts = (
        {folder / f"{name}.json": bundle[name] for name in ("manifest", "tasks", "results")} if folder else {}
    )
    if out.resolve() in {path.resolve() for path in parts}:
        raise CommandError(f"--files would write over {out}; give the bundle another name")
    for path, document in ({out: bundle} | parts).items():
        save_json(path, document)
    if parts and not bundle["tasks"]:
        complain("No task that counts has a board, so those three files hold nothing to aggregate")
    elif parts and {task["tier"] for task in bundle["tasks"]} != set(Tier):
        complain("It lacks a tier, so give `proctor score aggregate-experiment` the flag --partial-tiers")
    return list(parts)
