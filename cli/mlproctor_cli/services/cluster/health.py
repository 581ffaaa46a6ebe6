"""Checks of what a component depends on. Readiness and `proctor doctor` both use them; each raises if it fails."""

import functools
import shutil
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.logs import redactor
from mlproctor_controller.limits import MIB

if TYPE_CHECKING:
    from mlproctor_controller.storage.context import Controller

Probes = Mapping[str, Callable[[], object]]

_LEAST_FREE_MIB = 100


def attempt(probe: Callable[[], object]) -> tuple[bool, str]:
    """Whether it passed, and what it said."""
    try:
        return True, str(probe() or "")
    except Exception as error:  # each library has its own, and all mean "not now"
        cause = getattr(error, "orig", None) or error
        return False, redactor()(" ".join(str(cause).split()))[:600] or type(cause).__name__


def faults(probes: Probes) -> dict[str, str]:
    attempts = {name: attempt(probe) for name, probe in probes.items()}
    return {name: said for name, (passed, said) in attempts.items() if not passed}


def storage(controller: "Controller") -> Probes:
    def schema() -> None:
        if not controller.database.is_up_to_date():
            raise CommandError("its schema does not match this release; run `proctor migrate`")

    return {"database": schema, "blobs": controller.blobs.probe}


def signing_key(controller: "Controller") -> None:
    from mlproctor_controller.log import signing

    with controller.read() as tx:
        if not signing.can_sign(tx):
            raise CommandError("PROCTOR_LOG_SECRET is not the secret that the log's key was made from")


def answering(url: str, token: str | None = None, route: str = "/healthz") -> None:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    response = httpx.get(url + route, headers=headers, timeout=5, trust_env=False, verify=_authorities())
    if not response.is_success:
        raise CommandError(f"{url} answered {response.status_code}: {response.text[:200]}")


def grader(url: str, token: str) -> None:
    """A token is checked too, if there is one."""
    answering(url, token, "/v1/submissions?tag=doctor" if token else "/healthz")


@functools.cache
def _authorities() -> ssl.SSLContext:
    """Reading the certificate authorities costs far more than a probe does."""
    return httpx.create_ssl_context(trust_env=False)


def room_in(folder: Path) -> None:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if shutil.disk_usage(existing).free < _LEAST_FREE_MIB * MIB:
        raise CommandError(f"the disk of {folder} has less than {_LEAST_FREE_MIB} MiB free")
