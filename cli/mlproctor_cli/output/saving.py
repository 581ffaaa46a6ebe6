"""Writing a file so that it is replaced only by a whole one."""

import json
import uuid
from pathlib import Path

from mlproctor_cli.output.errors import CommandError


def save_json(path: Path, document: object) -> None:
    save_text(path, json.dumps(document, indent=1, allow_nan=False) + "\n")


def save_text(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():
        raise CommandError(f"{path} is a folder or a device; name a file")
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(text.encode())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}") from None
