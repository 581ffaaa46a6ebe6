"""Following one hosted run, from its launch to its result, with its agent's output."""

import time
from collections.abc import Callable

from mlproctor._admin.client import AdminClient
from mlproctor._admin.launches import Launch, LaunchState
from mlproctor.operations import JobReply, JobState, JobStatus, RunState, Status
from mlproctor.results import Result
from mlproctor_cli.output.errors import CommandError

_POLL_SECONDS = 0.25
_OUTPUT_SECONDS = 1
_ANCHOR = 200


class NewLines:
    """A job's output is read whole each time, and a long one has lost its middle."""

    def __init__(self) -> None:
        self._seen = ""

    def of(self, output: str, *, is_final: bool) -> list[str]:
        whole = output if is_final else output[: output.rfind("\n") + 1]
        seen, self._seen = self._seen, whole
        if whole.startswith(seen):
            return whole[len(seen) :].splitlines()
        _, found, rest = whole.rpartition(seen[-_ANCHOR:])
        return rest.splitlines() if found else ["[... some output left out ...]", *whole.splitlines()[-20:]]


def follow(
    client: AdminClient, launch: Launch, progress: Callable[[str], None]
) -> tuple[Result, JobReply | None]:
    """Gives the agent's last job too."""
    run = _begun(client, launch, progress)
    progress(f"Began {run}; the service hosts {launch.hosting.agent}")
    followed, job = 0, None
    while True:
        state = client.call(Status(run=run)).state  # first, so that no last job is missed
        for job_id in client.launches.read(launch.id).jobs[followed:]:
            if job:
                progress("The agent is restarting, with the files that it had written")
            followed, job = followed + 1, _output(client, run, job_id, progress)
            if failed := failure(job):
                progress(f"The agent {failed}")
        if state is RunState.FINISHED:
            return client.result(run), job
        client.call(Status(run=run, wait=_OUTPUT_SECONDS))


def failure(job: JobReply | None) -> str | None:
    """An agent that finishes its own run is cancelled with it, and that is not a failure."""
    if job is None or job.state in (JobState.SUCCEEDED, JobState.CANCELLED):
        return None
    if job.state is JobState.FAILED and job.exit_code and not job.error:
        return f"exited with status {job.exit_code}"
    return f"ended as {job.state}: {job.error or job.code}"


def _begun(client: AdminClient, launch: Launch, progress: Callable[[str], None]) -> str:
    said = "its turn"
    while launch.run is None:
        if launch.state is not LaunchState.WAITING:
            raise CommandError(f"the run did not begin: {launch.refusal or launch.state}")
        if launch.waiting_for and launch.waiting_for != said:
            said = launch.waiting_for
            progress(f"Waiting for {said}; no clock is running")
        time.sleep(_POLL_SECONDS)
        launch = client.launches.read(launch.id)
    return launch.run


def _output(client: AdminClient, run: str, job_id: str, progress: Callable[[str], None]) -> JobReply:
    streams = NewLines(), NewLines()
    while True:
        job = client.call(JobStatus(run=run, job=job_id, wait=_OUTPUT_SECONDS))
        for stream, output in zip(streams, (job.stdout, job.stderr), strict=True):
            for line in stream.of(output, is_final=job.state.final):
                progress(line)
        if job.state.final:
            return job
