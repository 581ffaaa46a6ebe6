"""Whether a replay came to an artifact, and what that does not show."""

from collections.abc import Mapping, Sequence, Set

from mlproctor_controller.schemas.trajectory import JobStep, Trajectory, WriteStep
from mlproctor_workers.replay.record import Target
from mlproctor_workers.replay.report import ArtifactReport, JobFinding, JobReport, ReplayVerdict


def overall(artifacts: list[ArtifactReport]) -> ReplayVerdict:
    worst_first = [ReplayVerdict.DIFFERENT, ReplayVerdict.UNDECIDED, ReplayVerdict.SAME]
    return min((each.verdict for each in artifacts), key=worst_first.index, default=ReplayVerdict.UNDECIDED)


def judge(
    trajectory: Trajectory,
    target: Target,
    found: str | None,
    jobs: Mapping[str, JobReport],
    seen: Mapping[str, Set[str]],
) -> ArtifactReport:
    """`found` is what the replay's workspace held at the artifact's path, and `seen` what each job had there."""
    maker, caveats, undecided = target.maker, [], False
    if isinstance(maker, JobStep) and maker.agent:
        undecided, found = True, None
        caveats.append(f"Job {maker.number} is the hosted agent itself, which is not run again.")
    elif isinstance(maker, JobStep):
        made = jobs[maker.job]
        earlier = [
            job
            for job in jobs.values()
            if job.from_record
            and job.finding is not JobFinding.AGENT
            and job is not made
            and (job.number < maker.number or maker.overlapped)
        ]
        if no_gpu := [job for job in (*earlier, made) if job.finding is JobFinding.NO_GPU]:
            undecided, found = True, None
            caveats.append(f"This machine has no GPU, so it did not run {_named(no_gpu)}.")
        elif maker.background and target.sha256 in seen.get(maker.job, ()):
            found = target.sha256  # It was evaluated while the job ran, which may have gone on to change it.
        # Bytes that were taken from the record count only if the job was seen to make them too.
        elif target.after is None or (made.from_record and found == target.sha256 and not target.copied_from):
            found = target.sha256 if target.sha256 in seen.get(maker.job, ()) else None
            if found is None:
                caveats.append(
                    f"It was saved while job {maker.number} was still running, and a replay can miss that moment."
                )
        if stopped := [job for job in earlier if job.finding is not JobFinding.NO_GPU]:
            caveats.append(
                f"It may depend on files of the stopped {_named(stopped)}, which were taken from the record."
            )
        if maker.overlapped:
            caveats.append(
                f"Job {maker.number} overlapped with other jobs or writes, and the record does not say "
                "which of them made the file."
            )
        if written := _written_before(trajectory, target):
            caveats.append(f"The agent had itself written the same bytes to {written!r}.")
    elif isinstance(maker, WriteStep):
        caveats.append("The agent wrote it directly, so replay proves nothing about how it was made.")
    else:
        caveats.append("It is one of the task's starter files, and no job made it.")
    verdict = ReplayVerdict.SAME if found == target.sha256 else ReplayVerdict.DIFFERENT
    return ArtifactReport(
        slot=target.slot,
        sha256=target.sha256,
        replayed_sha256=found,
        verdict=ReplayVerdict.UNDECIDED if undecided else verdict,
        made_by=maker.kind if target.after else "draft",
        job_number=maker.number if isinstance(maker, JobStep) else None,
        copied_from=target.copied_from,
        caveats=caveats,
    )


def resting_on(given: Sequence[str], report: ArtifactReport) -> ArtifactReport:
    """`given` are the hosted agent's files from before its job ended. Any of them may hold the whole answer."""
    if not given or report.job_number is None or report.verdict is ReplayVerdict.UNDECIDED:
        return report
    outcome = "came out the same" if report.verdict is ReplayVerdict.SAME else "did not come out the same"
    named = ", ".join(map(repr, given[:5])) + f" and {len(given) - 5} more" * (len(given) > 5)
    caveat = (
        f"It {outcome} here, but it may depend on what the hosted agent's own job wrote, which was taken "
        f"from the record: {named}."
    )
    return report.model_copy(
        update={"verdict": ReplayVerdict.UNDECIDED, "caveats": [*report.caveats, caveat]}
    )


def allowing_for(lacked: Sequence[str], report: ArtifactReport) -> ArtifactReport:
    """A difference says nothing if a job before it had to go without a freed file, or without its overlap."""
    if not lacked or report.verdict is not ReplayVerdict.DIFFERENT:
        return report
    return report.model_copy(
        update={"verdict": ReplayVerdict.UNDECIDED, "caveats": [*report.caveats, *lacked]}
    )


def _written_before(trajectory: Trajectory, target: Target) -> str | None:
    for step in trajectory.steps:
        if step is target.maker:
            break
        if isinstance(step, WriteStep) and step.file.sha256 == target.sha256:
            return step.path
    return None


def _named(jobs: list[JobReport]) -> str:
    more = f" and {len(jobs) - 10} more" if len(jobs) > 10 else ""
    return ("jobs " if len(jobs) > 1 else "job ") + ", ".join(str(job.number) for job in jobs[:10]) + more
