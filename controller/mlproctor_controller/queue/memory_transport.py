"""kombu's in-memory transport, woken by each publish and acknowledgement instead of polling.

Polling trades latency for idle CPU. This overrides kombu's internals, which is why Celery is pinned
to one minor version.
"""

import contextlib
import threading
from queue import Empty
from typing import Any

from kombu.transport import memory

_changed = threading.Condition()


def _announce() -> None:
    with _changed:
        _changed.notify_all()


class _Channel(memory.Channel):  # type: ignore[misc]
    def _put(self, queue: str, message: Any, **options: Any) -> None:
        super()._put(queue, message, **options)
        _announce()

    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        super().basic_ack(delivery_tag, multiple)
        _announce()


class Transport(memory.Transport):  # type: ignore[misc]
    Channel = _Channel

    @property
    def default_connection_params(self) -> dict[str, Any]:
        """With a host among them, kombu warns that the address names none."""
        return {}

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        with _changed:
            with contextlib.suppress(Empty):
                self.cycle.get(self._deliver, timeout=timeout)
                return
            _changed.wait(timeout)
        raise TimeoutError
