"""The asyncio client. It mirrors `blocking.py`, name for name, where the methods are described."""

from __future__ import annotations

import asyncio
import builtins
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
from pydantic import PrivateAttr

from mlproctor import operations as ops
from mlproctor._client import transfers, wire
from mlproctor.results import Result

R = TypeVar("R", bound=ops.Reply)
T = TypeVar("T")


class AsyncClient:
    """As `Client`, for asyncio."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 120,
        retry_seconds: float = 60,
    ) -> None:
        self._http = httpx.AsyncClient(**wire.connection(url, token, timeout))
        self._retry_seconds = retry_seconds

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def call(self, request: ops.Request[R]) -> R:
        timeout = wire.timeout_for(request, self._http.timeout)
        answer = await self._json("POST", "/v1/ops", json=wire.encode(request), timeout=timeout)
        return wire.decode(request, answer)

    async def ping(self) -> ops.PingReply:
        return await self.call(ops.Ping())

    async def begin(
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
    ) -> AsyncRun:
        begun = await self.call(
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
        return AsyncRun(self, begun.run, begun.token)

    def run(self, run_id: str | None = None) -> AsyncRun:
        return AsyncRun(self, wire.run_id(run_id))

    async def result(self, run_id: str) -> Result:
        return wire.parsed(Result, await self._json("GET", f"/v1/runs/{wire.segment(run_id)}/result"))

    async def _json(self, method: str, route: str, **arguments: Any) -> Any:
        async def attempt() -> Any:
            return wire.body(await self._http.request(method, route, **arguments))

        return await self._retrying(attempt)

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        retries = wire.Retries(self._http.base_url, self._retry_seconds)
        while True:
            try:
                return await attempt()
            except wire.FAULTS as error:
                await asyncio.sleep(retries.pause_after(error))


class AsyncRun:
    """As `Run`, for asyncio."""

    def __init__(self, client: AsyncClient, run_id: str, token: str | None = None) -> None:
        self._client = client
        self.id = run_id
        self.token = token

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self.finish()

    async def task(self) -> ops.TaskReply:
        return await self._client.call(ops.GetTask(run=self.id))

    async def status(self) -> ops.StatusReply:
        return await self._client.call(ops.Status(run=self.id))

    async def list(self, path: str = "") -> builtins.list[ops.Entry]:
        entries: builtins.list[ops.Entry] = []
        while True:
            page = await self._client.call(
                wire.checked(ops.List, run=self.id, path=path, after=entries[-1].name if entries else "")
            )
            entries += page.entries
            if not page.more:
                return entries

    async def read(self, path: str, *, limit: int | None = None) -> bytes:
        async def attempt() -> bytes:
            response = await self._client._http.get(wire.file_route(self.id, path), headers=wire.first(limit))
            return wire.content(response, limit)

        return await self._client._retrying(attempt)

    async def write(self, path: str, content: str | bytes) -> ops.WriteReply:
        return await self._put(path, transfers.as_bytes(content))

    async def upload(self, path: str, source: str | os.PathLike[str]) -> ops.WriteReply:
        return await self._put(path, transfers.local(source))

    async def download(self, path: str, destination: str | os.PathLike[str]) -> None:

        async def attempt() -> None:
            async with self._client._http.stream("GET", wire.file_route(self.id, path)) as response:
                if not response.is_success:
                    await response.aread()
                    wire.body(response)
                with transfers.receiving(response, transfers.local(destination)) as take:
                    async for chunk in response.aiter_bytes(wire.CHUNK):
                        await asyncio.to_thread(take, chunk)

        await self._client._retrying(attempt)

    async def job(
        self,
        argv: Sequence[str],
        *,
        seconds: float | None = None,
        gpu: bool = False,
        gpu_memory_mib: int = 0,
        background: bool = False,
        request_id: str | None = None,
        wait: bool = False,
    ) -> AsyncJob:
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
        job = AsyncJob(**dict(await self._client.call(request)))
        job._run = self
        return await job.wait() if wait else job

    async def validate(self, path: str | None = None) -> ops.ValidateReply:
        return await self._client.call(wire.checked(ops.Validate, run=self.id, path=path))

    async def evaluate(self, *, request_id: str | None = None) -> AsyncEvaluation:
        evaluation = AsyncEvaluation(
            **dict(await self._client.call(wire.checked(ops.Evaluate, run=self.id, request_id=request_id)))
        )
        evaluation._run = self
        return evaluation

    async def evaluations(self) -> builtins.list[ops.EvaluationReply]:
        return (await self._client.call(ops.EvaluationStatus(run=self.id))).evaluations

    async def search_papers(self, query: str, *, limit: int = 10) -> builtins.list[ops.FoundPaper]:
        request = wire.checked(ops.SearchPapers, run=self.id, query=query, limit=limit)
        return (await self._client.call(request)).papers

    async def read_paper(self, paper: str, *, offset: int = 0, limit: int = 16_000) -> ops.PaperReply:
        request = wire.checked(ops.ReadPaper, run=self.id, paper=paper, offset=offset, limit=limit)
        return await self._client.call(request)

    async def report(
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
        return await self._client.call(request)

    async def finish(self, *, timeout: float | None = None) -> ops.StatusReply:
        polls = wire.LongPolls(timeout, f"run {self.id}")
        while True:
            status = await self._client.call(ops.Finish(run=self.id, wait=polls.next_wait()))
            if status.state is ops.RunState.FINISHED:
                return status

    async def _put(self, path: str, content: bytes | Path) -> ops.WriteReply:
        async def attempt() -> Any:
            route = wire.file_route(self.id, path)
            headers = await asyncio.to_thread(transfers.upload_headers, content)
            return wire.body(
                await self._client._http.put(
                    route, content=transfers.async_chunks(content, headers), headers=headers
                )
            )

        return wire.result(ops.WriteReply, await self._client._retrying(attempt))


class AsyncJob(ops.JobReply):
    """A job as it was last seen. Each method brings it up to date and returns it."""

    _run: AsyncRun = PrivateAttr()

    async def refresh(self) -> Self:
        return await self._ask(ops.JobStatus(run=self._run.id, job=self.job))

    async def wait(self, timeout: float | None = None) -> Self:
        polls = wire.LongPolls(timeout, f"job {self.job}")
        while not self.state.final:
            await self._ask(ops.JobStatus(run=self._run.id, job=self.job, wait=polls.next_wait()))
        return self

    async def cancel(self) -> Self:
        return await self._ask(ops.Cancel(run=self._run.id, job=self.job, wait=ops.MAX_WAIT_SECONDS))

    async def _ask(self, request: ops.Request[ops.JobReply]) -> Self:
        return wire.updated(self, await self._run._client.call(request))


class AsyncEvaluation(ops.EvaluationReply):
    """An evaluation as it was last seen."""

    _run: AsyncRun = PrivateAttr()

    async def wait(self, timeout: float | None = None) -> Self:
        polls = wire.LongPolls(timeout, f"evaluation {self.evaluation}")
        while not self.state.final:
            request = ops.EvaluationStatus(
                run=self._run.id, evaluation=self.evaluation, wait=polls.next_wait()
            )
            wire.updated(self, (await self._run._client.call(request)).evaluations[self.slot - 1])
        return self
