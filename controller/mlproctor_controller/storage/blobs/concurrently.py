"""Many small requests at once, with a bound on how many are in flight."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

REQUESTS = 16


def ahead(call: Callable[[T], R], items: Iterable[T]) -> Iterator[Future[R]]:
    """In order, and at most REQUESTS ahead of the reader."""
    pool = ThreadPoolExecutor(REQUESTS, thread_name_prefix="blobs")
    started: deque[Future[R]] = deque()
    try:
        for item in items:
            started.append(pool.submit(call, item))
            if len(started) == REQUESTS:
                yield started.popleft()
        while started:
            yield started.popleft()
    finally:
        pool.shutdown(wait=False)  # an abandoned download is closed on the event loop


def each(call: Callable[[T], R], items: Collection[T]) -> list[R]:
    """The first failure stops new calls, and is raised once those in flight have ended."""
    if len(items) < 2:
        return [call(item) for item in items]
    results: list[R] = []
    started: deque[Future[R]] = deque()
    with ThreadPoolExecutor(REQUESTS, thread_name_prefix="blobs") as pool:
        for item in items:
            started.append(pool.submit(call, item))
            if len(started) == REQUESTS:
                results.append(started.popleft().result())
        return results + [future.result() for future in started]
