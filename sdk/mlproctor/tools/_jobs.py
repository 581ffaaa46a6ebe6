"""The tools for commands."""

import re

from pydantic import Field

from mlproctor import operations as ops
from mlproctor.tools._action import (
    USUAL_WAIT_SECONDS,
    Action,
    Scope,
    Steps,
    ToolResult,
    Wait,
    ask,
    bounded,
    field_of,
    polls,
)

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class _Command(Action):
    operation = ops.StartJob
    command: str = Field(min_length=1, description="A line for `sh -c`, such as `python3 train.py`.")
    seconds: ops._Seconds | None = field_of(ops.StartJob, "seconds")
    gpu: bool = field_of(ops.StartJob, "gpu")
    gpu_memory_mib: int = field_of(ops.StartJob, "gpu_memory_mib")

    def _start(self, scope: Scope, wait: float) -> Steps[ToolResult]:
        first, *others = polls(wait)
        job = yield from ask(
            ops.StartJob(
                run=scope.run,
                argv=["sh", "-c", self.command],
                seconds=self.seconds,
                gpu=self.gpu,
                gpu_memory_mib=self.gpu_memory_mib,
                wait=first,
            )
        )
        return (yield from _follow(scope, job, others))


class Shell(_Command):
    """Run a shell command in `/work`, with no network, and give its output. Only files in `/work` last from one
    command to the next. A command that outlasts `wait` goes on as a job: use poll_job or cancel_job.
    """

    tool = "shell"
    composite = True
    wait: Wait = USUAL_WAIT_SECONDS

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        return self._start(scope, self.wait)


class StartJob(_Command):
    """It returns at once, so it suits training. The job's files appear when it ends."""

    tool = "start_job"

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        return self._start(scope, 0)


class PollJob(Action):
    tool = "poll_job"
    operation = ops.JobStatus
    read_only = True
    job: str = Field(min_length=1, description="The id that shell or start_job gave.")
    wait: Wait = USUAL_WAIT_SECONDS

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        first, *others = polls(self.wait)
        job = yield from ask(ops.JobStatus(run=scope.run, job=self.job, wait=first))
        return (yield from _follow(scope, job, others))


class CancelJob(Action):
    tool = "cancel_job"
    operation = ops.Cancel
    job: str = Field(min_length=1, description="The id that shell or start_job gave.")

    def perform(self, scope: Scope) -> Steps[ToolResult]:
        job = yield from ask(ops.Cancel(run=scope.run, job=self.job, wait=ops.MAX_WAIT_SECONDS))
        return ToolResult(describe_job(job, scope.characters), job)


def _follow(scope: Scope, job: ops.JobReply, waits: list[float]) -> Steps[ToolResult]:
    for wait in waits:
        if not job.state.final:
            job = yield from ask(ops.JobStatus(run=scope.run, job=job.job, wait=wait))
    return ToolResult(describe_job(job, scope.characters), job)


def describe_job(job: ops.JobReply, characters: int) -> str:
    if job.state.final:
        exit_code = "" if job.exit_code is None else f", exit code {job.exit_code}"
        parts = [f"Job {job.job}: {job.state}{exit_code}, after {job.usage.wall_seconds:.1f} s."]
    else:
        parts = [f"Job {job.job} is {job.state}. Later commands wait for it. Use poll_job or cancel_job."]
    if job.error:
        parts.append(job.error)
    if job.skipped:
        parts.append(bounded(f"Not kept: {', '.join(job.skipped)}", characters // 10))
    stdout, stderr = _as_on_screen(job.stdout), _as_on_screen(job.stderr)
    for name, text, other in (("stdout", stdout, stderr), ("stderr", stderr, stdout)):
        if text:
            parts.append(f"{name}:\n{bounded(text, max(characters // 2, characters - len(other)))}")
    return "\n".join(parts)


def _as_on_screen(output: str) -> str:
    """A progress bar redraws its line thousands of times; only the last drawing is worth a model's tokens."""
    lines = _COLOUR.sub("", output).replace("\0", "\\x00").split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).rstrip()
