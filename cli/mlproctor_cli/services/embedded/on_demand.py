"""The embedded service of a command that was given no other. As a process of its own, it can outlive the command."""

import contextlib
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import httpx
from filelock import FileLock

from mlproctor._admin.client import AdminClient
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services.embedded.presence import Address, Presence
from mlproctor_runner.agents.client import PatientClient

T = TypeVar("T")

_POLL_SECONDS = 0.1
_IDLE_SECONDS = 2  # by when a service that has nothing to do has begun to stop
_MOST_RESTARTS = 3


class OnDemand:
    def __init__(self, home: Path, progress: Callable[[str], None]) -> None:
        self.presence = Presence(home)
        self.stop_command = shlex.join(["proctor", "serve", "--stop", "--home", str(home)])
        self.was_started = False
        """By this command, and so with its variables."""
        self._progress, self._restarts = progress, 0
        self.address: Address

    @property
    def is_new(self) -> bool:
        return not (self.presence.home / "controller").exists()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Afterwards a service that a command started stops, unless it has work or was asked to stay."""
        with contextlib.ExitStack() as stack:
            stack.push(self._see_off)
            with self.presence.wanting():
                self.address = self._find_or_start()
                if not self.was_started:
                    self._progress(f"Using the service of {self.presence.home}, at {self.address.url}")
                yield

    def client(self) -> AdminClient:
        return AdminClient(self.address.url, _token(self.address))

    def patient_client(self) -> PatientClient:
        return _FollowingClient(self, self._progress)

    def locate(self) -> Address | None:
        """Where it is now. One that a command started is started again if it died, and not if it was stopped."""
        found = self.presence.find()
        if found is None and self.address.until_idle:
            if not self.presence.has_died():
                raise CommandError("the service was stopped; run this command again to continue")
            if (restarts := self._restarts + 1) > _MOST_RESTARTS:
                raise CommandError(f"the service keeps crashing; see {self.presence.log}")
            self._restarts = restarts
            self._progress("The service has crashed")
            found = self._find_or_start()
        self.address = found or self.address
        return found

    def advice(self) -> list[str]:
        """For the user of a command that leaves it running."""
        if (found := self.presence.find()) is None or not found.until_idle:
            return []
        ends = "until you stop it" if self.presence.is_kept() else "until its work is done"
        return [
            f"The service keeps running in the background, as process {found.pid}, {ends}. To stop it:",
            f"  {self.stop_command}",
            "To give it other commands:",
            f"  export PROCTOR_URL={found.url} PROCTOR_TOKEN=$(cat {shlex.quote(found.token_file)})",
        ]

    def _find_or_start(self) -> Address:
        with FileLock(self.presence.folder / "start.lock"):
            if found := self.presence.find():
                return found
            self.presence.wait_for_end()
            self._progress(f"Starting the service in {self.presence.home}")
            return self._start()

    def _start(self) -> Address:
        serve = ["serve", "--home", str(self.presence.home), "--port", "0", "--until-idle"]
        with self.presence.log.open("a+", errors="replace") as log:
            begins = log.tell()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mlproctor_cli.main", *serve],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
            while (found := self.presence.find()) is None and process.poll() is None:
                time.sleep(_POLL_SECONDS)
            log.seek(begins)
            said = log.read().strip()
        if found is None:
            cause = said.rpartition("proctor: ")[2] or f"it ended with status {process.returncode}"
            raise CommandError(f"the service could not start: {cause}")
        for line in said.splitlines():
            self._progress(line)
        self.was_started = found.pid == process.pid
        return found

    def _see_off(self, kind: type[BaseException] | None, *_: object) -> None:
        """So that the home is free for the user's next command."""
        found = self.presence.find()
        if kind is KeyboardInterrupt or not (found and found.until_idle) or self.presence.is_kept():
            return
        given_up = time.monotonic() + _IDLE_SECONDS
        while self.presence.find():
            if time.monotonic() > given_up:
                return
            time.sleep(_POLL_SECONDS)
        self.presence.wait_for_end()


class _FollowingClient(PatientClient):
    """A restart may change the port, and the token must not go to whoever has the old one."""

    def __init__(self, service: OnDemand, progress: Callable[[str], None]) -> None:
        super().__init__(progress, service.address.url, _token(service.address))
        self._service = service

    def _retrying(self, attempt: Callable[[], T]) -> T:
        def located() -> T:
            if (address := self._service.locate()) is None:
                raise httpx.ConnectError(f"no service is running in {self._service.presence.home}")
            self._http.base_url = httpx.URL(address.url)
            self._http.headers["Authorization"] = f"Bearer {_token(address)}"
            return attempt()

        return super()._retrying(located)


def _token(address: Address) -> str:
    return Path(address.token_file).read_text().strip()
