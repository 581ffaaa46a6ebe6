"""Grades submissions in the background. Tables, judges and timings each have threads of their own."""

import collections
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mlproctor_catalog.format.grading import Grading
from mlproctor_grader.judges import blame
from mlproctor_grader.judges.grade import JudgeFailed, JudgeLost, judge
from mlproctor_grader.store import Order, Store, Submission
from mlproctor_sandbox.interface import DEFAULT_RUNTIME, PodFailed, Sandbox, SandboxError
from mlproctor_scoring.errors import CheckCrashed
from mlproctor_scoring.isolated import score_isolated
from mlproctor_scoring.manuscripts import desk
from mlproctor_scoring.spec import Verdict

if TYPE_CHECKING:
    from mlproctor_grader.judges.pods import JudgePods

TABLES_AT_ONCE = 2
JUDGE_TRIES = 3


class Ungradable(CheckCrashed):
    """Trying again will not help until an operator has acted. The message is for them, and quotes no label."""


class Gradings:
    def __init__(
        self, store: Store, open_sandbox: Callable[[Path], "Sandbox | JudgePods"], judges: int
    ) -> None:
        self._store = store
        self._open_sandbox = open_sandbox
        self._sandbox: Sandbox | JudgePods | None = None
        self._opening = threading.Lock()
        self._tables = ThreadPoolExecutor(TABLES_AT_ONCE)
        self._judges = ThreadPoolExecutor(judges)
        # Two timings at once would disturb each other.
        self._timings = ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._under_way: dict[str, Future[Submission]] = {}
        self._failures: collections.Counter[str] = collections.Counter()
        self._stop = threading.Event()

    def of(self, submission: Submission) -> Future[Submission]:
        """The grading of a submission, begun now if it is not under way.

        Only a verdict is stored. After a failure or a restart, the next look simply grades again.
        """
        grading = submission.order.grading
        threads = self._tables if grading is None else self._timings if grading.speed else self._judges
        with self._lock:
            if submission.id not in self._under_way:
                self._under_way[submission.id] = threads.submit(self._grade, submission.id)
            return self._under_way[submission.id]

    def forget(self, identifier: str, work: Future[Submission]) -> None:
        """Called once the outcome has been reported."""
        with self._lock:
            if self._under_way.get(identifier) is work:
                del self._under_way[identifier]

    def close(self) -> None:
        """Kill the judges. They start again when the next grader is asked."""
        self._stop.set()
        for threads in (self._judges, self._timings):
            threads.shutdown(wait=False, cancel_futures=True)

    def _grade(self, identifier: str) -> Submission:
        submission = self._store.submission(identifier)
        assert submission is not None
        if submission.verdict is None:
            order = submission.order
            artifact = self._store.upload(order.tag, order.artifact_sha256)
            submission.verdict = self._verdict(identifier, order, artifact)
            self._store.save(submission)
            for sha256 in filter(None, (order.artifact_sha256, order.example_sha256)):
                self._store.upload(order.tag, sha256).unlink(missing_ok=True)
        with self._lock:  # The next look finds the stored verdict, and would never call `forget`.
            self._under_way.pop(identifier, None)
        return submission

    def _verdict(self, identifier: str, order: Order, artifact: Path) -> Verdict:
        if order.answers_sha256 is None:
            assert order.manuscript
            return desk.check_isolated(order.manuscript, artifact)
        answers = self._store.answers(order.answers_sha256)
        if order.grading:
            return self._judged(identifier, order, order.grading, answers, artifact)
        assert order.spec
        return score_isolated(order.spec, answers, artifact)

    def _judged(
        self, identifier: str, order: Order, grading: Grading, bundle: Path, artifact: Path
    ) -> Verdict:
        sandbox = self._sandbox_for(grading)
        run = (
            sandbox.judge
            if hasattr(sandbox, "judge")
            else partial(judge, sandbox, scratch=self._store.scratch)
        )
        output: list[str] = []
        example = self._store.upload(order.tag, order.example_sha256) if order.example_sha256 else None

        def grade(file: Path) -> Verdict:
            if file != artifact:
                output.append("The judge failed on the submission. Trying it on another.")
            with self._store.weights.laid_out(order.weights_sha256, self._store.scratch) as models:
                return run(
                    grading,
                    bundle,
                    file,
                    name=order.artifact_path,
                    required=order.required,
                    seed=order.seed,
                    models=models,
                    log=output.append,
                    stop=self._stop,
                )

        try:
            verdict = blame.graded(
                grade,
                bundle,
                artifact,
                example,
                name=order.artifact_path,
                required=order.required,
                scratch=self._store.scratch,
            )
        except JudgeFailed as failed:
            output.append(f"No verdict: {failed}")
            self._failures[identifier] += not isinstance(failed, JudgeLost)
            if self._failures[identifier] < JUDGE_TRIES or self._stop.is_set():
                raise
            del self._failures[identifier]
            raise Ungradable(
                f"the task's judge failed {JUDGE_TRIES} times; "
                f"submissions/{identifier}.log in the grader's folder has the cause"
            ) from failed
        finally:
            self._store.keep_log(identifier, "\n\n".join(output))
        self._failures.pop(identifier, None)
        return verdict

    def _sandbox_for(self, grading: Grading) -> "Sandbox | JudgePods":
        """Opened on first use: its self-test takes a while, and tables need none."""
        with self._opening:
            try:
                self._sandbox = self._sandbox or self._open_sandbox(self._store.scratch)
            except PodFailed as error:
                raise JudgeLost(f"the self-test did not finish: {error}") from error
            except SandboxError as error:
                raise Ungradable(
                    f"this task is graded in a sandbox, and the grader has none (see PROCTOR_GRADER_SANDBOX): {error}"
                ) from error
            # This also follows images' tags. An engine that is away fails the grading itself, which is tried again.
            with contextlib.suppress(SandboxError):
                self._sandbox.reap()
        if missing := set(grading.runtimes) - {DEFAULT_RUNTIME, *self._sandbox.runtimes()}:
            raise Ungradable(
                f"the grader lacks the runtime {', '.join(sorted(missing))}; run `proctor runtime build` as "
                "its user, or name an image in PROCTOR_GRADER_IMAGES"
            )
        return self._sandbox
