"""Runs a job in a container that is ready, watches it, and says how it ended."""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import Protocol

from mlproctor_sandbox.backends.containers import keeper
from mlproctor_sandbox.backends.containers.link import ExitReport, KeptJob
from mlproctor_sandbox.backends.containers.running import (
    KEEPER_SECONDS,
    KILLED,
    SETUP_SECONDS,
    TICK_SECONDS,
    Fate,
    KeptContainer,
)
from mlproctor_sandbox.host.process_tree import Reading, Unlinked
from mlproctor_sandbox.interface import Command, Ending, Outcome, SandboxError
from mlproctor_sandbox.process.environment import job_environment
from mlproctor_sandbox.process.start_script import start_script
from mlproctor_sandbox.process.supervision import Termination, judge_exit, shared_excess, spares_the_agent
from mlproctor_sandbox.process.workstation.disk_watch import DiskWatch
from mlproctor_sandbox.process.workstation.local import Member
from mlproctor_sandbox.runtimes.system import JOB_HOME

# Until the keeper has measured again, what it last said would have another process killed.
_DYING_SECONDS = 1
_OVERLOADED = Termination(
    Ending.EXITED, "the job was killed, because the run's jobs had overloaded their container"
)


class Containers(Protocol):
    """Those in which one workstation's jobs are running."""

    @property
    def are_several(self) -> bool:
        """Then each is held to the limits, but not all together."""

    def share_cores(self) -> None:
        """It is cheap to call this often."""

    def misuse(self, since: float) -> str | None:
        """Why a job that began then must end, for what the jobs have done to something that they share with us."""


def image_path(environment: Mapping[str, str]) -> str:
    return environment.get("PATH", "/usr/local/bin:/usr/bin:/bin")


def job_script(command: Command, path: str) -> bytes:
    ours = job_environment(command, path=path, home=JOB_HOME, tmp="/tmp", work="/work", data="/data")
    return start_script(command, ours)


def supervise(member: Member, script: bytes, container: KeptContainer, containers: Containers) -> Outcome:
    limits = member.command.limits
    with closing(DiskWatch(member.command, member.tmp)) as disk:
        job = container.link.start(script, limits.seconds, member.stdout, member.stderr)
        try:
            verdict = _watch(member, job, container, containers, disk)
            wall_seconds = time.monotonic() - job.started if job.started else 0
        finally:
            container.end(job)
            member.forget_usage()
    report = job.report or ExitReport(keeper.CUT_SHORT, wall_seconds)
    if job.report and verdict and verdict.ending is Ending.TIMED_OUT:
        verdict = None  # The keeper knows better, if it was this process that was held up.
    if not (job.report or verdict):
        if container.fate is Fate.LOST:
            raise SandboxError(f"the job's container was lost while it ran: {container.link.complaint}")
        if container.fate is Fate.OUT_OF_MEMORY:
            report = report._replace(exit_code=KILLED, lacked_memory=True)
        else:
            verdict = _OVERLOADED
    if report.exit_code == keeper.NO_SHELL:
        raise SandboxError(f"the sandbox could not be set up: {member.stderr.text().strip()}")

    exit_code = None
    if verdict:
        exit_code = KILLED if verdict.ending is Ending.EXITED else None
    elif report.exit_code == keeper.CUT_SHORT:
        verdict = Termination(Ending.TIMED_OUT)
    else:
        exit_code = report.exit_code
        verdict = judge_exit(
            limits, disk, exit_code, could_not_run=report.could_not_run, lacked_memory=report.lacked_memory
        )
    verdict.explain(member.stderr)
    usage = job.usage
    return Outcome(verdict.ending, exit_code, report.wall_seconds, usage.cpu_seconds, usage.peak_memory_bytes)


def _watch(
    member: Member, job: KeptJob, container: KeptContainer, containers: Containers, disk: DiskWatch
) -> Termination | None:
    """Returns None if the keeper has ended the job, or has gone. It holds the time limit itself."""
    sent = spared_until = time.monotonic()
    while not job.over.wait(TICK_SECONDS):
        now, usage = time.monotonic(), job.usage
        if member.stop.is_set():
            return Termination(Ending.STOPPED)
        if job.started and now > job.started + member.command.limits.seconds + KEEPER_SECONDS:
            return Termination(Ending.TIMED_OUT)
        if not job.started and now > sent + SETUP_SECONDS:
            if container.jobs > 1:
                return _OVERLOADED
            raise SandboxError("the sandbox could not be set up: its container does not answer")
        member.reading = Reading(usage.cpu_seconds, usage.memory_bytes, usage.tasks)
        if member.command.agent:
            member.command.agent.on_cpu(usage.cpu_seconds)
        member.unlinked = Unlinked(usage.unlinked_work_bytes, usage.unlinked_tmp_bytes)
        if excess := disk.look(member.all_unlinked):
            return Termination(Ending.DISK_QUOTA, excess)
        if reason := member.gpu_watch.look(lambda: container.link.gpu_handles(job, KEEPER_SECONDS)):
            return Termination(Ending.EXITED, reason)
        if reason := containers.misuse(sent):
            return Termination(Ending.EXITED, reason)
        if containers.are_several and (verdict := shared_excess(member, memory=True, processes=True)):
            if not spares_the_agent(member, verdict):
                return verdict
            if now > spared_until:
                container.link.kill_largest(job)
                spared_until = now + _DYING_SECONDS
        containers.share_cores()
    return None
