import contextlib
import socket
import threading

import pytest

from mlproctor.agents import Settings
from mlproctor_runner import limits
from mlproctor_runner.agents.supervisor import Supervisor


@pytest.fixture
def said():
    """The lines of progress."""
    return []


@pytest.fixture
def supervising(tmp_path, monkeypatch, said, capfd):
    """Makes a supervisor whose agent is a shell script, which starts in the test's folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "POLL_SECONDS", 0.1)
    with contextlib.ExitStack() as stack:
        yield lambda script: stack.enter_context(
            Supervisor(["sh", "-c", script], Settings(), said.append, None)
        )
    assert capfd.readouterr() == ("", "")


class Route:
    """The way to a service, which the test can cut. While it is cut, each connection is dropped unanswered."""

    def __init__(self, port):
        self.is_cut, self._port, self._open = False, port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = "http://{}:{}".format(*self._listener.getsockname())
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        with self._lock:
            self.is_cut = True
            while self._open:
                _drop(self._open.pop())

    def close(self):
        self.cut()
        _drop(self._listener)

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                with self._lock:
                    if self.is_cut:
                        near.close()
                        continue
                    far = socket.create_connection(("127.0.0.1", self._port))
                    self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=_pass_on, args=ends, daemon=True).start()


def _pass_on(source, target):
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while chunk := source.recv(2**16):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)


def _drop(connection):
    with connection, contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def route(service, team, monkeypatch):
    """The supervisors that are made afterwards reach the shared service by it."""
    with contextlib.closing(Route(service.port)) as made:
        monkeypatch.setenv("PROCTOR_URL", made.url)
        yield made
