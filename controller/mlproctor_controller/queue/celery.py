"""The brokers' Celery queue. A message is only an id: the database says whether there is work behind it."""

import contextlib
import functools
import queue
import ssl
import threading
from collections.abc import Callable, Iterator
from typing import Any

import structlog
from celery import Celery

logger = structlog.get_logger()

IN_PROCESS = "memory://"
_QUEUE = "broker"
_TASK = "mlproctor.broker"
_OUTBOX = 10_000
_NEWS = "mlproctor.news"
_LISTEN_SECONDS = 1


class Consumer:
    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self.thread = threading.Thread(target=worker.start, name="consume", daemon=True)

    def pause(self) -> None:
        """Leave messages on the queue for others. Work that has begun goes on."""
        self._worker.consumer.call_soon(self._worker.consumer.cancel_task_queue, _QUEUE)

    def stop(self) -> None:
        self._worker.stop()


class Queues:
    """One per process: Celery's pool threads find their tasks on the process's default app."""

    def __init__(self, url: str) -> None:
        self._app = Celery("mlproctor", fixups=[])
        self._app.set_default()
        self._app.conf.update(
            # These two win over CELERY_BROKER_URL, which may be set here for some other program.
            broker_read_url=url,
            broker_write_url=url,
            # With late acks and no prefetch, a short task never waits behind a long one on a busy thread.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            broker_connection_max_retries=None,
        )
        self._outbox: queue.Queue[Callable[[], object]] | None = None
        if url == IN_PROCESS:
            self._app.conf.broker_transport = "mlproctor_controller.queue.memory_transport:Transport"
        else:
            self._use_redis()
        if url.startswith("rediss://"):
            # Kombu would check no certificate. `ssl_*` options in the URL replace this, over defaults that check too.
            self._app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}

    def publish(self, subject: str) -> None:
        """It neither waits nor fails. The sweeper makes up for whatever is lost."""
        if self._outbox is None:
            self._send(subject)
        else:
            with contextlib.suppress(queue.Full):
                self._outbox.put_nowait(functools.partial(self._send, subject))

    def broadcast(self, text: bytes) -> None:
        """To whichever other processes are listening now. It neither waits nor fails."""
        if self._outbox is not None:
            with contextlib.suppress(queue.Full):
                self._outbox.put_nowait(functools.partial(self._broadcast, text))

    def listen(self, hear: Callable[[bytes], None]) -> Callable[[], None]:
        """Call `hear` with each broadcast, on a thread that outlasts outages. Returns what ends it."""
        over = threading.Event()

        def subscribe() -> None:
            with self._app.connection_for_read() as connection:
                connection.ensure_connection(max_retries=0)
                with connection.default_channel.client.pubsub(ignore_subscribe_messages=True) as news:
                    news.subscribe(_NEWS)
                    while not over.is_set():
                        if message := news.get_message(timeout=_LISTEN_SECONDS):
                            hear(message["data"])

        def persist() -> None:
            while not over.is_set():
                with contextlib.suppress(Exception):  # The readiness probe is what reports an outage.
                    subscribe()
                over.wait(_LISTEN_SECONDS)

        if self._outbox is not None:
            threading.Thread(target=persist, name="listen", daemon=True).start()
        return over.set

    def backlog(self) -> int:
        """How many messages wait. Raises if the queue's server is away."""
        with self._connection() as connection:
            return int(connection.default_channel.queue_declare(_QUEUE).message_count)

    def consume(self, handle: Callable[[str], None], threads: int) -> Consumer:
        """Call `handle` with each id, on a pool of threads."""

        def task(subject: str) -> None:
            try:
                handle(subject)
            except Exception:  # the sweeper will publish it again
                logger.exception("could not handle a message", subject=subject)

        self._app.task(task, name=_TASK, shared=False)
        ready = threading.Event()
        worker = self._app.WorkController(
            queues=[_QUEUE],
            pool_cls="threads",
            concurrency=threads,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
            ready_callback=lambda _: ready.set(),
        )
        consumer = Consumer(worker)
        consumer.thread.start()
        if not ready.wait(120):
            raise TimeoutError("the queue's consumer did not start")
        return consumer

    def _use_redis(self) -> None:
        from kombu.transport import redis

        # Redis must never deliver a message again: after its visibility timeout it would, under a long task, and
        # Celery 5.7 dies on a restart of Redis if it holds a message that could be.
        self._app.conf.broker_transport_options = {
            "ack_emulation": False,
            "visibility_timeout": 1,  # short, so that the tests' tasks outlast it just as real ones would any
            "socket_timeout": 5,
            "socket_connect_timeout": 1,
            "socket_keepalive": True,
        }
        redis.Channel.do_restore = False  # or an outage writes an "emergency dump" to a temporary file
        # A frozen Redis holds up this thread, and no request.
        outbox = self._outbox = queue.Queue[Callable[[], object]](_OUTBOX)

        def drain() -> None:
            while True:
                try:
                    outbox.get()()
                except Exception as error:
                    logger.warning("could not publish", cause=str(error), dropped=outbox.qsize() + 1)
                    while not outbox.empty():
                        outbox.get()

        threading.Thread(target=drain, name="publish", daemon=True).start()

    def _broadcast(self, text: bytes) -> None:
        from redis import ResponseError

        # An ACL may forbid the channel. That is no outage, for which the messages behind it would be dropped.
        with self._connection() as connection, contextlib.suppress(ResponseError):
            connection.default_channel.client.publish(_NEWS, text)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Any]:
        with self._app.pool.acquire(block=True, timeout=5) as connection:
            connection.ensure_connection(max_retries=0)
            yield connection

    def _send(self, subject: str) -> None:
        self._app.send_task(_TASK, (subject,), queue=_QUEUE, ignore_result=True)
