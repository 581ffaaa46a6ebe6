"""Where the storage commands find an embedded home's or a cluster's state."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from pydantic import SecretStr

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import database
from mlproctor_cli.services.embedded.home import Home
from mlproctor_cli.services.process import load
from mlproctor_controller.log import signing
from mlproctor_controller.maintenance import backups
from mlproctor_controller.settings import Settings
from mlproctor_controller.storage.context import Controller

GRADER = "grader"
LOG_SECRET = "log.secret"
# The grader drops an upload once it has saved the verdict, so in this order one of the two is always taken.
_GRADER_PARTS = ("uploads", "submissions", "answers")


class _NoQueues:
    """Storage is worked on without a queue. The sweeper publishes whatever is waiting."""

    def publish(self, subject: str) -> None:
        pass


def chosen_home(named: Path | None) -> Home | None:
    """None for a cluster."""
    if named is None and not (os.environ.get("PROCTOR_DATABASE_URL") or os.environ.get("PROCTOR_BLOB_URL")):
        if not os.environ.get("PROCTOR_HOME"):
            raise CommandError(
                "name an embedded service's folder with --home, or set PROCTOR_DATABASE_URL and PROCTOR_BLOB_URL"
            )
        named = Path(os.environ["PROCTOR_HOME"])
    return Home(named.expanduser().absolute()) if named else None


@contextlib.contextmanager
def existing(home: Home | None) -> Iterator[Controller]:
    if home and not (home.controller / "state.db").is_file():
        raise CommandError(f"{home.root} is not a service's home; name the folder that `proctor serve` uses")
    with _opened(home) as controller:
        if not controller.database.is_up_to_date():
            raise CommandError(
                "the database does not have this release's schema; use the release that the service runs"
            )
        yield controller


@contextlib.contextmanager
def empty(home: Home | None, grader: Path | None) -> Iterator[Controller]:
    with contextlib.ExitStack() as stack:
        if home:
            stack.enter_context(backups.filling(home.root))
        if grader:
            stack.enter_context(backups.filling(grader))
        if home:
            stack.enter_context(home.held())
        yield stack.enter_context(_opened(home))


def extras_to_take(home: Home | None, grader: Path | None) -> dict[str, Path]:
    extras = {name: path for name, path in _secrets(home).items() if path.is_file()}
    if grader is None:
        return extras
    if not all((grader / part).is_dir() for part in _GRADER_PARTS):
        raise CommandError(f"{grader} is not a grader's folder, or this user may not read it")
    for part in _GRADER_PARTS:
        os.listdir(grader / part)  # an unreadable folder must not pass for an empty one
    return extras | {f"{GRADER}/{part}": grader / part for part in _GRADER_PARTS}


def extras_to_place(manifest: backups.Manifest, home: Home | None, grader: Path | None) -> dict[str, Path]:
    if grader and GRADER not in manifest.extras:
        raise CommandError("this backup was made without --grader, so it has nothing for a grader's folder")
    grader = grader or (home.grader if home else None)
    places = _secrets(home) | ({GRADER: grader} if grader else {})
    return {name: place for name, place in places.items() if name in manifest.extras}


def notes(controller: Controller, source: Path, placed: dict[str, Path]) -> list[str]:
    """What is still to be done before the restored service is whole."""
    found = []
    if GRADER not in placed:
        found.append("no labels were restored; keep the grader's folder, or add each task again")
    settings = controller.settings
    if LOG_SECRET in placed and not settings.log_secret.get_secret_value():
        secret = SecretStr(placed[LOG_SECRET].read_text(errors="replace").strip())
        controller.settings = settings.model_copy(update={"log_secret": secret})
    with controller.read() as tx:
        if signing.keys(tx) and not signing.can_sign(tx):
            kept = source / LOG_SECRET
            which = f"the text of {kept}" if kept.exists() else "the one that the old service had"
            found.append(f"to sign with the same key, the service's PROCTOR_LOG_SECRET must be {which}")
    return found


def _secrets(home: Home | None) -> dict[str, Path]:
    return {LOG_SECRET: home.controller / LOG_SECRET, "operator.token": home.token_file} if home else {}


def _opened(home: Home | None) -> contextlib.AbstractContextManager[Controller]:
    return database.using(Controller(_settings(home), _NoQueues()))


def _settings(home: Home | None) -> Settings:
    if home is None:
        return load(Settings)
    url = sa.URL.create("sqlite", database=str(home.controller / "state.db"))
    return load(Settings, database_url=url, blob_url=str(home.controller / "blobs"))
