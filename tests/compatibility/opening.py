"""Opening a release's fixtures with the current code."""

import contextlib
import json
import sys
import tarfile
from datetime import UTC, datetime, timedelta

import pytest

from tests.compatibility.stored import answer
from tests.support import service as support

# The real command, on the day after the fixtures were made, so that their runs and tokens never grow old.
A_DAY_LATER = """#!{python}
import datetime
from mlproctor_cli.main import main
from mlproctor_controller.storage.database import Database

now = Database.now
Database.now = lambda *given: now(*given) + datetime.timedelta(seconds={shift})
main()
"""


def unpacked(release, folder):
    with tarfile.open(release / "home.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    return folder


@contextlib.contextmanager
def serving(folder, home, manifest):
    shift = datetime.fromisoformat(manifest["made_at"]) + timedelta(days=1) - datetime.now(UTC)
    (launcher := folder / "proctor").write_text(
        A_DAY_LATER.format(python=sys.executable, shift=shift.total_seconds())
    )
    launcher.chmod(0o700)
    service = support.Service(folder, home=folder / home, starter_tasks=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(support, "PROCTOR", str(launcher))
        service.start()
    try:
        # Asked before any test has changed something.
        service.then = json.loads((folder / "answers.json").read_text())
        service.changes = [
            each
            for route, old in service.then.items()
            for each in differences(old, answer(service, route), route)
        ]
        yield service
    finally:
        service.stop()
    assert "Traceback" not in service.log.read_text(), service.log.read_text()


def differences(old, new, place):
    """A later release may add fields. A report's sentences may be reworded, and its last digits may move."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from (
                differences(value, new[key], f"{place} {key}") if key in new else [f"{place} lacks {key}"]
            )
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place} {at}")
    elif old != new:
        is_prose = isinstance(old, str) and isinstance(new, str) and " " in old
        is_close = isinstance(old, float) and new == pytest.approx(old)
        if not ("report" in place.split()[0] and (is_prose or is_close)):
            yield f"{place} was {old!r}, and is {new!r}"


def verified(file, keys):
    ended = support.proctor("verify", file, "--key", keys, "--json")
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)
