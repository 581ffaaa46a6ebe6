"""Tells a cluster's other processes of each change to a run, so that a long-poll need not wait to find it.

News is a hint that makes a watcher read the database sooner. Some is lost, and whoever has the queue can make some up.
"""

import secrets
from collections.abc import Callable

from pydantic import TypeAdapter, ValidationError

from mlproctor_controller.queue.celery import Queues
from mlproctor_controller.storage.context import Change, Controller

_NEWS = TypeAdapter(tuple[str, Change])


def share(controller: Controller, queues: Queues) -> Callable[[], None]:
    """Join the controller's watchers to those of other processes. Returns what parts them again."""
    me = secrets.token_hex(8)

    def tell(change: Change) -> None:
        queues.broadcast(_NEWS.dump_json((me, change)))

    def hear(text: bytes) -> None:
        try:
            sender, change = _NEWS.validate_json(text)
        except ValidationError:
            return
        if sender != me:
            for watcher in list(controller.watchers):
                if watcher is not tell:
                    watcher(change)

    controller.watchers.append(tell)
    stop_listening = queues.listen(hear)

    def part() -> None:
        controller.watchers.remove(tell)
        stop_listening()

    return part
