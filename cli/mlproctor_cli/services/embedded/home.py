"""The embedded service's folder. One service at a time may use it."""

import contextlib
import secrets
import shlex
from collections.abc import Iterator
from pathlib import Path

from mlproctor._atomic import atomic_write
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.embedded.presence import Presence
from mlproctor_cli.services.labels import notes
from mlproctor_cli.services.process import exclusive
from mlproctor_controller.auth import tokens
from mlproctor_controller.errors import Refusal
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.reserve import Reserve
from mlproctor_controller.storage.tables import Role

_OPERATOR = "(operator.token)"


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.controller = root / "controller"
        self.grader = root / "grader"
        self.worker = root / "worker"
        self.token_file = root / "operator.token"
        self.reserve = Reserve(self.controller / "reserve")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.controller.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise CommandError(f"{self.root} cannot be the service's home: {error.strerror}") from error
        if found := Presence(self.root).find():
            raise CommandError(
                f"another service is using {self.root}, at {found.url}; give another --home, "
                f"or stop it with `proctor serve --stop --home {shlex.quote(str(self.root))}`"
            )
        notes.add(notes.HOMES, self.root)
        with exclusive(self.controller):
            yield

    def operator_token(self, controller: Controller) -> str:
        """The file's token if it still works, and otherwise a new one, so that an operator is never locked out."""
        with contextlib.suppress(FileNotFoundError, Refusal), controller.read() as tx:
            secret = self.token_file.read_text(errors="replace").strip()
            if tokens.authenticate(tx, secret).role is Role.OPERATOR:
                self.token_file.chmod(0o600)
                return secret
        with controller.write() as tx:
            secret = tokens.replace(tx, Role.OPERATOR, _OPERATOR)
        _write_private(self.token_file, secret)
        return secret

    def log_secret(self) -> str:
        path = self.controller / "log.secret"
        if not path.exists():
            _write_private(path, secrets.token_urlsafe(32))
        return path.read_text(errors="replace").strip()


def _write_private(path: Path, secret: str) -> None:
    """Whole or not at all, and never readable by others."""
    with atomic_write(path, mode=0o600, durable=True) as file:
        file.write(f"{secret}\n".encode())
