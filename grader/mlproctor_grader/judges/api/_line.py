"""The judge's line to the grader: a pipe in its own work folder, one JSON pair to a line."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

WORK = Path(os.environ.get("PROCTOR_WORK", "/work"))
OURS = WORK / ".proctor"
ORDERS: dict[str, Any] = json.loads(os.environ.get("PROCTOR_JUDGE", "{}"))


def tell(subject: str, detail: str) -> None:
    with open(OURS / "line", "w", encoding="ascii") as line:
        line.write(json.dumps([subject, detail]) + "\n")


def conclude(subject: str, detail: str) -> NoReturn:
    """Say the last word. No handler in the judge can catch this and go on."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    tell(subject, detail)
    os._exit(0)
