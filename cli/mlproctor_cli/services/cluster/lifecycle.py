"""A component's lifecycle: wait for what it needs, serve until it is told to stop, and say meanwhile how it is."""

import contextlib
import json
import logging
import os
import socket
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import prometheus_client
import structlog

from mlproctor import __version__
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import logs, process
from mlproctor_cli.services.cluster import health
from mlproctor_cli.services.cluster.health import Probes
from mlproctor_cli.services.cluster.settings import Monitoring

logger = structlog.get_logger()

PROBE_SECONDS = 2


class _Stopped(Exception):
    pass


class Component(contextlib.ExitStack):
    """What is entered into it is left, in reverse, when the component stops."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop = stop
        self.faults = {"process": "it is starting"}

    def is_ready(self) -> bool:
        return not self.faults and not self._stop.is_set()

    def wait_for(self, needs: Probes) -> None:
        while self._probed(needs, {"process": "it is starting"}):
            if self._stop.wait(0.5):
                raise _Stopped

    def serve(self, needs: Probes, *vital: threading.Thread) -> None:
        """Until a signal comes. If a vital thread dies the process fails, so that it is started again."""

        def keep_probing() -> None:
            while not self._stop.is_set():
                self._probed(needs, {})
                self._stop.wait(PROBE_SECONDS)

        threading.Thread(target=keep_probing, name="probes", daemon=True).start()
        logger.info("started", version=__version__)
        while not self._stop.wait(0.2):
            if dead := [thread.name for thread in vital if not thread.is_alive()]:
                raise RuntimeError(f"the thread {dead[0]!r} has died")
        logger.info("stopping")

    def _probed(self, needs: Probes, besides: dict[str, str]) -> dict[str, str]:
        found = health.faults(needs)
        if found.keys() - self.faults.keys():
            logger.warning("not ready", **found)
        self.faults = found | besides
        return found


@contextlib.contextmanager
def running(name: str, stop: threading.Event) -> Iterator[Component]:
    """It ends the process, since threads that wait on a queue or a socket would otherwise keep it alive."""
    settings = process.load(Monitoring)
    logs.configure(name, as_json=settings.log_format == "json", level=logging.INFO)
    process.allow_many_sockets()
    process.return_freed_memory()
    component = Component(stop)
    prometheus_client.Gauge("proctor_ready", "Whether this process is ready").set_function(component.is_ready)
    prometheus_client.Info("proctor", "This process").info({"component": name, "version": __version__})
    if settings.monitor_port:
        _monitor(component, settings.monitor_host, settings.monitor_port)
    with contextlib.suppress(_Stopped), component:
        yield component
    logging.shutdown()
    os._exit(0)


def _monitor(component: Component, host: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = 200, "application/json", b"{}"
            match self.path.partition("?")[0]:
                case "/metrics":
                    kind, body = prometheus_client.CONTENT_TYPE_LATEST, prometheus_client.generate_latest()
                case "/readyz":
                    ready = component.is_ready()
                    status, body = (
                        200 if ready else 503,
                        json.dumps({"ready": ready, "faults": component.faults}).encode(),
                    )
                case "/livez":
                    pass
                case _:
                    status = 404
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise CommandError(
            f"PROCTOR_MONITOR_PORT: cannot listen on {host}:{port} ({error.strerror})"
        ) from error
    threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
