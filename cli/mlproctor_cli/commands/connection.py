"""How a command reaches the service that PROCTOR_URL names, or else the embedded one."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.terminal import complain
from mlproctor_cli.services.embedded.presence import DEFAULT_HOME

if TYPE_CHECKING:
    from mlproctor._admin.client import AdminClient
    from mlproctor_cli.services.embedded.on_demand import OnDemand

Home = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Use the embedded service of this folder, even if PROCTOR_URL is set."),
]


def connect(*, timeout: float = 600, public: bool = False) -> "AdminClient":
    """The client is imported here, so that `--help` need not wait for it. A `public` route needs no token."""
    from mlproctor._admin.client import AdminClient

    return AdminClient.for_public() if public else AdminClient(timeout=timeout)


def embedded_home(named: Path | None = None) -> Path:
    return (named or Path(os.environ.get("PROCTOR_HOME") or DEFAULT_HOME)).expanduser().absolute()


def embedded(home: Path | None, progress: Callable[[str], None]) -> "OnDemand | None":
    from mlproctor_cli.services.embedded.on_demand import OnDemand

    if home is None and os.environ.get("PROCTOR_URL"):
        return None
    return OnDemand(embedded_home(home), progress)


@contextlib.contextmanager
def connect_or_start(home: Path | None) -> Iterator["AdminClient"]:
    """As `proctor eval` does. A token with no URL is for the usual address, as in every other command."""
    has_token = bool(os.environ.get("PROCTOR_TOKEN", "").strip())
    service = None if has_token and home is None else embedded(home, complain)
    if service and service.is_new:
        raise CommandError(
            f"{service.presence.home} is not a service's home folder; pass --home, or set PROCTOR_URL"
        )
    with (
        service.running() if service else contextlib.nullcontext(),
        service.client() if service else connect() as admin,
    ):
        yield admin
