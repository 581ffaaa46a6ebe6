"""Threads that callers take in turns, so that one caller's backlog does not stand before another's work."""

import asyncio
import weakref
from collections.abc import Callable
from typing import TypeVar

import anyio

from mlproctor_controller.auth.tokens import Caller
from mlproctor_controller.storage.tables import Role

T = TypeVar("T")


class Turns:
    """Work queues behind its run's, then behind its token's and that token's runs', and only then for a thread."""

    def __init__(self, threads: anyio.CapacityLimiter, *, each_run: int, each_token: int) -> None:
        self._threads = threads
        self._each_run = each_run
        self._each_token = each_token
        self._queues = weakref.WeakValueDictionary[tuple[str | None, ...], asyncio.Semaphore]()

    async def take(self, caller: Caller | None, work: Callable[[], T], run_id: str | None = None) -> T:
        """Strangers share one queue, and so does a token's work for no run."""
        token = caller.root_id if caller else None
        run_id = caller.name if caller and caller.role is Role.RUN else run_id
        own = self._queues.setdefault((token, run_id), asyncio.Semaphore(self._each_run))
        shared = self._queues.setdefault((token,), asyncio.Semaphore(self._each_token))
        async with own, shared:
            return await anyio.to_thread.run_sync(work, limiter=self._threads)
