"""The blocking client. `asynchronous.py` mirrors it, name for name."""

from __future__ import annotations

import builtins
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
from pydantic import PrivateAttr

from mlproctor import operations as ops
from mlproctor._client import transfers, wire
from mlproctor.results import Result

R = TypeVar("R", bound=ops.Reply)
T = TypeVar("T")


class Client:
    """A connection to a gateway. The URL and token default to `PROCTOR_URL` and `PROCTOR_TOKEN`.

    A call that meets a dropped connection or a busy service is sent again, for up to `retry_seconds`.
    That never starts a run, a job or an evaluation twice.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 120,
        retry_seconds: float = 60,
    ) -> None:
        self._http = httpx.Client(**wire.connection(url, token, timeout))
        self._retry_seconds = retry_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(self, request: ops.Request[R]) -> R:
        """Send any request of `mlproctor.operations`."""
        timeout = wire.timeout_for(request, self._http.timeout)
        answer = self._json("POST", "/v1/ops", json=wire.encode(request), timeout=timeout)
        return wire.decode(request, answer)

    def ping(self) -> ops.PingReply:
        return self.call(ops.Ping())

    def begin(
        self,
        task: str,
        *,
        model: str | None = None,
        effort: str | None = None,
        seed: int = ops.DEFAULT_SEED,
        experiment: str | None = None,
        purpose: str = ops.Purpose.EXAMINATION,
        suite: str | None = None,
        request_id: str | None = None,
    ) -> Run:
        """Start a run. Give an agent `run.id` and `run.token`, which opens this run only."""
        begun = self.call(
            wire.checked(
                ops.Begin,
                task=task,
                model=model,
                effort=effort,
                seed=seed,
                experiment=experiment,
                purpose=purpose,
                suite=suite,
                request_id=request_id,
            )
        )
        return Run(self, begun.run, begun.token)

    def run(self, run_id: str | None = None) -> Run:
        """A run that was begun already; `PROCTOR_RUN` by default."""
        return Run(self, wire.run_id(run_id))

    def result(self, run_id: str) -> Result:
        """A run's score and provenance. A run's own token cannot read it."""
        return wire.parsed(Result, self._json("GET", f"/v1/runs/{wire.segment(run_id)}/result"))

    def _json(self, method: str, route: str, **arguments: Any) -> Any:
        return self._retrying(lambda: wire.body(self._http.request(method, route, **arguments)))

    def _retrying(self, attempt: Callable[[], T]) -> T:
        retries = wire.Retries(self._http.base_url, self._retry_seconds)
        while True:
            try:
                return attempt()
            except wire.FAULTS as error:
                time.sleep(retries.pause_after(error))


class Run:
    """One run. Leaving its `with` block finishes it; an exception leaves it open, so it can be resumed.

    A path is in `/work` unless it starts with `/data`.
    """

    def __init__(self, client: Client, run_id: str, token: str | None = None) -> None:
        self._client = client
        self.id = run_id
        self.token = token

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.finish()

    def task(self) -> ops.TaskReply:
        return self._client.call(ops.GetTask(run=self.id))

    def status(self) -> ops.StatusReply:
        return self._client.call(ops.Status(run=self.id))

    def list(self, path: str = "") -> builtins.list[ops.Entry]:
        entries: builtins.list[ops.Entry] = []
        while True:
            page = self._client.call(
                wire.checked(ops.List, run=self.id, path=path, after=entries[-1].name if entries else "")
            )
            entries += page.entries
            if not page.more:
                return entries

    def read(self, path: str, *, limit: int | None = None) -> bytes:
        """A file's content, or its first `limit` bytes."""
        return self._client._retrying(
            lambda: wire.content(
                self._client._http.get(wire.file_route(self.id, path), headers=wire.first(limit)), limit
            )
        )

    def write(self, path: str, content: str | bytes) -> ops.WriteReply:
        return self._put(path, transfers.as_bytes(content))

    def upload(self, path: str, source: str | os.PathLike[str]) -> ops.WriteReply:
        """Stream a local file of any size to `path`."""
        return self._put(path, transfers.local(source))

    def download(self, path: str, destination: str | os.PathLike[str]) -> None:
        """Stream `path` to a local file, which is replaced only once the whole has arrived."""

        def attempt() -> None:
            with self._client._http.stream("GET", wire.file_route(self.id, path)) as response:
                if not response.is_success:
                    response.read()
                    wire.body(response)
                with transfers.receiving(response, transfers.local(destination)) as take:
                    for chunk in response.iter_bytes():
                        take(chunk)

        self._client._retrying(attempt)

    def job(
        self,
        argv: Sequence[str],
        *,
        seconds: float | None = None,
        gpu: bool = False,
        gpu_memory_mib: int = 0,
        background: bool = False,
        request_id: str | None = None,
        wait: bool = False,
    ) -> Job:
        """Queue a command, such as `["python3", "train.py"]`. `wait=True` is `.wait()` in one call less."""
        request = wire.checked(
            ops.StartJob,
            run=self.id,
            argv=wire.argv(argv),
            seconds=seconds,
            gpu=gpu,
            gpu_memory_mib=gpu_memory_mib,
            background=background,
            request_id=request_id,
            wait=wire.first_wait(wait),
        )
        job = Job(**dict(self._client.call(request)))
        job._run = self
        return job.wait() if wait else job

    def validate(self, path: str | None = None) -> ops.ValidateReply:
        return self._client.call(wire.checked(ops.Validate, run=self.id, path=path))

    def evaluate(self, *, request_id: str | None = None) -> Evaluation:
        """Freeze the artifact as it is now. Wait for the job that writes it first."""
        evaluation = Evaluation(
            **dict(self._client.call(wire.checked(ops.Evaluate, run=self.id, request_id=request_id)))
        )
        evaluation._run = self
        return evaluation

    def evaluations(self) -> builtins.list[ops.EvaluationReply]:
        return self._client.call(ops.EvaluationStatus(run=self.id)).evaluations

    def search_papers(self, query: str, *, limit: int = 10) -> builtins.list[ops.FoundPaper]:
        """The best matches first. Only for a task that has `literature`."""
        return self._client.call(wire.checked(ops.SearchPapers, run=self.id, query=query, limit=limit)).papers

    def read_paper(self, paper: str, *, offset: int = 0, limit: int = 16_000) -> ops.PaperReply:
        request = wire.checked(ops.ReadPaper, run=self.id, paper=paper, offset=offset, limit=limit)
        return self._client.call(request)

    def report(
        self,
        *,
        reasoning: str | None = None,
        message: str | None = None,
        model: str | None = None,
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        cached_tokens: int | None = None,
        cost_usd: float | None = None,
        request_id: str | None = None,
    ) -> ops.ReportReply:
        """Record one model call, before the operations that it chose. Returns the run's totals."""
        request = wire.checked(
            ops.Report,
            run=self.id,
            reasoning=reasoning,
            message=message,
            model=model,
            prompt_tokens=prompt_tokens,
            completion_tokens=completion_tokens,
            cached_tokens=cached_tokens,
            cost_usd=cost_usd,
            request_id=request_id,
        )
        return self._client.call(request)

    def finish(self, *, timeout: float | None = None) -> ops.StatusReply:
        """End the run, and wait until its last evaluation is final."""
        polls = wire.LongPolls(timeout, f"run {self.id}")
        while True:
            status = self._client.call(ops.Finish(run=self.id, wait=polls.next_wait()))
            if status.state is ops.RunState.FINISHED:
                return status

    def _put(self, path: str, content: bytes | Path) -> ops.WriteReply:
        def attempt() -> Any:
            route, headers = wire.file_route(self.id, path), transfers.upload_headers(content)
            return wire.body(
                self._client._http.put(route, content=transfers.chunks(content, headers), headers=headers)
            )

        return wire.result(ops.WriteReply, self._client._retrying(attempt))


class Job(ops.JobReply):
    """A job as it was last seen. Each method brings it up to date and returns it."""

    _run: Run = PrivateAttr()

    def refresh(self) -> Self:
        return self._ask(ops.JobStatus(run=self._run.id, job=self.job))

    def wait(self, timeout: float | None = None) -> Self:
        """Wait for the job to end. A failed job raises nothing: read `state`."""
        polls = wire.LongPolls(timeout, f"job {self.job}")
        while not self.state.final:
            self._ask(ops.JobStatus(run=self._run.id, job=self.job, wait=polls.next_wait()))
        return self

    def cancel(self) -> Self:
        return self._ask(ops.Cancel(run=self._run.id, job=self.job, wait=ops.MAX_WAIT_SECONDS))

    def _ask(self, request: ops.Request[ops.JobReply]) -> Self:
        return wire.updated(self, self._run._client.call(request))


class Evaluation(ops.EvaluationReply):
    """An evaluation as it was last seen."""

    _run: Run = PrivateAttr()

    def wait(self, timeout: float | None = None) -> Self:
        """Wait for the verdict. An invalid file raises nothing: read `state` and `error`."""
        polls = wire.LongPolls(timeout, f"evaluation {self.evaluation}")
        while not self.state.final:
            request = ops.EvaluationStatus(
                run=self._run.id, evaluation=self.evaluation, wait=polls.next_wait()
            )
            wire.updated(self, self._run._client.call(request).evaluations[self.slot - 1])
        return self
