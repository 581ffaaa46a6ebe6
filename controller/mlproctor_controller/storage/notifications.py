"""Tells a cluster's other processes of each change to a run, so that a long-poll need not wait to find it.

News is a hint that makes a watcher read the database sooner, and some is lost. Others may share the queue's server, so
news is encrypted under a key from the database.
"""

import base64
import contextlib
import functools
import hmac
import secrets
import time
from collections.abc import Callable
from typing import cast

import sqlalchemy as sa
from cryptography.fernet import Fernet, InvalidToken
from pydantic import TypeAdapter
from sqlalchemy.exc import SQLAlchemyError

from mlproctor_controller.queue.celery import Queues
from mlproctor_controller.storage.context import Change, Controller
from mlproctor_controller.storage.tables import LogKey

_NEWS = TypeAdapter(tuple[str, Change])
_KEY_SECONDS = 60  # after which a rotation of the log's key is noticed


def share(controller: Controller, queues: Queues) -> Callable[[], None]:
    """Join the controller's watchers to those of other processes. Returns what parts them again."""
    me = secrets.token_hex(8)

    @functools.lru_cache(maxsize=1)
    def cipher_for(period: float) -> Fernet:
        with controller.read() as tx:
            salt = tx.session.scalars(sa.select(LogKey.salt).where(LogKey.salt.is_not(None))).one()
        return Fernet(base64.urlsafe_b64encode(hmac.digest(cast(bytes, salt), b"mlproctor news", "sha256")))

    def cipher() -> Fernet:
        return cipher_for(time.monotonic() // _KEY_SECONDS)

    def tell(change: Change) -> None:
        # The change is committed, and must not seem to have failed.
        with contextlib.suppress(SQLAlchemyError):
            queues.broadcast(cipher().encrypt(_NEWS.dump_json((me, change))))

    def hear(text: bytes) -> None:
        try:
            sender, change = _NEWS.validate_json(cipher().decrypt(text))
        except InvalidToken:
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
