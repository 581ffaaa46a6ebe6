"""How commands find the service of a home, keep it up and ask it to stop.

Each fact is a lock on a file, so none outlives its process, and a stale address is never taken for a live one.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mlproctor_cli.output.errors import CommandError

DEFAULT_HOME = Path("~/.local/share/mlproctor")


@dataclasses.dataclass(frozen=True)
class Address:
    url: str
    token_file: str
    pid: int
    until_idle: bool


class Presence:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.folder = home / "service"
        self.log = self.folder / "log"
        self._address = self.folder / "address.json"
        self._commands = self.folder / "commands.lock"
        self._keep, self._stop = self.folder / "keep", self.folder / "stop"

    @contextlib.contextmanager
    def announcing(self, address: Address) -> Iterator[None]:
        """For the service, which must start on a full disk too. Its lock lasts until its process ends."""
        held = None
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self._stop.unlink(missing_ok=True)
            held = os.open(draft := self._address.with_suffix(".new"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            fcntl.flock(held, fcntl.LOCK_EX)
            os.write(held, json.dumps(dataclasses.asdict(address)).encode())
            draft.replace(self._address)
        except OSError:
            if address.until_idle:  # The command that started it would wait for the address for ever.
                raise
        yield
        with contextlib.suppress(OSError):
            self._keep.unlink(missing_ok=True)
            if held is not None:
                os.ftruncate(held, 0)

    def is_asked_to_stop(self) -> bool:
        return os.path.exists(self._stop)

    @contextlib.contextmanager
    def unless_wanted(self) -> Iterator[bool]:
        """For the service: whether no command wants it. None can begin to until this is left."""
        with self._commands.open("a") as lock:
            yield _try_lock(lock, fcntl.LOCK_EX) and not self.is_kept()

    @contextlib.contextmanager
    def wanting(self) -> Iterator[None]:
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise CommandError(f"{self.home} cannot be the service's home: {error.strerror}") from None
        with self._commands.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    def keep(self) -> None:
        """It then stays when it is idle, until it is stopped."""
        self._keep.touch()

    def is_kept(self) -> bool:
        return os.path.exists(self._keep)

    def find(self) -> Address | None:
        address, is_alive = self._read()
        return address if is_alive else None

    def has_died(self) -> bool:
        """As opposed to having been stopped."""
        address, is_alive = self._read()
        return address is not None and not is_alive

    def stop(self) -> None:
        self._stop.touch()
        self.wait_for_end()

    def wait_for_end(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._address.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)

    def _read(self) -> tuple[Address | None, bool]:
        try:
            with self._address.open() as file:
                is_alive = not _try_lock(file, fcntl.LOCK_SH)
                return Address(**json.load(file)), is_alive
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            return None, False


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
