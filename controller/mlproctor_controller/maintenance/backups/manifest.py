"""What a backup holds. The manifest is written last, so a folder without one is not a backup."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from mlproctor._errors import Error
from mlproctor_catalog.format.files import file_sha256
from mlproctor_scoring.canonical import canonical_sha256

FORMAT = 1
NAME = "manifest.json"
BLOB_LIST = "blobs.txt"

_Relative = Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")]


class BackupError(Error, OSError):
    """Like the failures of the storage below it, it is one line for the operator."""


class Manifest(BaseModel):
    format: int = FORMAT
    release: str
    revision: str
    """Of the database's schema."""
    made_at: datetime
    rows: dict[str, int]
    blobs: int
    blob_bytes: int
    extras: list[_Relative]
    """Files and folders from outside the database and the blob store."""
    files: dict[_Relative, str]
    """The hash of every file but the blobs, which are named by theirs."""

    def summary(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"files"})

    def describe(self) -> str:
        counts = [
            f"runs {self.rows['runs']}",
            f"log entries {self.rows['log_entries']}",
            f"blobs {self.blobs} ({self.blob_bytes} bytes)",
        ]
        return ", ".join(counts + self.extras)

    def text(self) -> str:
        document = self.model_dump(mode="json")
        return json.dumps(document | {"sha256": canonical_sha256(document)}, indent=1)


def read_manifest(folder: Path) -> Manifest:
    try:
        document = json.loads((folder / NAME).read_bytes())
        if document["format"] > FORMAT:
            raise later_release(folder, document["release"])
        if document.pop("sha256") != canonical_sha256(document):
            raise damaged(folder, f"{NAME} has changed")
        return Manifest.model_validate(document)
    except (FileNotFoundError, NotADirectoryError):
        raise BackupError(
            f"{folder} has no {NAME}: it is not a backup, or the backup did not finish"
        ) from None
    except (ValidationError, ValueError, KeyError, TypeError):
        raise damaged(folder, f"{NAME} cannot be read") from None


def require_intact(folder: Path, manifest: Manifest, name: str) -> None:
    if not (folder / name).is_file():
        raise damaged(folder, f"{name} is missing")
    if file_sha256(folder / name) != manifest.files[name]:
        raise damaged(folder, f"{name} has changed")


def damaged(folder: Path, fault: str) -> BackupError:
    return BackupError(f"the backup in {folder} is damaged: {fault}; use another copy")


def later_release(folder: Path, release: str) -> BackupError:
    return BackupError(f"the backup in {folder} is from a later release ({release}); upgrade mlproctor")


def table_file(table: str) -> str:
    return f"tables/{table}.jsonl.gz"
