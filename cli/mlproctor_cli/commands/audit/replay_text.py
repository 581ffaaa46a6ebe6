"""A replay's report and an artifact's lineage, for people."""

import shlex
from collections import Counter
from collections.abc import Sequence

from mlproctor._admin.lineage import Lineage, Origin
from mlproctor_cli.output.terminal import as_sent, say
from mlproctor_workers.replay.report import ArtifactReport, JobFinding, JobReport, ReplayReport, ReplayVerdict

_SHOWN = 10
_FINDINGS = {
    JobFinding.SAME: "the same",
    JobFinding.DIFFERENT: "different",
    JobFinding.OVERLAPPED: "different, but replayed alone after overlapping in the run",
    JobFinding.NEVER_STARTED: "never started",
    JobFinding.LEFT_NOTHING: "not run, having been stopped with no file changed",
    JobFinding.NO_GPU: "not run, because no GPU is available",
    JobFinding.AGENT: "not run, because the hosted agent itself is never replayed",
}
_VERDICTS = {
    ReplayVerdict.SAME: "byte for byte the same",
    ReplayVerdict.DIFFERENT: "not reproduced",
    ReplayVerdict.UNDECIDED: "not tested",
}
_MAKERS = {
    "job": "made by job {}",
    "draft": "a draft of job {} while it ran",
    "write": "written directly by the agent",
    "starter": "a starter file",
}


def command(argv: Sequence[str]) -> str:
    line = " ".join(shlex.join(argv).split())
    return line if len(line) <= 100 else line[:99] + "…"


def print_report(report: ReplayReport) -> None:
    say(f"{report.verdict.upper()}: {_headline(report)}")
    for artifact in report.artifacts:
        _print_artifact(artifact)
    counts = Counter(job.finding for job in report.jobs)
    found = "; ".join(f"{counts[finding]} {text}" for finding, text in _FINDINGS.items() if counts[finding])
    say(f"\nJobs: {found or 'none'}.")
    differing = [job for job in report.jobs if job.finding is JobFinding.DIFFERENT]
    makers = {each.job_number for each in report.artifacts}
    shown = [job for at, job in enumerate(differing) if at < _SHOWN or job.number in makers]
    for job in shown:
        _print_job(job, first=job is differing[0])
    if len(differing) > len(shown):
        say(f"{len(differing) - len(shown)} more jobs differed; --json lists them.")
    if differing and report.verdict is ReplayVerdict.SAME:
        say("None of this changed an artifact.")
    if caches := sum(job.caches_differing for job in report.jobs):
        say(
            f"Bytecode caches that differed: {caches}. That is expected, because they record when their source "
            "was modified."
        )
    if printed := sum(job.same_output is False for job in report.jobs):
        say(
            f"Jobs that printed something else: {printed}. That does not affect the verdict, which depends "
            "only on files."
        )
    for note in report.notes:
        say(f"Note: {note}")


def _headline(report: ReplayReport) -> str:
    if not report.artifacts:
        return f"{report.run} left no artifact to compare."
    if report.verdict is ReplayVerdict.DIFFERENT:
        return f"an artifact of {report.run} did not come out the same."
    if report.verdict is ReplayVerdict.UNDECIDED:
        return f"not every job that led to the artifacts of {report.run} could be run as it was."
    if all(each.job_number is None for each in report.artifacts):
        return f"but no job made an artifact of {report.run}, so this proves nothing about how one was made."
    return f"every artifact of {report.run} came out byte for byte the same."


def _print_artifact(artifact: ArtifactReport) -> None:
    name = f"Submission {artifact.slot}" if artifact.slot else "The last artifact, which was not evaluated"
    say(f"\n{name}, {_MAKERS[artifact.made_by].format(artifact.job_number)}: {_VERDICTS[artifact.verdict]}")
    if artifact.copied_from:
        say(f"  The agent copied it from the job's {artifact.copied_from!r}, so that file is compared.")
    say(f"  recorded  {artifact.sha256}")
    if artifact.verdict is ReplayVerdict.DIFFERENT:
        say(f"  replayed  {artifact.replayed_sha256 or 'no such file was seen'}")
    for caveat in artifact.caveats:
        say(f"  {caveat}")


def _print_job(job: JobReport, *, first: bool) -> None:
    say(f"Job {job.number} {'was the first to differ' if first else 'differed'}: {command(job.argv)}")
    if job.from_record:
        say(f"  It was stopped ({job.recorded_ending}), so later jobs got the files that it left in the run.")
    elif job.replayed_ending != job.recorded_ending:
        say(f"  It ended with {job.recorded_ending} in the run, and with {job.replayed_ending} here.")
    for line in job.stderr_tail.splitlines()[-5:]:
        say(f"    {line}")
    for file in job.files[:_SHOWN]:
        say(f"  {file.how:8} {file.path!r}")
    if job.files_differing > _SHOWN:
        say(f"  and {job.files_differing - _SHOWN} more files")


def print_lineage(lineage: Lineage) -> None:
    say(f"Artifact {lineage.artifact_sha256}")
    for run in lineage.runs:
        numbers: dict[str | None, int] = {job.job: job.number for job in run.jobs}
        evaluated = f"submission {run.slot}" if run.slot else "never evaluated"
        say(f"\n{run.run} (team {run.team}, task {run.task}): {evaluated}")
        say(f"  {run.path!r}: {_made(run.made, numbers)}, at {as_sent(run.made.at)}")
        if original := run.copy_of:
            say(f"  It has the bytes of the earlier {original.path!r}: {_made(original.made, numbers)}")
        for job in run.jobs:
            say(f"  Job {job.number}, {job.state}: {command(job.argv)}")
            if job.agent:
                say("    It is the hosted agent, which could write any file of /work while it ran.")
            if job.beside:
                say(
                    f"    It ran at the same time as job {', '.join(map(str, job.beside))}, so which job "
                    "made each file is not known."
                )
            for file in job.present:
                content = file.sha256[:12] if file.sha256 else "symlink"
                say(f"    {content:12}  {file.path!r}: {_made(file.made, numbers)}")
            if job.more_present:
                say("    and older files, which the run's trajectory lists")
        if run.more_jobs:
            say("  and earlier jobs, which the run's trajectory lists")
    if lineage.more_runs:
        say("\nOlder runs recorded it too; name one with --run.")
    if any(run.jobs for run in lineage.runs):
        say(
            "\nUnder each job are the files that it could have read in /work. Which files it read is not recorded."
        )


def _made(origin: Origin, numbers: dict[str | None, int]) -> str:
    return _MAKERS[origin.by].format(numbers.get(origin.job, origin.job))
