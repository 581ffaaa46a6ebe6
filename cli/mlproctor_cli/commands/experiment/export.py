"""A bundle on disk. A file is replaced only by a whole one."""

import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from mlproctor._admin.client import AdminClient
from mlproctor._admin.experiments import Opening
from mlproctor._admin.resource import Document
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.saving import save_json, saving
from mlproctor_cli.output.terminal import complain
from mlproctor_scoring.audit import opened_zip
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
        complain(
            "The experiment does not cover every tier, so give `proctor score aggregate-experiment` the flag "
            "--partial-tiers"
        )
    return list(parts)


def write_opened(admin: AdminClient, experiment: str, out: Path) -> Opening:
    """The file is begun first, so that no opening is logged for a place that cannot be written."""
    with (
        saving(out) as file,
        zipfile.ZipFile(file, "w", strict_timestamps=False) as archive,
        tempfile.TemporaryDirectory(prefix="mlproctor-export-") as scratch,
    ):

        def add(name: str, chunks: Iterable[bytes], sha256: str | None = None) -> None:
            arrived = opened_zip.spool(chunks, spooled := Path(scratch, "file"))
            if sha256 not in (None, arrived):
                raise CommandError(
                    f"{name} arrived with the wrong hash, {arrived}; the service's copy is damaged"
                )
            opened_zip.pack(archive, name, spooled)

        opening = admin.experiments.open_labels(experiment)
        inside = os.environ.get("PROCTOR_GRADER_URL")  # within a cluster, the grader has another address
        for each in opening.answers:  # First, since their grants expire.
            add(opened_zip.labels_name(each.sha256), admin.tasks.fetch_answers(each, inside), each.sha256)
        add(opened_zip.BUNDLE, [json.dumps(admin.experiments.bundle(experiment), indent=1).encode()])
        for task in map(str.encode, opening.tasks):
            add(opened_zip.task_name(hashlib.sha256(task).hexdigest()), [task])
        for sha256 in opening.artifacts:
            add(opened_zip.artifact_name(sha256), admin.audit.artifact(sha256), sha256)
    return opening
