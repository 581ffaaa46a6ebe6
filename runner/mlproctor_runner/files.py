"""The files that the runner keeps."""

import json
from collections.abc import Iterable
from pathlib import Path

from mlproctor._atomic import atomic_write
from mlproctor_runner.errors import RunnerError


def save_json_lines(path: Path, documents: Iterable[object]) -> None:
    """One line for each document. Half of such a file would look like a whole one, so it gets its name last."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.writelines(json.dumps(each, allow_nan=False).encode() + b"\n" for each in documents)
    except OSError as error:
        raise RunnerError(f"{path} cannot be written: {error.strerror}; run this command again") from None
