"""Takes one evaluation or attempt as far as its platform allows right now, and never uploads it twice."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping

import structlog

from mlproctor_broker.platform import (
    NoEffect,
    Notes,
    Pace,
    Pending,
    PermanentError,
    Platform,
    PlatformError,
    Rejected,
    Working,
)
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.evaluations.deliveries import Delivery
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.tasks import registry
from mlproctor_scoring.spec import Verdict

logger = structlog.get_logger()

STOP_SECONDS = 10
_NO_ADAPTER = Pace(first=0.5, longest_waiting=30, longest_troubled=30, at_once=0)


class Broker:
    def __init__(self, controller: Controller, platforms: Mapping[str, Platform], name: str) -> None:
        """`name` is this broker's alone. If it is the same after a restart, what it held need not wait for a lease."""
        self._controller = controller
        self._platforms = platforms
        self._name = name
        self.threads = sum(each.pace.at_once for each in platforms.values())
        """How many threads should call `process`."""
        # The grader answers within seconds, so it may use whichever threads are free.
        self._room = {
            key: threading.Semaphore(self.threads if key == registry.GRADER else each.pace.at_once)
            for key, each in platforms.items()
        }
        self._in_hand = 0
        self._changed = threading.Condition()
        with controller.write() as tx:
            deliveries.release_all(tx, name)

    def stop(self) -> None:
        """Give the evaluations in hand a few seconds. One that is cut short comes free by its lease."""
        with self._changed:
            self._changed.wait_for(lambda: not self._in_hand, STOP_SECONDS)

    def process(self, evaluation_id: str) -> None:
        with self._changed:
            self._in_hand += 1
        try:
            self._process(evaluation_id)
        finally:
            with self._changed:
                self._in_hand -= 1
                self._changed.notify_all()

    def _process(self, evaluation_id: str) -> None:
        with self._controller.write() as tx:
            delivery = deliveries.claim(tx, evaluation_id, self._name)
        if delivery is None:
            return
        try:
            with self._turn(delivery) as platform, self._renewing(delivery):
                verdict = self._deliver(platform, delivery)
        except Rejected as rejected:
            self._record(deliveries.record_verdict, delivery, rejected.verdict, str(rejected))
        except PlatformError as trouble:
            if not isinstance(trouble, Pending):
                logger.warning(
                    "platform trouble", run=delivery.run, evaluation=evaluation_id, cause=str(trouble)
                )
            self._put_off(delivery, trouble)
        except Exception:  # whatever broke, it must stay pending and not be held until the lease ends
            logger.exception("could not deliver an evaluation", run=delivery.run, evaluation=evaluation_id)
            self._put_off(delivery, PlatformError("the broker failed; its log has the cause"))
        else:
            self._record(deliveries.record_verdict, delivery, verdict)

    def _put_off(self, delivery: Delivery, trouble: PlatformError) -> None:
        if isinstance(trouble, PermanentError):
            self._record(deliveries.block, delivery, str(trouble))
            return
        pace = (
            self._platforms[delivery.platform].pace if delivery.platform in self._platforms else _NO_ADAPTER
        )
        longest = pace.longest_waiting if isinstance(trouble, Pending) else pace.longest_troubled
        # On top of Retry-After: coming back the moment that it ends is known not to be enough.
        pause = trouble.retry_after + min(pace.first * 2 ** min(delivery.tries - 1, 20), longest)
        self._record(deliveries.postpone, delivery, str(trouble), pause, isinstance(trouble, Working))

    def _record(self, rule: Callable[..., None], *arguments: object) -> None:
        with self._controller.write() as tx:
            rule(tx, *arguments)

    @contextlib.contextmanager
    def _turn(self, delivery: Delivery) -> Iterator[Platform]:
        """A platform that hangs must not take the threads of the others."""
        if delivery.platform not in self._platforms:
            raise PlatformError(
                f"this broker has no adapter for the platform {delivery.platform!r}, or no credentials for it"
            )
        room = self._room[delivery.platform]
        if not room.acquire(blocking=False):
            raise Pending("the broker is busy with other evaluations for this platform")
        try:
            yield self._platforms[delivery.platform]
        finally:
            room.release()

    @contextlib.contextmanager
    def _renewing(self, delivery: Delivery) -> Iterator[None]:
        """A large file can take longer to stage than a lease lasts."""
        over = threading.Event()

        def renew() -> None:
            while not over.wait(deliveries.LEASE_SECONDS / 4):
                # If it fails for good, the next step that needs the lease says so.
                with contextlib.suppress(Exception), self._controller.write() as tx:
                    deliveries.renew(tx, delivery)

        threading.Thread(target=renew, name="renew", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _deliver(self, platform: Platform, delivery: Delivery) -> Verdict:
        return platform.verdict(delivery, delivery.submission_id or self._submit_once(platform, delivery))

    def _submit_once(self, platform: Platform, delivery: Delivery) -> str:
        notes = Notes(delivery.notes, lambda known: self._record(deliveries.record_notes, delivery, known))
        submission_id = platform.find(delivery, notes) if delivery.intent_at else None
        if submission_id is None:
            if self._controller.blobs.size(delivery.artifact_sha256) is None:
                raise PermanentError(
                    f"the artifact {delivery.artifact_sha256} is missing; run `proctor audit check`"
                )
            staged = platform.stage(delivery, self._controller.blobs, notes)
            self._record(deliveries.record_intent, delivery, staged.sha256, staged.repairs)
            try:
                submission_id = platform.submit(delivery, staged)
            except NoEffect:
                self._record(deliveries.withdraw_intent, delivery)
                raise
        self._record(deliveries.record_submission, delivery, submission_id)
        return submission_id
