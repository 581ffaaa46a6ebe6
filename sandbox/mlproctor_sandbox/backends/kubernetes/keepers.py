"""How the keeper of a sibling container reaches ours, when it first starts and after each restart.

It connects to a socket that our container holds for the pod's life. Jobs can connect too, so it shows a token from
its environment, which it closes to them before any has started.

Siblings are sidecars, which the kubelet restarts when the kernel has killed them, and stops only after our container.
So a keeper that goes while we live was killed for memory, and the pod needs no access to the API server to know it.
"""

import json
import selectors
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from mlproctor_sandbox.backends.containers.link import KeeperLink, KeptJob
from mlproctor_sandbox.backends.containers.running import PATIENT_SECONDS, TICK_SECONDS, Fate, KeptContainer
from mlproctor_sandbox.backends.kubernetes.plan import KEEPER_VARIABLE

SOCKET = "\0keepers"

_BOOTSTRAP = f"""
import json, os, signal, socket, sys, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
with open("/proc/self/environ", "rb") as file:
    variables = dict(each.split("=", 1) for each in os.fsdecode(file.read()).split("\\0") if "=" in each)
inodes = {{place: os.stat(place).st_ino for place in sys.argv[1:]}}
greeting = json.dumps([variables.pop("{KEEPER_VARIABLE}"), variables, inodes]).encode() + b"\\n"
program = b""
while not program.endswith(b"\\n"):
    with socket.socket(socket.AF_UNIX) as ours, ours.makefile("rb") as orders:
        try:
            ours.connect({SOCKET!r})
            ours.sendall(greeting)
            program = orders.readline()
        except OSError:
            time.sleep(0.05)
        os.dup2(ours.fileno(), 0)
        os.dup2(ours.fileno(), 1)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
exec(eval(program))
"""
ENTRYPOINT = ["python3", "-I", "-S", "-c", _BOOTSTRAP]
"""Its arguments are the places whose inodes it reports."""

_MOST_STRANGERS = 64
_GREETING_BYTES = 2**20
# The kubelet adds these, whatever the pod asks for.
_CLUSTERS_OWN = ("KUBERNETES_PORT", "KUBERNETES_SERVICE_")


@dataclass(frozen=True)
class Greeting:
    connection: socket.socket
    environment: dict[str, str]
    """Its image's, with what a device plugin has added."""
    inodes: dict[str, int]


class Entrance:
    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` has each sibling's, by its token."""
        self._names = names
        self._lock = threading.Lock()
        self._arrived: dict[str, Greeting] = {}
        self._strangers: dict[socket.socket, bytes] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(SOCKET)
        self._listener.listen(_MOST_STRANGERS)
        self._selector = selectors.PollSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

    def look_for(self, name: str) -> Greeting | None:
        """It waits only a moment. Connections are taken at no other time, so a job can cost us nothing here."""
        with self._lock:
            for key, _ in [] if name in self._arrived else self._selector.select(TICK_SECONDS):
                if key.fileobj is self._listener:
                    self._admit()
                elif isinstance(key.fileobj, socket.socket) and key.fileobj in self._strangers:
                    self._hear(key.fileobj)
            return self._arrived.pop(name, None)

    def close(self) -> None:
        for each in (self._listener, *self._strangers, *(each.connection for each in self._arrived.values())):
            each.close()

    def _admit(self) -> None:
        if len(self._strangers) >= _MOST_STRANGERS:  # A keeper that is turned away comes again.
            self._forget(next(iter(self._strangers))).close()
        connection = self._listener.accept()[0]
        self._strangers[connection] = b""
        self._selector.register(connection, selectors.EVENT_READ)

    def _hear(self, connection: socket.socket) -> None:
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            chunk = connection.recv(_GREETING_BYTES)
            said = self._strangers[connection] = self._strangers[connection] + chunk
            if chunk and not said.endswith(b"\n") and len(said) < _GREETING_BYTES:
                return
            token, variables, inodes = json.loads(said)
            name = self._names[token]
            kept = {key: value for key, value in variables.items() if not key.startswith(_CLUSTERS_OWN)}
            self._arrived[name] = Greeting(self._forget(connection), kept, inodes)
            return
        self._forget(connection).close()

    def _forget(self, connection: socket.socket) -> socket.socket:
        self._selector.unregister(connection)
        del self._strangers[connection]
        return connection


class SiblingContainer(KeptContainer):
    """One life of a sibling. The kubelet starts another when its keeper has gone."""

    def __init__(self, greeting: Greeting) -> None:
        super().__init__()
        self.link = KeeperLink(greeting.connection)
        self.environment, self.inodes = greeting.environment, greeting.inodes
        self._connection = greeting.connection

    @property
    def is_usable(self) -> bool:
        return not (self.fate or self.link.closed)

    def end(self, job: KeptJob) -> None:
        if not job.over.is_set():
            self.link.end(job)
        job.over.wait(PATIENT_SECONDS)
        if job.report:
            return
        # The kubelet stops a sidecar only after our container. While we live, it is the kernel that has killed it.
        self.fate = self.fate or (Fate.OUT_OF_MEMORY if self.link.closed else Fate.UNRESPONSIVE)
        # The keeper exits as soon as it reads this, and its jobs die with it.
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)
        job.over.wait(PATIENT_SECONDS)
